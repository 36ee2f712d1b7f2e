#ifndef CLUSTERJIT_COMPILER_EXECUTABLE_EXECUTABLE_BUILDER_H_
#define CLUSTERJIT_COMPILER_EXECUTABLE_EXECUTABLE_BUILDER_H_

#include <string>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/tiling/tiling.h"
#include "ir/prim.h"
#include "proto/executable.pb.h"

namespace clusterjit::compiler {

// An executable that lacks only its object code.
struct Schedule {
  ExecutableProto executable;
  std::vector<TiledKernel> kernels;  // Each once, as `executable.kernels` lists them.

  // The steps and the kernels, for dumps and tests.
  std::string ToString() const;
};

Schedule BuildSchedule(const prim::Program& program, Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_EXECUTABLE_EXECUTABLE_BUILDER_H_
