#include "frontend/ops/ml/forest.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

namespace clusterjit::ml {
namespace {

using TreeNode = ForestDescription::Node;

// This many walks advance together, so that their loads overlap.
constexpr int kLanes = 8;
// Fewer would leave most lanes of a sweep empty.
constexpr int64_t kMinSweptRows = 20;
static_assert(kBlockRows <= BinnedTrees::kRows);

bool IsBelow(int64_t position, int64_t limit) { return position >= 0 && position < limit; }

absl::Status CheckReferences(const ForestDescription& d) {
  const int64_t count = std::ssize(d.nodes);
  CLUSTERJIT_REQUIRE(count < INT32_MAX && d.votes.size() < INT32_MAX, "the ensemble is too large");
  CLUSTERJIT_REQUIRE(d.num_targets > 0 && d.num_targets < INT32_MAX, "the number of targets, ",
                     d.num_targets, ", is out of range");
  for (int64_t root : d.roots)
    CLUSTERJIT_REQUIRE(IsBelow(root, count), "root ", root, " does not exist");
  for (const ForestDescription::Vote& vote : d.votes) {
    CLUSTERJIT_REQUIRE(IsBelow(vote.leaf, count), "a weight belongs to a leaf that does not exist");
    CLUSTERJIT_REQUIRE(IsBelow(vote.target, d.num_targets), "target ", vote.target,
                       " is out of range");
  }
  for (const TreeNode& node : d.nodes) {
    if (node.is_leaf) continue;
    CLUSTERJIT_REQUIRE(IsBelow(node.if_true, count) && IsBelow(node.if_false, count),
                       "a branch leads to a node that does not exist");
    CLUSTERJIT_REQUIRE(IsBelow(node.feature, INT32_MAX), "feature ", node.feature,
                       " is out of range");
  }
  return absl::OkStatus();
}

// Peels off nodes that have no parents left. Only a cycle leaves any behind.
absl::Status CheckAcyclic(const std::vector<TreeNode>& nodes) {
  std::vector<int64_t> parents(nodes.size());
  for (const TreeNode& node : nodes) {
    if (node.is_leaf) continue;
    ++parents[node.if_true];
    ++parents[node.if_false];
  }
  Extents peeled;
  for (int64_t i = 0; i < std::ssize(nodes); ++i) {
    if (parents[i] == 0) peeled.push_back(i);
  }
  for (size_t i = 0; i < peeled.size(); ++i) {
    const TreeNode& node = nodes[peeled[i]];
    if (node.is_leaf) continue;
    for (int64_t child : {node.if_true, node.if_false}) {
      if (--parents[child] == 0) peeled.push_back(child);
    }
  }
  CLUSTERJIT_REQUIRE(peeled.size() == nodes.size(), "the trees have a cycle");
  return absl::OkStatus();
}

// The values that `node` tests for, if any, in order.
std::vector<double> TestedSet(const TreeNode& node) {
  if (node.is_leaf || node.comparison < Comparison::kEqual) return {};
  std::vector<double> set =
      node.comparison == Comparison::kMember ? node.members : std::vector{node.threshold};
  std::erase_if(set, [](double value) { return std::isnan(value); });
  std::ranges::sort(set);
  return set;
}

TreeStep MakeStep(const TreeNode& node) {
  using enum Comparison;
  const Comparison comparison = node.comparison;
  const auto yes = static_cast<int32_t>(node.if_true);
  const auto no = static_cast<int32_t>(node.if_false);
  TreeStep step{node.threshold, static_cast<int32_t>(node.feature), {yes, no, no}};
  if (node.missing_is_true || comparison == kNotEqual) step.next[2] = yes;
  if (comparison == kAtLeast || comparison == kGreater || comparison == kNotEqual) {
    std::swap(step.next[0], step.next[1]);
  }
  if (comparison >= kEqual) {
    step.threshold = 0;
    if (TestedSet(node).empty()) step.next[0] = step.next[1];
  } else if (std::isnan(node.threshold)) {
    step.threshold = 0;
    step.next[0] = step.next[1] = no;
  } else if (comparison == kLess || comparison == kAtLeast) {
    if (node.threshold == -INFINITY) step.next[0] = step.next[1];
    step.threshold = std::nextafter(node.threshold, -INFINITY);
  }
  return step;
}

}  // namespace

absl::StatusOr<Forest> Forest::Build(const ForestDescription& description) {
  ABSL_RETURN_IF_ERROR(CheckReferences(description));
  ABSL_RETURN_IF_ERROR(CheckAcyclic(description.nodes));
  Forest forest;
  forest.aggregate_ = description.aggregate;
  forest.roots_.assign(description.roots.begin(), description.roots.end());
  for (const TreeNode& node : description.nodes) {
    const auto self = static_cast<int32_t>(forest.steps_.size());
    forest.steps_.push_back(node.is_leaf ? TreeStep{.next = {self, self, self}} : MakeStep(node));
    if (!node.is_leaf) forest.num_features_ = std::max(forest.num_features_, node.feature + 1);
    if (std::vector<double> set = TestedSet(node); !set.empty()) {
      forest.sets_.resize(description.nodes.size());
      forest.sets_[self] = std::move(set);
    }
  }
  std::vector<ForestDescription::Vote> votes = description.votes;
  if (description.aggregate <= Aggregate::kSum) {
    std::erase_if(votes, [](const ForestDescription::Vote& vote) { return vote.weight == 0; });
  }
  std::ranges::stable_sort(votes, {}, &ForestDescription::Vote::leaf);
  forest.first_vote_.resize(description.nodes.size() + 1);
  for (const ForestDescription::Vote& vote : votes) {
    forest.votes_.push_back({vote.target, vote.weight});
    ++forest.first_vote_[vote.leaf + 1];
  }
  std::partial_sum(forest.first_vote_.begin(), forest.first_vote_.end(),
                   forest.first_vote_.begin());
  if (forest.sets_.empty()) forest.binned_ = BinnedTrees::Build(forest.steps_, forest.roots_);
  if (forest.binned_ && forest.aggregate_ <= Aggregate::kSum) forest.TabulateVotes();
  return forest;
}

void Forest::TabulateVotes() {
  const std::vector<int32_t>& leaves = binned_->leaves();
  std::vector<int64_t> targets(roots_.size(), -1);
  std::vector<double> weights(leaves.size());
  int64_t tree = -1;
  for (int64_t i = 0; i < std::ssize(leaves); ++i) {
    if (tree + 1 < num_trees() && binned_->first_leaf(tree + 1) == i) ++tree;
    const int32_t count = first_vote_[leaves[i] + 1] - first_vote_[leaves[i]];
    if (count == 0) continue;
    const Vote& vote = votes_[first_vote_[leaves[i]]];
    if (count > 1 || (targets[tree] >= 0 && targets[tree] != vote.target)) return;
    targets[tree] = vote.target;
    weights[i] = vote.weight;
  }
  std::ranges::replace(targets, -1, 0);
  tree_targets_ = std::move(targets);
  leaf_weights_ = std::move(weights);
}

inline void Forest::CastVotes(int32_t leaf, double* scores) const {
  for (int32_t i = first_vote_[leaf]; i < first_vote_[leaf + 1]; ++i) {
    const auto [target, weight] = votes_[i];
    double& score = scores[target];
    score = aggregate_ <= Aggregate::kSum   ? score + weight
            : aggregate_ == Aggregate::kMin ? std::fmin(score, weight)
                                            : std::fmax(score, weight);
  }
}

// Takes all the rows through one tree before the next, which keeps that tree in the cache. A lone
// row fills the lanes with different trees.
template <bool kHasSets>
void Forest::Walk(const Rows& features, const Rows& scores) const {
  static constexpr double kNoFeatures = 0;  // For a leaf to read, if there are none.
  const TreeStep* steps = steps_.data();
  int64_t tree = 0;
  int64_t row = 0;
  while (tree < std::ssize(roots_)) {
    std::array<int32_t, kLanes> at{};
    std::array<const double*, kLanes> inputs{};
    std::array<double*, kLanes> outputs{};
    for (int lane = 0; lane < kLanes; ++lane) {
      const bool is_spare = tree == std::ssize(roots_);
      at[lane] = is_spare ? at[0] : roots_[tree];
      inputs[lane] = features.width == 0 ? &kNoFeatures : features[row].data();
      outputs[lane] = is_spare ? nullptr : scores[row].data();
      if (!is_spare && ++row == features.count) {
        row = 0;
        ++tree;
      }
    }
    for (int32_t moved = 1; moved != 0;) {
      moved = 0;
#pragma clang loop unroll(full)
      for (int lane = 0; lane < kLanes; ++lane) {
        const TreeStep& step = steps[at[lane]];
        const double x = inputs[lane][step.feature];
        int way = static_cast<int>(!(x <= step.threshold)) + static_cast<int>(std::isnan(x));
        if (kHasSets && way != 2 && !sets_[at[lane]].empty()) {
          way = std::ranges::binary_search(sets_[at[lane]], x) ? 0 : 1;
        }
        moved |= step.next[way] ^ at[lane];
        at[lane] = step.next[way];
      }
    }
    for (int lane = 0; lane < kLanes && outputs[lane] != nullptr; ++lane)
      CastVotes(at[lane], outputs[lane]);
  }
}

void Forest::WalkBinned(const Rows& features, const Rows& scores) const {
  if (features.count >= kMinSweptRows) {
    binned_->WalkRows(features, [&](int64_t tree, const uint8_t* leaves) {
      const int64_t first = binned_->first_leaf(tree);
      if (tree_targets_.empty()) {
        for (int64_t row = 0; row < features.count; ++row)
          CastVotes(binned_->leaves()[first + leaves[row]], scores[row].data());
        return;
      }
      double* score = scores.values + tree_targets_[tree];
      const double* weights = &leaf_weights_[first];
      for (int64_t row = 0, width = scores.width; row < features.count; ++row)
        score[row * width] += weights[leaves[row]];
    });
    return;
  }
  for (int64_t row = 0; row < features.count; ++row) {
    const std::vector<uint8_t> leaves = binned_->WalkTrees(features[row]);
    const auto leaf = [&](int64_t tree) { return binned_->first_leaf(tree) + leaves[tree]; };
    const absl::Span<double> out = scores[row];
    if (tree_targets_.empty() || out.size() > 1) {
      for (int64_t tree = 0; tree < num_trees(); ++tree)
        CastVotes(binned_->leaves()[leaf(tree)], out.data());
      continue;
    }
    double sum = 0;
    for (int64_t tree = 0; tree < num_trees(); ++tree) sum += leaf_weights_[leaf(tree)];
    out[0] = sum;
  }
}

void Forest::Score(const Rows& features, const Rows& scores) const {
  const absl::Span<double> all(scores.values, scores.count * scores.width);
  const bool takes_extreme = aggregate_ > Aggregate::kSum;
  if (takes_extreme) std::ranges::fill(all, NAN);
  if (binned_ && (features.count >= kMinSweptRows || binned_->walks_trees())) {
    WalkBinned(features, scores);
  } else if (sets_.empty()) {
    Walk<false>(features, scores);
  } else {
    Walk<true>(features, scores);
  }
  if (takes_extreme)
    std::ranges::replace_if(all, [](double score) { return std::isnan(score); }, 0.0);
  if (aggregate_ == Aggregate::kAverage && !roots_.empty()) {
    for (double& score : all) score /= static_cast<double>(roots_.size());
  }
}

}  // namespace clusterjit::ml
