// The two encodings of tree ensembles: TreeEnsemble's, and that of the two ops that it replaced.

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "frontend/ops/families.h"
#include "frontend/ops/ml/forest.h"
#include "frontend/ops/ml/model.h"
#include "frontend/ops/shared/choice.h"

namespace clusterjit {
namespace ml {
namespace {

using Numbers = std::vector<double>;

absl::Status CheckLengths(std::string_view prefix, std::initializer_list<size_t> lengths) {
  CLUSTERJIT_REQUIRE(std::ranges::min(lengths) == std::ranges::max(lengths), "the attributes ",
                     prefix, "* differ in length");
  return absl::OkStatus();
}

// What both encodings say of each node. The children are still as the model numbers them.
absl::StatusOr<std::vector<ForestDescription::Node>> ReadNodes(const NodeView& c,
                                                               std::string_view thresholds_name) {
  const Extents features = c.Ints("nodes_featureids");
  const Extents if_true = c.Ints("nodes_truenodeids");
  const Extents if_false = c.Ints("nodes_falsenodeids");
  const Numbers thresholds = NumbersAttribute(c, thresholds_name);
  Extents missing = c.Ints("nodes_missing_value_tracks_true");
  if (missing.empty()) missing.resize(features.size());
  ABSL_RETURN_IF_ERROR(CheckLengths("nodes_", {features.size(), if_true.size(), if_false.size(),
                                               thresholds.size(), missing.size()}));
  std::vector<ForestDescription::Node> nodes(features.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    nodes[i] = {.is_leaf = false,
                .missing_is_true = missing[i] != 0,
                .feature = features[i],
                .threshold = thresholds[i],
                .if_true = if_true[i],
                .if_false = if_false[i]};
  }
  return nodes;
}

// Leaves are listed apart from branches, and nodes are named by position.
absl::StatusOr<ForestDescription> DescribeByPosition(const NodeView& c) {
  ForestDescription d{.roots = c.Ints("tree_roots"), .num_targets = c.Int("n_targets", 1)};
  const int64_t aggregate = c.Int("aggregate_function", 1);
  CLUSTERJIT_REQUIRE(aggregate >= 0 && aggregate <= static_cast<int>(Aggregate::kMax),
                     "unknown aggregate_function ", aggregate);
  d.aggregate = static_cast<Aggregate>(aggregate);
  ABSL_ASSIGN_OR_RETURN(d.nodes, ReadNodes(c, "nodes_splits"));
  const Numbers modes = NumbersAttribute(c, "nodes_modes");
  const Extents true_is_leaf = c.Ints("nodes_trueleafs");
  const Extents false_is_leaf = c.Ints("nodes_falseleafs");
  ABSL_RETURN_IF_ERROR(CheckLengths(
      "nodes_", {d.nodes.size(), modes.size(), true_is_leaf.size(), false_is_leaf.size()}));
  const Extents targets = c.Ints("leaf_targetids");
  const Numbers weights = NumbersAttribute(c, "leaf_weights");
  ABSL_RETURN_IF_ERROR(CheckLengths("leaf_", {targets.size(), weights.size()}));
  const int64_t branches = std::ssize(d.nodes);
  const auto locate = [&](int64_t child, int64_t is_leaf) -> int64_t {
    if (child < 0 || child >= (is_leaf != 0 ? std::ssize(targets) : branches)) return -1;
    return is_leaf != 0 ? branches + child : child;
  };
  const Numbers members = NumbersAttribute(c, "membership_values");
  size_t member = 0;
  for (int64_t i = 0; i < branches; ++i) {
    ForestDescription::Node& node = d.nodes[i];
    CLUSTERJIT_REQUIRE(modes[i] >= 0 && modes[i] <= static_cast<int>(Comparison::kMember),
                       "unknown node mode ", modes[i]);
    node.comparison = static_cast<Comparison>(modes[i]);
    node.if_true = locate(node.if_true, true_is_leaf[i]);
    node.if_false = locate(node.if_false, false_is_leaf[i]);
    if (node.comparison != Comparison::kMember) continue;
    CLUSTERJIT_REQUIRE(member < members.size(), "membership_values has too few sets");
    for (; member < members.size() && !std::isnan(members[member]); ++member)
      node.members.push_back(members[member]);
    ++member;
  }
  for (int64_t i = 0; i < std::ssize(targets); ++i)
    d.votes.push_back({branches + i, targets[i], weights[i]});
  d.nodes.resize(branches + targets.size());
  return d;
}

// Nodes are named by their tree's id and their own. `prefix` starts the names of the votes' lists.
absl::StatusOr<ForestDescription> DescribeById(const NodeView& c, const std::string& prefix) {
  ForestDescription d{.num_targets = c.Int("n_targets", 1)};
  ABSL_ASSIGN_OR_RETURN(const int aggregate,
                        FindChoice("aggregate_function", c.String("aggregate_function", "SUM"),
                                   {"AVERAGE", "SUM", "MIN", "MAX"}));
  d.aggregate = static_cast<Aggregate>(aggregate);
  ABSL_ASSIGN_OR_RETURN(d.nodes, ReadNodes(c, "nodes_values"));
  const Extents trees = c.Ints("nodes_treeids");
  const Extents ids = c.Ints("nodes_nodeids");
  const std::vector<std::string> modes = c.Strings("nodes_modes");
  ABSL_RETURN_IF_ERROR(
      CheckLengths("nodes_", {d.nodes.size(), trees.size(), ids.size(), modes.size()}));
  absl::flat_hash_map<std::pair<int64_t, int64_t>, int64_t> positions;
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    CLUSTERJIT_REQUIRE(positions.try_emplace({trees[i], ids[i]}, i).second, "tree ", trees[i],
                       " has node ", ids[i], " twice");
  }
  const auto locate = [&](int64_t tree, int64_t id) {
    const auto found = positions.find({tree, id});
    return found == positions.end() ? -1 : found->second;
  };
  std::vector<bool> is_child(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    ForestDescription::Node& node = d.nodes[i];
    node.is_leaf = modes[i] == "LEAF";
    if (node.is_leaf) continue;
    ABSL_ASSIGN_OR_RETURN(const int comparison,
                          FindChoice("node mode", modes[i],
                                     {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT",
                                      "BRANCH_EQ", "BRANCH_NEQ"}));
    node.comparison = static_cast<Comparison>(comparison);
    for (int64_t* child : {&node.if_true, &node.if_false}) {
      *child = locate(trees[i], *child);
      if (*child >= 0) is_child[*child] = true;
    }
  }
  // Pruning may leave nodes that nothing reaches, so a tree's root is its first without a parent.
  absl::flat_hash_map<int64_t, int64_t> roots;
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    if (!is_child[i] && roots.try_emplace(trees[i], i).second) d.roots.push_back(i);
  }
  const Extents vote_trees = c.Ints(prefix + "treeids");
  const Extents leaves = c.Ints(prefix + "nodeids");
  const Extents targets = c.Ints(prefix + "ids");
  const Numbers weights = NumbersAttribute(c, prefix + "weights");
  ABSL_RETURN_IF_ERROR(
      CheckLengths(prefix, {vote_trees.size(), leaves.size(), targets.size(), weights.size()}));
  for (size_t i = 0; i < leaves.size(); ++i)
    d.votes.push_back({locate(vote_trees[i], leaves[i]), targets[i], weights[i]});
  return d;
}

class TreeEnsemble final : public Model {
 public:
  absl::Status Read(const NodeView& c) {
    ABSL_RETURN_IF_ERROR(ReadCommonAttributes(c));
    ABSL_ASSIGN_OR_RETURN(ForestDescription description,
                          c.node().op == "TreeEnsemble"
                              ? DescribeByPosition(c)
                              : DescribeById(c, labels_.present() ? "class_" : "target_"));
    if (labels_.present()) description.num_targets = labels_.size();
    base_ = NumbersAttribute(c, "base_values");
    const auto is_float32 = [](const ForestDescription::Vote& vote) {
      return static_cast<float>(vote.weight) == vote.weight;
    };
    weight_epsilon_ = std::ranges::all_of(description.votes, is_float32)
                          ? FLT_EPSILON
                          : DBL_EPSILON * static_cast<double>(description.roots.size());
    if (labels_.size() == 2) ShareOneScore(description.votes);
    ABSL_ASSIGN_OR_RETURN(forest_, Forest::Build(description));
    num_features_ = forest_.num_features();
    allows_more_features_ = true;
    cycles_per_row_ = 8 * forest_.num_trees();
    num_scores_ = description.num_targets;
    CLUSTERJIT_REQUIRE(base_.empty() || std::ssize(base_) == num_scores_, "expected ", num_scores_,
                       " base_values");
    return absl::OkStatus();
  }

