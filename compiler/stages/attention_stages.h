#ifndef CLUSTERJIT_COMPILER_STAGES_ATTENTION_STAGES_H_
#define CLUSTERJIT_COMPILER_STAGES_ATTENTION_STAGES_H_

#include <optional>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/loop_ir.h"

// Attention in tiles. A task takes a few queries, and passes over their keys a block at a time. It
// carries each query's greatest score so far, and the sums of its weights and of its weighted
// values, which it rescales as that score grows (an online softmax). Keys that masks hide from all
// of its queries are left out, at either end.
namespace clusterjit::compiler {

// One attention, as expressions over variables.
struct AttentionPoint {
  // Has the expressions. Its parallel variables are those of the queries, but for `query`.
  Stage stage;
  // The last axis along which neither keys nor values change. Its extent is 1 if there is none.
  Var query;
  Var key;
  Var depth;  // Of queries and keys.
  Var width;  // Of values.
  // Loads of float32, or of what converts to it.
  ExprId q = -1, k = -1, v = -1;
  ExprId product = -1;  // The kReduced that stands for the sum of q times k.
  ExprId score = -1;    // A function of that.
  // Where the results go: a query's sums of weighted values and of weights, and perhaps its
  // maximum.
  Access output, total;
  std::optional<Access> maximum;
};

void AppendAttention(AttentionPoint attention, Context& context, std::vector<Stage>& stages);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_STAGES_ATTENTION_STAGES_H_
