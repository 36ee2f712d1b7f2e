// RNN, GRU and LSTM: one counted loop for each direction, after projecting all the inputs at once.

#include "frontend/ops/nn/recurrent.h"

#include "frontend/ops/families.h"
#include "frontend/ops/nn/activations.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

enum Input : uint8_t { kX, kW, kR, kBias, kLengths, kInitialH, kInitialC, kPeepholes };

// Takes one step's projected input, [batch, gates * hidden], and the states to the next states.
using Step = std::function<std::vector<Value>(Value, const std::vector<Value>&)>;

// One direction of a layer.
struct Pass {
  const OpContext& c;
  Dim hidden;
  Value recurrence;  // [gates * hidden, hidden]
  Value input_bias;  // These three may be absent.
  Value recurrence_bias;
  Value peepholes;
  std::vector<Activation> activations;
  std::function<Value(Value)> times_recurrence;  // Multiplies a state by all of `recurrence`.

  // `count` gates of `x`, along `axis`.
  Value Gates(Value x, int64_t axis, int first, int count = 1) const {
    return SliceAxis(x, axis, hidden * first, hidden * count);
  }
  Value Activate(int which, Value x) const {
    if (c.Has("clip")) x = Minimum(Maximum(x, -c.Float("clip", 0)), c.Float("clip", 0));
    return activations[which](x);
  }
  Value BothBiases() const { return input_bias ? input_bias + recurrence_bias : Value(); }
};

struct Cell {
  Value projection_bias;  // May be absent.
  Step step;
};

struct LayerKind {
  const char* name;
  int gates;
  int states;
  std::vector<std::string> activations;  // The defaults.
  Cell (*make_cell)(const Pass&);
};

Value TimesTransposed(Value x, Value weights) {
  return Contract(x, {0, 2}, weights, {1, 2}, {0, 1});
}

Value PlusOptional(Value x, Value addend) { return addend ? x + addend : x; }

Cell SimpleCell(const Pass& pass) {
  return {pass.BothBiases(), [&pass](Value x, const std::vector<Value>& states) {
            return std::vector{pass.Activate(0, pass.times_recurrence(states[0]) + x)};
          }};
}

// The gates are update, reset and candidate.
Cell GruCell(const Pass& pass) {
  const auto blend = [&pass](Value gates, Value candidate, Value h) {
    const Value update = pass.Activate(0, pass.Gates(gates, 1, 0));
    return std::vector{(1 - update) * pass.Activate(1, candidate) + update * h};
  };
  if (pass.c.Int("linear_before_reset", 0) != 0) {
    return {pass.input_bias, [&pass, blend](Value x, const std::vector<Value>& states) {
              const Value recurrent =
                  PlusOptional(pass.times_recurrence(states[0]), pass.recurrence_bias);
              const Value gates = pass.Gates(recurrent, 1, 0, 2) + pass.Gates(x, 1, 0, 2);
              const Value reset = pass.Activate(0, pass.Gates(gates, 1, 1));
              return blend(gates, reset * pass.Gates(recurrent, 1, 2) + pass.Gates(x, 1, 2),
                           states[0]);
            }};
  }
  const Value gate_weights = pass.Gates(pass.recurrence, 0, 0, 2);
  const Value candidate_weights = pass.Gates(pass.recurrence, 0, 2);
  return {pass.BothBiases(), [=, &pass](Value x, const std::vector<Value>& states) {
            const Value h = states[0];
            const Value gates = TimesTransposed(h, gate_weights) + pass.Gates(x, 1, 0, 2);
            const Value reset = pass.Activate(0, pass.Gates(gates, 1, 1));
            return blend(gates, TimesTransposed(reset * h, candidate_weights) + pass.Gates(x, 1, 2),
                         h);
          }};
}

// The gates are input, output, forget and candidate; the first three have peepholes.
Cell LstmCell(const Pass& pass) {
  return {
      pass.BothBiases(), [&pass](Value x, const std::vector<Value>& states) {
        const Value gates = pass.times_recurrence(states[0]) + x;
        const auto gate = [&](int which, Value cell) {
          const Value sum = pass.Gates(gates, 1, which);
          return pass.Activate(
              0, pass.peepholes ? sum + pass.Gates(pass.peepholes, 0, which) * cell : sum);
        };
        const Value input = gate(0, states[1]);
        const Value forget = pass.c.Int("input_forget", 0) != 0 ? 1 - input : gate(2, states[1]);
        const Value cell = forget * states[1] + input * pass.Activate(1, pass.Gates(gates, 1, 3));
        return std::vector{gate(1, cell) * pass.activations[2](cell), cell};
      }};
}

