#ifndef CLUSTERJIT_RUNTIME_EXEC_FLATTEN_H_
#define CLUSTERJIT_RUNTIME_EXEC_FLATTEN_H_

#include <cstdint>
#include <vector>

#include "runtime/core/flat_executable.h"
#include "runtime/exec/argument.h"
#include "runtime/exec/image_writer.h"

namespace clusterjit {

class ExecutableProto;

// What of an executable is flattened. Each has the symbols.
enum class FlatPart : uint8_t { kGuards, kPrologue, kMain };

// The parameters that are marked in `is_constant` get no place, so that a run need not give them.
core::FlatExecutable Flatten(const ExecutableProto& executable, FlatPart part, ImageWriter& image,
                             const std::vector<bool>& is_constant = {});

// A part of an executable, with an image of its own.
class FlatCode {
 public:
  // `functions` are the code of the executable's kernels, then of its routines, and outlive this.
  FlatCode(const ExecutableProto& executable, FlatPart part,
           const KernelFunction* functions = nullptr);

  core::LinkedExecutable linked() const { return {core::Image(image_.data()), &flat_, functions_}; }

  std::vector<int64_t> ReadSymbols(Arguments arguments) const;
  // Whether the executable serves `arguments`, which match its signature.
  bool GuardsHold(Arguments arguments) const;

 private:
  std::vector<char> image_;
  core::FlatExecutable flat_;
  const KernelFunction* functions_;
};

inline bool GuardsHold(const ExecutableProto& executable, Arguments arguments) {
  return FlatCode(executable, FlatPart::kGuards).GuardsHold(arguments);
}

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_FLATTEN_H_
