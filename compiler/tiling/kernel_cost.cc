#include "compiler/tiling/kernel_cost.h"

#include <map>
#include <vector>

#include "compiler/loops/access_patterns.h"

namespace clusterjit::compiler {

KernelCost EstimateCost(const Kernel& kernel, const Context& context) {
  constexpr int kBytesPerCycle = 16;
  constexpr int kMultiplyAddsPerCycle = 2;  // Of vectors.
  constexpr int kNibbleStepCost = 3;        // In those.
  KernelCost cost;
  std::map<BufferId, Dim> moved;
  Dim trips = 1;
  const auto count = [&](const std::vector<Var>& vars) {
    return trips * context.InFirstTile(Product(ExtentsOf(vars)));
  };
  for (const Stage& stage : kernel.stages) {
    if (stage.kind == Stage::Kind::kTileLoopBegin) trips = stage.trips;
    if (stage.kind == Stage::Kind::kTileLoopEnd) trips = 1;
    if (stage.steers_kernel()) continue;
    const Dim points = count(stage.AllVars());
    const int64_t lanes = RegisterLanes(stage, context);
    const std::vector<bool> inside = stage.NeededInside();
    for (size_t id = 0; id < stage.exprs.size(); ++id) {
      if (stage.exprs[id].kind == Expr::Kind::kOp && !(stage.contraction && inside[id]))
        cost.flops += inside[id] ? points : count(stage.parallel);
    }
    if (stage.contraction) {
      const int group = stage.contraction->code_bits != 0 ? 32 / stage.contraction->code_bits
                        : stage.contraction->in_groups    ? GroupSize(stage, context.target())
                                                          : 1;
      cost.flops += points * 2 * group;
    } else if (stage.reduced_value >= 0) {
      cost.flops += points;
    }
    cost.cycles +=
        stage.contraction
            ? FloorDiv(points * (stage.contraction->code_bits != 0 ? kNibbleStepCost : 1),
                       kMultiplyAddsPerCycle * lanes)
            : FloorDiv(points * PointCost(stage), stage.is_ordered ? 1 : lanes);
    stage.ForEachAccess([&](const Access& access, bool) {
      const Buffer& buffer = context.buffer(access.buffer);
      const Dim touched =
          count(VarsOf(access, stage.AllVars(), stage, context)) * ByteSize(buffer.dtype);
      if (!buffer.is_local) moved.try_emplace(access.buffer, Min(touched, buffer.Bytes()));
    });
  }
  for (const auto& [buffer, bytes] : moved) cost.bytes_moved += bytes;
  cost.cycles += FloorDiv(cost.bytes_moved, kBytesPerCycle);
  return cost;
}

}  // namespace clusterjit::compiler
