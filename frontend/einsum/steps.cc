#include "frontend/einsum/steps.h"

#include <string>
#include <utility>
#include <vector>

#include "frontend/einsum/graph_writer.h"
#include "ir/status.h"

namespace clusterjit {
namespace {

struct Parts {
  ValueId real = kNoValue;
  ValueId imaginary = kNoValue;  // None for a real term.
};

ValueType TypeOf(EinsumElement element, size_t rank) {
  std::vector<DeclaredDim> shape(rank);
  if (element.is_complex) shape.push_back({2});
  return {.kind = ValueType::Kind::kTensor, .dtype = element.dtype, .shape = shape};
}

absl::StatusOr<std::string> EquationOf(const std::vector<Labels>& terms, const EinsumStep& step) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  const Labels all = Union(terms[step.lhs], step.rhs < 0 ? Labels() : terms[step.rhs]);
  CLUSTERJIT_REQUIRE(all.size() <= kLetters.size(), "a step has ", all.size(),
                     " indices, and at most ", kLetters.size(), " are supported");
  const auto spell = [&](const Labels& labels) {
    std::string text;
    for (const int64_t label : labels) text += kLetters[PositionOf(all, label)];
    return text;
  };
  return absl::StrCat(spell(terms[step.lhs]), step.rhs < 0 ? "" : "," + spell(terms[step.rhs]),
                      "->", spell(step.result));
}

Parts AddOperand(EinsumGraphWriter& out, EinsumElement element, size_t rank, DType dtype) {
  const ValueId input = out.Input(TypeOf(element, rank));
  const auto convert = [&](ValueId value) {
    return out.Cast(out.Cast(value, element.dtype, dtype), dtype, EinsumWorkingType(dtype));
  };
  const auto part = [&](int64_t index) {
    return convert(out.Add("Gather", {input, out.Constant(Tensor::Of<int64_t>({}, {index}))},
                           {{"axis", int64_t{-1}}}));
  };
  return element.is_complex ? Parts{part(0), part(1)} : Parts{convert(input)};
}

Parts AddStep(EinsumGraphWriter& out, const std::string& equation, Parts lhs, const Parts* rhs) {
  const auto einsum = [&](const std::vector<ValueId>& inputs) {
    if (std::ranges::count(inputs, kNoValue) > 0) return kNoValue;
    return out.Add("Einsum", inputs, {{"equation", equation}});
  };
  if (rhs == nullptr) return {einsum({lhs.real}), einsum({lhs.imaginary})};
  const auto combine = [&](const char* op, Parts two) {
    if (two.real == kNoValue) return two.imaginary;
    return two.imaginary == kNoValue ? two.real : out.Add(op, {two.real, two.imaginary});
  };
  return {combine("Sub", {einsum({lhs.real, rhs->real}), einsum({lhs.imaginary, rhs->imaginary})}),
          combine("Add", {einsum({lhs.real, rhs->imaginary}), einsum({lhs.imaginary, rhs->real})})};
}

ValueId Interleave(EinsumGraphWriter& out, Parts parts) {
  const ValueId last = out.Ints({-1});
  const ValueId real = out.Add("Unsqueeze", {parts.real, last});
  if (parts.imaginary != kNoValue) {
    return out.Add("Concat", {real, out.Add("Unsqueeze", {parts.imaginary, last})},
                   {{"axis", int64_t{-1}}});
  }
  return out.Add("Pad", {real, out.Ints({0, 1}), kNoValue, last});
}

}  // namespace

absl::StatusOr<Graph> GraphOfSteps(const EinsumProblem& problem, const EinsumPlan& plan,
                                   absl::Span<const EinsumElement> operands, EinsumElement result) {
  EinsumGraphWriter out(kEinsumStepsOpset);
  const std::vector<Labels> labels = TermsOf(problem, plan);
  std::vector<Parts> terms;
  for (size_t i = 0; i < operands.size(); ++i) {
    terms.push_back(AddOperand(out, operands[i], labels[i].size(), result.dtype));
  }
  for (const EinsumStep& step : plan.steps) {
    ABSL_ASSIGN_OR_RETURN(const std::string equation, EquationOf(labels, step));
    Parts term = AddStep(out, equation, terms[step.lhs], step.rhs < 0 ? nullptr : &terms[step.rhs]);
    if (result.dtype == DType::kBool && &step != &plan.steps.back()) {
      term.real = out.Saturate(term.real);
    }
    terms.push_back(term);
  }
  const ValueId value =
      out.Cast(result.is_complex ? Interleave(out, terms.back()) : terms.back().real,
               EinsumWorkingType(result.dtype), result.dtype);
  return std::move(out).Finish(value, TypeOf(result, problem.result.size()));
}

}  // namespace clusterjit
