#include <utility>

#include "absl/log/check.h"
#include "ir/builder/support.h"

namespace clusterjit {

LoopValues CountedLoop(Builder& builder, const Dim& trips, const std::vector<Value>& initial,
                       const std::function<LoopValues(Value, const std::vector<Value>&)>& body) {
  using prim::Op;
  if (!build::ExpectAtMost(builder.env(), 0, trips)) {
    builder.Fail(absl::StrCat("a loop cannot run ", trips, " times"));
  }
  const Value begin =
      builder.Append({.op = Op::kLoopBegin, .type = {DType::kI64}, .dims = {trips}});
  std::vector<Value> states;
  for (Value value : initial) {
    states.push_back(
        builder.Append({.op = Op::kLoopState, .type = value.type(), .operands = {value.id()}}));
  }

  const LoopValues next = body(begin, states);
  CHECK(next.states.size() == states.size());
  prim::Instruction closing{.op = Op::kLoopEnd, .operands = {begin.id()}};
  for (size_t i = 0; i < states.size(); ++i) {
    if (next.states[i].dtype() != states[i].dtype() ||
        !build::ExpectEqualShapes(builder.env(), next.states[i].shape(), states[i].shape())) {
      builder.Fail(absl::StrCat("a loop's state changes from ", build::TypeOf(states[i]), " to ",
                                build::TypeOf(next.states[i])));
    }
    closing.operands.push_back(next.states[i].id());
  }
  const Value end = builder.Append(std::move(closing));

  LoopValues results;
  for (Value state : states) {
    results.states.push_back(builder.Append(
        {.op = Op::kLoopResult, .type = state.type(), .operands = {end.id(), state.id()}}));
  }
  for (Value value : next.stacked) {
    prim::Type type = value.type();
    type.shape.insert(type.shape.begin(), trips);
    results.stacked.push_back(
        value.id() < begin.id()
            ? BroadcastTo(value, type.shape)
            : builder.Append(
                  {.op = Op::kLoopStack, .type = type, .operands = {end.id(), value.id()}}));
  }
  return results;
}

}  // namespace clusterjit
