#include "frontend/ops/einsum_plan.h"

#include <algorithm>
#include <bit>
#include <bitset>
#include <string>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "frontend/ops/op_context.h"

namespace clusterjit {
namespace {

constexpr int kMaxEllipsisRank = 64;
using LabelSet = std::bitset<kMaxEllipsisRank + 2 * 26>;

// A term's letters, with one '.' in place of its ellipsis.
absl::StatusOr<std::string> ReadTerm(std::string_view text) {
  std::string term(text);
  const size_t ellipsis = term.find("...");
  if (ellipsis != std::string::npos) term.erase(ellipsis, 2);
  for (size_t i = 0; i < term.size(); ++i) {
    CLUSTERJIT_REQUIRE(absl::ascii_isalpha(term[i]) || i == ellipsis, "the term '", text,
                       "' may hold only letters and one ellipsis");
  }
  return term;
}

// Ellipses of different ranks are aligned at their ends.
Labels LabelTerm(std::string_view term, int ellipsis_rank, std::vector<char>& letters) {
  const int64_t ellipsis_end = std::ranges::count(letters, '.');
  Labels labels;
  for (const char letter : term) {
    if (letter == '.') {
      for (int i = ellipsis_rank; i > 0; --i) labels.push_back(ellipsis_end - i);
      continue;
    }
    labels.push_back(std::ranges::find(letters, letter) - letters.begin());
    if (labels.back() == letters.size()) letters.push_back(letter);
  }
  return labels;
}

// The ellipsis, then the letters that occur once, in ASCII order.
std::string ImplicitResult(std::string_view operands) {
  std::string term = ".";
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::ranges::count(operands, letter) == 1) term += letter;
  }
  return term;
}

LabelSet SetOf(const Labels& labels) {
  LabelSet set;
  for (const int64_t label : labels) set.set(label);
  return set;
}

class Planner {
 public:
  Planner(const EinsumEquation& equation, absl::Span<const double> extents)
      : result_(equation.result), extents_(extents), uses_(extents.size(), 0) {
    for (const Labels& operand : equation.operands) CountUses(SetOf(operand), 1);
    CountUses(SetOf(result_), 1);
    for (const Labels& operand : equation.operands) {
      Labels& kept = terms_.emplace_back();
      for (const int64_t label : operand) {
        if (uses_[label] > 1 && std::ranges::count(kept, label) == 0) kept.push_back(label);
      }
      sets_.push_back(SetOf(kept));
    }
    plan_.operands = terms_;
  }

  EinsumPlan Plan() && {
    if (terms_.size() <= kMaxOptimalOperands) {
      ContractOptimally();
    } else {
      ContractGreedily();
    }
    if (!plan_.steps.empty()) plan_.steps.back().result = result_;
    return std::move(plan_);
  }

 private:
  void CountUses(const LabelSet& set, int change) {
    for (size_t label = 0; label < uses_.size(); ++label) uses_[label] += set[label] ? change : 0;
  }

  double Size(const LabelSet& set) const {
    double size = 1;
    for (size_t label = 0; label < extents_.size(); ++label) {
      if (set[label]) size *= extents_[label];
    }
    return size;
  }

  // The labels of two terms that another term, or the result, still needs.
  LabelSet Survivors(int lhs, int rhs) const {
    LabelSet set = sets_[lhs] | sets_[rhs];
    for (size_t label = 0; label < uses_.size(); ++label) {
      if (sets_[lhs][label] && sets_[rhs][label] && uses_[label] == 2) set.reset(label);
    }
    return set;
  }

  // Adds a step, whose result is laid out as a batched matrix product's, and returns its term.
  int AddStep(int lhs, int rhs) {
    const LabelSet survivors = Survivors(lhs, rhs);
    Labels labels;
    const auto take = [&](int term, const LabelSet& wanted) {
      for (const int64_t label : terms_[term]) {
        if (survivors[label] && wanted[label]) labels.push_back(label);
      }
    };
    take(lhs, sets_[rhs]);
    take(lhs, ~sets_[rhs]);
    take(rhs, ~sets_[lhs]);
    CountUses(sets_[lhs], -1);
    CountUses(sets_[rhs], -1);
    CountUses(survivors, 1);
    plan_.multiplications += Size(sets_[lhs] | sets_[rhs]);
    plan_.steps.push_back({lhs, rhs, labels});
    terms_.push_back(labels);
    sets_.push_back(survivors);
    return static_cast<int>(terms_.size()) - 1;
  }

