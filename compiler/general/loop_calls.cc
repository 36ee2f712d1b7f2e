#include <algorithm>
#include <utility>

#include "compiler/general/stage_calls.h"
#include "compiler/loops/access_patterns.h"

namespace clusterjit::compiler {
namespace {

// A routine takes more of the loops until a call has this many points to repay it.
constexpr double kPointsPerCall = 512;
constexpr size_t kMaxParallelLoops = 4;
constexpr double kSmallWindow = 64;

// Unrolling repeats the code, so it stays only where a long chain of results would stall the CPU.
int ChooseUnroll(const Stage& stage, const Context& context) {
  const auto is_elementary = [](const Expr& expr) { return TraitsOf(expr.op).is_elementary; };
  if (std::ranges::any_of(stage.exprs, is_elementary)) return std::min(stage.unroll, 2);
  const bool has_long_sum = stage.jam == 1 && (HasVar(stage.reduced, stage.vector_var) ||
                                               context.Estimate(stage.reduced) >= kSmallWindow);
  return has_long_sum ? stage.unroll : 1;
}

size_t FewestInnerVars(const Stage& stage) {
  return HasVar(stage.reduced, stage.vector_var) ? 1 : 2;
}

// How many of the parallel variables, from the innermost, the routine loops over.
size_t CountInnerVars(const Stage& stage, const Context& context) {
  const auto points = [&](const Var& var) {
    return static_cast<double>(context.Estimate(context.InFirstTile(var.extent)));
  };
  size_t count = FewestInnerVars(stage);
  double inner = 1;
  for (const Var& var : stage.reduced) inner *= points(var);
  for (const Var& var : absl::MakeSpan(stage.parallel).last(count)) inner *= points(var);
  while (inner < kPointsPerCall && count < std::min(stage.parallel.size(), kMaxParallelLoops))
    inner *= points(stage.parallel[stage.parallel.size() - ++count]);
  return count;
}

}  // namespace

void DriverFrame::ForEachPoint(absl::Span<const Var> vars, absl::FunctionRef<void()> body) {
  if (vars.empty()) return body();
  writer.Loop(vars[0].extent, [&](const Dim& position) {
    writer.Bind(vars[0].id, position);
    ForEachPoint(vars.subspan(1), body);
  });
}

void DriverFrame::Call(Stage parameterized, const RoutineArguments& arguments) {
  writer.Call(routines.Add(std::move(parameterized), arguments), arguments.first_check,
              arguments.buffers, arguments.parameters);
}

void CallLoopStage(DriverFrame& frame, Stage stage) {
  stage.unroll = ChooseUnroll(stage, frame.context);
  // So that windows of every width share their routine.
  if (!stage.reduced.empty() && HasVar(stage.parallel, stage.vector_var))
    stage.jam = std::min(stage.jam, kSharingJam);
  // Stages with fewer loops share the routines of the others.
  while (stage.parallel.size() < FewestInnerVars(stage))
    stage.parallel.insert(stage.parallel.begin(), {*frame.writer.Name(0).symbol(), 1});
  const auto inner =
      stage.parallel.end() - static_cast<ptrdiff_t>(CountInnerVars(stage, frame.context));
  const std::vector<Var> outer(stage.parallel.begin(), inner);
  stage.parallel.erase(stage.parallel.begin(), inner);
  RoutineArguments arguments;
  stage = Parameterize(std::move(stage), frame.addresses, arguments);
  frame.ForEachPoint(outer, [&] { frame.Call(std::move(stage), arguments); });
}

}  // namespace clusterjit::compiler
