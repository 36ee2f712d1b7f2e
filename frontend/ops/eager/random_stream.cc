#include "frontend/ops/eager/random_stream.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

namespace clusterjit {
namespace {

uint64_t SplitMix64(uint64_t position) {
  uint64_t x = position * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// These two have no branch and no call, so that a loop over them is vectorised.

// Of a normal number up to 1. It is never above 0.
[[gnu::always_inline]] inline float Logarithm(float x) {
  constexpr auto kSqrtHalf = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const int32_t exponent = (std::bit_cast<int32_t>(x) - kSqrtHalf) >> 23;
  const auto mantissa = std::bit_cast<float>(std::bit_cast<int32_t>(x) - exponent * (1 << 23));
  const float t = (mantissa - 1) / (mantissa + 1);
  const float s = t * t;
  const float atanh = t * (1 + s * (1.0F / 3 + s * (1.0F / 5 + s * (1.0F / 7 + s / 9))));
  return 2 * atanh + static_cast<float>(exponent) * std::numbers::ln2_v<float>;
}

// A uniform point of the unit circle: 30 bits give an angle within a quarter of it, and two choose
// the quarter.
[[gnu::always_inline]] inline std::array<float, 2> Direction(uint32_t bits) {
  const float angle =
      static_cast<float>(static_cast<int32_t>(bits)) * (std::numbers::pi_v<float> / 4 * 0x1p-31F);
  const float s = angle * angle;
  const float sine =
      angle * (1 + s * (-1.0F / 6 + s * (1.0F / 120 + s * (-1.0F / 5040 + s / 362880))));
  const float cosine = 1 + s * (-1.0F / 2 + s * (1.0F / 24 + s * (-1.0F / 720 + s / 40320)));
  const float signed_cosine = std::bit_cast<float>(std::bit_cast<uint32_t>(cosine) ^ bits << 31);
  const bool swaps = (bits & 2) != 0;
  return {swaps ? sine : signed_cosine, swaps ? signed_cosine : sine};
}

}  // namespace

uint64_t Draws::Bits(int64_t position) const { return SplitMix64(start_ + position); }

double Draws::Uniform(int64_t i, int bits) const {
  return static_cast<double>(static_cast<int64_t>(Bits(2 * i) >> (64 - bits) << (53 - bits))) *
         0x1p-53;
}

double Draws::Normal(int64_t i) const {
  const double turns = static_cast<double>(Bits(2 * i + 1)) * 0x1p-64;
  return std::sqrt(-2 * std::log(1 - Uniform(i))) * std::cos(2 * std::numbers::pi * turns);
}

std::array<uint32_t, Draws::kBlockSize> Draws::BitsOfBlock(int64_t block) const {
  std::array<uint64_t, kBlockSize / 2> pairs{};
  for (int64_t i = 0; i < kBlockSize / 2; ++i) pairs[i] = Bits(block * kBlockSize + i);
  return std::bit_cast<std::array<uint32_t, kBlockSize>>(pairs);
}

Draws::Block Draws::UniformBlock(int64_t block) const {
  Block numbers{};
  std::ranges::transform(BitsOfBlock(block), numbers.begin(), [](uint32_t bits) {
    return static_cast<float>(static_cast<int32_t>(bits >> 8)) * 0x1p-24F;
  });
  return numbers;
}

// Box and Muller's method.
Draws::Block Draws::NormalBlock(int64_t block) const {
  constexpr int64_t kPairs = kBlockSize / 2;
  const std::array<uint32_t, kBlockSize> bits = BitsOfBlock(block);
  Block numbers{};
  for (int64_t i = 0; i < kPairs; ++i) {
    const float uniform = static_cast<float>(static_cast<int32_t>(bits[i] >> 1 | 1)) * 0x1p-31F;
    const float radius = __builtin_elementwise_sqrt(-2 * Logarithm(uniform));
    const auto [x, y] = Direction(bits[kPairs + i]);
    numbers[i] = radius * x;
    numbers[kPairs + i] = radius * y;
  }
  return numbers;
}

RandomStream::RandomStream(uint32_t seed) : position_(SplitMix64(uint64_t{seed} + 1)) {}

Draws RandomStream::Take(int64_t count) {
  return Draws(position_.fetch_add(2 * static_cast<uint64_t>(count) + Draws::kBlockSize));
}

}  // namespace clusterjit