  // Dynamic programming over the subsets of the operands, which are bit masks.
  void ContractOptimally() {
    const unsigned all = (1U << terms_.size()) - 1;
    std::vector<LabelSet> mentioned(all + 1);
    for (unsigned subset = 1; subset <= all; ++subset) {
      mentioned[subset] = mentioned[subset & (subset - 1)] | sets_[std::countr_zero(subset)];
    }
    std::vector<LabelSet> kept(all + 1);
    std::vector<double> cost(all + 1, 0);
    std::vector<unsigned> best_right(all + 1, 0);
    for (unsigned subset = 1; subset <= all; ++subset) {
      kept[subset] = mentioned[subset] & (mentioned[all ^ subset] | SetOf(result_));
      // The first operand stays on the left, so that each split is tried once.
      const unsigned rest = subset & (subset - 1);
      for (unsigned right = rest; right != 0; right = (right - 1) & rest) {
        const unsigned left = subset ^ right;
        const double total = cost[left] + cost[right] + Size(kept[left] | kept[right]);
        if (best_right[subset] == 0 || total < cost[subset]) {
          cost[subset] = total;
          best_right[subset] = right;
        }
      }
    }
    AddSteps(all, best_right);
  }

  int AddSteps(unsigned subset, const std::vector<unsigned>& best_right) {
    if (std::has_single_bit(subset)) return std::countr_zero(subset);
    const int lhs = AddSteps(subset ^ best_right[subset], best_right);
    return AddStep(lhs, AddSteps(best_right[subset], best_right));
  }

  // Prefers a pair that shares a label, then the one that frees most memory, then the cheapest.
  void ContractGreedily() {
    std::vector<int> live(terms_.size());
    for (int i = 0; i < live.size(); ++i) live[i] = i;
    while (live.size() > 1) {
      std::pair<int, int> best(live[0], live[1]);
      auto best_score = Score(live[0], live[1]);
      for (size_t i = 0; i < live.size(); ++i) {
        for (size_t j = i + 1; j < live.size(); ++j) {
          if (const auto score = Score(live[i], live[j]); score < best_score) {
            best_score = score;
            best = {live[i], live[j]};
          }
        }
      }
      std::erase(live, best.first);
      std::erase(live, best.second);
      live.push_back(AddStep(best.first, best.second));
    }
  }

  std::tuple<bool, double, double> Score(int lhs, int rhs) const {
    return {(sets_[lhs] & sets_[rhs]).none(),
            Size(Survivors(lhs, rhs)) - Size(sets_[lhs]) - Size(sets_[rhs]),
            Size(sets_[lhs] | sets_[rhs])};
  }

  const Labels& result_;
  absl::Span<const double> extents_;
  std::vector<int> uses_;  // By label: the live terms that have it, the result included.
  std::vector<Labels> terms_;
  std::vector<LabelSet> sets_;
  EinsumPlan plan_;
};

}  // namespace

absl::StatusOr<EinsumEquation> ParseEinsum(std::string_view equation, absl::Span<const int> ranks) {
  std::string text(equation);
  std::erase(text, ' ');
  const std::vector<std::string> sides = absl::StrSplit(text, absl::MaxSplits("->", 1));
  std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  CLUSTERJIT_REQUIRE(terms.size() == ranks.size(), "the equation '", equation, "' has ",
                     terms.size(), " operands, but ", ranks.size(), " are given");
  std::vector<int> ellipsis_ranks;
  for (size_t i = 0; i < terms.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(std::string term, ReadTerm(terms[i]));
    const int ellipses = static_cast<int>(std::ranges::count(term, '.'));
    const int unnamed = ranks[i] - static_cast<int>(term.size()) + ellipses;
    CLUSTERJIT_REQUIRE(unnamed >= 0 && unnamed <= ellipses * kMaxEllipsisRank, "the term '",
                       terms[i], "' does not fit operand ", i, ", which has rank ", ranks[i]);
    ellipsis_ranks.push_back(unnamed);
    terms[i] = std::move(term);
  }

  const int ellipsis_rank = std::ranges::max(ellipsis_ranks);
  EinsumEquation parsed{.letters = std::vector<char>(ellipsis_rank, '.')};
  for (size_t i = 0; i < terms.size(); ++i) {
    parsed.operands.push_back(LabelTerm(terms[i], ellipsis_ranks[i], parsed.letters));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string result,
                        sides.size() == 2 ? ReadTerm(sides[1]) : ImplicitResult(sides[0]));
  for (const char letter : result) {
    CLUSTERJIT_REQUIRE(letter == '.' || std::ranges::count(parsed.letters, letter) == 1,
                       "the result's label '", std::string(1, letter), "' is in no operand");
    CLUSTERJIT_REQUIRE(std::ranges::count(result, letter) == 1, "the result repeats the label '",
                       std::string(1, letter), "'");
  }
  parsed.result = LabelTerm(result, ellipsis_rank, parsed.letters);
  return parsed;
}

EinsumPlan PlanEinsum(const EinsumEquation& equation, absl::Span<const double> extents) {
  return Planner(equation, extents).Plan();
}

}  // namespace clusterjit
