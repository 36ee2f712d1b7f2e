#ifndef CLUSTERJIT_FRONTEND_OPS_ML_FOREST_H_
#define CLUSTERJIT_FRONTEND_OPS_ML_FOREST_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "frontend/ops/ml/binned_trees.h"
#include "frontend/ops/ml/model.h"

namespace clusterjit::ml {

// These two are numbered as in TreeEnsemble's attributes.
enum class Comparison : uint8_t { kAtMost, kLess, kAtLeast, kGreater, kEqual, kNotEqual, kMember };
enum class Aggregate : uint8_t { kAverage, kSum, kMin, kMax };

// Decision trees as a model describes them. Nothing in it is trusted.
struct ForestDescription {
  struct Node {
    bool is_leaf = true;
    Comparison comparison = Comparison::kAtMost;
    bool missing_is_true = false;
    int64_t feature = 0;
    double threshold = 0;
    std::vector<double> members;
    int64_t if_true = 0;  // These two are positions in `nodes`.
    int64_t if_false = 0;
  };
  struct Vote {
    int64_t leaf;
    int64_t target;
    double weight;
  };

  std::vector<Node> nodes;
  Extents roots;
  std::vector<Vote> votes;
  int64_t num_targets = 0;
  Aggregate aggregate = Aggregate::kSum;
};

// Decision trees, laid out to be walked without branches.
class Forest {
 public:
  static absl::StatusOr<Forest> Build(const ForestDescription& description);

  int64_t num_features() const { return num_features_; }
  int64_t num_trees() const { return std::ssize(roots_); }
  // Aggregates the votes for each row into `scores`, which starts as zeros. They are taken in
  // the order of the trees, so a row's scores do not depend on the other rows.
  void Score(const Rows& features, const Rows& scores) const;

 private:
  struct Vote {
    int64_t target;
    double weight;
  };

  void TabulateVotes();
  void WalkBinned(const Rows& features, const Rows& scores) const;
  template <bool kHasSets>
  void Walk(const Rows& features, const Rows& scores) const;
  void CastVotes(int32_t leaf, double* scores) const;

  std::vector<TreeStep> steps_;
  // By step: the sorted values for which it holds, if it tests those. Empty if no step does.
  std::vector<std::vector<double>> sets_;
  std::vector<int32_t> roots_;
  std::vector<Vote> votes_;
  std::vector<int32_t> first_vote_;  // By step, with one more entry at the end.
  std::optional<BinnedTrees> binned_;
  // If votes are summed, and each tree has one target: that of each, and the binned leaves'
  // weights.
  std::vector<int64_t> tree_targets_;
  std::vector<double> leaf_weights_;
  Aggregate aggregate_ = Aggregate::kSum;
  int64_t num_features_ = 0;
};

}  // namespace clusterjit::ml

#endif  // CLUSTERJIT_FRONTEND_OPS_ML_FOREST_H_
