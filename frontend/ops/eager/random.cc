// Random ops. Each node has one stream for a session's life, which its `seed` makes repeatable.

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "frontend/ops/eager/random_stream.h"
#include "frontend/ops/families.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/eager_tensors.h"

namespace clusterjit {
namespace {

absl::StatusOr<std::unique_ptr<RandomStream>> MakeStream(const NodeView& c) {
  return std::make_unique<RandomStream>(c.Has("seed") ? std::bit_cast<uint32_t>(c.Float("seed", 0))
                                                      : std::random_device()());
}

absl::StatusOr<Draws> TakeDraws(EagerContext& c, const Extents& shape) {
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<RandomStream> stream, NodeState(c, MakeStream));
  ABSL_ASSIGN_OR_RETURN(const int64_t count, CountElements(shape));
  return stream->Take(count);
}

DType OutputType(const NodeView& c, DType fallback) {
  if (!c.Has("dtype")) return fallback;
  return DTypeFromOnnx(c.Int("dtype", 0)).value_or(DType::kUnknown);
}

// Makes the output from one call of `draw` for each element, in order.
absl::Status Draw(EagerContext& c, DType dtype, const Extents& shape,
                  absl::FunctionRef<double(const Draws&, int64_t)> draw) {
  ABSL_ASSIGN_OR_RETURN(const Draws draws, TakeDraws(c, shape));
  int64_t next = 0;
  return SetTensorOutput(c, 0,
                         TensorFromDoubles(dtype, shape, [&] { return draw(draws, next++); }));
}

absl::Status DrawFloat32(EagerContext& c, const Extents& shape, bool normal, float offset,
                         float scale) {
  constexpr int64_t kCyclesPerNumber = 5;
  ABSL_ASSIGN_OR_RETURN(const Draws draws, TakeDraws(c, shape));
  ABSL_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(DType::kF32, shape));
  const int64_t count = result.size();
  auto* numbers = result.mutable_data<float>();
  const auto fill = [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const Draws::Block drawn = normal ? draws.NormalBlock(block) : draws.UniformBlock(block);
      const int64_t first = block * Draws::kBlockSize;
      std::transform(drawn.begin(), drawn.begin() + std::min(Draws::kBlockSize, count - first),
                     numbers + first, [=](float x) { return offset + scale * x; });
    }
  };
  ABSL_RETURN_IF_ERROR(c.ParallelFor((count + Draws::kBlockSize - 1) / Draws::kBlockSize,
                                     count * kCyclesPerNumber, fill));
  return SetTensorOutput(c, 0, result);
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
  if (dtype == DType::kF32)
    return DrawFloat32(c, shape, normal, static_cast<float>(offset), static_cast<float>(scale));
  // Few enough to stay below 1 in `dtype`.
  const int bits = dtype == DType::kF16 ? 11 : dtype == DType::kBF16 ? 8 : 53;
  return Draw(c, dtype, shape, [&](const Draws& draws, int64_t i) {
    return offset + scale * (normal ? draws.Normal(i) : draws.Uniform(i, bits));
  });
}

absl::Status RunBernoulli(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor chances, ExpectNumbers(c.input(0), "the input"));
  return Draw(c, OutputType(c, chances.dtype()), chances.shape(),
              [&](const Draws& draws, int64_t i) {
                return draws.Uniform(i) < chances.DoubleAt(i) ? 1 : 0;
              });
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
  return Draw(c, dtype, {logits.shape()[0], samples}, [&](const Draws& draws, int64_t i) {
    if (i % samples == 0) sums = CumulativeWeights(logits, i / samples);
    const auto found =
        std::upper_bound(sums.begin(), sums.end() - 1, draws.Uniform(i) * sums.back());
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
