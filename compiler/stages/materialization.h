#ifndef CLUSTERJIT_COMPILER_STAGES_MATERIALIZATION_H_
#define CLUSTERJIT_COMPILER_STAGES_MATERIALIZATION_H_

#include <memory>
#include <string>
#include <vector>

#include "compiler/loops/attention_pattern.h"
#include "compiler/loops/context.h"
#include "ir/prim.h"

namespace clusterjit::compiler {

// How one value of a program is computed.
struct ValuePlacement {
  std::vector<prim::Id> users;
  bool is_result = false;
  // It gets a buffer. Any other value is computed inside each stage that needs it.
  bool is_stored = false;
  bool is_constant = false;     // Depends only on weights and literals.
  bool decodes_weight = false;  // A contraction that computes its right operand as it reads it.
  bool may_fuse = false;        // See Expr::may_fuse.
  // For a stored value that is a reduction or the epilogue of one: that reduction, and the
  // transposes and reshapes on the way from it.
  prim::Id reduction = -1;
  std::vector<prim::Id> epilogue_views;
  // Set for each of its values. Those that are stored are made together.
  std::shared_ptr<const Attention> attention;
  prim::Id epilogue_of = -1;  // The reduction in whose stage it is computed; itself, for one.
};

using Materialization = std::vector<ValuePlacement>;

// Producer-consumer fusion: decides for each instruction between a buffer, inlining into its users
// and a place in the epilogue of a reduction.
Materialization Materialize(const prim::Program& program, Context& context);

// Each instruction, and what is decided for it.
std::string Print(const prim::Program& program, const Materialization& placement,
                  const Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_STAGES_MATERIALIZATION_H_
