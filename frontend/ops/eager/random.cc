// Random ops. Each node has one stream for a session's life, which its `seed` makes repeatable.

#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>
#include <numbers>
#include <random>

#include "frontend/ops/families.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/eager_tensors.h"

namespace clusterjit {
namespace {

// The standard fixes this engine's output but not its distributions', so those are written here.
using Engine = std::mt19937_64;

// In [0, 1), with few enough bits to stay below 1 in `dtype`.
double Uniform(Engine& engine, DType dtype = DType::kF64) {
  const int bits = dtype == DType::kF32    ? 24
                   : dtype == DType::kF16  ? 11
                   : dtype == DType::kBF16 ? 8
                                           : 53;
  return static_cast<double>(engine() >> (64 - bits)) / static_cast<double>(int64_t{1} << bits);
}

double Normal(Engine& engine) {
  const double radius = std::sqrt(-2 * std::log(1 - Uniform(engine)));
  return radius * std::cos(2 * std::numbers::pi * Uniform(engine));
}

struct Stream {
  explicit Stream(uint32_t seed) : engine(seed) {}
  std::mutex mutex;
  Engine engine;
};

absl::StatusOr<std::unique_ptr<Stream>> MakeStream(const NodeView& c) {
  return std::make_unique<Stream>(c.Has("seed") ? std::bit_cast<uint32_t>(c.Float("seed", 0))
                                                : std::random_device()());
}

DType OutputType(const NodeView& c, DType fallback) {
  if (!c.Has("dtype")) return fallback;
  return DTypeFromOnnx(c.Int("dtype", 0)).value_or(DType::kUnknown);
}

// Makes the output from one call of `draw` for each element, in order.
absl::Status Draw(EagerContext& c, DType dtype, Extents shape,
                  const std::function<double(Engine&)>& draw) {
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Stream> stream, NodeState(c, MakeStream));
  const std::scoped_lock lock(stream->mutex);
  return SetTensorOutput(
      c, 0, TensorFromDoubles(dtype, std::move(shape), [&] { return draw(stream->engine); }));
}

absl::Status DrawFloats(EagerContext& c, bool normal) {
  DType dtype = OutputType(c, DType::kF32);
  Extents shape = c.Ints("shape");
  if (c.num_inputs() > 0) {
    ABSL_ASSIGN_OR_RETURN(const Tensor like, c.TensorInput(0));
    dtype = OutputType(c, like.dtype());
    shape = like.shape();
  }
  CLUSTERJIT_REQUIRE(IsFloat(dtype), "the output must be of a float type, not ", DTypeName(dtype));
  const double offset = c.Float(normal ? "mean" : "low", 0);
  const double scale = normal ? c.Float("scale", 1) : c.Float("high", 1) - offset;
  return Draw(c, dtype, shape, [&](Engine& engine) {
    return offset + scale * (normal ? Normal(engine) : Uniform(engine, dtype));
  });
}

absl::Status RunBernoulli(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor chances, ExpectNumbers(c.input(0), "the input"));
  int64_t next = 0;
  return Draw(c, OutputType(c, chances.dtype()), chances.shape(),
              [&](Engine& engine) { return Uniform(engine) < chances.DoubleAt(next++) ? 1 : 0; });
}

// The running sums of the exponentials of one row, scaled so that none overflows.
std::vector<double> CumulativeWeights(const Tensor& logits, int64_t row) {
  std::vector<double> sums(logits.shape()[1]);
  for (int64_t i = 0; i < std::ssize(sums); ++i)
    sums[i] = logits.DoubleAt(row * std::ssize(sums) + i);
  const double largest = std::ranges::max(sums);
  double total = 0;
  for (double& value : sums) {
    total += value == largest ? 1 : std::isnan(value - largest) ? 0 : std::exp(value - largest);
    value = total;
  }
  return sums;
}

absl::Status RunMultinomial(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor logits, ExpectNumbers(c.input(0), "the input"));
  CLUSTERJIT_REQUIRE(logits.rank() == 2 && logits.shape()[1] > 0,
                     "the input must be [batch,classes], not ", logits.TypeString());
  const int64_t samples = c.Int("sample_size", 1);
  const DType dtype = OutputType(c, DType::kI32);
  CLUSTERJIT_REQUIRE(dtype == DType::kI32 || dtype == DType::kI64, "dtype must be int32 or int64");
  std::vector<double> sums;
  int64_t next = 0;
  return Draw(c, dtype, {logits.shape()[0], samples}, [&](Engine& engine) {
    if (next % samples == 0) sums = CumulativeWeights(logits, next / samples);
    ++next;
    const auto found =
        std::upper_bound(sums.begin(), sums.end() - 1, Uniform(engine) * sums.back());
    return static_cast<double>(found - sums.begin());
  });
}

ValueTypes DrawnType(const Node& node, const ValueTypes& in) {
  const NodeView view(node);
  if (in.empty()) return {TensorType(OutputType(view, DType::kF32), view.Ints("shape"))};
  return {TensorTypeLike(OutputType(view, in[0].dtype), in[0])};
}

}  // namespace

void AddRandomOps(OpTable& table) {
  for (const std::string name :
       {"RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike"}) {
    const bool normal = name.starts_with("RandomNormal");
    table.Add({.name = name,
               .eager = [normal](EagerContext& c) { return DrawFloats(c, normal); },
               .eager_types = DrawnType,
               .is_random = true});
  }
  table.Add(
      {.name = "Bernoulli", .eager = RunBernoulli, .eager_types = DrawnType, .is_random = true});
  table.Add({.name = "Multinomial",
             .eager = RunMultinomial,
             .eager_types = [](const Node& node, const ValueTypes&) -> ValueTypes {
               const NodeView view(node);
               return {TensorType(OutputType(view, DType::kI32), {-1, view.Int("sample_size", 1)})};
             },
             .is_random = true});
}

}  // namespace clusterjit
