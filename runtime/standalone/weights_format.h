#ifndef CLUSTERJIT_RUNTIME_STANDALONE_WEIGHTS_FORMAT_H_
#define CLUSTERJIT_RUNTIME_STANDALONE_WEIGHTS_FORMAT_H_

#include <array>
#include <cstdint>

namespace clusterjit::standalone {

// Starts a weights file, in little-endian order. Buffers follow, each on a boundary of 64 bytes, at
// offsets that only the library knows.
struct WeightsHeader {
  static constexpr std::array<char, 8> kMagic = {'C', 'J', 'I', 'T', 'W', 'G', 'T', 'S'};
  static constexpr uint64_t kVersion = 1;

  std::array<char, 8> magic = kMagic;
  uint64_t version = kVersion;
  uint64_t bytes = 0;        // Of the whole file.
  uint64_t fingerprint = 0;  // Of the buffers.
  std::array<char, 32> unused{};
};

}  // namespace clusterjit::standalone

#endif  // CLUSTERJIT_RUNTIME_STANDALONE_WEIGHTS_FORMAT_H_
