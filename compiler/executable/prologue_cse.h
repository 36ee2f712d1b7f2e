#ifndef CLUSTERJIT_COMPILER_EXECUTABLE_PROLOGUE_CSE_H_
#define CLUSTERJIT_COMPILER_EXECUTABLE_PROLOGUE_CSE_H_

#include "proto/executable.pb.h"

namespace clusterjit::compiler {

// Common subexpression elimination (CSE) on the prologue: a weight that several products pack alike
// is packed once. It goes by the final content keys of the staging buffers.
void MergeEqualPrologueBuffers(ExecutableProto& executable);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_EXECUTABLE_PROLOGUE_CSE_H_
