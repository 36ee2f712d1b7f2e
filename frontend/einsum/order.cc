#include "frontend/einsum/order.h"

#include <algorithm>
#include <bit>
#include <bitset>
#include <cmath>
#include <functional>
#include <numeric>
#include <queue>
#include <tuple>

#include "ir/status.h"

namespace clusterjit {
namespace {

using LabelSet = std::bitset<kMaxLabels>;

constexpr double kLargestSize = 1e200;
// Writing an element of an intermediate and reading it back takes as long as this many FLOPs.
constexpr double kFlopsPerElement = 24;
constexpr size_t kOrdersPerSearch = 4;
// The greedy search pairs a term with this many others, which bounds its time.
constexpr size_t kMaxPartners = 256;
constexpr size_t kSubtreeLeaves = 7;
constexpr int kMaxSweeps = 3;

LabelSet SetOf(const Labels& labels) {
  LabelSet set;
  for (const int64_t label : labels) set.set(label);
  return set;
}

// What an order is judged by: its FLOPs, and a charge for each element that it writes.
struct Measure {
  absl::Span<const double> extents;
  double per_element = 0;

  double Size(const LabelSet& set) const {
    double size = 1;
    for (size_t label = 0; label < extents.size(); ++label) {
      if (set[label]) size = std::min(size * extents[label], kLargestSize);
    }
    return size;
  }

  double Product(const LabelSet& lhs, const LabelSet& rhs, const LabelSet& result) const {
    const LabelSet all = lhs | rhs;
    return Size(all) * (all == result ? 1 : 2) + (per_element > 0 ? per_element * Size(result) : 0);
  }
};

// Dynamic programming over the subsets of a few terms, which are bit masks.
class ExhaustiveSearch {
 public:
  ExhaustiveSearch(const std::vector<LabelSet>& terms, const LabelSet& result,
                   const Measure& measure, size_t count)
      : terms_(static_cast<int>(terms.size())),
        all_((1U << terms_) - 1),
        kept_(all_ + 1),
        best_(all_ + 1) {
    std::vector<LabelSet> mentioned(all_ + 1);
    for (unsigned subset = 1; subset <= all_; ++subset) {
      mentioned[subset] = mentioned[subset & (subset - 1)] | terms[std::countr_zero(subset)];
    }
    for (unsigned subset = 1; subset <= all_; ++subset) {
      kept_[subset] = mentioned[subset] & (mentioned[all_ ^ subset] | result);
      if (std::has_single_bit(subset)) best_[subset].emplace_back();
      // The first term stays on the left, so that each split is tried once.
      const unsigned rest = subset & (subset - 1);
      for (unsigned right = rest; right != 0; right = (right - 1) & rest) {
        TrySplit(subset, right, measure, count);
      }
    }
  }

  size_t found() const { return best_[all_].size(); }
  double cost() const { return best_[all_][0].cost; }

  // `results` gets the labels of each product.
  EinsumOrder Order(size_t rank, std::vector<LabelSet>* results = nullptr) const {
    EinsumOrder order;
    Append(all_, rank, order, results);
    return order;
  }

 private:
  struct Split {
    double cost = 0;
    unsigned right = 0;
    size_t left_rank = 0;
    size_t right_rank = 0;
  };

  void TrySplit(unsigned subset, unsigned right, const Measure& measure, size_t count) {
    std::vector<Split>& best = best_[subset];
    const std::vector<Split>& lefts = best_[subset ^ right];
    const std::vector<Split>& rights = best_[right];
    const auto is_too_much = [&](double cost) {
      return best.size() == count && cost >= best.back().cost;
    };
    if (is_too_much(lefts[0].cost + rights[0].cost)) return;
    const double product = measure.Product(kept_[subset ^ right], kept_[right], kept_[subset]);
    for (size_t i = 0; i < lefts.size(); ++i) {
      for (size_t j = 0; j < rights.size(); ++j) {
        const double cost = lefts[i].cost + rights[j].cost + product;
        if (is_too_much(cost)) break;
        best.insert(std::ranges::upper_bound(best, cost, {}, &Split::cost), {cost, right, i, j});
        if (best.size() > count) best.pop_back();
      }
    }
  }

  int Append(unsigned subset, size_t rank, EinsumOrder& order,
             std::vector<LabelSet>* results) const {
    if (std::has_single_bit(subset)) return std::countr_zero(subset);
    const Split& split = best_[subset][rank];
    const int lhs = Append(subset ^ split.right, split.left_rank, order, results);
    const int rhs = Append(split.right, split.right_rank, order, results);
    order.emplace_back(lhs, rhs);
    if (results != nullptr) results->push_back(kept_[subset]);
    return terms_ + static_cast<int>(order.size()) - 1;
  }

