#ifndef CLUSTERJIT_COMPILER_TILING_TILE_SIZES_H_
#define CLUSTERJIT_COMPILER_TILING_TILE_SIZES_H_

#include <cstdint>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/tiling/kernel_fusion.h"

namespace clusterjit::compiler {

// A tile's extent along each shared variable of a scheduled kernel. It depends on the target and
// never on the number of threads, so that results do not either.
std::vector<int64_t> ChooseTileSizes(Kernel& kernel, const Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_TILING_TILE_SIZES_H_
