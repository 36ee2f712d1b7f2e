#include "compiler/tiling/tile_sizes.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/loops/access_patterns.h"
#include "compiler/tiling/loop_schedule.h"

namespace clusterjit::compiler {
namespace {

// The instructions of one task, as if unvectorised: enough to dwarf the cost of starting it.
constexpr double kTaskCost = 65536;
// A contraction aims at a task for so many multiply-adds, within these bounds.
constexpr double kProductsPerTask = 1 << 20;
constexpr double kMinTasks = 8;
constexpr double kMaxTasks = 128;
// Tiles with fewer rows read the rhs more often, so rows are cut only until there are this many.
constexpr int64_t kMaxTasksFromRows = 48;
constexpr int64_t kMaxTasksFromDecodingRows = 6;
// The rows of a contraction's tile, where its rhs is in cache and where it is streamed.
constexpr int64_t kRows = 48;
constexpr int64_t kMinStreamedRows = 128;
constexpr int64_t kMaxStreamedRows = 256;

int64_t RoundUp(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// A multiple of `multiple` near `wanted` that cuts `extent` evenly, or all of it.
int64_t Balance(const Dim& extent, int64_t wanted, int64_t multiple) {
  wanted = RoundUp(std::max<int64_t>(wanted, 1), multiple);
  if (!extent.is_constant()) return wanted;
  const int64_t total = extent.constant();
  if (total * 4 <= wanted * 5) return total;
  return RoundUp(CeilDiv(total, CeilDiv(total, wanted)).constant(), multiple);
}

// A block of the lhs stays in the L2 cache while the panels of the rhs stream past it.
std::vector<int64_t> ForContraction(Kernel& kernel, const Context& context) {
  Stage& stage = kernel.stages[0];
  const Contraction& contraction = *stage.contraction;
  const int64_t l2 = context.geometry().l2_bytes;
  const int64_t element = ByteSize(stage.exprs[stage.reduced_value].dtype);
  ChooseBlock(stage, context);
  const auto row_bytes =
      static_cast<int64_t>(std::clamp(context.Estimate(stage.reduced), 1.0, 1e9)) * element;
  const Dim& columns = stage.FindVar(contraction.column)->extent;
  const int64_t panels = context.Estimate(CeilDiv(columns, contraction.panel()));

  const auto tasks = static_cast<int64_t>(
      std::clamp(context.Estimate(stage.AllVars()) / kProductsPerTask, kMinTasks, kMaxTasks));

  int64_t rows = 1;
  int64_t row_tiles = 1;
  if (const Var* row = stage.FindVar(contraction.row)) {
    // Each tile decodes for itself.
    const bool rhs_stays_in_cache =
        contraction.decoded < 0 && row_bytes * context.Estimate(columns) <= l2 / 2;
    const int64_t wanted = rhs_stays_in_cache
                               ? kRows
                               : std::clamp(l2 / 2 / row_bytes, kMinStreamedRows, kMaxStreamedRows);
    rows = Balance(row->extent, wanted, contraction.rows);
    // A narrow product has too few panels to keep threads evenly busy.
    const bool is_batched = kernel.shared.size() > 2;
    const int64_t fewest = std::min(
        tasks * 3 / 4, contraction.decoded < 0 ? kMaxTasksFromRows : kMaxTasksFromDecodingRows);
    while (!is_batched && rows >= kRows &&
           panels * Context::LowEstimate(CeilDiv(row->extent, rows)) < fewest) {
      rows = RoundUp(rows / 2, contraction.rows);
    }
    row_tiles = Context::LowEstimate(CeilDiv(row->extent, rows));
  }
  // When the rows of a tile outgrow the cache, several panels must share each block of them.
  int64_t tile_panels = 1;
  if (contraction.block != 0 && rows * row_bytes > l2 * 5 / 8) {
    const int64_t room = l2 / 4 / (rows * contraction.panel() * element);
    tile_panels = std::max<int64_t>(std::min(room, panels * row_tiles / tasks), 1);
  }
  // With few rows, one panel is too little work for a task.
  const auto enough =
      static_cast<int64_t>(kTaskCost) * element / (rows * row_bytes * contraction.panel());
  tile_panels = std::max(tile_panels, std::min(enough, panels * row_tiles / tasks));
  std::vector<int64_t> sizes;
  for (const Var& var : kernel.shared) {
    sizes.push_back(var.id == contraction.row ? rows
                    : var.id == contraction.column
                        ? Balance(columns, tile_panels * contraction.panel(), contraction.panel())
                        : 1);
  }
  return sizes;
}

}  // namespace

std::vector<int64_t> ChooseTileSizes(Kernel& kernel, const Context& context) {
  if (kernel.is_group()) return std::vector<int64_t>(kernel.shared.size(), 1);
  if (kernel.stages.size() == 1 && kernel.stages[0].contraction)
    return ForContraction(kernel, context);

  std::map<int, int64_t> multiple;
  for (const Var& var : kernel.shared) multiple[var.id] = 1;
  std::map<BufferId, double> bytes;
  double cost = 0;
  int64_t register_rows = 0;
  for (Stage& stage : kernel.stages) {
    cost += static_cast<double>(PointCost(stage)) * context.Estimate(stage.AllVars()) /
            std::max(context.Estimate(kernel.shared), 1.0);
    stage.ForEachAccess([&](Access& access, bool) {
      // What is the same throughout a tile does not grow with it.
      if (kernel.shared.empty() ||
          !VarsOf(access, {kernel.shared.back()}, stage, context).empty()) {
        bytes[access.buffer] =
            std::max(bytes[access.buffer], BytesPerPoint(access, stage, kernel.shared, context));
      }
    });
    if (stage.contraction) ChooseBlock(stage, context);
    if (stage.contraction && !FillsRegisterTiles(stage, kernel.shared, context)) {
      register_rows =
          std::lcm<int64_t>(std::max<int64_t>(register_rows, 1), stage.contraction->rows);
    }
    multiple[stage.vector_var] =
        std::max<int64_t>(multiple[stage.vector_var], int64_t{stage.lanes} * stage.unroll);
    multiple[stage.jam_var] = std::max<int64_t>(multiple[stage.jam_var], stage.jam);
  }
  double points = kTaskCost / std::max(cost, 1.0);
  double footprint = 1;
  for (const auto& [buffer, size] : bytes) footprint += size;
  if (register_rows > 0) {
    points =
        std::min<double>(kRows, static_cast<double>(context.geometry().l2_bytes) / 4 / footprint);
  } else if (kernel.stages.size() > 1) {
    points = std::min(points, static_cast<double>(context.geometry().l1_bytes) * 0.75 / footprint);
  }

  std::vector<int64_t> sizes(kernel.shared.size());
  for (size_t i = sizes.size(); i-- > 0;) {
    const Var& var = kernel.shared[i];
    const int64_t estimate = std::max<int64_t>(context.Estimate(var.extent), 1);
    const bool is_inner = i + 1 == sizes.size();
    const auto wanted = static_cast<int64_t>(std::min(points, 4.0 * static_cast<double>(estimate)));
    sizes[i] = Balance(var.extent, wanted,
                       is_inner && register_rows > 0 ? std::lcm(register_rows, multiple[var.id])
                                                     : multiple[var.id]);
    // Outer variables get a tile only if it holds whole rows of the inner ones.
    const bool is_whole = var.extent.is_constant() ? sizes[i] == estimate
                                                   : sizes[i] >= estimate && register_rows == 0;
    points = is_whole ? points / static_cast<double>(estimate) : 1;
  }
  return sizes;
}

}  // namespace clusterjit::compiler
