#ifndef CLUSTERJIT_RUNTIME_CORE_FAILURE_H_
#define CLUSTERJIT_RUNTIME_CORE_FAILURE_H_

#include <cstdint>

namespace clusterjit::core {

// It is true if something went wrong. The core's users put it into words.
struct [[nodiscard]] Failure {
  enum class Kind : uint8_t {
    kNone,
    kOutOfMemory,  // For `detail` bytes.
    kTooLarge,     // A size overflows, or is negative.
    kBadIndex,     // In the node at position `detail` of the cluster.
    kStopped,      // By the StepCaller.
  };
  Kind kind = Kind::kNone;
  int64_t detail = 0;

  explicit operator bool() const { return kind != Kind::kNone; }
};

inline Failure OutOfMemory(int64_t bytes) { return {Failure::Kind::kOutOfMemory, bytes}; }

}  // namespace clusterjit::core

#endif  // CLUSTERJIT_RUNTIME_CORE_FAILURE_H_
