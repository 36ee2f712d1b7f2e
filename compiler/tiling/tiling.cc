#include "compiler/tiling/tiling.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/loops/access_patterns.h"
#include "compiler/target/kernel_abi.h"
#include "compiler/tiling/kernel_cost.h"
#include "compiler/tiling/loop_schedule.h"
#include "compiler/tiling/scratch_sharing.h"
#include "compiler/tiling/tile_sizes.h"

namespace clusterjit::compiler {
namespace {

// One tile of a buffer that lives in scratch.
struct Scratch {
  Buffer point;                  // The part of the buffer at one point of the shared variables.
  bool shared_is_inner = false;  // The buffer's innermost axis is shared, and stays innermost.
};

class Tiler {
 public:
  Tiler(Kernel kernel, Context& context) : kernel_(std::move(kernel)), context_(context) {}

  TiledKernel Run() {
    DropUnreadStores();
    // From here on an access is one offset, and strides can be read off it.
    Linearize();
    tiled_.cost = EstimateCost(kernel_, context_);
    CollapseVars(kernel_, context_);
    // Scratch is laid out in the order of the shared variables, and loops are ordered by strides.
    OrderSharedVars();
    AddressScratch();
    for (Stage& stage : kernel_.stages) {
      if (!stage.contraction && !stage.steers_kernel()) Schedule(stage);
    }
    // A tile is a whole number of the schedule's steps.
    const std::vector<int64_t> sizes = ChooseTileSizes(kernel_, context_);
    Cut(sizes);
    PlaceScratch(Product(ToShape(sizes)));
    for (Stage& stage : kernel_.stages) {
      if (stage.contraction) FinishContraction(stage);
    }
    ExtractCode();
    return std::move(tiled_);
  }

 private:
  bool IsLocal(const Access& access) const { return context_.buffer(access.buffer).is_local; }

  // A group's tasks are single points of its shared variables, which therefore cannot hold vectors.
  void Schedule(Stage& stage) {
    if (!kernel_.is_group()) return ScheduleLoops(stage, context_);
    std::erase_if(stage.parallel, [&](const Var& var) { return HasVar(kernel_.shared, var.id); });
    ScheduleLoops(stage, context_);
    stage.parallel.insert(stage.parallel.begin(), kernel_.shared.begin(), kernel_.shared.end());
  }

  // Dead store elimination, for what loop fusion now passes in registers.
  void DropUnreadStores() {
    std::set<BufferId> read;
    for (Stage& stage : kernel_.stages) {
      stage.ForEachAccess([&](Access& access, bool is_store) {
        if (!is_store) read.insert(access.buffer);
      });
    }
    const auto is_unread = [&](const Store& store) {
      return IsLocal(store.access) && !read.contains(store.access.buffer);
    };
    for (Stage& stage : kernel_.stages) {
      std::erase_if(stage.stores, is_unread);
      std::erase_if(stage.inner_stores, is_unread);
    }
    std::erase_if(kernel_.stages, [](const Stage& stage) {
      return stage.stores.empty() && stage.inner_stores.empty() && !stage.steers_kernel();
    });
    if (kernel_.stages.empty()) kernel_.shared = {context_.NewVar(0)};
  }

  bool IsShared(const Dim& index) const {
    return HasVar(kernel_.shared, index.symbol().value_or(-1));
  }

  // Vectors that straddle cache lines cost twice as much.
  void AlignRows(Buffer& buffer) const {
    const int axis = buffer.InnermostAxis();
    const int64_t multiple = context_.geometry().vector_bytes / ByteSize(buffer.dtype);
    if (axis < 0 || context_.Estimate(buffer.shape[axis]) < 2 * multiple) return;
    buffer.shape[axis] = CeilDiv(buffer.shape[axis], multiple) * multiple;
  }

  // The buffers from which one load of a micro-kernel may take elements of several rows, which must
  // therefore stay adjacent.
  std::set<BufferId> ReadAcrossRows() const {
    std::set<BufferId> buffers;
    for (const Stage& stage : kernel_.stages) {
      if (!stage.contraction) continue;
      const Contraction& contraction = *stage.contraction;
      if (contraction.in_groups) buffers.insert(stage.exprs[contraction.lhs].access.buffer);
      const Access& rhs = stage.exprs[contraction.rhs].access;
      const int innermost = context_.buffer(rhs.buffer).InnermostAxis();
      for (int axis = 0; axis < rhs.index.size(); ++axis) {
        if (axis != innermost && rhs.index[axis].Mentions(contraction.column)) {
          buffers.insert(rhs.buffer);
        }
      }
    }
    return buffers;
  }

