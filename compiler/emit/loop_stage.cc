#include <algorithm>
#include <bit>

#include "compiler/emit/stages.h"
#include "compiler/math/scalar_ops.h"

namespace clusterjit::emit {
namespace {

using compiler::Expr;
using compiler::ExprId;
using compiler::ExtentsOf;
using compiler::Stage;
using compiler::Var;
using prim::Reducer;
// Neighbours along the jammed variable, which are written out together.
using Points = std::vector<Point>;

// A float sum starts afresh after this many terms, so that small terms are not lost in a large sum.
constexpr int64_t kSumBlock = 256;
// Reduced loops are unrolled whole while that writes the body at most this often.
constexpr int64_t kMaxCopies = 40;
// Only in a row of a window that is unrolled do jammed neighbours share their loads.
constexpr int64_t kMaxRowCopies = 112;
constexpr size_t kMaxUnrolledExprs = 6;
constexpr int64_t kLongWalk = 256;
constexpr int64_t kRowsAhead = 8;
// The hardware follows fewer streams than this, and needs longer runs to notice one.
constexpr int64_t kManyStreams = 16;
constexpr int64_t kShortRunBytes = 1024;

// Each round interleaves the rows half the square apart.
Vals Transposed(Emitter& e, Vals rows) {
  const int64_t size = static_cast<int64_t>(rows.size());
  for (int64_t round = 1; round < size; round *= 2) {
    Vals next;
    for (int64_t row = 0; row < size; ++row) {
      std::vector<int64_t> picks;
      for (int64_t lane = 0; lane < size; ++lane)
        picks.push_back(lane % 2 * size + row % 2 * size / 2 + lane / 2);
      next.push_back(e.Shuffle(rows[row / 2], rows[row / 2 + size / 2], picks));
    }
    rows = std::move(next);
  }
  return rows;
}

class LoopEmitter {
 public:
  LoopEmitter(Frame& frame, const Stage& stage)
      : frame_(frame),
        e_(frame.emitter),
        stage_(stage),
        inside_(stage.NeededInside()),
        hoistable_(stage.reduced.empty() ? std::vector<bool>(stage.exprs.size(), true) : inside_),
        reduces_lanes_(!stage.reduced.empty() && stage.reduced.back().id == stage.vector_var) {}

  void Emit() {
    std::vector<Var> outer = stage_.parallel;
    std::erase_if(outer, [&](const Var& var) {
      return var.id == stage_.vector_var || var.id == stage_.jam_var;
    });
    ForEachPoint(frame_, Point(frame_, stage_), outer, [&](const Point& point) {
      if (stage_.jam > 1 && reduces_lanes_) return ShortRows(point);
      if (stage_.interleaves()) return Interleaved(point);
      if (stage_.jam > 1) return stage_.reduced.empty() ? Squares(point) : Jammed(point);
      if (stage_.vector_var < 0 || reduces_lanes_) return Finish({point});
      WholeVectors({point});
      LastVectors(point);
    });
  }

 private:
  const Var& vector_var() const { return *stage_.FindVar(stage_.vector_var); }

  // The last square of a row or column overlaps its neighbour, whose stores it repeats.
  void Squares(const Point& point) {
    const Var& rows = *stage_.FindVar(stage_.jam_var);
    const Var& columns = vector_var();
    const int side = stage_.lanes;
    const auto along = [&](const Var& var, const std::function<void(const Dim&)>& body) {
      const bool is_ragged = PossibleRemainders(var, side) != std::vector<int64_t>();
      frame_.Loop(CeilDiv(var.extent, side), [&](const Dim& i) {
        body(is_ragged ? frame_.Name(frame_.Value(Min(i * side, var.extent - side))) : i * side);
      });
    };
    const auto squares = [&] {
      along(rows, [&](const Dim& row) {
        Points points;
        for (int i = 0; i < side; ++i)
          points.emplace_back(point.At(rows.id, row + i)).Hoist(hoistable_);
        along(columns, [&](const Dim& column) {
          Points vectors;
          for (const Point& start : points)
            vectors.push_back(start.AtLanes(columns.id, column, side));
          LoadSquares(points[0], column, vectors);
          Finish(std::move(vectors));
        });
      });
      return Vals();
    };
    const auto row_by_row = [&] {
      frame_.Loop(rows.extent, [&](const Dim& row) {
        frame_.Loop(CeilDiv(columns.extent, side), [&](const Dim& i) {
          Finish({point.At(rows.id, row)
                      .AtLanes(columns.id, i * side, side,
                               frame_.Mask(columns.extent - i * side, side))});
        });
      });
      return Vals();
    };
    const auto holds_square = [&](const Var& var) {
      return var.possible_extents.empty() ? ProvablyAtMost(side, var.extent)
                                          : std::ranges::min(var.possible_extents) >= side;
    };
    if (holds_square(rows) && holds_square(columns)) {
      squares();
    } else {
      e_.If(frame_.Value(Min(rows.extent, columns.extent)) >= side, squares, row_by_row);
    }
  }

