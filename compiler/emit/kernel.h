#ifndef CLUSTERJIT_COMPILER_EMIT_KERNEL_H_
#define CLUSTERJIT_COMPILER_EMIT_KERNEL_H_

#include <string>

#include "compiler/codegen/emitter.h"
#include "compiler/loops/kernel.h"

namespace clusterjit::emit {

// Defines the KernelFunction `name`.
void EmitKernel(Emitter& emitter, const compiler::KernelCode& kernel, const std::string& name);
// The same for a routine of general code, which ignores its range of tasks.
void EmitRoutine(Emitter& emitter, const compiler::KernelCode& routine, const std::string& name);

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_EMIT_KERNEL_H_