  void Predict(const Rows& features, const Rows& scores, int64_t*) const override {
    forest_.Score(features, scores);
    for (int64_t row = 0; row < scores.count; ++row) {
      const absl::Span<double> out = scores[row];
      for (size_t i = 0; i < base_.size(); ++i) out[i] += base_[i];
      if (pair_total_) out[0] = *pair_total_ - out[1];
      if (labels_.present()) RestoreTies(out);
    }
  }

 private:
  // Converters round each tree's share of a vote, so five of ten trees give a little more than a
  // half. Scores that only this can have parted are equal, and the first of their classes wins.
  void RestoreTies(absl::Span<double> scores) const {
    const double best = std::ranges::max(scores);
    const double least_tied = best - 2 * weight_epsilon_ * std::abs(best);
    for (double& score : scores) {
      if (score >= least_tied) score = best;
    }
  }

  // Where all of a two-class model's votes name one class, they speak for the second. They add up
  // to its probability if none is negative and nothing squashes them, and else to a margin.
  void ShareOneScore(std::vector<ForestDescription::Vote>& votes) {
    const auto differs = [&](const ForestDescription::Vote& vote) {
      return vote.target != votes[0].target;
    };
    if (std::ranges::any_of(votes, differs)) return;
    bool is_probability = transform_ == Transform::kNone || transform_ == Transform::kProbit;
    for (ForestDescription::Vote& vote : votes) {
      is_probability &= vote.weight >= 0;
      vote.target = 1;
    }
    pair_total_ = is_probability ? 1 : 0;
    if (base_.size() == 1) base_.insert(base_.begin(), 0);
  }

  Forest forest_;
  Numbers base_;
  double weight_epsilon_ = 0;         // The relative error of a score.
  std::optional<double> pair_total_;  // What the scores of two classes that share one add up to.
};

}  // namespace
}  // namespace ml

void AddTreeEnsembleOps(OpTable& table) {
  for (const char* name : {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}) {
    table.Add(ml::DefineModel(name, ml::ReadModel<ml::TreeEnsemble>));
  }
}

}  // namespace clusterjit