  // The neighbours' vectors are shuffled into the order in which they lie, and stored whole.
  void Interleaved(const Point& point) {
    const int lanes = stage_.lanes;
    const int count = stage_.jam;
    Points starts;
    for (int i = 0; i < count; ++i)
      starts.emplace_back(point.At(stage_.jam_var, i)).Hoist(hoistable_);
    const auto step = [&](const Dim& first, const Dim& width) {
      const Val mask = frame_.Mask(width, lanes);
      Points vectors;
      for (const Point& start : starts)
        vectors.push_back(start.AtLanes(stage_.vector_var, first, lanes, mask));
      EvaluateAll(absl::MakeSpan(vectors), stage_.stores);
      for (const compiler::Store& store : stage_.stores) {
        Vals values;
        for (Point& vector : vectors)
          values.push_back(e_.Splat(vector.Evaluate(store.value), lanes));
        values.resize(std::bit_ceil(values.size()), values.back());
        const Val all = e_.Concat(values);
        const Val address = vectors[0].Address(store.access, all.dtype);
        for (int64_t part = 0; part < int64_t{count} * lanes; part += lanes) {
          std::vector<int64_t> picks;
          for (int64_t i = part; i < part + lanes; ++i)
            picks.push_back(i % count * lanes + i / count);
          frame_.Store(frame_.Address(address, part, all.dtype), e_.Shuffle(all, all, picks),
                       frame_.Mask(width * count - part, lanes));
        }
      }
    };
    const Dim& extent = vector_var().extent;
    const Dim rest = Mod(extent, lanes);
    frame_.Loop(FloorDiv(extent, lanes), [&](const Dim& i) { step(i * lanes, lanes); });
    if (PossibleRemainders(vector_var(), lanes) == std::vector<int64_t>()) return;
    frame_.Loop(CeilDiv(rest, lanes), [&](const Dim&) { step(extent - rest, rest); });
  }

  // Folds the lanes of as many rows as there are lanes, into one vector of their results. Past the
  // end, the last row is repeated.
  void ShortRows(const Point& point) {
    const Var& rows = *stage_.FindVar(stage_.jam_var);
    const int lanes = stage_.lanes;
    const bool is_ragged = PossibleRemainders(rows, lanes) != std::vector<int64_t>();
    std::vector<int64_t> evens, odds;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      evens.push_back(2 * lane);
      odds.push_back(2 * lane + 1);
    }
    const auto fold_group = [&](const Dim& group) {
      const Dim first = group * lanes;
      Vals sums;
      for (int i = 0; i < lanes; ++i) {
        const Points row = {
            point.At(rows.id, is_ragged ? Min(first + i, rows.extent - 1) : first + i)};
        const Vals parts = Reduce(row, 0, Identities(row));
        const bool is_all_rest = ProvablyAtMost(vector_var().extent, lanes - 1);
        sums.push_back(is_all_rest ? parts[1]
                                   : Combine(stage_.reducer,
                                             FoldLanes(stage_.reducer, parts[0], lanes), parts[1]));
      }
      for (; sums.size() > 1; sums.resize(sums.size() / 2)) {
        for (size_t i = 0; i < sums.size(); i += 2) {
          sums[i / 2] = Combine(stage_.reducer, e_.Shuffle(sums[i], sums[i + 1], evens),
                                e_.Shuffle(sums[i], sums[i + 1], odds));
        }
      }
      const Val mask = is_ragged ? frame_.Mask(rows.extent - first, lanes) : Val();
      Points results = {point.AtLanes(rows.id, first, lanes, mask)};
      results[0].SetReduced(sums[0]);
      StoreAll(results, stage_.stores);
    };
    // Written out, a ragged group's repeated rows are common subexpressions.
    const Dim groups = CeilDiv(rows.extent, lanes);
    if (!is_ragged || groups != 2) return frame_.Loop(groups, fold_group);
    fold_group(0);
    fold_group(1);
  }

