#include "runtime/standalone/graph_run.h"

#include <algorithm>
#include <utility>

namespace clusterjit::standalone {
namespace {

constexpr int32_t kNone = ModelImage::kNone;

// To the end of a body's inputs.
void CopyCaptures(const ModelImage::Node& node, const Value* values, std::span<Value> inputs) {
  Value* next = inputs.last(node.captures).data();
  for (const auto& input : Read(node.inputs).last(node.captures)) *next++ = values[input.value];
}

}  // namespace

bool GraphRun::Run(const ModelImage::Graph& graph, std::span<Value> inputs,
                   std::span<Value> outputs) {
  core::Array<Value> values, results;
  if (!values.Reset(graph.values)) return message_.OutOfMemory();
  for (const auto& [value, dtype, shape, offset, bytes] : Read(graph.constants)) {
    values[value].SetType(dtype, Read(shape));
    values[value].data = const_cast<std::byte*>(model_.weights + offset);
    values[value].bytes = bytes;
  }
  for (size_t i = 0; i < inputs.size(); ++i) values[Read(graph.inputs)[i]] = std::move(inputs[i]);
  for (const Node& node : Read(graph.nodes)) {
    if (!results.Reset(node.outputs.size)) return message_.OutOfMemory();
    const bool is_skipped = caller_.wants_only_shapes() && !node.decides_shapes;
    if (!(node.kind == Node::Kind::kCluster ? RunCluster(node, values.data(), results, is_skipped)
          : node.kind == Node::Kind::kIf    ? RunIf(node, values.data(), results)
                                            : RunLoop(node, values.data(), results)))
      return false;
    for (size_t i = 0; i < results.size(); ++i) {
      if (const int32_t value = Read(node.outputs)[i].value; value != kNone)
        values[value] = std::move(results[i]);
    }
    for (const int32_t value : Read(node.dead)) values[value].block = {};
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = values[Read(graph.outputs)[i]];
  return true;
}

bool GraphRun::ReadNumber(const Node& node, const Value& value, const char* what, int64_t& number) {
  if (value.size() != 1) {
    return message_.Fail(CLUSTERJIT_AOT_BAD_SHAPE, "%s: %s must have one element",
                         ReadText(node.description), what);
  }
  number = value.IntAt(0);
  return true;
}

bool GraphRun::RunIf(const Node& node, const Value* values, std::span<Value> results) {
  int64_t condition = 0;
  if (!ReadNumber(node, values[Read(node.inputs)[0].value], "the condition", condition))
    return false;
  core::Array<Value> inputs;
  if (!inputs.Reset(node.captures)) return message_.OutOfMemory();
  CopyCaptures(node, values, inputs);
  return Run(Read(kModel.graphs)[condition != 0 ? node.body : node.else_body], inputs, results);
}

bool GraphRun::MakeCounter(int32_t dtype, int rank, int64_t number, Value& value) {
  if (!value.Allocate(model_.values, dtype == CLUSTERJIT_AOT_BOOL ? 1 : sizeof(number)))
    return message_.OutOfMemory();
  value.dtype = dtype;
  std::fill_n(value.extents, value.rank = rank, 1);
  std::memcpy(value.data, &number, value.bytes);
  return true;
}

bool GraphRun::Push(const Node& node, const Value& item, int64_t trip, Value& stack) {
  if (trip == 0 ? item.rank == ModelImage::kMaxRank
                : !std::ranges::equal(stack.shape().subspan(1), item.shape())) {
    return message_.Fail(CLUSTERJIT_AOT_BAD_SHAPE, "%s: a scan output %s",
                         ReadText(node.description),
                         trip == 0 ? "has too many axes" : "changes its shape");
  }
  stack.dtype = item.dtype;
  stack.rank = item.rank + 1;
  stack.extents[0] = trip + 1;
  std::ranges::copy(item.shape(), stack.extents + 1);
  if (!stack.block || stack.block.bytes() < stack.bytes + item.bytes) {
    Block larger = Block::Borrow(model_.values, 2 * (stack.bytes + item.bytes));
    if (!larger) return message_.OutOfMemory();
    std::copy_n(static_cast<const std::byte*>(stack.data), stack.bytes, larger.data());
    stack.data = larger.data();
    stack.block = std::move(larger);
  }
  std::copy_n(static_cast<const std::byte*>(item.data), item.bytes,
              stack.block.data() + stack.bytes);
  stack.bytes += item.bytes;
  return true;
}

bool GraphRun::RunLoop(const Node& node, const Value* values, std::span<Value> results) {
  const std::span given = Read(node.inputs);
  const bool has_count = given[0].value != kNone;
  const bool has_condition = given[1].value != kNone;
  int64_t trips = INT64_MAX, condition = 1;
  if ((has_count && !ReadNumber(node, values[given[0].value], "the trip count", trips)) ||
      (has_condition && !ReadNumber(node, values[given[1].value], "the condition", condition)))
    return false;
  const size_t states = given.size() - 2 - node.captures;
  for (size_t i = 0; i < states; ++i) results[i] = values[given[2 + i].value];

  core::Array<Value> inputs, outputs;
  if (!inputs.Reset(given.size()) || !outputs.Reset(1 + results.size()))
    return message_.OutOfMemory();
  // A loop with only a trip count ignores the body's condition.
  const bool is_counted = has_count && !has_condition;
  int64_t trip = 0;
  for (; trip < trips && (condition != 0 || is_counted); ++trip) {
    std::ranges::move(results.first(states), inputs.data() + 2);
    CopyCaptures(node, values, inputs);
    if (!MakeCounter(CLUSTERJIT_AOT_INT64, node.trip_rank, trip, inputs[0]) ||
        !MakeCounter(CLUSTERJIT_AOT_BOOL, node.condition_rank, condition != 0, inputs[1]) ||
        !Run(Read(kModel.graphs)[node.body], inputs, outputs) ||
        !ReadNumber(node, outputs[0], "the condition", condition))
      return false;
    for (size_t i = 0; i < results.size(); ++i) {
      Value result = std::move(outputs[1 + i]);
      if (i < states) {
        results[i] = std::move(result);
      } else if (!Push(node, result, trip, results[i])) {
        return false;
      }
    }
  }
  for (size_t i = states; trip == 0 && i < results.size(); ++i) {
    const ModelImage::Port& empty = Read(node.empty_scans)[i - states];
    if (empty.dtype == 0) {
      return message_.Fail(CLUSTERJIT_AOT_BAD_TYPE,
                           "%s: the body never ran, and the type of its output %zu is not declared",
                           ReadText(node.description), 1 + i);
    }
    results[i].SetType(empty.dtype, Read(empty.shape));
  }
  return true;
}

}  // namespace clusterjit::standalone
