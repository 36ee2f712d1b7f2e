#ifndef CLUSTERJIT_COMPILER_TILING_SCRATCH_SHARING_H_
#define CLUSTERJIT_COMPILER_TILING_SCRATCH_SHARING_H_

#include <map>
#include <vector>

#include "compiler/loops/loop_ir.h"

namespace clusterjit::compiler {

// Lets a kernel's scratch buffers, of the given sizes, share memory, so that a tile fills less of
// the cache. Maps each to the first buffer that uses its memory. Accesses must be linear.
std::map<BufferId, BufferId> ShareScratch(const std::vector<Stage>& stages,
                                          const std::map<BufferId, Dim>& bytes);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_TILING_SCRATCH_SHARING_H_
