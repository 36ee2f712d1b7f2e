#ifndef CLUSTERJIT_COMPILER_SIMPLIFY_INT8_PRECISION_H_
#define CLUSTERJIT_COMPILER_SIMPLIFY_INT8_PRECISION_H_

#include <map>
#include <utility>

#include "compiler/loops/context.h"
#include "compiler/simplify/product_labels.h"
#include "compiler/simplify/program_writer.h"

namespace clusterjit::compiler {

// What `precision=int8` does.
class ProductQuantizer {
 public:
  ProductQuantizer(ProgramWriter& out, Context& context) : out_(out), context_(context) {}

  // If `product` is of float32, large, and has a weight, replaces its operands by dequantised
  // bytes. Each run of elements that is summed has a scale of its own.
  bool Apply(prim::Instruction& product);
  // Values of a loop's body may not be used outside it.
  void CrossLoopEdge() { quantized_.clear(); }

 private:
  prim::Id Quantize(prim::Id x, const std::vector<int64_t>& summed, int steps);

  ProgramWriter& out_;
  Context& context_;
  std::map<std::pair<prim::Id, std::vector<int64_t>>, prim::Id> quantized_;
};

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_SIMPLIFY_INT8_PRECISION_H_
