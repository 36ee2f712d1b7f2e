#include "frontend/einsum/plan.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "frontend/einsum/cost.h"

namespace clusterjit {
namespace {

// How many of an order's intermediates get a second layout tried, the largest first.
constexpr size_t kVariedIntermediates = 3;

// The steps of one order, whose intermediates can be laid out in several ways.
class Layouts {
 public:
  // Each product starts as a batched matrix product would leave it.
  Layouts(const EinsumProblem& problem, const EinsumOrder& order)
      : problem_(problem), terms_(problem.operands), readers_(terms_.size(), -1) {
    if (order.empty()) {
      AddStep(0, -1, problem.result);
      return;
    }
    std::vector<int> uses(problem.extents.size());
    const auto count_uses = [&](const Labels& labels, int change) {
      for (const int64_t label : labels) uses[label] += change;
    };
    count_uses(problem.result, 1);
    std::vector<int> numbers;  // Of the order's terms, among ours.
    for (const Labels& shared : problem.SharedLabels()) {
      const int operand = static_cast<int>(numbers.size());
      numbers.push_back(shared == terms_[operand] ? operand : AddStep(operand, -1, shared));
      count_uses(shared, 1);
    }
    for (const auto& [first, second] : order) {
      const Labels& lhs = terms_[numbers[first]];
      const Labels& rhs = terms_[numbers[second]];
      count_uses(lhs, -1);
      count_uses(rhs, -1);
      Labels result = LabelsWhere(Union(Intersection(lhs, rhs), Union(lhs, rhs)),
                                  [&](int64_t label) { return uses[label] > 0; });
      count_uses(result, 1);
      numbers.push_back(AddStep(numbers[first], numbers[second], std::move(result)));
    }
    terms_.back() = problem.result;
  }

  // From the result backwards. At first, what a step reads is taken to be laid out as it likes.
  void Choose() {
    for (const bool inputs_are_free : {true, false}) {
      for (int term = Last() - 1; term >= Operands(); --term) {
        if (StepOf(term).rhs >= 0) terms_[term] = Ranked(term, inputs_are_free)[0];
      }
    }
  }

  // Plans that differ from this one in the last label of one intermediate.
  std::vector<EinsumPlan> Variants() {
    std::vector<int> products;
    for (int term = Operands(); term < Last(); ++term) {
      if (StepOf(term).rhs >= 0 && terms_[term].size() > 1) products.push_back(term);
    }
    std::ranges::stable_sort(products, std::greater(),
                             [&](int term) { return problem_.Size(terms_[term]); });
    products.resize(std::min(products.size(), kVariedIntermediates));
    std::vector<EinsumPlan> plans;
    for (const int term : products) {
      const Labels chosen = terms_[term];
      const std::vector<Labels> ranked = Ranked(term, /*inputs_are_free=*/false);
      terms_[term] = *std::ranges::find_if(
          ranked, [&](const Labels& layout) { return layout.back() != chosen.back(); });
      plans.push_back(Plan());
      terms_[term] = chosen;
    }
    return plans;
  }

  EinsumPlan Plan() const {
    EinsumPlan plan;
    double live = 0;
    for (int term = Operands(); term <= Last(); ++term) {
      EinsumStep& step = plan.steps.emplace_back(StepOf(term));
      step.result = terms_[term];
      const bool multiplies = step.rhs >= 0;
      const Labels all = Union(terms_[step.lhs], multiplies ? terms_[step.rhs] : Labels());
      const bool sums = all.size() > step.result.size();
      step.flops = problem_.Size(all) * (int{multiplies} + int{sums});
      if (multiplies && !step.result.empty() && !HasLabel(terms_[step.rhs], step.result.back())) {
        std::swap(step.lhs, step.rhs);
      }
      plan.flops += step.flops;
      plan.cycles += Cycles(term);
      const double size = problem_.Size(step.result);
      if (term < Last()) plan.largest_intermediate = std::max(plan.largest_intermediate, size);
      live += size;
      plan.peak_elements = std::max(plan.peak_elements, live);
      for (const int read : {step.lhs, step.rhs}) {
        if (read >= Operands()) live -= problem_.Size(terms_[read]);
      }
    }
    return plan;
  }

 private:
  int Operands() const { return static_cast<int>(problem_.operands.size()); }
  int Last() const { return static_cast<int>(terms_.size()) - 1; }
  const EinsumStep& StepOf(int term) const { return steps_[term - Operands()]; }

  int AddStep(int lhs, int rhs, Labels result) {
    steps_.push_back({lhs, rhs});
    terms_.push_back(std::move(result));
    readers_.push_back(-1);
    readers_[lhs] = Last();
    if (rhs >= 0) readers_[rhs] = Last();
    return Last();
  }