  void Jammed(const Point& point) {
    const Var& var = *stage_.FindVar(stage_.jam_var);
    const Dim groups = FloorDiv(var.extent, stage_.jam);
    frame_.Loop(groups, [&](const Dim& group) {
      Points points;
      for (int i = 0; i < stage_.jam; ++i)
        points.push_back(point.At(var.id, group * stage_.jam + i));
      WholeVectors(points);
    });
    if (PossibleRemainders(var, stage_.jam) != std::vector<int64_t>()) {
      frame_.Loop(Mod(var.extent, stage_.jam),
                  [&](const Dim& i) { WholeVectors({point.At(var.id, groups * stage_.jam + i)}); });
    }
    if (PossibleRemainders(vector_var(), int64_t{stage_.lanes} * stage_.unroll) !=
        std::vector<int64_t>()) {
      frame_.Loop(var.extent, [&](const Dim& i) { LastVectors(point.At(var.id, i)); });
    }
  }

  void WholeVectors(Points points) {
    const int step = stage_.lanes * stage_.unroll;
    for (Point& point : points) point.Hoist(hoistable_);
    frame_.Loop(FloorDiv(vector_var().extent, step), [&](const Dim& i) {
      Points vectors;
      for (const Point& point : points)
        vectors.push_back(point.AtLanes(stage_.vector_var, i * step, step));
      if (stage_.reduced.empty() && stage_.parallel.size() > 1) {
        for (const compiler::Store& store : stage_.stores) {
          PrefetchRow(vectors[0], stage_.parallel.end()[-2], store.access,
                      stage_.exprs[store.value].dtype);
        }
      }
      Finish(std::move(vectors));
    });
  }

  // Runs over what unrolled steps leave of the vector axis, a register at a time.
  Vals OverRest(const Point& point, const Vals& carried,
                const std::function<Vals(Point, const Vals&)>& body) {
    const Var& var = vector_var();
    const int step = stage_.lanes * stage_.unroll;
    const std::optional<std::vector<int64_t>> remainders = PossibleRemainders(var, step);
    if (remainders && remainders->empty()) return carried;
    // Each step across a reduction is a pass over memory, so a wide rest is taken in one.
    const bool is_wide =
        !stage_.reduced.empty() && !reduces_lanes_ && remainders && remainders->back() > step / 2;
    const int lanes = is_wide ? step : stage_.lanes;
    const bool is_ragged = PossibleRemainders(var, lanes) != std::vector<int64_t>();
    const Dim rest = Mod(var.extent, step);
    return frame_.Loop(CeilDiv(rest, lanes), carried, [&](const Dim& i, const Vals& values) {
      const Val mask = is_ragged ? frame_.Mask(rest - i * lanes, lanes) : Val();
      return body(point.AtLanes(var.id, var.extent - rest + i * lanes, lanes, mask), values);
    });
  }

  // The hardware does not foresee a long walk down a few columns of a wide buffer.
  void PrefetchRow(Point& point, const Var& rows, const compiler::Access& access, DType dtype) {
    const std::optional<Dim> stride = access.index[0].StrideOf(rows.id);
    if (point.lanes() == 1 || stage_.jam > 1 || !stride ||
        access.index[0].StrideOf(stage_.vector_var) != 1 ||
        !ProvablyAtMost(kLongWalk, rows.extent) ||
        !ProvablyAtMost(vector_var().extent, *stride - 1)) {
      return;
    }
    const Val row = frame_.Address(point.Address(access, dtype), *stride * kRowsAhead, dtype);
    for (int byte = 0; byte < point.lanes() * ByteSize(dtype); byte += kCacheLine) {
      e_.Prefetch(frame_.Address(row, byte, DType::kU8), 1);
    }
  }

  // A sum over many short runs, far apart, fetches the runs of a later result, which follow them.
  void PrefetchRuns(const Point& point, const Var& runs) {
    const Dim& length = vector_var().extent;
    if (stage_.parallel.empty() || !length.is_constant() ||
        !ProvablyAtMost(kManyStreams, runs.extent))
      return;
    for (size_t id = 0; id < inside_.size(); ++id) {
      const Expr& load = stage_.exprs[id];
      if (!inside_[id] || load.kind != Expr::Kind::kLoad) continue;
      const Dim& offset = load.access.index[0];
      const int64_t bytes = length.constant() * ByteSize(load.dtype);
      if (bytes > kShortRunBytes || offset.StrideOf(stage_.vector_var) != 1 ||
          offset.StrideOf(stage_.parallel.back().id) != length) {
        continue;
      }
      const Val run = point.At(stage_.vector_var, 0).Address(load.access, load.dtype);
      for (int64_t byte = 0; byte < bytes; byte += kCacheLine)
        e_.Prefetch(frame_.Address(run, 2 * bytes + byte, DType::kU8), 2);
    }
  }

