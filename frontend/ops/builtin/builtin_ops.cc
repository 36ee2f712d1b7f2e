#include "frontend/ops/families.h"
#include "frontend/ops/op_table.h"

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

const OpTable& OpTable::Builtin() {
  static const OpTable* const table = new OpTable(MakeBuiltin());
  return *table;
}

}  // namespace clusterjit
