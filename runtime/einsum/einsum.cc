#include "runtime/einsum/einsum.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "frontend/einsum/decompose.h"
#include "frontend/einsum/graph_writer.h"
#include "frontend/export/einsum_model.h"
#include "ir/status.h"

namespace clusterjit {
namespace {

std::vector<std::string> NameLabels(const std::vector<char>& letters) {
  std::vector<std::string> names;
  char spare = 'A';
  for (const char letter : letters) {
    while (spare <= 'z' &&
           (!absl::ascii_isalpha(spare) || std::ranges::count(letters, spare) > 0)) {
      ++spare;
    }
    names.push_back(letter != '.'  ? std::string(1, letter)
                    : spare <= 'z' ? std::string(1, spare++)
                                   : absl::StrCat("[", names.size(), "]"));
  }
  return names;
}

absl::Status CheckElement(EinsumElement element, std::string_view owner) {
  const DType dtype = element.dtype;
  CLUSTERJIT_REQUIRE(IsFloat(dtype) || IsInteger(dtype) || dtype == DType::kBool, owner,
                     " has the unsupported type ", DTypeName(dtype));
  return absl::OkStatus();
}

absl::Status CheckOperands(const EinsumCall& call) {
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const auto& [element, shape, order] = call.operands[i];
    const std::string name = absl::StrCat("operand ", i);
    ABSL_RETURN_IF_ERROR(CheckElement(element, name));
    CLUSTERJIT_REQUIRE(call.result.is_complex || !element.is_complex, name,
                       " is complex, but the result is not");
    CLUSTERJIT_REQUIRE(std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }), name,
                       " has a negative size");
    std::vector<int64_t> axes(shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    CLUSTERJIT_REQUIRE(std::ranges::is_permutation(order, axes), name,
                       " has an order that does not list its axes");
  }
  return CheckElement(call.result, "the result");
}

// The least of the machine's memory, the container's, the address space and the option.
double AvailableBytes(const Options& options) {
  static const int64_t kInstalled = [] {
    int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    for (const char* file : {"memory.max", "memory/memory.limit_in_bytes"}) {
      int64_t limit = 0;
      if (std::ifstream(absl::StrCat("/sys/fs/cgroup/", file)) >> limit) {
        bytes = std::min(bytes, limit);
      }
    }
    return bytes;
  }();
  rlimit address_space{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &address_space);
  const int64_t allowed = options.memory_limit > 0 ? options.memory_limit : kInstalled;
  return std::min(static_cast<double>(std::min(allowed, kInstalled)),
                  static_cast<double>(address_space.rlim_cur));
}

}  // namespace

absl::StatusOr<Einsum> Einsum::Plan(EinsumCall call) {
  ABSL_RETURN_IF_ERROR(CheckOperands(call));
  std::vector<int> ranks;
  std::vector<Extents> shapes;
  for (const EinsumCall::Operand& operand : call.operands) {
    ranks.push_back(static_cast<int>(operand.shape.size()));
    shapes.push_back(operand.shape);
  }
  Einsum einsum;
  ABSL_ASSIGN_OR_RETURN(einsum.equation_, ParseEinsum(call.equation, ranks));
  const EinsumEquation& equation = einsum.equation_;
  for (size_t i = 0; i < ranks.size(); ++i) {
    for (const int64_t label : Difference(equation.operands[i], equation.result)) {
      CLUSTERJIT_REQUIRE(equation.letters[label] != '.', "operand ", i,
                         " has axes under its ellipsis, but the result has no '...'");
    }
  }
  ABSL_ASSIGN_OR_RETURN(einsum.extents_, EinsumExtents(equation, shapes));
  einsum.names_ = NameLabels(equation.letters);

  EinsumProblem& problem = einsum.problem_;
  for (size_t i = 0; i < ranks.size(); ++i) {
    Labels& labels = problem.operands.emplace_back();
    for (const int64_t axis : call.operands[i].order) {
      if (shapes[i][axis] != 1) labels.push_back(equation.operands[i][axis]);
    }
  }
  problem.result =
      LabelsWhere(equation.result, [&](int64_t label) { return einsum.extents_[label] != 1; });
  if (call.is_column_major) std::ranges::reverse(problem.result);
  problem.extents.assign(einsum.extents_.begin(), einsum.extents_.end());
  problem.element_bytes = ByteSize(EinsumWorkingType(call.result.dtype));

  const int operands = static_cast<int>(ranks.size());
  std::vector<EinsumOrder> orders = {LeftToRight(operands)};
  if (!call.path) {
    orders = SearchEinsumOrders(problem);
  } else if (!call.path->empty()) {
    ABSL_ASSIGN_OR_RETURN(orders[0], OrderFromPath(*call.path, operands));
  }
  einsum.candidates_ = PlanEinsum(problem, orders, kMaxCandidates);
  einsum.call_ = std::move(call);
  return einsum;
}

