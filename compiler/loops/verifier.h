#ifndef CLUSTERJIT_COMPILER_LOOPS_VERIFIER_H_
#define CLUSTERJIT_COMPILER_LOOPS_VERIFIER_H_

#include <vector>

#include "absl/status/status.h"
#include "compiler/loops/context.h"
#include "compiler/loops/kernel.h"
#include "compiler/loops/loop_ir.h"

// Checks the rules of the loop IR. An error says which is broken, and shows the stage.
namespace clusterjit::compiler {

absl::Status Verify(const std::vector<Stage>& stages, const Context& context);
absl::Status Verify(const Phases<Kernel>& kernels, const Context& context);
absl::Status Verify(const Phases<TiledKernel>& kernels, const Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_LOOPS_VERIFIER_H_
