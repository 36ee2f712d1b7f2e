#ifndef CLUSTERJIT_FRONTEND_OPS_ML_FOREST_H_
#define CLUSTERJIT_FRONTEND_OPS_ML_FOREST_H_

#include <array>
#include <cstdint>
#include <vector>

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
  // Aggregates the votes for each row into `scores`, which starts as zeros.
  void Score(const Rows& features, const Rows& scores) const;

 private:
  // Every ordered comparison becomes `x <= threshold`. A leaf leads to itself.
  struct Step {
    double threshold = 0;
    int32_t feature = 0;
    std::array<int32_t, 3> next{};  // If it holds, if it does not, and if x is NaN.
  };
  struct Vote {
    int64_t target;
    double weight;
  };

  static Step MakeStep(const ForestDescription::Node& node);
  template <bool kHasSets>
  void Walk(const Rows& features, const Rows& scores) const;
  void CastVotes(int32_t leaf, double* scores) const;

  std::vector<Step> steps_;
  // By step: the sorted values for which it holds, if it tests those. Empty if no step does.
  std::vector<std::vector<double>> sets_;
  std::vector<int32_t> roots_;
  std::vector<Vote> votes_;
  std::vector<int32_t> first_vote_;  // By step, with one more entry at the end.
  Aggregate aggregate_ = Aggregate::kSum;
  int64_t num_features_ = 0;
};

}  // namespace clusterjit::ml

#endif  // CLUSTERJIT_FRONTEND_OPS_ML_FOREST_H_
