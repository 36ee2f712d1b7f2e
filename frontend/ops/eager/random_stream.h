#ifndef CLUSTERJIT_FRONTEND_OPS_EAGER_RANDOM_STREAM_H_
#define CLUSTERJIT_FRONTEND_OPS_EAGER_RANDOM_STREAM_H_

#include <array>
#include <atomic>
#include <cstdint>

namespace clusterjit {

// A stretch of a stream of random numbers. Each is a hash of its position (SplitMix64), so threads
// can make any of them, and the result does not depend on how many do.
class Draws {
 public:
  static constexpr int64_t kBlockSize = 256;
  using Block = std::array<float, kBlockSize>;

  explicit Draws(uint64_t start) : start_(start) {}

  // For element `i`: in [0, 1) with so many bits, or from the standard normal distribution.
  double Uniform(int64_t i, int bits = 53) const;
  double Normal(int64_t i) const;
  // The same for a whole block of float32 elements, with vectors.
  Block UniformBlock(int64_t block) const;
  Block NormalBlock(int64_t block) const;

 private:
  uint64_t Bits(int64_t position) const;
  std::array<uint32_t, kBlockSize> BitsOfBlock(int64_t block) const;

  uint64_t start_;
};

// Thread-safe.
class RandomStream {
 public:
  explicit RandomStream(uint32_t seed);

  // Enough for `count` elements, or for the blocks that hold them.
  Draws Take(int64_t count);

 private:
  std::atomic<uint64_t> position_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_EAGER_RANDOM_STREAM_H_
