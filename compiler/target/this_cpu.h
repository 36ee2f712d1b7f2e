#ifndef CLUSTERJIT_COMPILER_TARGET_THIS_CPU_H_
#define CLUSTERJIT_COMPILER_TARGET_THIS_CPU_H_

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#else
#include <sys/auxv.h>
#endif

#include <cstdint>
#include <string_view>

// The CPU that this code runs on. Exported libraries are built with it, so it needs only libc.
namespace clusterjit {

// Answers by LLVM's names, for the features that target.cc lists. Making one can take 100 µs in a
// virtual machine.
class ThisCpu {
 public:
#if defined(__x86_64__)
  ThisCpu() {
    uint32_t unused = 0;
    __get_cpuid(1, &unused, &unused, &words_[kBasic], &unused);
    __get_cpuid(0x80000001, &unused, &unused, &words_[kExtended], &unused);
    __get_cpuid_count(7, 0, &unused, &words_[kLeaf7B], &words_[kLeaf7C], &unused);
    __get_cpuid_count(7, 1, &words_[kLeaf7Second], &unused, &unused, &unused);
    if ((words_[kBasic] & bit_OSXSAVE) != 0) asm("xgetbv" : "=a"(saved_), "=d"(unused) : "c"(0));
  }

  bool Has(std::string_view feature) const {
    constexpr uint32_t kYmm = 0x06, kZmm = 0xE6;
    static constexpr struct {
      std::string_view name;
      Word word;
      uint32_t bit;
      uint32_t registers = 0;  // That the system must save.
    } kFeatures[] = {
        {"cx16", kBasic, bit_CMPXCHG16B},
        {"popcnt", kBasic, bit_POPCNT},
        {"sahf", kExtended, bit_LAHF_LM},
        {"sse3", kBasic, bit_SSE3},
        {"sse4.1", kBasic, bit_SSE4_1},
        {"sse4.2", kBasic, bit_SSE4_2},
        {"ssse3", kBasic, bit_SSSE3},
        {"avx", kBasic, bit_AVX, kYmm},
        {"avx2", kLeaf7B, bit_AVX2, kYmm},
        {"bmi", kLeaf7B, bit_BMI},
        {"bmi2", kLeaf7B, bit_BMI2},
        {"f16c", kBasic, bit_F16C, kYmm},
        {"fma", kBasic, bit_FMA, kYmm},
        {"lzcnt", kExtended, bit_LZCNT},
        {"movbe", kBasic, bit_MOVBE},
        {"xsave", kBasic, bit_XSAVE, kYmm},
        {"avxvnni", kLeaf7Second, bit_AVXVNNI, kYmm},
        {"avx512bw", kLeaf7B, bit_AVX512BW, kZmm},
        {"avx512cd", kLeaf7B, bit_AVX512CD, kZmm},
        {"avx512dq", kLeaf7B, bit_AVX512DQ, kZmm},
        {"avx512f", kLeaf7B, bit_AVX512F, kZmm},
        {"avx512vl", kLeaf7B, bit_AVX512VL, kZmm},
        {"avx512bf16", kLeaf7Second, bit_AVX512BF16, kZmm},
        {"avx512vbmi", kLeaf7C, bit_AVX512VBMI, kZmm},
        {"avx512vnni", kLeaf7C, bit_AVX512VNNI, kZmm},
    };
    for (const auto& [name, word, bit, registers] : kFeatures) {
      if (name == feature) return (words_[word] & bit) != 0 && (saved_ & registers) == registers;
    }
    return false;
  }

  // For each pass of a loop that waits.
  static void Relax() { _mm_pause(); }

 private:
  enum Word : uint8_t { kBasic, kExtended, kLeaf7B, kLeaf7C, kLeaf7Second, kWords };
  uint32_t words_[kWords] = {};
  uint32_t saved_ = 0;
#else
  bool Has(std::string_view feature) const {
    const uint64_t bit = feature == "neon"      ? HWCAP_ASIMD
                         : feature == "crc"     ? HWCAP_CRC32
                         : feature == "lse"     ? HWCAP_ATOMICS
                         : feature == "rdm"     ? HWCAP_ASIMDRDM
                         : feature == "dotprod" ? HWCAP_ASIMDDP
                                                : 0;
    return (bits_ & bit) != 0;
  }

  static void Relax() { asm volatile("isb"); }

 private:
  uint64_t bits_ = getauxval(AT_HWCAP);
#endif
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_COMPILER_TARGET_THIS_CPU_H_
