// If, Loop and Scan. They run on the host; their bodies are clustered like any other graph.

#include <algorithm>

#include "frontend/ops/eager/bodies.h"
#include "frontend/ops/families.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/eager_tensors.h"

namespace clusterjit {
namespace {

absl::StatusOr<bool> ReadCondition(const Datum& datum) {
  ABSL_ASSIGN_OR_RETURN(const Tensor condition, ExpectOneNumber(datum, "the condition"));
  return condition.IntAt(0) != 0;
}

void SetOutputs(EagerContext& c, std::vector<Datum> values) {
  for (int i = 0; i < std::ssize(values); ++i) c.SetOutput(i, std::move(values[i]));
}

std::vector<Datum> InputRange(const EagerContext& c, int begin, int end) {
  std::vector<Datum> values;
  for (int i = begin; i < end; ++i) values.push_back(c.input(i));
  return values;
}

absl::Status RunIf(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const bool condition, ReadCondition(c.input(0)));
  ABSL_ASSIGN_OR_RETURN(std::vector<Datum> results,
                        RunBody(c, condition ? "then_branch" : "else_branch", {}, c.num_outputs()));
  SetOutputs(c, std::move(results));
  return absl::OkStatus();
}

// The values that the body gave for each scan output, one for each iteration.
using Stacks = std::vector<std::vector<Tensor>>;

// Moves the last of `results` onto the stacks.
absl::Status PushOnto(Stacks& stacks, std::vector<Datum>& results) {
  const size_t first = results.size() - stacks.size();
  for (size_t i = 0; i < stacks.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(stacks[i].emplace_back(),
                          ExpectTensor(results[first + i], "a scan output"));
  }
  results.resize(first);
  return absl::OkStatus();
}

// Stacks what the body gave for `output`. If it never ran, its declared type gives the shape.
absl::StatusOr<Tensor> Stack(const Node& node, int64_t output, std::vector<Tensor> values,
                             int64_t axis) {
  if (!values.empty()) return StackTensors(std::move(values), axis);
  const ValueType type = BodyOutputType(node, "body", output);
  CLUSTERJIT_REQUIRE(type.dtype != DType::kUnknown,
                     "the body never ran, and the type of its output ", output, " is not declared");
  if (!type.shape) return Tensor::Allocate(type.dtype, {0});
  Extents shape;
  for (const DeclaredDim& dim : *type.shape) shape.push_back(std::max<int64_t>(dim.extent, 0));
  ABSL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, std::ssize(shape) + 1));
  shape.insert(shape.begin() + axis, 0);
  return Tensor::Allocate(type.dtype, shape);
}

// A body may declare its iteration number and condition as scalars or as vectors of one element.
Extents CounterShape(const Node& node, int input) {
  const ValueType type = BodyInputType(node, "body", input);
  return Extents(type.shape ? type.shape->size() : 0, 1);
}

absl::Status RunLoop(EagerContext& c) {
  std::vector<Datum> states = InputRange(c, 2, c.num_inputs());
  const int num_states = static_cast<int>(states.size());
  CLUSTERJIT_REQUIRE(num_states <= c.num_outputs(), "each loop-carried value needs an output");
  int64_t trips = INT64_MAX;
  if (HasInput(c, 0)) {
    ABSL_ASSIGN_OR_RETURN(const Tensor count, ExpectOneNumber(c.input(0), "the trip count"));
    trips = count.IntAt(0);
  }
  bool condition = true;
  if (HasInput(c, 1)) {
    ABSL_ASSIGN_OR_RETURN(condition, ReadCondition(c.input(1)));
  }
  // A loop with only a trip count ignores the body's condition.
  const bool is_counted = HasInput(c, 0) && !HasInput(c, 1);
  const Extents trip_shape = CounterShape(c.node(), 0);
  const Extents condition_shape = CounterShape(c.node(), 1);
  Stacks stacks(c.num_outputs() - num_states);
  for (int64_t trip = 0; trip < trips && (condition || is_counted); ++trip) {
    states.insert(states.begin(), {Tensor::Of<int64_t>(trip_shape, {trip}),
                                   Tensor::Of<bool>(condition_shape, {condition})});
    ABSL_ASSIGN_OR_RETURN(states, RunBody(c, "body", std::move(states), 1 + c.num_outputs()));
    ABSL_ASSIGN_OR_RETURN(condition, ReadCondition(states[0]));
    states.erase(states.begin());
    ABSL_RETURN_IF_ERROR(PushOnto(stacks, states));
  }
  SetOutputs(c, std::move(states));
  for (int i = num_states; i < c.num_outputs(); ++i) {
    ABSL_RETURN_IF_ERROR(
        SetTensorOutput(c, i, Stack(c.node(), 1 + i, std::move(stacks[i - num_states]), 0)));
  }
  return absl::OkStatus();
}

