#include "frontend/ops/standard/standard_ops.h"

#include <string>
#include <utility>

#include "absl/log/check.h"
#include "frontend/ops/families.h"

namespace clusterjit {
namespace {

OpTable MakeStandardOps() {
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
  AddPackingOps(table);
  AddBlockFormatOps(table);
  AddRecurrentOps(table);
  AddSignalOps(table);
  AddUnaryOps(table);

  // Data movement and eager kernels.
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

const OpTable& StandardOps() {
  static const OpTable* const table = new OpTable(MakeStandardOps());
  return *table;
}

absl::StatusOr<std::vector<Value>> ApplyForOutputs(OpContext& c, std::string_view op, int outputs,
                                                   std::vector<Value> inputs,
                                                   Attributes attributes) {
  const OpDefinition* definition = StandardOps().Find("", op);
  CHECK(definition != nullptr && definition->lower) << op;
  Node node{.op = std::string(op), .opset = kNewestOpset, .attributes = std::move(attributes)};
  for (const Value& input : inputs) node.inputs.push_back(input ? 0 : kNoValue);
  node.outputs.assign(outputs, 0);
  OpContext part(node, c.builder(), std::move(inputs));
  ABSL_RETURN_IF_ERROR(definition->lower(part));
  ABSL_RETURN_IF_ERROR(c.builder().status());
  for (const NodeRemark& remark : part.remarks()) c.Remark(remark.kind, remark.message);
  return part.outputs();
}

absl::StatusOr<Value> Apply(OpContext& c, std::string_view op, std::vector<Value> inputs,
                            Attributes attributes) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Value> outputs,
                        ApplyForOutputs(c, op, 1, std::move(inputs), std::move(attributes)));
  return outputs[0];
}

}  // namespace clusterjit
