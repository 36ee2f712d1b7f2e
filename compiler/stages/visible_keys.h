#ifndef CLUSTERJIT_COMPILER_STAGES_VISIBLE_KEYS_H_
#define CLUSTERJIT_COMPILER_STAGES_VISIBLE_KEYS_H_

#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/loop_ir.h"
#include "compiler/stages/attention_stages.h"

namespace clusterjit::compiler {

// Expressions of int64 for one query. Its masks hide the keys before `begin`, and those from `end`
// on. Both lie between 0 and the number of keys, and either is -1 where nothing is known.
struct VisibleKeys {
  ExprId begin = -1;
  ExprId end = -1;
};

// Adds them to the attention's stage. A mask that compares positions gives them directly. Any other
// is searched, by stages that are appended to `stages`.
VisibleKeys FindVisibleKeys(AttentionPoint& attention, Context& context,
                            std::vector<Stage>& stages);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_STAGES_VISIBLE_KEYS_H_
