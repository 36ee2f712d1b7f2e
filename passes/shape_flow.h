#ifndef CLUSTERJIT_PASSES_SHAPE_FLOW_H_
#define CLUSTERJIT_PASSES_SHAPE_FLOW_H_

#include <cstdint>

#include "llvm/ADT/DenseSet.h"
#include "passes/queries.h"

namespace clusterjit::passes {

// Lowering computes a needed constant only from tensors of up to this many elements.
inline constexpr int64_t kMaxShapeElements = 1024;

// Whether `value` is known to have many elements, or a number that varies.
bool IsLarge(mlir::Value value);

// Follows the values that ops need as constants, because they decide shapes or axes.
class ShapeFlow {
 public:
  explicit ShapeFlow(ModelOp model);

  // A constant, or computed from small constants and from extents alone, so that lowering can
  // work it out without a look at tensor data.
  bool IsShapeDerived(mlir::Value value) const {
    return graph::IsConstant(value) || derived_.contains(value);
  }
  // Needed as a constant, or by a shape-derived value that is.
  bool IsReadByLowering(mlir::Value value) const { return read_.contains(value); }
  // A needed constant depends on its elements, by any route.
  bool DecidesShapes(mlir::Value value) const { return decides_.contains(value); }
  // It serves for nothing but needed constants.
  bool OnlyDecidesShapes(mlir::Value value) const { return only_decides_.contains(value); }

 private:
  void FollowForward(NodeOp node);
  void FollowBackward(NodeOp node);

  llvm::DenseSet<mlir::Value> derived_, read_, decides_, only_decides_;
};

}  // namespace clusterjit::passes

#endif  // CLUSTERJIT_PASSES_SHAPE_FLOW_H_