  void LastVectors(const Point& point) {
    OverRest(point, {}, [&](Point vector, const Vals&) {
      Finish({std::move(vector)});
      return Vals();
    });
  }

  // Loads that are contiguous along the jammed variable are read that way, and transposed.
  void LoadSquares(const Point& corner, const Dim& position, Points& vectors) {
    const compiler::Dependence along_vector(stage_, stage_.vector_var);
    const compiler::Dependence along_jam(stage_, stage_.jam_var);
    for (size_t id = 0; id < stage_.exprs.size(); ++id) {
      const Expr& load = stage_.exprs[id];
      if (load.kind != Expr::Kind::kLoad || along_jam.Stride(load.access.index[0]) != 1 ||
          !along_vector.Varies(load.access.index[0]) ||
          along_vector.Stride(load.access.index[0]) == 1) {
        continue;
      }
      Vals rows;
      for (int lane = 0; lane < stage_.lanes; ++lane) {
        rows.push_back(
            e_.Load(corner.At(stage_.vector_var, position + lane).Address(load.access, load.dtype),
                    load.dtype, stage_.lanes));
      }
      const Vals columns = Transposed(e_, std::move(rows));
      for (size_t i = 0; i < vectors.size(); ++i)
        vectors[i].Provide(static_cast<ExprId>(id), columns[i]);
    }
  }

  // With every parallel variable placed: reduces, then stores.
  void Finish(Points points) {
    for (const ExprId id : stage_.prefetches)
      e_.Prefetch(points[0].Address(stage_.exprs[id].access, stage_.exprs[id].dtype), 2);
    if (!stage_.reduced.empty()) {
      const Vals sums = Reduce(points, 0, Identities(points));
      if (reduces_lanes_) {
        const Val narrow =
            Combine(stage_.reducer, FoldLanes(stage_.reducer, sums[0], stage_.lanes), sums[1]);
        points[0].SetReduced(FoldLanes(stage_.reducer, narrow, 1));
      }
      for (size_t i = 0; i < sums.size() && !reduces_lanes_; ++i) points[i].SetReduced(sums[i]);
    }
    StoreAll(points, stage_.stores);
  }

  // All loads come first, so that no store can stand between two equal ones.
  static void EvaluateAll(absl::Span<Point> points, const std::vector<compiler::Store>& stores) {
    for (Point& point : points) {
      for (const compiler::Store& store : stores) point.Evaluate(store.value);
    }
  }
  static void StoreAll(absl::Span<Point> points, const std::vector<compiler::Store>& stores) {
    EvaluateAll(points, stores);
    for (Point& point : points) {
      for (const compiler::Store& store : stores) point.Store(store);
    }
  }
  static void StoreAll(Points& points, const std::vector<compiler::Store>& stores) {
    StoreAll(absl::MakeSpan(points), stores);
  }

  // One for each point; or, along lanes, one for the unrolled steps and one for the rest.
  Vals Identities(const Points& points) {
    if (stage_.reduced_value < 0) return {};
    const auto identity = [&](int lanes) {
      return Identity(e_, stage_.reducer, stage_.exprs[stage_.reduced_value].dtype, lanes);
    };
    if (reduces_lanes_) return {identity(stage_.lanes * stage_.unroll), identity(stage_.lanes)};
    return Vals(points.size(), identity(points[0].lanes()));
  }

  Val Accumulate(Point& point, Val sum) {
    const bool adds = stage_.reducer == Reducer::kSum && sum.dtype != DType::kBool;
    const Val next = adds ? point.AddTo(sum, stage_.reduced_value)
                          : Combine(stage_.reducer, sum, point.Evaluate(stage_.reduced_value));
    if (stage_.is_ordered) point.SetReduced(next);
    const bool is_masked = reduces_lanes_ && point.mask() && !(adds && IsZeroIfMasked());
    return is_masked ? e_.Select(point.mask(), next, sum) : next;
  }

  // Lanes outside a mask load as zero, so a product of such loads adds nothing to a sum.
  bool IsZeroIfMasked() const {
    const compiler::Dependence along(stage_, stage_.vector_var);
    const auto is_load = [&](ExprId id) {
      const Expr& load = stage_.exprs[id];
      return load.kind == Expr::Kind::kLoad && along.Stride(load.access.index[0]) == 1;
    };
    const Expr& term = stage_.exprs[stage_.reduced_value];
    return is_load(stage_.reduced_value) ||
           (term.kind == Expr::Kind::kOp && term.op == prim::Op::kMul &&
            std::ranges::all_of(term.operands, is_load));
  }