  // Scratch offsets leave out the shared variables until those are final.
  void Linearize() {
    const std::set<BufferId> unpadded = ReadAcrossRows();
    for (Stage& stage : kernel_.stages) {
      stage.ForEachAccess([&](Access& access, bool) {
        const Buffer* layout = &context_.buffer(access.buffer);
        if (IsLocal(access)) {
          Scratch scratch{*layout};
          for (size_t axis = 0; axis < access.index.size(); ++axis) {
            if (!IsShared(access.index[axis])) continue;
            scratch.shared_is_inner |= layout->InnermostAxis() == static_cast<int>(axis);
            scratch.point.shape[axis] = 1;
          }
          if (!scratch.shared_is_inner && !unpadded.contains(access.buffer))
            AlignRows(scratch.point);
          // The first access is the store, whose shared axes every later access has too.
          layout = &scratch_.try_emplace(access.buffer, std::move(scratch)).first->second.point;
          for (size_t axis = 0; axis < access.index.size(); ++axis) {
            if (layout->shape[axis] == 1) access.index[axis] = 0;
          }
        }
        access = {access.buffer, {layout->Offset(access.index)}, /*is_linear=*/true};
      });
    }
  }

  // What a kernel of maps reads, if it only moves whole rows about. Its tasks should follow that:
  // the CPU waits for scattered loads, but not for scattered stores.
  const Access* LoadOfPermutedRows() const {
    const Stage& last = kernel_.stages.back();
    const Access* load = DominantLoad(last, context_);
    const auto is_map = [](const Stage& stage) { return stage.reduced.empty(); };
    if (load == nullptr || last.is_constant || !std::ranges::all_of(kernel_.stages, is_map))
      return nullptr;
    bool has_rows = false;
    for (const Var& var : last.parallel) {
      const std::optional<Dim> stride = load->index[0].StrideOf(var.id);
      if (!stride || *stride == 0) return nullptr;
      has_rows |= *stride == 1 && last.stores.back().access.index[0].StrideOf(var.id) == 1;
    }
    return has_rows && !IsLocal(*load) ? load : nullptr;
  }

  void OrderSharedVars() {
    if (kernel_.stages.empty() || kernel_.is_group()) return;
    Stage& last = kernel_.stages.back();
    if (kernel_.stages.size() > 1 || !last.contraction) {
      SortByStride(kernel_.shared,
                   (last.stores.empty() ? last.inner_stores : last.stores).back().access, context_);
      if (const Access* load = LoadOfPermutedRows()) SortByStride(kernel_.shared, *load, context_);
      // A tile should be many rows against one rhs.
      std::ranges::stable_partition(kernel_.shared, [&](const Var& var) {
        return std::ranges::any_of(kernel_.stages, [&](const Stage& stage) {
          return stage.contraction &&
                 stage.exprs[stage.contraction->rhs].access.index[0].Mentions(var.id);
        });
      });
      return;
    }
    FlattenRows(last, context_);
    kernel_.shared = last.parallel;
    std::ranges::stable_sort(kernel_.shared, {}, [&](const Var& var) {
      return var.id == last.contraction->column ? 2 : var.id == last.contraction->row ? 1 : 0;
    });
  }

  // Tile sizes are symbols here, since they are chosen for the loops that these offsets decide.
  void AddressScratch() {
    for (size_t i = 0; i < kernel_.shared.size(); ++i)
      size_symbols_.push_back(context_.NewVar(0).id);
    for (Stage& stage : kernel_.stages) {
      stage.ForEachAccess([&](Access& access, bool) {
        if (!IsLocal(access)) return;
        const Scratch& scratch = scratch_.at(access.buffer);
        const size_t outer = kernel_.shared.size() - (scratch.shared_is_inner ? 1 : 0);
        Dim offset = 0;
        for (size_t i = 0; i <= kernel_.shared.size(); ++i) {
          if (i == outer) offset = offset * Product(scratch.point.shape) + access.index[0];
          if (i < kernel_.shared.size())
            offset = offset * Dim::Symbol(size_symbols_[i]) + kernel_.shared[i].dim();
        }
        access.index[0] = offset;
      });
    }
  }