  const int terms_;
  const unsigned all_;
  std::vector<LabelSet> kept_;
  std::vector<std::vector<Split>> best_;  // The cheapest first.
};

// Scores a pair by the sizes of its terms and of their product. The lowest goes first.
using GreedyRule = double (*)(double lhs, double rhs, double product);
constexpr GreedyRule kGreedyRules[] = {
    [](double lhs, double rhs, double product) { return product - lhs - rhs; },
    [](double lhs, double rhs, double product) { return product / (lhs + rhs + 1); },
    [](double lhs, double rhs, double product) { return product - (lhs + rhs) / 2; },
    [](double, double, double product) { return product; },
};

// A tree of products, for many operands.
class Tree {
 public:
  Tree(const std::vector<LabelSet>& operands, const LabelSet& result, const Measure& measure)
      : measure_(measure), operands_(static_cast<int>(operands.size())) {
    CountUses(result, 1);
    for (const LabelSet& labels : operands) {
      CountUses(labels, 1);
      terms_.push_back({labels});
    }
  }

  // A product leaves the scores of all other pairs as they were.
  void GrowGreedily(GreedyRule rule) {
    // Whether it is an outer product, its score, its work and its terms.
    using Pair = std::tuple<bool, double, double, int, int>;
    std::priority_queue<Pair, std::vector<Pair>, std::greater<>> pairs;
    std::vector<int> live;
    const auto admit = [&](int term) {
      const LabelSet& own = terms_[term].labels;
      for (size_t i = live.size() - std::min(live.size(), kMaxPartners); i < live.size(); ++i) {
        const LabelSet& other = terms_[live[i]].labels;
        pairs.emplace(
            (own & other).none(),
            rule(measure_.Size(other), measure_.Size(own), measure_.Size(Survivors(other, own))),
            measure_.Size(own | other), live[i], term);
      }
      live.push_back(term);
    };
    for (int term = 0; term < operands_; ++term) admit(term);
    std::vector<bool> is_used(size_t{2} * operands_);
    while (live.size() > 1) {
      const auto [is_outer, score, work, lhs, rhs] = pairs.top();
      pairs.pop();
      if (is_used[lhs] || is_used[rhs]) continue;
      const LabelSet survivors = Survivors(terms_[lhs].labels, terms_[rhs].labels);
      for (const int term : {lhs, rhs}) {
        is_used[term] = true;
        std::erase(live, term);
        CountUses(terms_[term].labels, -1);
      }
      CountUses(survivors, 1);
      terms_.push_back({survivors, lhs, rhs});
      admit(Root());
    }
  }

  void Improve() {
    bool improved = true;
    for (int sweep = 0; sweep < kMaxSweeps && improved; ++sweep) {
      improved = false;
      for (int term = operands_; term <= Root(); ++term) improved |= ImproveSubtree(term);
    }
  }

