// Measures what this machine can do at best, with none of clusterjit's code.
//
// usage: peaks THREADS BYTES
// Prints, as JSON, the operations a second of multiply-adds on float32 and on bytes, and the
// bytes/s of reading and of copying a working set of BYTES, over all threads.

#include <immintrin.h>
#include <sched.h>

#include <algorithm>
#include <barrier>
#include <charconv>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <functional>
#include <string_view>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr int kRounds = 5;
constexpr std::chrono::milliseconds kRoundTime(6);
// Enough independent chains to hide the latency of two FMA units.
constexpr int kChains = 12;
constexpr int kSteps = 8192;
// The least that a pass moves, so that reading the clock costs nothing.
constexpr size_t kPassBytes = size_t{4} << 20;

struct alignas(64) Block {
  float values[128];
};

// Makes the optimiser treat a vector as both used and unknown.
#define OPAQUE(vector) asm volatile("" : "+x"(vector))

// A macro, since a target attribute cannot depend on a template's argument.
// MultiplyAdd returns the FLOPs that it did.
#define DEFINE_LOOPS(Name, features, Vector, multiply_add)                                    \
  struct Name {                                                                               \
    [[gnu::target(features)]] static double MultiplyAdd() {                                   \
      Vector sums[kChains] = {};                                                              \
      Vector factor = Vector{} + 0.5F;                                                        \
      OPAQUE(factor);                                                                         \
      for (int step = 0; step < kSteps; ++step) {                                             \
        _Pragma("unroll") for (int i = 0; i < kChains; ++i) {                                 \
          sums[i] = multiply_add(sums[i], factor, factor);                                    \
          OPAQUE(sums[i]);                                                                    \
        }                                                                                     \
      }                                                                                       \
      return 2.0 * kSteps * kChains * sizeof(Vector) / sizeof(float);                         \
    }                                                                                         \
    [[gnu::target(features)]] static void Read(const Block* from, size_t blocks) {            \
      constexpr size_t kLanes = sizeof(Vector) / sizeof(float);                               \
      for (size_t block = 0; block < blocks; ++block) {                                       \
        _Pragma("unroll") for (size_t i = 0; i < 128; i += kLanes) {                          \
          Vector value;                                                                       \
          std::memcpy(&value, from[block].values + i, sizeof(value));                         \
          OPAQUE(value);                                                                      \
        }                                                                                     \
      }                                                                                       \
    }                                                                                         \
    [[gnu::target(features)]] static void Copy(const Block* from, Block* to, size_t blocks) { \
      constexpr size_t kLanes = sizeof(Vector) / sizeof(float);                               \
      for (size_t block = 0; block < blocks; ++block) {                                       \
        _Pragma("unroll") for (size_t i = 0; i < 128; i += kLanes) {                          \
          Vector value;                                                                       \
          std::memcpy(&value, from[block].values + i, sizeof(value));                         \
          OPAQUE(value);                                                                      \
          std::memcpy(to[block].values + i, &value, sizeof(value));                           \
        }                                                                                     \
      }                                                                                       \
    }                                                                                         \
  }

__m128 MultiplyThenAdd(__m128 a, __m128 b, __m128 c) { return (a * b) + c; }

DEFINE_LOOPS(Avx512, "avx512f", __m512, _mm512_fmadd_ps);
DEFINE_LOOPS(Avx2, "avx2,fma", __m256, _mm256_fmadd_ps);
DEFINE_LOOPS(Sse, "sse2", __m128, MultiplyThenAdd);

// The same for unsigned by signed bytes, summed in int32.
#define DEFINE_BYTE_LOOP(Name, features, Vector, multiply_add) \
  [[gnu::target(features)]] double Name() {                    \
    Vector sums[kChains] = {};                                 \
    Vector factor = Vector{} + 3;                              \
    for (int step = 0; step < kSteps; ++step) {                \
      _Pragma("unroll") for (int i = 0; i < kChains; ++i) {    \
        OPAQUE(factor);                                        \
        sums[i] = multiply_add;                                \
        OPAQUE(sums[i]);                                       \
      }                                                        \
    }                                                          \
    return 2.0 * kSteps * kChains * sizeof(Vector);            \
  }

DEFINE_BYTE_LOOP(Avx512Vnni, "avx512vnni", __m512i, _mm512_dpbusd_epi32(sums[i], factor, factor))
DEFINE_BYTE_LOOP(AvxVnni, "avxvnni", __m256i, _mm256_dpbusd_avx_epi32(sums[i], factor, factor))
DEFINE_BYTE_LOOP(Avx512Bytes, "avx512bw", __m512i,
                 _mm512_add_epi32(sums[i],
                                  _mm512_madd_epi16(_mm512_maddubs_epi16(factor, factor), factor)))
