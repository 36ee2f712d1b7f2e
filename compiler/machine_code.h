#ifndef CLUSTERJIT_COMPILER_MACHINE_CODE_H_
#define CLUSTERJIT_COMPILER_MACHINE_CODE_H_

#include "absl/status/statusor.h"
#include "compiler/compiler.h"
#include "compiler/executable/executable_builder.h"

namespace clusterjit::compiler {

// Emits the draft's kernels and compiles them to objects, on up to `options.threads` threads.
absl::StatusOr<ExecutableProto> GenerateMachineCode(ExecutableDraft draft,
                                                    const CompileOptions& options);

absl::Status CompileCancelled();

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_MACHINE_CODE_H_
