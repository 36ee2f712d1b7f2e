#ifndef CLUSTERJIT_COMPILER_EXECUTABLE_EXECUTABLE_BUILDER_H_
#define CLUSTERJIT_COMPILER_EXECUTABLE_EXECUTABLE_BUILDER_H_

#include <string>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/kernel.h"
#include "ir/prim.h"
#include "proto/executable.pb.h"

namespace clusterjit::compiler {

// An executable that lacks only its object code.
struct ExecutableDraft {
  ExecutableProto executable;
  std::vector<KernelCode> kernels;   // Each once, as `executable.kernels` lists them.
  std::vector<BufferId> buffers;     // What each of `executable.buffers` is in the context.
  std::vector<KernelCode> routines;  // As `executable.routines` lists them.
};

// Lists the calls and their buffers. Equal kernels are kept once, and buffers that are never live
// together share memory.
ExecutableDraft BuildExecutable(const prim::Program& program, Phases<TiledKernel> calls,
                                Context& context);

// Removes the prologue's steps or the others, with the kernels that only they call.
void DropSteps(ExecutableDraft& draft, bool of_prologue);

std::string Print(const ExecutableDraft& draft, const Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_EXECUTABLE_EXECUTABLE_BUILDER_H_
