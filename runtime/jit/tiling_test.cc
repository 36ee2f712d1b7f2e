// Runs every target's tiling on this machine's instruction set, against the evaluator. Buffers end
// at a page that faults, so that a read past a tensor cannot go unseen.

#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <vector>

#include "compiler/compiler.h"
#include "gtest/gtest.h"
#include "ir/builder.h"
#include "ir/evaluator.h"
#include "runtime/exec/executable.h"
#include "runtime/exec/prepared_weights.h"
#include "runtime/exec/thread_pool.h"

namespace clusterjit {
namespace {

using prim::Reducer;

Tensor Random(const Extents& shape) {
  Tensor tensor = Tensor::Allocate(DType::kF32, shape).value();
  std::mt19937 random(tensor.bytes());
  std::generate_n(tensor.mutable_data<float>(), tensor.size(),
                  [&] { return std::normal_distribution<float>()(random); });
  return tensor;
}

class Tilings : public ::testing::TestWithParam<const char*> {
 protected:
  // The second operand is a weight if `has_weight`.
  static void Check(const Extents& a, const Extents& b, bool has_weight,
                    const std::function<Value(Value, Value)>& compute) {
    ShapeEnv env;
    Builder builder(env);
    const Value first = builder.Parameter({{DType::kF32, ToShape(a)}});
    const Value second = builder.Parameter({{DType::kF32, ToShape(b)}, has_weight});
    const prim::Program program = builder.Finish({compute(first, second)}).value();
    const std::vector<Tensor> inputs = {Random(a), Random(b)};
    const std::vector<Argument> arguments = {{inputs.data()}, {&inputs[1], has_weight}};

    CompileOptions options{.codegen = {ResolveTarget("native").value()}, .verify = true};
    options.codegen.target.geometry = ResolveTarget(GetParam())->geometry;
    const Graph cluster;
    Machine machine{.pool = ThreadPool::Shared(2), .guard_pages = core::GuardPages::kAfter};
    PreparedWeights weights(cluster, nullptr, machine);
    const auto executable = Executable::Load(Compile(program, options).value(), cluster).value();
    ASSERT_EQ(executable->Prepare(arguments, weights), absl::OkStatus());
    Datum result;
    const core::Binding binding = executable->Bind(arguments, machine.pool.threads()).value();
    ASSERT_EQ(executable->Run(binding, arguments, machine, {&result, 1}, {}), absl::OkStatus());

    const Tensor want = Evaluate(program, inputs).value()[0];
    const Tensor& got = std::get<Tensor>(result);
    ASSERT_EQ(got.shape(), want.shape());
    double largest = 0;
    for (int64_t i = 0; i < want.size(); ++i)
      largest = std::max(largest, std::abs(want.DoubleAt(i)));
    for (int64_t i = 0; i < want.size(); ++i)
      ASSERT_NEAR(got.DoubleAt(i), want.DoubleAt(i), 1e-5 * largest) << i;
  }
};

TEST_P(Tilings, Contractions) {
  for (const bool has_weight : {false, true}) {
    Check({13, 7}, {7, 67}, has_weight, MatMul);
    Check({151, 403}, {403, 97}, has_weight, MatMul);
    Check({17, 33}, {49, 33}, has_weight,
          [](Value a, Value b) { return MatMul(a, Transpose(b, {1, 0})); });
  }
}

TEST_P(Tilings, Reductions) {
  for (const int64_t axis : {0, 1}) {
    Check({131, 123}, {123}, false, [axis](Value x, Value shift) {
      const Value powers = Exp(x + shift);
      return powers / Reduce(powers, Reducer::kSum, {axis}, /*keep_dims=*/true);
    });
  }
}

TEST_P(Tilings, Transposes) {
  Check({35, 51}, {51, 35}, false, [](Value a, Value b) { return Transpose(a, {1, 0}) + b; });
  Check({64, 3}, {3, 64}, false, [](Value a, Value b) { return Transpose(a, {1, 0}) + b; });
}

TEST_P(Tilings, Convolutions) {
  const auto convolve = [](int64_t groups) {
    return [groups](Value x, Value filter) {
      return Convolve(x, filter,
                      {.strides = {1, 1},
                       .dilations = {1, 1},
                       .padding_before = {1, 1},
                       .output = {x.dim(2), x.dim(3)}},
                      groups);
    };
  };
  Check({2, 3, 9, 11}, {21, 3, 3, 3}, true, convolve(1));
  Check({1, 19, 7, 9}, {19, 1, 3, 3}, true, convolve(19));
  Check({1, 33, 12, 20}, {35, 33, 3, 3}, true, convolve(1));
}

INSTANTIATE_TEST_SUITE_P(Levels, Tilings, ::testing::Values("x86-64-v2", "x86-64-v3", "x86-64-v4"));

}  // namespace
}  // namespace clusterjit
