#ifndef CLUSTERJIT_PASSES_REWRITE_PATTERNS_PATTERNS_H_
#define CLUSTERJIT_PASSES_REWRITE_PATTERNS_PATTERNS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "passes/rewrite/rewriter.h"

namespace clusterjit::rewrite {

struct Pattern {
  std::string_view name;
  std::string_view summary;
  int first_opset = kFirstNumpyOpset;

  // Called at each node of one of the types in `roots`, or at all if there are none. It either
  // edits and returns true, or leaves the graph alone.
  std::vector<std::string_view> roots;
  bool (*apply)(Rewriter& rewriter, Op& root) = nullptr;
  // In place of `apply`, for a pattern that compares nodes. Returns how many places it rewrote.
  int64_t (*sweep)(Rewriter& rewriter) = nullptr;

  // It waits for a round in which no earlier pattern applied, so that it sees a settled graph and
  // does not take a part of what another would take whole.
  bool waits = false;
  bool is_default = true;
};

using Patterns = std::vector<Pattern>;

// The families, one to a file. Each appends its patterns in the order in which they run.
void AddCleanupPatterns(Patterns& patterns);
void AddFoldingPatterns(Patterns& patterns);
void AddShapePatterns(Patterns& patterns);
void AddElementwisePatterns(Patterns& patterns);
void AddLayoutPatterns(Patterns& patterns);
void AddSlicingPatterns(Patterns& patterns);
void AddGemmPatterns(Patterns& patterns);
void AddConvolutionPatterns(Patterns& patterns);
void AddActivationPatterns(Patterns& patterns);
void AddNormalizationPatterns(Patterns& patterns);
void AddRotaryPatterns(Patterns& patterns);
void AddAttentionPatterns(Patterns& patterns);
void AddDecompositionPatterns(Patterns& patterns);

}  // namespace clusterjit::rewrite

#endif  // CLUSTERJIT_PASSES_REWRITE_PATTERNS_PATTERNS_H_