  // Of the step that makes `term`. Products before `first_fixed` are yet to be laid out.
  double Cycles(int term, int first_fixed = 0) const {
    const EinsumStep& step = StepOf(term);
    if (step.rhs < 0) return EstimateReduction(problem_, terms_[step.lhs], terms_[term]);
    const auto factor = [&](int read) -> EinsumFactor {
      return {terms_[read], read >= Operands() && read < first_fixed && StepOf(read).rhs >= 0};
    };
    return EstimateProduct(problem_, factor(step.lhs), factor(step.rhs), terms_[term]).cycles;
  }

  // Layouts that suit the step which writes `term`, ending in labels that suit its reader.
  std::vector<Labels> Options(int term) const {
    const Labels& own = terms_[term];
    const Labels lhs = Intersection(terms_[StepOf(term).lhs], own);
    const Labels rhs = Intersection(terms_[StepOf(term).rhs], own);
    const Labels batch = Intersection(lhs, rhs);
    const EinsumStep& reader = StepOf(readers_[term]);
    const Labels& next = terms_[readers_[term]];
    const Labels& partner = terms_[reader.lhs == term ? reader.rhs : reader.lhs];

    std::vector<Labels> tails = {{},
                                 Difference(own, next),
                                 Intersection(partner, own),
                                 Difference(Intersection(next, own), partner),
                                 Intersection(next, own)};
    for (const int64_t label : own) tails.push_back({label});
    std::vector<Labels> options;
    for (const Labels& tail : tails) {
      for (const Labels& base : {Union(batch, Union(lhs, rhs)), Union(batch, Union(rhs, lhs)),
                                 Union(lhs, rhs), Union(rhs, lhs)}) {
        Labels layout = Union(Difference(base, tail), tail);
        if (std::ranges::count(options, layout) == 0) options.push_back(std::move(layout));
      }
    }
    return options;
  }

  // The options, by what writing and reading them costs.
  std::vector<Labels> Ranked(int term, bool inputs_are_free) {
    const Labels before = terms_[term];
    const int first_fixed = inputs_are_free ? term : 0;
    std::vector<std::pair<double, Labels>> costed;
    for (const Labels& layout : Options(term)) {
      terms_[term] = layout;
      costed.emplace_back(Cycles(term, first_fixed) + Cycles(readers_[term], first_fixed), layout);
    }
    terms_[term] = before;
    std::ranges::stable_sort(costed, {}, &std::pair<double, Labels>::first);
    std::vector<Labels> ranked;
    for (auto& [cycles, layout] : costed) ranked.push_back(std::move(layout));
    return ranked;
  }

  const EinsumProblem& problem_;
  std::vector<EinsumStep> steps_;  // Their results are in `terms_`.
  std::vector<Labels> terms_;
  std::vector<int> readers_;  // By term: the term that is made from it.
};

}  // namespace

std::vector<EinsumPlan> PlanEinsum(const EinsumProblem& problem,
                                   absl::Span<const EinsumOrder> orders, size_t count) {
  std::vector<EinsumPlan> plans;
  double fewest_flops = std::numeric_limits<double>::infinity();
  const auto add = [&](EinsumPlan plan) {
    fewest_flops = std::min(fewest_flops, plan.flops);
    if (std::ranges::count(plans, plan.steps, &EinsumPlan::steps) == 0) {
      plans.push_back(std::move(plan));
    }
  };
  for (const EinsumOrder& order : orders) {
    Layouts layouts(problem, order);
    EinsumPlan plain = layouts.Plan();
    layouts.Choose();
    add(layouts.Plan());
    add(std::move(plain));
    for (EinsumPlan& variant : layouts.Variants()) add(std::move(variant));
  }
  std::ranges::stable_sort(plans, {}, &EinsumPlan::cycles);
  const auto choice = std::ranges::find_if(
      plans, [&](const EinsumPlan& plan) { return plan.flops <= fewest_flops * kMaxExtraFlops; });
  std::rotate(plans.begin(), choice, choice + 1);
  plans.resize(std::min(plans.size(), count));
  return plans;
}

EinsumPlan PlanEinsum(const EinsumProblem& problem) {
  return PlanEinsum(problem, SearchEinsumOrders(problem), 1)[0];
}

std::vector<Labels> TermsOf(const EinsumProblem& problem, const EinsumPlan& plan) {
  std::vector<Labels> terms = problem.operands;
  for (const EinsumStep& step : plan.steps) terms.push_back(step.result);
  return terms;
}

double NaiveFlops(const EinsumProblem& problem) {
  Labels all;
  for (const Labels& operand : problem.operands) all = Union(all, operand);
  const bool sums = all.size() > problem.result.size();
  return problem.Size(all) * static_cast<double>(problem.operands.size() - (sums ? 0 : 1));
}

}  // namespace clusterjit
