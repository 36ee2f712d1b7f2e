#ifndef CLUSTERJIT_PASSES_REWRITE_SPELL_OUT_H_
#define CLUSTERJIT_PASSES_REWRITE_SPELL_OUT_H_

#include "absl/status/status.h"
#include "passes/rewrite/rewriter.h"

namespace clusterjit::rewrite {

// Replaces `op` by the primitives of its lowering, written as standard nodes of the rewriter's
// opset. They are right for all the shapes that the op accepts. If no one program is, or the opset
// cannot express it, this changes nothing and gives the reason.
absl::Status SpellOut(Rewriter& r, Op& op);

}  // namespace clusterjit::rewrite

#endif  // CLUSTERJIT_PASSES_REWRITE_SPELL_OUT_H_