DEFINE_BYTE_LOOP(Avx2Bytes, "avx2", __m256i,
                 _mm256_add_epi32(sums[i],
                                  _mm256_madd_epi16(_mm256_maddubs_epi16(factor, factor), factor)))
DEFINE_BYTE_LOOP(SseBytes, "ssse3", __m128i,
                 _mm_add_epi32(sums[i], _mm_madd_epi16(_mm_maddubs_epi16(factor, factor), factor)))

double MultiplyAddBytes() {
  if (__builtin_cpu_supports("avx512vnni")) return Avx512Vnni();
  if (__builtin_cpu_supports("avxvnni")) return AvxVnni();
  if (__builtin_cpu_supports("avx512bw")) return Avx512Bytes();
  return __builtin_cpu_supports("avx2") ? Avx2Bytes() : SseBytes();
}

std::vector<int> AllowedCores() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

void PinTo(int core) {
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(core, &only);
  sched_setaffinity(0, sizeof(only), &only);
}

// Repeats `pass`, which returns the work it did, on every core at once. A
// round's rate is all its work over the time from the first start to the last
// end. Returns the best.
double BestRate(const std::vector<int>& cores, const std::function<double(size_t thread)>& pass) {
  std::vector<double> work(cores.size());
  double best = 0;
  Clock::time_point start;
  std::barrier gate(static_cast<ptrdiff_t>(cores.size()), [&]() noexcept {
    const Clock::time_point now = Clock::now();
    double total = 0;
    for (const double part : work) total += part;
    best = std::max(best, total / std::chrono::duration<double>(now - start).count());
    start = now;
  });
  std::vector<std::thread> threads;
  threads.reserve(cores.size());
  for (size_t thread = 0; thread < cores.size(); ++thread) {
    threads.emplace_back([&, thread] {
      PinTo(cores[thread]);
      gate.arrive_and_wait();
      for (int round = 0; round < kRounds; ++round) {
        double done = pass(thread);
        while (Clock::now() - start < kRoundTime) done += pass(thread);
        work[thread] = done;
        gate.arrive_and_wait();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  return best;
}

template <typename Loops>
void Measure(const char* vectors, const std::vector<int>& cores, size_t bytes) {
  // Each thread has two halves of its own. A copy reads one and writes the
  // other.
  const size_t half = std::max<size_t>(1, bytes / cores.size() / 2 / sizeof(Block));
  std::vector<Block> memory(cores.size() * 2 * half, Block{{1}});
  const size_t own_bytes = 2 * half * sizeof(Block);
  const size_t repeats = 1 + (kPassBytes / own_bytes);
  const auto bandwidth = [&](const auto& move) {
    return BestRate(cores, [&](size_t thread) {
      for (size_t i = 0; i < repeats; ++i) move(&memory[thread * 2 * half]);
      return static_cast<double>(repeats * own_bytes);
    });
  };
  const double flops = BestRate(cores, [](size_t) { return Loops::MultiplyAdd(); });
  const double byte_ops = BestRate(cores, [](size_t) { return MultiplyAddBytes(); });
  const double read = bandwidth([&](Block* own) { Loops::Read(own, 2 * half); });
  const double copy = bandwidth([&](Block* own) { Loops::Copy(own, own + half, half); });
  std::printf(R"({"vectors": "%s", "flops": %.4g, "byte_ops": %.4g, "read": %.4g, "copy": %.4g})"
              "\n",
              vectors, flops, byte_ops, read, copy);
}

// Returns 0 for anything but a number.
size_t ParseCount(std::string_view text) {
  size_t count = 0;
  const char* end = text.data() + text.size();
  return std::from_chars(text.data(), end, count).ptr == end ? count : 0;
}

}  // namespace

int main(int argc, char** argv) {
  constexpr size_t kMaxBytes = size_t{1} << 30;  // Far beyond any cache.
  std::vector<int> cores = AllowedCores();
  const size_t threads = argc == 3 ? ParseCount(argv[1]) : 0;
  const size_t bytes = argc == 3 ? std::min(ParseCount(argv[2]), kMaxBytes) : 0;
  if (threads == 0 || threads > cores.size() || bytes == 0) {
    std::fprintf(stderr, "usage: peaks THREADS BYTES, with 1 to %zu threads\n", cores.size());
    return 2;
  }
  cores.resize(threads);
  if (__builtin_cpu_supports("avx512f")) {
    Measure<Avx512>("AVX-512", cores, bytes);
  } else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    Measure<Avx2>("AVX2", cores, bytes);
  } else {
    Measure<Sse>("SSE", cores, bytes);
  }
  return 0;
}