Extents Einsum::ShapeOf(const Labels& labels) const {
  Extents shape;
  for (const int64_t label : labels) shape.push_back(extents_[label]);
  return shape;
}

bool Einsum::IsEmpty() const { return std::ranges::count(extents_, 0) > 0; }

bool Einsum::IsView() const {
  return call_.operands.size() == 1 && Difference(equation_.operands[0], equation_.result).empty();
}

double Einsum::PeakBytes(const EinsumPlan& plan) const {
  const double elements = IsEmpty() ? problem_.Size(problem_.result) : plan.peak_elements;
  return elements * problem_.element_bytes * (call_.result.is_complex ? 2 : 1);
}

absl::Status Einsum::KeepThoseThatFit(const Options& options, double other_bytes) {
  const double available = AvailableBytes(options);
  const auto needed = [&](const EinsumPlan& plan) { return PeakBytes(plan) + other_bytes; };
  const EinsumPlan& smallest = *std::ranges::min_element(candidates_, {}, needed);
  if (needed(smallest) <= available) {
    std::erase_if(candidates_, [&](const EinsumPlan& plan) { return needed(plan) > available; });
    return absl::OkStatus();
  }
  const auto largest = std::ranges::max_element(
      smallest.steps, {}, [&](const EinsumStep& step) { return problem_.Size(step.result); });
  constexpr double kGibibyte = 1 << 30;
  return absl::ResourceExhaustedError(absl::StrFormat(
      "the plan for '%s' needs %.3g GiB of memory, but there are %.3g GiB: its step '%s' makes "
      "%.3g elements",
      call_.equation, needed(smallest) / kGibibyte, available / kGibibyte,
      SpellSteps(smallest)[largest - smallest.steps.begin()], problem_.Size(largest->result)));
}

absl::StatusOr<std::string> Einsum::Model(size_t candidate) const {
  std::vector<EinsumElement> elements;
  for (const EinsumCall::Operand& operand : call_.operands) elements.push_back(operand.element);
  ABSL_ASSIGN_OR_RETURN(const Graph graph,
                        GraphOfSteps(problem_, candidates_.at(candidate), elements, call_.result));
  return SerializeEinsumGraph(graph);
}

Extents Einsum::InputShape(size_t operand) const {
  Extents shape = ShapeOf(problem_.operands[operand]);
  if (call_.operands[operand].element.is_complex) shape.push_back(2);
  return shape;
}

Extents Einsum::OutputShape() const {
  Extents shape = ShapeOf(problem_.result);
  if (call_.result.is_complex) shape.push_back(2);
  return shape;
}

absl::StatusOr<std::string> Einsum::Export(size_t candidate, int opset) const {
  if (call_.result.is_complex) {
    return absl::UnimplementedError("ONNX's MatMul and Mul take no complex operands");
  }
  std::vector<ValueType> inputs;
  for (const EinsumCall::Operand& operand : call_.operands) {
    std::vector<DeclaredDim> shape;
    for (const int64_t extent : operand.shape) shape.push_back({extent});
    inputs.push_back(
        {.kind = ValueType::Kind::kTensor, .dtype = operand.element.dtype, .shape = shape});
  }
  ABSL_ASSIGN_OR_RETURN(const Graph graph, DecomposeEinsum(equation_, inputs, call_.result.dtype,
                                                           candidates_.at(candidate), opset));
  return SerializeEinsumGraph(graph);
}

std::string Einsum::Spell(const Labels& labels) const {
  std::string text;
  for (const int64_t label : labels) text += names_[label];
  return text;
}

std::vector<std::string> Einsum::SpellSteps(const EinsumPlan& plan) const {
  const std::vector<Labels> terms = TermsOf(problem_, plan);
  std::vector<std::string> steps;
  for (const EinsumStep& step : plan.steps) {
    steps.push_back(absl::StrCat(Spell(terms[step.lhs]),
                                 step.rhs < 0 ? "" : "," + Spell(terms[step.rhs]), "->",
                                 Spell(step.result)));
  }
  return steps;
}

std::vector<std::vector<int64_t>> Einsum::PathOf(const EinsumPlan& plan) const {
  Labels live(call_.operands.size());
  std::iota(live.begin(), live.end(), 0);
  if (live.size() == 1) return {{0}};
  std::vector<std::vector<int64_t>> path;
  int64_t term = std::ssize(live);
  for (const EinsumStep& step : plan.steps) {
    const int64_t lhs = PositionOf(live, step.lhs);
    if (step.rhs < 0) {
      live[lhs] = term++;
      continue;
    }
    const int64_t rhs = PositionOf(live, step.rhs);
    path.push_back({std::min(lhs, rhs), std::max(lhs, rhs)});
    live = Union(Difference(live, {step.lhs, step.rhs}), {term++});
  }
  return path;
}

}  // namespace clusterjit