  Dim AddScratch(const Dim& bytes) {
    const Dim most = context_.InFirstTile(bytes);
    return std::exchange(tiled_.scratch_bytes,
                         tiled_.scratch_bytes + CeilDiv(most, kBufferAlignment) * kBufferAlignment);
  }

  // Replaces each shared variable by a tile's origin plus a position within the tile.
  void Cut(const std::vector<int64_t>& sizes) {
    for (size_t i = 0; i < sizes.size(); ++i) {
      const Var& var = kernel_.shared[i];
      const Var tile = context_.NewVar(CeilDiv(var.extent, sizes[i]));
      if (tile.extent != 1) tiled_.code.tiles.push_back(tile);
      const Dim origin = tile.extent == 1 ? 0 : tile.dim() * sizes[i];
      const Dim last = Mod(var.extent, sizes[i]);
      Var local = context_.NewVar(tile.extent == 1 ? var.extent : Dim(sizes[i]));
      const Dim position = local.extent == 1 ? 0 : local.dim();
      if (tile.extent != 1 && last != 0) {
        local.extent = Min(sizes[i], var.extent - Dim::Symbol(tile.id) * sizes[i]);
        if (last.is_constant()) local.possible_extents = {sizes[i], last.constant()};
      }
      for (Stage& stage : kernel_.stages) {
        stage.ForEachAccess([&](Access& access, bool) {
          if (IsLocal(access))
            access.index[0] =
                access.index[0].Substitute(var.id, position).Substitute(size_symbols_[i], sizes[i]);
        });
        if (stage.contraction && stage.contraction->row == var.id)
          stage.contraction->row = local.extent == 1 ? -1 : local.id;
        if (stage.vector_var == var.id) stage.vector_var = local.id;
        if (stage.jam_var == var.id) stage.jam_var = local.id;
        stage.ReplaceVar(var.id, origin + position,
                         local.extent == 1 ? std::vector<Var>() : std::vector{local});
      }
    }
  }

  void PlaceScratch(const Dim& tile_points) {
    std::map<BufferId, Dim> bytes;
    for (const auto& [buffer, scratch] : scratch_)
      bytes[buffer] = scratch.point.Bytes() * tile_points;
    std::map<BufferId, Dim> places;
    for (const auto& [buffer, first_user] : ShareScratch(kernel_.stages, bytes)) {
      if (!places.contains(first_user)) places[first_user] = AddScratch(bytes.at(buffer));
      scratch_offsets_[buffer] = places[first_user];
    }
    for (Stage& stage : kernel_.stages) {
      if (stage.kind == Stage::Kind::kSort)
        stage.workspace = AddScratch(stage.trips * 2 * ByteSize(DType::kI64));
    }
  }

  void FinishContraction(Stage& stage) {
    Contraction& contraction = *stage.contraction;
    if (contraction.row < 0) FlattenRows(stage, context_);
    const Var* row = stage.FindVar(contraction.row);
    const Dim rows = row == nullptr ? 1 : row->extent;
    const Dim columns = CeilDiv(stage.FindVar(contraction.column)->extent, contraction.panel()) *
                        contraction.panel();
    // Rows that need a pointer each must leave general registers for the loop.
    const std::optional<Dim> stride =
        stage.exprs[contraction.lhs].access.index[0].StrideOf(contraction.row);
    constexpr int kMaxRowPointers = 8;
    constexpr int kRowsWithPointers = 6;
    if ((!stride || !stride->is_constant()) && contraction.rows > kMaxRowPointers)
      contraction.rows = kRowsWithPointers;
    const Dim sums =
        contraction.block == 0 ? Dim(contraction.rows) * contraction.panel() : rows * columns;
    // The copy of a panel comes first.
    Shape copied = ExtentsOf(stage.reduced);
    if (contraction.block != 0) copied[0] = contraction.block;
    const Dim copy = contraction.copies_panels ? Product(copied) * contraction.panel() : 0;
    stage.workspace = AddScratch((copy + sums) * ByteSize(stage.exprs[stage.reduced_value].dtype));
    // One row reads its panels in a single stream, which CPUs with wide vectors fetch best unaided.
    const bool is_one_stream = rows == 1 && context_.geometry().vector_bytes > 32;
    contraction.prefetches = contraction.is_packed && !is_one_stream && contraction.decoded < 0 &&
                             contraction.code_bits == 0 && kernel_.stages.size() == 1;
  }

