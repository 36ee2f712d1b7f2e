#ifndef CLUSTERJIT_COMPILER_EXECUTABLE_BUFFER_ASSIGNMENT_H_
#define CLUSTERJIT_COMPILER_EXECUTABLE_BUFFER_ASSIGNMENT_H_

#include <vector>

#include "compiler/loops/context.h"
#include "proto/executable.pb.h"

namespace clusterjit::compiler {

// Gives each of the executable's ARENA buffers a slot that it shares with no buffer live at the
// same step. `bytes` has the size of every buffer.
void AssignBuffers(ExecutableProto& executable, const std::vector<Dim>& bytes,
                   const Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_EXECUTABLE_BUFFER_ASSIGNMENT_H_
