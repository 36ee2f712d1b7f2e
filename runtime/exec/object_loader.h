#ifndef CLUSTERJIT_RUNTIME_EXEC_OBJECT_LOADER_H_
#define CLUSTERJIT_RUNTIME_EXEC_OBJECT_LOADER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "compiler/target/kernel_abi.h"

namespace clusterjit {

struct LoadedObjects {
  std::vector<KernelFunction> kernels;
  std::shared_ptr<void> memory;  // The code is unmapped when this is released.
};

// Whether loaded functions are named in /tmp/perf-PID.map.
enum class PerfMap : uint8_t { kSkip, kAppend };

// Links relocatable ELF objects into this process, against libm and libc, and finds the kernels
// named `symbols` in them. An empty name gives null. Thread-safe.
absl::StatusOr<LoadedObjects> LoadObjects(absl::Span<const std::string_view> objects,
                                          absl::Span<const std::string_view> symbols,
                                          PerfMap perf_map);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_OBJECT_LOADER_H_
