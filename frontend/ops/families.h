#ifndef CLUSTERJIT_FRONTEND_OPS_FAMILIES_H_
#define CLUSTERJIT_FRONTEND_OPS_FAMILIES_H_

#include "frontend/ops/op_table.h"

// One function for each file of related ops. StandardOps() calls them all.
namespace clusterjit {

// Arithmetic.
void AddActivationOps(OpTable& table);
void AddBinaryOps(OpTable& table);
void AddCastOps(OpTable& table);
void AddConvolutionOps(OpTable& table);
void AddDropoutOps(OpTable& table);
void AddEinsumOps(OpTable& table);
void AddLinearAlgebraOps(OpTable& table);
void AddNormalizationOps(OpTable& table);
void AddPoolingOps(OpTable& table);
void AddReductionOps(OpTable& table);
void AddAttentionOps(OpTable& table);
void AddDeformConvOps(OpTable& table);
void AddLossOps(OpTable& table);
void AddQuantizationOps(OpTable& table);
void AddPackingOps(OpTable& table);
void AddBlockFormatOps(OpTable& table);
void AddRecurrentOps(OpTable& table);
void AddSignalOps(OpTable& table);
void AddUnaryOps(OpTable& table);

// Data movement and eager kernels.
void AddShapeOps(OpTable& table);
void AddSliceOps(OpTable& table);
void AddIndexOps(OpTable& table);
void AddGeneratorOps(OpTable& table);
void AddSelectionOps(OpTable& table);
void AddResizeOps(OpTable& table);
void AddGridSamplingOps(OpTable& table);
void AddRegionPoolingOps(OpTable& table);
void AddRandomOps(OpTable& table);
void AddContainerOps(OpTable& table);
void AddControlFlowOps(OpTable& table);
void AddStringOps(OpTable& table);
void AddNgramOps(OpTable& table);
void AddLinearModelOps(OpTable& table);
void AddTreeEnsembleOps(OpTable& table);
void AddPreprocessingOps(OpTable& table);
void AddEncoderOps(OpTable& table);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_FAMILIES_H_
