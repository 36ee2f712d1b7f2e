#ifndef CLUSTERJIT_COMPILER_EXECUTABLE_RESULT_ALIASES_H_
#define CLUSTERJIT_COMPILER_EXECUTABLE_RESULT_ALIASES_H_

#include <vector>

#include "compiler/loops/context.h"
#include "proto/executable.pb.h"

namespace clusterjit::compiler {

// Lets a result have a parameter's memory, where its buffer asks for it and no step reads that
// parameter once the result is being changed. `buffers` has the id of each of the executable's, and
// `copies_alias` says of each step whether it does.
void AliasResults(ExecutableProto& executable, const std::vector<BufferId>& buffers,
                  const std::vector<bool>& copies_alias, Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_EXECUTABLE_RESULT_ALIASES_H_
