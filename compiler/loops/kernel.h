#ifndef CLUSTERJIT_COMPILER_LOOPS_KERNEL_H_
#define CLUSTERJIT_COMPILER_LOOPS_KERNEL_H_

#include <algorithm>
#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "compiler/loops/loop_ir.h"

// The loop IR once its stages have been grouped.
namespace clusterjit::compiler {

// Stages that run tile by tile. Each has all the `shared` variables among its parallel ones, and
// reads of another's results only what lies at the same point of them.
struct Kernel {
  std::vector<Stage> stages;
  std::vector<Var> shared;

  // Whether its stages came as a group, already cut into tiles.
  bool is_group() const { return !stages.empty() && stages[0].group >= 0; }
};

// All that the emitter is given of a kernel: each task is one point of `tiles`, and runs every
// stage on that tile. Nothing ties it to a place in the program, so equal ones share machine code.
struct KernelCode {
  std::vector<Var> tiles;
  // Accesses are linear, and number their buffers: first the arguments, then `scratch_offsets`.
  // Checks and requirements name positions in TiledKernel::checks.
  std::vector<Stage> stages;
  int num_arguments = 0;
  std::vector<Dim> scratch_offsets;
  // Its own variables have the ids from the first up to the second.
  int first_variable = 0;
  int end_variable = 0;
};

// Calls `run` for each of `stages` in turn, but `loop` for a tile loop: with its variable and its
// stages.
template <typename Run, typename Loop>
void WalkStages(std::span<const Stage> stages, const Run& run, const Loop& loop) {
  for (auto stage = stages.begin(); stage != stages.end(); ++stage) {
    if (stage->kind != Stage::Kind::kTileLoopBegin) {
      run(*stage);
      continue;
    }
    const auto end =
        std::ranges::find(stage, stages.end(), Stage::Kind::kTileLoopEnd, &Stage::kind);
    loop(stage->reduced[0], std::span(stage + 1, end));
    stage = end;
  }
}

// Rough figures for all of a kernel's tasks.
struct KernelCost {
  Dim cycles, flops, bytes_moved;
};

// A call of a kernel. A loop's marker has only the one stage of its code.
struct TiledKernel {
  KernelCode code;
  std::vector<BufferId> arguments;
  std::set<BufferId> written;
  std::vector<int32_t> checks;  // The origin of each.
  std::set<int32_t> origins;
  bool copies_alias = false;  // See Buffer::alias.
  Dim scratch_bytes;
  KernelCost cost;
};

// What runs once for a session, and what for each run.
template <typename Step>
struct Phases {
  std::vector<Step> prologue;
  std::vector<Step> steps;
};

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_LOOPS_KERNEL_H_