// An attribute with one entry for each scan input or output.
absl::StatusOr<Extents> ReadPerScan(const NodeView& c, std::string_view name, int64_t count) {
  Extents values = c.Ints(name, Extents(count, 0));
  CLUSTERJIT_REQUIRE(std::ssize(values) == count, name, " must have ", count, " elements");
  return values;
}

// Scans the last `count` of `inputs`; those before them are the states. Returns the node's outputs.
absl::StatusOr<std::vector<Datum>> ScanOnce(EagerContext& c, std::vector<Datum> inputs,
                                            int64_t count) {
  const int64_t num_states = std::ssize(inputs) - count;
  Stacks stacks(c.num_outputs() - num_states);
  ABSL_ASSIGN_OR_RETURN(Extents axes, ReadPerScan(c, "scan_input_axes", count));
  ABSL_ASSIGN_OR_RETURN(
      const Extents backwards,
      ReadPerScan(c, c.opset() < 9 ? "directions" : "scan_input_directions", count));
  ABSL_ASSIGN_OR_RETURN(const Extents output_axes,
                        ReadPerScan(c, "scan_output_axes", std::ssize(stacks)));
  ABSL_ASSIGN_OR_RETURN(const Extents prepends,
                        ReadPerScan(c, "scan_output_directions", std::ssize(stacks)));
  std::vector<Tensor> scanned(count);
  for (int64_t i = 0; i < count; ++i) {
    ABSL_ASSIGN_OR_RETURN(scanned[i], ExpectTensor(inputs[num_states + i], "a scan input"));
    ABSL_ASSIGN_OR_RETURN(axes[i], NormalizeAxis(axes[i], scanned[i].rank()));
    CLUSTERJIT_REQUIRE(scanned[i].shape()[axes[i]] == scanned[0].shape()[axes[0]], "scan inputs ",
                       scanned[0].TypeString(), " and ", scanned[i].TypeString(),
                       " differ in length");
  }
  const int64_t length = scanned[0].shape()[axes[0]];
  std::vector<Datum> values = std::move(inputs);
  values.resize(num_states);
  for (int64_t step = 0; step < length; ++step) {
    for (int64_t i = 0; i < count; ++i) {
      ABSL_ASSIGN_OR_RETURN(
          values.emplace_back(),
          TensorAt(scanned[i], axes[i], backwards[i] != 0 ? length - 1 - step : step));
    }
    ABSL_ASSIGN_OR_RETURN(values, RunBody(c, "body", std::move(values), c.num_outputs()));
    ABSL_RETURN_IF_ERROR(PushOnto(stacks, values));
  }
  for (int64_t i = 0; i < std::ssize(stacks); ++i) {
    if (prepends[i] != 0) std::ranges::reverse(stacks[i]);
    ABSL_ASSIGN_OR_RETURN(values.emplace_back(),
                          Stack(c.node(), num_states + i, std::move(stacks[i]), output_axes[i]));
  }
  return values;
}

// One sample of a batched scan, whose scan outputs are padded with zeros to the full length.
absl::StatusOr<std::vector<Datum>> ScanSample(EagerContext& c, const std::vector<Tensor>& inputs,
                                              int64_t count, int64_t sample, int64_t length) {
  const int64_t num_states = std::ssize(inputs) - count;
  const int64_t full_length = inputs.back().shape()[1];
  CLUSTERJIT_REQUIRE(length >= 0 && length <= full_length, "sequence length ", length,
                     " is out of range");
  std::vector<Datum> values;
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    ABSL_ASSIGN_OR_RETURN(const Tensor value, TensorAt(inputs[i], 0, sample));
    ABSL_ASSIGN_OR_RETURN(values.emplace_back(),
                          i < num_states ? value : SliceTensor(value, 0, 0, length));
  }
  ABSL_ASSIGN_OR_RETURN(values, ScanOnce(c, std::move(values), count));
  for (int64_t i = num_states; i < std::ssize(values); ++i) {
    const Tensor stacked = std::get<Tensor>(values[i]);
    Extents shape = stacked.shape();
    shape[0] = full_length - length;
    ABSL_ASSIGN_OR_RETURN(const Tensor padding, ZeroTensor(stacked.dtype(), shape));
    ABSL_ASSIGN_OR_RETURN(values[i], ConcatTensors({stacked, padding}, 0));
  }
  return values;
}