// The activations of all directions. Each takes the next alpha and beta only if it has one.
absl::StatusOr<std::vector<Activation>> ReadActivations(const OpContext& c, const LayerKind& kind,
                                                        int directions) {
  std::vector<std::string> names = c.Strings("activations");
  if (names.empty()) names = Joined(kind.activations, kind.activations);
  const size_t each = kind.activations.size();
  CLUSTERJIT_REQUIRE(names.size() == each * directions || names.size() == each * 2,
                     "activations must name ", each * directions, " functions, not ", names.size());
  const std::vector<float> alphas = c.Floats("activation_alpha");
  const std::vector<float> betas = c.Floats("activation_beta");
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    const Activation* found = FindActivation(name);
    CLUSTERJIT_REQUIRE(found != nullptr, "'", name, "' is not an activation");
    Activation& activation = activations.emplace_back(*found);
    if (found->num_parameters > 0 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (found->num_parameters > 1 && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

absl::Status CheckLayer(const OpContext& c, const LayerKind& kind, int directions,
                        bool is_transposed) {
  ABSL_RETURN_IF_ERROR(RequireRank(c.input(kX), 3, "X"));
  ABSL_RETURN_IF_ERROR(RequireFloat(c.input(kX), "X"));
  ABSL_RETURN_IF_ERROR(RequireRank(c.input(kR), 3, "R"));
  const int64_t layout = c.Int("layout", 0);
  CLUSTERJIT_REQUIRE(layout == 0 || layout == 1, "layout must be 0 or 1, not ", layout);
  CLUSTERJIT_REQUIRE(c.Float("clip", 1) > 0, "clip must be positive");
  const Dim batch = c.input(kX).dim(1 - layout);
  const Dim hidden =
      c.Has("hidden_size") ? c.Int("hidden_size", 0) : c.input(kR).dim(is_transposed ? 1 : 2);
  const Dim rows = hidden * kind.gates;
  const Shape state =
      layout == 0 ? Shape{directions, batch, hidden} : Shape{batch, directions, hidden};
  const auto weights = [&](const Dim& inputs) {
    return is_transposed ? Shape{directions, inputs, rows} : Shape{directions, rows, inputs};
  };
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(kW), weights(c.input(kX).dim(2)), "W"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(kR), weights(hidden), "R"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(kBias), {directions, rows * 2}, "B"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(kLengths), {batch}, "sequence_lens"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(kInitialH), state, "initial_h"));
  ABSL_RETURN_IF_ERROR(RequireShape(c.input(kInitialC), state, "initial_c"));
  return RequireShape(c.input(kPeepholes), {directions, hidden * 3}, "P");
}

// Runs `step` over `projected`, [time, batch, gates * hidden]. Past the end of its sequence, as
// `lengths` gives it, a state stands still and the output is zero.
LoopValues RunSteps(const Step& step, Value projected, const std::vector<Value>& initial,
                    Value lengths, bool backward) {
  Builder& builder = projected.builder();
  const Dim steps = projected.dim(0);
  LoopValues result =
      CountedLoop(builder, steps, initial, [&](Value iteration, const std::vector<Value>& states) {
        const Value time = backward ? builder.DimValue(steps - 1) - iteration : iteration;
        std::vector<Value> next = step(Take(projected, 0, time), states);
        if (!lengths) return LoopValues{next, {next[0]}};
        const Value running = Lt(time, lengths);
        const Value output = Select(running, next[0], 0);
        for (size_t i = 0; i < next.size(); ++i) next[i] = Select(running, next[i], states[i]);
        return LoopValues{next, {output}};
      });
  if (backward) result.stacked[0] = Reverse(result.stacked[0], 0);
  return result;
}

// Joins one value for each direction along a new axis.
Value StackDirections(std::vector<Value> parts, int64_t axis) {
  for (Value& part : parts) {
    part = Reshape(part,
                   Joined(Joined(DimRange(part, 0, axis), {1}), DimRange(part, axis, part.rank())));
  }
  return Concat(parts, axis);
}

// Within a step an error can only be left with the builder.
Value OrFail(const absl::StatusOr<Value>& result, Value placeholder) {
  if (!result.ok()) placeholder.builder().Fail(std::string(result.status().message()));
  return result.value_or(placeholder);
}

// `products` is null if the weights are floats, laid out as the standard has them.
absl::Status LowerLayer(OpContext& c, const LayerKind& kind, const LayerProducts* products) {
  const std::string direction = c.String("direction", "forward");
  const int directions = direction == "bidirectional" ? 2 : 1;
  CLUSTERJIT_REQUIRE(directions == 2 || direction == "forward" || direction == "reverse",
                     "direction must be forward, reverse or bidirectional, not '", direction, "'");
  ABSL_RETURN_IF_ERROR(CheckLayer(c, kind, directions, /*is_transposed=*/products != nullptr));
  ABSL_ASSIGN_OR_RETURN(const std::vector<Activation> activations,
                        ReadActivations(c, kind, directions));
  const int64_t layout = c.Int("layout", 0);
  const Value x = layout == 0 ? c.input(kX) : Transpose(c.input(kX), {1, 0, 2});
  const Dim hidden = c.input(kR).dim(products != nullptr ? 1 : 2);
  Value lengths = c.input(kLengths);
  if (lengths) lengths = AlignAt(CheckPosition(Convert(lengths, DType::kI64), x.dim(0) + 1), 0, 2);

  std::vector<Value> outputs;
  std::vector<std::vector<Value>> final_states(kind.states);
  for (int d = 0; d < directions; ++d) {
    const auto part = [&](int input, int64_t axis = 0) {
      return c.input(input) ? ElementAt(c.input(input), axis, d) : Value();
    };
    const auto each = std::ssize(kind.activations);
    Pass pass{
        .c = c,
        .hidden = hidden,
        .recurrence = part(kR),
        .peepholes = part(kPeepholes),
        .activations = {activations.begin() + d * each, activations.begin() + (d + 1) * each}};
    pass.times_recurrence = [&](Value h) {
      return products != nullptr ? OrFail(products->recurrent(h, d), h)
                                 : TimesTransposed(h, pass.recurrence);
    };
    if (const Value bias = part(kBias)) {
      pass.input_bias = pass.Gates(bias, 0, 0, kind.gates);
      pass.recurrence_bias = pass.Gates(bias, 0, kind.gates, kind.gates);
    }
    std::vector<Value> initial;
    for (int i = 0; i < kind.states; ++i) {
      const Value given = part(kInitialH + i, layout);
      initial.push_back(given ? given : Filled(c.builder(), x.dtype(), {x.dim(1), hidden}, 0));
    }
    const Cell cell = kind.make_cell(pass);
    const Value product = products != nullptr ? OrFail(products->input(x, d), x)
                                              : MatMul(x, Transpose(part(kW), {1, 0}));
    const Value projected = PlusOptional(product, cell.projection_bias);
    const LoopValues result =
        RunSteps(cell.step, projected, initial, lengths, d == 1 || direction == "reverse");
    outputs.push_back(result.stacked[0]);
    for (int i = 0; i < kind.states; ++i) final_states[i].push_back(result.states[i]);
  }
  for (int i = 0; i < kind.states; ++i)
    c.SetOutput(1 + i, StackDirections(final_states[i], layout));
  const Value y = StackDirections(outputs, 1);
  return c.Return(layout == 0 ? y : Transpose(y, {2, 0, 1, 3}));
}

// By convention, of one direction.
Dim LayerFlops(const OpContext& c) {
  const Dim weights = c.input(kW).dim(1) * (c.input(kW).dim(2) + c.input(kR).dim(2));
  return c.input(kX).dim(0) * c.input(kX).dim(1) * weights * 2;
}

LayerKind Lstm() { return {"LSTM", 4, 2, {"Sigmoid", "Tanh", "Tanh"}, LstmCell}; }

}  // namespace

absl::Status LowerLstmWith(OpContext& c, const LayerProducts& products) {
  return LowerLayer(c, Lstm(), &products);
}

void AddRecurrentOps(OpTable& table) {
  const LayerKind kinds[] = {
      {"GRU", 3, 1, {"Sigmoid", "Tanh"}, GruCell}, Lstm(), {"RNN", 1, 1, {"Tanh"}, SimpleCell}};
  for (const LayerKind& kind : kinds) {
    table.Add({.name = kind.name,
               .kind = OpKind::kContraction,
               .lower = [kind](OpContext& c) { return LowerLayer(c, kind, nullptr); },
               .flops = LayerFlops});
  }
}

}  // namespace clusterjit
