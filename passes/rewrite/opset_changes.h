#ifndef CLUSTERJIT_PASSES_REWRITE_OPSET_CHANGES_H_
#define CLUSTERJIT_PASSES_REWRITE_OPSET_CHANGES_H_

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "passes/rewrite/rewriter.h"

namespace clusterjit::rewrite {

// A node on its way to the rewriter's opset.
struct Conversion {
  Rewriter& r;
  Op& op;      // As it was. A rule may replace it outright, which ends the conversion.
  NewOp form;  // As the rules so far have left it.
};

// What an opset changed in some ops, beyond what their schemas show: new types, and new inputs and
// attributes whose absence means what the op meant before.
struct OpsetChange {
  using Rule = absl::Status (*)(Conversion&);

  int opset;
  std::vector<std::string_view> ops;
  // Null if there is nothing to do. They fail if the node has no such form.
  Rule up;
  Rule down;
};

// By ascending opset.
std::vector<OpsetChange> OpsetChanges();

}  // namespace clusterjit::rewrite

#endif  // CLUSTERJIT_PASSES_REWRITE_OPSET_CHANGES_H_
