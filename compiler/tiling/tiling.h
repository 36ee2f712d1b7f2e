#ifndef CLUSTERJIT_COMPILER_TILING_TILING_H_
#define CLUSTERJIT_COMPILER_TILING_TILING_H_

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/loop_ir.h"
#include "compiler/tiling/kernel_fusion.h"

namespace clusterjit::compiler {

// A kernel as it is emitted: each task is one point of `tiles`, and runs every stage on that tile.
// Nothing in it but `buffers` and `checks` ties it to its place in the program.
struct TiledKernel {
  std::vector<Var> tiles;
  // Accesses are linear, and number their buffers: first `buffers`, then `scratch_offsets`.
  // Checks and requirements name positions in `checks`.
  std::vector<Stage> stages;
  std::vector<BufferId> buffers;
  std::vector<Dim> scratch_offsets;
  std::vector<int32_t> checks;
  int first_variable = 0;
  int end_variable = 0;

  std::set<BufferId> written;
  Dim scratch_bytes;
  Dim cycles, flops, bytes_moved;

  // Equal for kernels that can share code.
  std::string ToString() const;
};

// `is_local` says which buffers no other kernel uses: one tile of each is kept in scratch.
TiledKernel TileKernel(Kernel kernel, const std::vector<bool>& is_local, Context& context);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_TILING_TILING_H_