  Vals Reduce(Points points, size_t level, Vals sums) {
    if (level == stage_.reduced.size()) {
      for (size_t i = 0; i < sums.size(); ++i) sums[i] = Accumulate(points[i], sums[i]);
      StoreAll(points, stage_.inner_stores);
      return sums;
    }
    for (Point& point : points) point.Hoist(inside_);
    const Var& var = stage_.reduced[level];
    if (var.id == stage_.vector_var) return ReduceLanes(points[0], sums);
    const auto step = [&](const Dim& position, const Vals& values) {
      Points inner;
      for (const Point& point : points) inner.push_back(point.At(var.id, position));
      if (reduces_lanes_ && level + 2 == stage_.reduced.size()) PrefetchRuns(inner[0], var);
      if (!reduces_lanes_ && level + 1 == stage_.reduced.size()) {
        for (size_t id = 0; id < inside_.size(); ++id) {
          const Expr& load = stage_.exprs[id];
          if (inside_[id] && load.kind == Expr::Kind::kLoad)
            PrefetchRow(inner[0], var, load.access, load.dtype);
        }
      }
      return Reduce(std::move(inner), level + 1, values);
    };
    const Dim copies = Product(ExtentsOf({stage_.reduced.begin() + static_cast<ptrdiff_t>(level),
                                          stage_.reduced.end()})) *
                       static_cast<int64_t>(points.size());
    const bool is_simple =
        static_cast<size_t>(std::ranges::count(inside_, true)) <= kMaxUnrolledExprs;
    const bool shares_row = points.size() > 1 && level + 1 == stage_.reduced.size();
    if (reduces_lanes_ || !is_simple || !copies.is_constant() ||
        !ProvablyAtMost(copies * stage_.unroll, shares_row ? kMaxRowCopies : kMaxCopies))
      return BlockedLoop(var.extent, sums, step);
    for (int64_t position = 0; position < var.extent.constant(); ++position)
      sums = step(position, sums);
    return sums;
  }

  Vals ReduceLanes(const Point& point, const Vals& sums) {
    const auto visit = [&](Point vector, const Vals& sum) {
      const Val next = Accumulate(vector, sum[0]);
      StoreAll({&vector, 1}, stage_.inner_stores);
      return Vals{next};
    };
    const int step = stage_.lanes * stage_.unroll;
    const Vals wide = BlockedLoop(
        FloorDiv(vector_var().extent, step), {sums[0]}, [&](const Dim& i, const Vals& sum) {
          return visit(point.AtLanes(stage_.vector_var, i * step, step), sum);
        });
    return {wide[0], OverRest(point, {sums[1]}, visit)[0]};
  }

  Vals BlockedLoop(const Dim& count, const Vals& sums,
                   const std::function<Vals(const Dim&, const Vals&)>& body) {
    const bool is_float_sum = !sums.empty() && stage_.reducer == Reducer::kSum &&
                              IsFloat(sums[0].dtype) && !stage_.is_ordered;
    if (!is_float_sum || ProvablyAtMost(Product(ExtentsOf(stage_.reduced)), kSumBlock) ||
        (stage_.reduced.size() == 1 && ProvablyAtMost(count, kSumBlock))) {
      return frame_.Loop(count, sums, body);
    }
    return frame_.Loop(CeilDiv(count, kSumBlock), sums, [&](const Dim& block, Vals totals) {
      Vals zeros;
      for (const Val& total : totals) zeros.push_back(e_.Constant(total.dtype, 0, total.lanes));
      const Vals parts = frame_.Loop(
          Min(kSumBlock, count - block * kSumBlock), zeros,
          [&](const Dim& i, const Vals& values) { return body(block * kSumBlock + i, values); });
      for (size_t i = 0; i < totals.size(); ++i) totals[i] = totals[i] + parts[i];
      return totals;
    });
  }

  Frame& frame_;
  Emitter& e_;
  const Stage& stage_;
  const std::vector<bool> inside_;
  const std::vector<bool> hoistable_;
  const bool reduces_lanes_;
};

}  // namespace

void ForEachPoint(Frame& frame, const Point& start, absl::Span<const Var> vars,
                  const std::function<void(Point)>& body) {
  if (vars.empty()) return body(start);
  frame.Loop(vars[0].extent, [&](const Dim& position) {
    ForEachPoint(frame, start.At(vars[0].id, position), vars.subspan(1), body);
  });
}

void EmitLoopStage(Frame& frame, const Stage& stage) { LoopEmitter(frame, stage).Emit(); }

}  // namespace clusterjit::emit
