#ifndef CLUSTERJIT_FRONTEND_OPS_ML_BINNED_TREES_H_
#define CLUSTERJIT_FRONTEND_OPS_ML_BINNED_TREES_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "frontend/ops/ml/model.h"

namespace clusterjit::ml {

// A node of a tree. Every ordered comparison becomes `x <= threshold`. A leaf leads to itself.
struct TreeStep {
  double threshold = 0;
  int32_t feature = 0;
  std::array<int32_t, 3> next{};  // If it holds, if it does not, and if x is NaN.
};

// Trees of up to 256 leaves, of which a vector advances 32 walks at once, without gathers.
//
// A feature becomes a byte, its bin: how many thresholds lie below it. Leaves are numbered from the
// left, and a walk is the first leaf that it can still reach. All branches are then swept in
// preorder: each moves on the walks that stand at its first leaf and fail its test.
class BinnedTrees {
 public:
  // Nothing if a tree is too large, or the CPU lacks AVX2.
  static std::optional<BinnedTrees> Build(absl::Span<const TreeStep> steps,
                                          absl::Span<const int32_t> roots);

  // The steps of all leaves, tree after tree. A tree's begin at `first_leaf`.
  const std::vector<int32_t>& leaves() const { return leaves_; }
  int64_t first_leaf(int64_t tree) const { return trees_[tree].first_leaf; }

  // Lanes hold rows. Gives the numbers of the leaves that they reach, one tree at a time.
  static constexpr int64_t kRows = 128;
  void WalkRows(const Rows& features,
                absl::FunctionRef<void(int64_t tree, const uint8_t* leaves)> visit) const;

  // Lanes hold trees. Gives the number of the leaf that one row reaches in each.
  bool walks_trees() const { return !groups_.empty(); }
  std::vector<uint8_t> WalkTrees(absl::Span<const double> row) const;

 private:
  static constexpr int kLanes = 32;

  // Up to 255 of a feature's thresholds. A NaN gets either the least bin or the greatest.
  struct Column {
    int32_t feature;
    bool nan_fails;
    std::vector<double> thresholds;  // Sorted, and padded with infinity to 2^n - 1.
  };
  struct Branch {
    int32_t column;
    int8_t bin;  // The greatest for which it holds. Bins count from -128.
    uint8_t first_leaf;
    uint8_t left_leaves;
  };
  struct Tree {
    int64_t first_branch, end_branch, first_leaf;
  };
  // The branches at one position of 32 trees.
  struct alignas(kLanes) BranchLanes {
    std::array<int8_t, kLanes> column, bin;
    std::array<uint8_t, kLanes> first_leaf, left_leaves;
  };
  class Builder;

  static void Sweep(absl::Span<const Branch> branches, const int8_t* bins, uint8_t* leaves);
  static void Sweep(absl::Span<const BranchLanes> branches, absl::Span<const int8_t> bins,
                    uint8_t* leaves);

  std::vector<Column> columns_;
  std::vector<Branch> branches_;
  std::vector<Tree> trees_;
  std::vector<int32_t> leaves_;
  std::vector<std::vector<BranchLanes>> groups_;  // Empty if there are too many columns.
};

}  // namespace clusterjit::ml

#endif  // CLUSTERJIT_FRONTEND_OPS_ML_BINNED_TREES_H_