  EinsumOrder Order() const {
    std::vector<int> parents_first = {Root()};
    for (size_t i = 0; i < parents_first.size(); ++i) {
      for (const int child : {terms_[parents_first[i]].rhs, terms_[parents_first[i]].lhs}) {
        if (child >= operands_) parents_first.push_back(child);
      }
    }
    std::vector<int> numbers(terms_.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    EinsumOrder order;
    for (auto term = parents_first.rbegin(); term != parents_first.rend(); ++term) {
      numbers[*term] = operands_ + static_cast<int>(order.size());
      order.emplace_back(numbers[terms_[*term].lhs], numbers[terms_[*term].rhs]);
    }
    return order;
  }

 private:
  struct Term {
    LabelSet labels;
    int lhs = -1;
    int rhs = -1;
  };

  int Root() const { return static_cast<int>(terms_.size()) - 1; }

  void CountUses(const LabelSet& set, int change) {
    for (size_t label = 0; label < uses_.size(); ++label) uses_[label] += set[label] ? change : 0;
  }

  // The labels of two terms that another term, or the result, still needs.
  LabelSet Survivors(const LabelSet& lhs, const LabelSet& rhs) const {
    LabelSet set = lhs | rhs;
    for (size_t label = 0; label < uses_.size(); ++label) {
      if (lhs[label] && rhs[label] && uses_[label] == 2) set.reset(label);
    }
    return set;
  }

  double Cost(int term) const {
    const auto& [labels, lhs, rhs] = terms_[term];
    return lhs < 0 ? -1 : measure_.Product(terms_[lhs].labels, terms_[rhs].labels, labels);
  }

  // Takes the costliest products below `top` apart, and puts them together in the best way.
  bool ImproveSubtree(int top) {
    std::vector<int> leaves = {top};
    std::vector<int> products;
    double cost = 0;
    while (leaves.size() < kSubtreeLeaves) {
      const auto leaf = std::ranges::max_element(leaves, {}, [&](int term) { return Cost(term); });
      if (*leaf < operands_) break;
      const int opened = std::exchange(*leaf, terms_[*leaf].lhs);
      leaves.push_back(terms_[opened].rhs);
      products.push_back(opened);
      cost += Cost(opened);
    }
    std::vector<LabelSet> sets;
    for (const int leaf : leaves) sets.push_back(terms_[leaf].labels);
    const ExhaustiveSearch search(sets, terms_[top].labels, measure_, 1);
    if (search.cost() >= cost * 0.999) return false;
    std::vector<LabelSet> results;
    const EinsumOrder order = search.Order(0, &results);
    // The new products take the places of the old, the last that of `top`.
    std::vector<int> places = leaves;
    places.insert(places.end(), products.rbegin(), products.rend());
    for (size_t i = 0; i < order.size(); ++i) {
      terms_[places[leaves.size() + i]] = {results[i], places[order[i].first],
                                           places[order[i].second]};
    }
    return true;
  }

  const Measure measure_;
  const int operands_;
  // By label: the live terms that have it, the result included.
  std::vector<int> uses_ = std::vector<int>(measure_.extents.size());
  std::vector<Term> terms_;
};

}  // namespace

double EinsumProblem::Size(const Labels& labels) const {
  return Measure{extents}.Size(SetOf(labels));
}

std::vector<Labels> EinsumProblem::SharedLabels() const {
  std::vector<int> uses(extents.size());
  std::vector<Labels> shared;
  for (const int64_t label : result) ++uses[label];
  for (const Labels& operand : operands) {
    for (const int64_t label : shared.emplace_back(Union(operand))) ++uses[label];
  }
  for (Labels& labels : shared) {
    std::erase_if(labels, [&](int64_t label) { return uses[label] == 1; });
  }
  return shared;
}

std::vector<EinsumOrder> SearchEinsumOrders(const EinsumProblem& problem) {
  if (problem.operands.size() <= 2) return {LeftToRight(static_cast<int>(problem.operands.size()))};
  std::vector<LabelSet> terms;
  for (const Labels& labels : problem.SharedLabels()) terms.push_back(SetOf(labels));
  const LabelSet result = SetOf(problem.result);
  std::vector<EinsumOrder> orders;
  const auto add = [&](EinsumOrder order) {
    if (std::ranges::count(orders, order) == 0) orders.push_back(std::move(order));
  };
  for (const double per_element : {0.0, kFlopsPerElement}) {
    const Measure measure{problem.extents, per_element};
    if (terms.size() <= kMaxOptimalOperands) {
      const ExhaustiveSearch search(terms, result, measure, kOrdersPerSearch);
      for (size_t rank = 0; rank < search.found(); ++rank) add(search.Order(rank));
      continue;
    }
    for (const GreedyRule rule : kGreedyRules) {
      Tree tree(terms, result, measure);
      tree.GrowGreedily(rule);
      tree.Improve();
      add(tree.Order());
    }
  }
  return orders;
}

EinsumOrder LeftToRight(int operands) {
  EinsumOrder order;
  for (int i = 1; i < operands; ++i) order.emplace_back(i == 1 ? 0 : operands + i - 2, i);
  return order;
}

absl::StatusOr<EinsumOrder> OrderFromPath(absl::Span<const std::vector<int64_t>> path,
                                          int operands) {
  std::vector<int> live(operands);
  std::iota(live.begin(), live.end(), 0);
  EinsumOrder order;
  for (size_t i = 0; i < path.size(); ++i) {
    CLUSTERJIT_REQUIRE(!path[i].empty(), "entry ", i, " of the path is empty");
    int product = -1;
    for (const int64_t position : path[i]) {
      CLUSTERJIT_REQUIRE(position >= 0 && position < live.size(), "entry ", i,
                         " of the path names operand ", position, ", but ", live.size(),
                         " are left");
      const int term = std::exchange(live[position], -1);
      CLUSTERJIT_REQUIRE(term >= 0, "entry ", i, " of the path repeats operand ", position);
      if (product >= 0) order.emplace_back(product, term);
      product = product < 0 ? term : operands + static_cast<int>(order.size()) - 1;
    }
    std::erase(live, -1);
    live.push_back(product);
  }
  CLUSTERJIT_REQUIRE(live.size() == 1, "the path leaves ", live.size(), " operands, not one");
  return order;
}

}  // namespace clusterjit