  // Parts the code from its place in the program: numbers buffers, checks and variables in the
  // order of their appearance, and takes away what only earlier steps needed.
  void ExtractCode() {
    std::map<BufferId, int> numbers;
    for (const bool wants_scratch : {false, true}) {
      for (Stage& stage : kernel_.stages) {
        stage.ForEachAccess([&](Access& access, bool is_store) {
          if (IsLocal(access) != wants_scratch) return;
          if (is_store && !wants_scratch) tiled_.written.insert(access.buffer);
          if (!numbers.try_emplace(access.buffer, static_cast<int>(numbers.size())).second) return;
          if (wants_scratch) {
            tiled_.code.scratch_offsets.push_back(scratch_offsets_.at(access.buffer));
          } else {
            tiled_.arguments.push_back(access.buffer);
          }
        });
      }
    }
    const auto number_check = [&](int& origin) {
      tiled_.checks.push_back(origin);
      origin = static_cast<int>(tiled_.checks.size()) - 1;
    };
    std::map<int, int> ids = {{-1, -1}};
    const auto number_var = [&](int& id) {
      id = ids.try_emplace(id, context_.first_variable() + static_cast<int>(ids.size()) - 1)
               .first->second;
    };
    const auto rename = [&](Dim& dim) {
      dim = dim.Substitute([&](int id) -> std::optional<Dim> {
        if (id < context_.first_variable()) return std::nullopt;
        number_var(id);
        return Dim::Symbol(id);
      });
    };
    for (Var& tile : tiled_.code.tiles) number_var(tile.id);
    for (Stage& stage : kernel_.stages) {
      stage.ForEachAccess([&](Access& access, bool) { access.buffer = numbers.at(access.buffer); });
      tiled_.origins.merge(std::exchange(stage.origins, {}));
      tiled_.copies_alias = std::exchange(stage.copies_alias, false);
      stage.is_constant = stage.is_isolated = false;
      stage.group = -1;
      for (Requirement& requirement : stage.requirements) number_check(requirement.origin);
      for (std::vector<Var>* vars : {&stage.parallel, &stage.reduced}) {
        for (Var& var : *vars) {
          number_var(var.id);
          rename(var.extent);
        }
      }
      for (Expr& expr : stage.exprs) {
        if (expr.kind == Expr::Kind::kLookup) number_var(expr.number);
        if (expr.op == prim::Op::kCheckIndex) number_check(expr.number);
      }
      stage.ForEachIndex(rename);
      number_var(stage.vector_var);
      number_var(stage.jam_var);
      if (!stage.contraction) continue;
      number_var(stage.contraction->row);
      number_var(stage.contraction->column);
    }
    tiled_.code.num_arguments = static_cast<int>(tiled_.arguments.size());
    tiled_.code.first_variable = context_.first_variable();
    tiled_.code.end_variable = context_.first_variable() + static_cast<int>(ids.size());
    tiled_.code.stages = std::move(kernel_.stages);
  }

  Kernel kernel_;
  Context& context_;
  std::map<BufferId, Scratch> scratch_;
  std::map<BufferId, Dim> scratch_offsets_;
  std::vector<int> size_symbols_;
  TiledKernel tiled_;
};

}  // namespace

Phases<TiledKernel> TileKernels(Phases<Kernel> kernels, Context& context) {
  const auto tile = [&](std::vector<Kernel>& phase) {
    std::vector<TiledKernel> tiled;
    for (Kernel& kernel : phase) {
      if (context.IsCancelled()) break;
      if (kernel.stages[0].is_loop_marker()) {
        tiled.push_back(
            {{.stages = std::move(kernel.stages), .first_variable = context.first_variable()}});
      } else {
        tiled.push_back(Tiler(std::move(kernel), context).Run());
      }
    }
    return tiled;
  };
  return {tile(kernels.prologue), tile(kernels.steps)};
}

}  // namespace clusterjit::compiler