// Opset 8's Scan, whose inputs have a batch axis and follow the optional lengths of the samples.
absl::Status ScanBatch(EagerContext& c, int64_t count) {
  std::vector<Tensor> inputs;
  for (int i = 1; i < c.num_inputs(); ++i) {
    ABSL_ASSIGN_OR_RETURN(inputs.emplace_back(), c.TensorInput(i));
  }
  const Extents& last = inputs.back().shape();
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    const int shared = i < std::ssize(inputs) - count ? 1 : 2;
    CLUSTERJIT_REQUIRE(
        last.size() >= 2 && last[0] > 0 && inputs[i].rank() >= shared &&
            std::equal(last.begin(), last.begin() + shared, inputs[i].shape().begin()),
        "the inputs must share a batch size above 0, and the scan inputs a length");
  }
  Tensor lengths;
  if (HasInput(c, 0)) {
    ABSL_ASSIGN_OR_RETURN(lengths, ExpectNumbers(c.input(0), "sequence_lens"));
    CLUSTERJIT_REQUIRE(lengths.size() == last[0],
                       "sequence_lens must have one element for each sample");
  }
  Stacks samples(c.num_outputs());
  for (int64_t i = 0; i < last[0]; ++i) {
    ABSL_ASSIGN_OR_RETURN(
        std::vector<Datum> results,
        ScanSample(c, inputs, count, i, lengths.present() ? lengths.IntAt(i) : last[1]));
    ABSL_RETURN_IF_ERROR(PushOnto(samples, results));
  }
  for (int i = 0; i < c.num_outputs(); ++i) {
    ABSL_RETURN_IF_ERROR(SetTensorOutput(c, i, StackTensors(std::move(samples[i]), 0)));
  }
  return absl::OkStatus();
}

absl::Status RunScan(EagerContext& c) {
  const int operands = c.num_inputs() - (c.opset() < 9 ? 1 : 0);
  const int64_t count = c.Int("num_scan_inputs", 0);
  CLUSTERJIT_REQUIRE(count >= 1 && count <= operands && operands - count <= c.num_outputs(),
                     "num_scan_inputs ", count, " does not fit the node's inputs and outputs");
  if (c.opset() < 9) return ScanBatch(c, count);
  ABSL_ASSIGN_OR_RETURN(std::vector<Datum> results, ScanOnce(c, InputRange(c, 0, operands), count));
  SetOutputs(c, std::move(results));
  return absl::OkStatus();
}

// What holds of a value that is of either type.
ValueType EitherType(ValueType a, const ValueType& b) {
  if (a.kind == ValueType::Kind::kUnknown)
    return {.kind = b.kind, .is_optional = b.is_optional, .dtype = b.dtype};
  a.is_optional |= b.is_optional;
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) {
    a.shape.reset();
    return a;
  }
  for (size_t i = 0; i < a.shape->size(); ++i) {
    DeclaredDim& dim = (*a.shape)[i];
    if (dim.extent != (*b.shape)[i].extent || dim.name != (*b.shape)[i].name) dim = {};
  }
  return a;
}

// The type of values of `type`, stacked along a new axis.
ValueType StackedType(ValueType type, int64_t axis) {
  if (!type.shape) return type;
  const absl::StatusOr<int64_t> position = NormalizeAxis(axis, std::ssize(*type.shape) + 1);
  if (position.ok()) type.shape->emplace(type.shape->begin() + *position);
  return type;
}

ValueTypes IfTypes(const Node& node, const ValueTypes&) {
  ValueTypes types;
  for (int64_t i = 0; i < std::ssize(node.outputs); ++i) {
    types.push_back(
        EitherType(BodyOutputType(node, "then_branch", i), BodyOutputType(node, "else_branch", i)));
  }
  return types;
}

ValueTypes LoopTypes(const Node& node, const ValueTypes& in) {
  ValueTypes types;
  for (int64_t i = 0; i < std::ssize(node.outputs); ++i) {
    const ValueType result = BodyOutputType(node, "body", 1 + i);
    types.push_back(2 + i < std::ssize(in) ? EitherType(result, in[2 + i])
                                           : StackedType(result, 0));
  }
  return types;
}

ValueTypes ScanTypes(const Node& node, const ValueTypes& in) {
  const NodeView view(node);
  const int batched = node.opset < 9 ? 1 : 0;
  const int64_t num_states =
      std::ssize(in) - batched - std::max<int64_t>(view.Int("num_scan_inputs", 0), 0);
  const Extents axes = view.Ints("scan_output_axes");
  ValueTypes types(node.outputs.size());
  for (int64_t i = 0; num_states >= 0 && i < std::ssize(types); ++i) {
    const int64_t scan = i - num_states;
    if (scan < 0) {
      types[i] = in[batched + i];
    } else {
      types[i] =
          StackedType(BodyOutputType(node, "body", i), scan < std::ssize(axes) ? axes[scan] : 0);
      if (batched != 0) types[i] = StackedType(types[i], 0);
    }
  }
  return types;
}

}  // namespace

void AddControlFlowOps(OpTable& table) {
  table.Add({.name = "If", .eager = RunIf, .eager_types = IfTypes});
  table.Add({.name = "Loop", .eager = RunLoop, .eager_types = LoopTypes});
  table.Add({.name = "Scan", .eager = RunScan, .eager_types = ScanTypes});
}

}  // namespace clusterjit
