#include "frontend/ops/op_table.h"

#include "frontend/ops/families.h"

namespace clusterjit {
namespace {

OpTable MakeBuiltin() {
  OpTable table;
  // Arithmetic.
  AddActivationOps(table);
  AddBinaryOps(table);
  AddCastOps(table);
  AddConvolutionOps(table);
  AddDropoutOps(table);
  AddEinsumOps(table);
  AddLinearAlgebraOps(table);
  AddNormalizationOps(table);
  AddPoolingOps(table);
  AddReductionOps(table);
  AddAttentionOps(table);
  AddDeformConvOps(table);
  AddLossOps(table);
  AddQuantizationOps(table);
  AddRecurrentOps(table);
  AddSignalOps(table);
  AddUnaryOps(table);

  // Data movement and host kernels.
  AddShapeOps(table);
  AddSliceOps(table);
  AddIndexOps(table);
  AddGeneratorOps(table);
  AddSelectionOps(table);
  AddResizeOps(table);
  AddGridSamplingOps(table);
  AddRegionPoolingOps(table);
  AddRandomOps(table);
  AddContainerOps(table);
  AddControlFlowOps(table);
  AddStringOps(table);
  AddNgramOps(table);
  AddLinearModelOps(table);
  AddTreeEnsembleOps(table);
  AddPreprocessingOps(table);
  AddEncoderOps(table);

  return table;
}

}  // namespace

const OpTable& OpTable::Builtin() {
  static const OpTable* const table = new OpTable(MakeBuiltin());
  return *table;
}

void OpTable::Add(OpDefinition definition) {
  std::pair key(definition.domain, definition.name);
  definitions_.insert_or_assign(std::move(key), std::move(definition));
}

const OpDefinition* OpTable::Find(std::string_view domain, std::string_view name) const {
  const auto found = definitions_.find({std::string(domain), std::string(name)});
  return found == definitions_.end() ? nullptr : &found->second;
}

std::vector<const OpDefinition*> OpTable::All() const {
  std::vector<const OpDefinition*> all;
  all.reserve(definitions_.size());
  for (const auto& [key, definition] : definitions_) all.push_back(&definition);
  return all;
}

}  // namespace clusterjit
