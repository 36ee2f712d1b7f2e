#include <algorithm>
#include <bit>

#include "compiler/emit/narrow_products.h"
#include "compiler/emit/stages.h"
#include "compiler/math/scalar_ops.h"

namespace clusterjit::emit {
namespace {

using compiler::Contraction;
using compiler::Expr;
using compiler::ExtentsOf;
using compiler::Stage;
using compiler::Var;

constexpr int kUnroll = 4;

// For each block of the sum, each strip of columns and each group of rows, the micro-kernel leaves
// its sums in the workspace. The epilogue reads them back, row by row, from the L1 cache, which
// keeps one copy of its code however many register tiles there are.
class ContractionEmitter {
 public:
  ContractionEmitter(Frame& frame, const Stage& stage, Point batch)
      : frame_(frame),
        e_(frame.emitter),
        stage_(stage),
        c_(*stage.contraction),
        can_(e_.target().capabilities()),
        prefetches_(c_.prefetches && can_.gains_from_prefetches),
        lhs_(stage.exprs[c_.lhs]),
        rhs_(stage.exprs[c_.rhs]),
        sum_type_(stage.exprs[stage.reduced_value].dtype),
        columns_(*stage.FindVar(c_.column)),
        rows_(c_.row < 0 ? Var{-1, 1} : *stage.FindVar(c_.row)),
        batch_(std::move(batch)),
        blocks_(c_.block == 0 ? 1 : Max(CeilDiv(stage.reduced[0].extent, c_.block), 1)) {}

  void Emit() {
    const int panel = c_.panel();
    // A strip of one vector with a mask serves whole panels of that width too.
    const bool is_all_rest = c_.vectors == 1 && !PossibleRemainders(columns_, panel);
    const Dim panels = is_all_rest ? 0 : FloorDiv(columns_.extent, panel);
    const Dim rest = columns_.extent - panels * panel;
    frame_.Loop(blocks_, [&](const Dim& block) {
      block_ = block;
      frame_.Loop(panels, [&](const Dim& i) { EmitStrip({i * panel, c_.vectors}); });
      if (const auto remainders = PossibleRemainders(columns_, panel)) {
        for (int64_t width : *remainders) {
          const int vectors = static_cast<int>(CeilDiv(width, c_.lanes).constant());
          frame_.IfEqual(rest, width, [&] {
            EmitStrip({panels * panel, vectors,
                       frame_.Mask(width - int64_t{vectors - 1} * c_.lanes, c_.lanes)});
          });
        }
        return;
      }
      e_.For(e_.Int(0), frame_.Value(CeilDiv(rest, c_.lanes)), 1, [&](Val vector) {
        const Dim skipped =
            (is_all_rest ? frame_.Name(vector) : frame_.Name(vector, c_.vectors)) * c_.lanes;
        EmitStrip({panels * panel + skipped, 1, frame_.Mask(rest - skipped, c_.lanes)});
      });
    });
  }

 private:
  // Adjacent columns within one panel. Only the last vector can have a mask.
  struct Strip {
    Dim column;
    int vectors;
    Val mask;
  };

  int64_t Width(const Strip& strip) const { return int64_t{strip.vectors} * c_.lanes; }

  // Where the strip's sums for `row` lie; `first` is the first row of its group.
  Val Sums(const Strip& strip, const Dim& first, const Dim& row, int vector) {
    const Dim offset = c_.block == 0 ? (row - first) * Width(strip)
                                     : strip.column * rows_.extent + row * Width(strip);
    Shape copied = ExtentsOf(stage_.reduced);
    if (c_.block != 0) copied[0] = c_.block;
    const Dim copy = c_.copies_panels ? Product(copied) * c_.panel() : 0;
    return Workspace(copy + offset + int64_t{vector} * c_.lanes);
  }

  Val Workspace(const Dim& offset) {
    return frame_.Address(frame_.Address(frame_.scratch, stage_.workspace, DType::kU8), offset,
                          sum_type_);
  }

  // Where the copy of the strip's block of the rhs has a vector, at a step of the sum.
  Val Copied(const Strip& strip, Point& step, int vector) {
    Dim position = stage_.reduced[0].dim() - block_ * c_.block;
    for (const Var& var : absl::MakeSpan(stage_.reduced).subspan(1))
      position = position * var.extent + var.dim();
    return Workspace(step.Resolve(position) * Width(strip) + int64_t{vector} * c_.lanes);
  }

  Val Decode(const Strip& strip, const Point& step, int vector) const {
    Point point = step.AtLanes(c_.column, strip.column + int64_t{vector} * c_.lanes, c_.lanes,
                               vector + 1 == strip.vectors ? strip.mask : Val());
    return e_.Splat(point.Evaluate(c_.decoded), c_.lanes);
  }

  // Whether a tile with a single row, which has no use for a copy, is found at run time.
  bool MayDecodeInRegisters() const {
    return c_.decoded >= 0 && c_.copies_panels && !PossibleRemainders(rows_, c_.rows);
  }

  void DecodePanel(const Strip& strip) {
    const auto decode = [&] {
      SumOver(batch_, 0, kUnroll, {}, [&](Point point, const Vals&) {
        for (int j = 0; j < strip.vectors; ++j)
          e_.Store(Copied(strip, point, j), Decode(strip, point, j));
        return Vals();
      });
    };
    if (!MayDecodeInRegisters()) return decode();
    e_.If(Ne(frame_.Value(rows_.extent), 1), decode);
  }

  // Meanwhile the next panel is drawn into the L2 cache.
  void CopyPanel(const Strip& strip) {
    std::vector<std::function<Val(Point&)>> rhs;
    for (int j = 0; j < strip.vectors; ++j)
      rhs.push_back(Cursor(rhs_, c_.column, strip.column + int64_t{j} * c_.lanes));
    SumOver(batch_, 0, 1, {}, [&](Point point, const Vals&) {
      for (int j = 0; j < strip.vectors; ++j) {
        const Val address = rhs[j](point);
        e_.Prefetch(frame_.Address(address, c_.panel() + c_.lanes - 1, rhs_.dtype), 2);
        e_.Store(Copied(strip, point, j),
                 Load(address, rhs_, c_.lanes, j + 1 == strip.vectors ? strip.mask : Val()));
      }
      return Vals();
    });
  }

  // With no epilogue, storing the sums where they belong takes no more code than keeping them.
  bool StoresDirectly() const {
    const compiler::Store& store = stage_.stores[0];
    return c_.block == 0 && stage_.stores.size() == 1 &&
           stage_.exprs[store.value].kind == Expr::Kind::kReduced &&
           store.access.index[0].StrideOf(c_.column) == 1 && store.access.index[0].StrideOf(c_.row);
  }

  void EmitStrip(const Strip& strip) {
    if (c_.copies_panels) c_.decoded >= 0 ? DecodePanel(strip) : CopyPanel(strip);
    const Dim groups = CeilDiv(rows_.extent, c_.rows);
    if (prefetches_) ChoosePrefetches(strip, groups);
    const std::optional<std::vector<int64_t>> remainders = PossibleRemainders(rows_, c_.rows);
    const Vals cursor = prefetches_ ? Vals{next_block_} : Vals();
    frame_.Loop(groups, cursor, [&](const Dim& group, const Vals& ahead) {
      const Dim first = group * c_.rows;
      const Dim count =
          remainders && remainders->empty() ? Dim(c_.rows) : Min(rows_.extent - first, c_.rows);
      const auto multiply = [&](const Dim& row, int rows) {
        const auto from = [&](bool copy) {
          return [&, copy] {
            MicroKernel(strip, first, row, rows, ahead, copy);
            return Vals();
          };
        };
        if (rows == 1 && MayDecodeInRegisters()) {
          e_.If(Eq(frame_.Value(rows_.extent), 1), from(false), from(true));
        } else {
          from(c_.copies_panels)();
        }
      };
      if (c_.is_packed) {
        frame_.IfEqual(block_, blocks_ - 1, [&] {
          frame_.Loop(count, [&](const Dim& i) { PrefetchEpilogue(strip, first + i); });
        });
      }
      if (!ProvablyAtMost(rows_.extent, c_.rows - 1))
        frame_.IfEqual(count, c_.rows, [&] { multiply(first, c_.rows); });
      if (remainders) {
        for (int64_t rows : *remainders)
          frame_.IfEqual(count, rows, [&] { multiply(first, static_cast<int>(rows)); });
      } else {
        // Any other number of rows is a sum of powers of two.
        const Val left = frame_.Value(count);
        for (int rows = static_cast<int>(std::bit_floor<unsigned>(c_.rows - 1)); rows > 0;
             rows /= 2) {
          e_.If((left < c_.rows) & Ne(left & rows, 0),
                [&] { multiply(first + frame_.Name(left & (-2 * rows)), rows); });
        }
      }
      if (!StoresDirectly()) {
        frame_.IfEqual(block_, blocks_ - 1, [&] {
          frame_.Loop(count, [&](const Dim& i) { Epilogue(strip, first, first + i); });
        });
      }
      return ahead.empty() ? Vals()
                           : Vals{e_.Advance(ahead[0], prefetch_step_ * frame_.Value(BlockSteps()),
                                             DType::kU8)};
    });
  }

  Dim Extent(size_t level) const {
    const Dim& extent = stage_.reduced[level].extent;
    if (level > 0 || c_.block == 0) return extent;
    return extent.is_constant() && Mod(extent, c_.block) == 0
               ? Dim(c_.block)
               : Min(c_.block, extent - block_ * c_.block);
  }
  Dim BlockSteps() const {
    return Extent(0) * Product(ExtentsOf({stage_.reduced.begin() + 1, stage_.reduced.end()}));
  }

  Point AtStart(Point point, const Dim& block) const {
    for (const Var& var : stage_.reduced)
      point = point.At(var.id, var.id == stage_.reduced[0].id ? block * c_.block : 0);
    return point;
  }

  // While the rows pass over one block of the rhs, the next is drawn into the L2 cache at an even
  // pace.
  void ChoosePrefetches(const Strip& strip, const Dim& groups) {
    const auto start = [&](const Dim& column, const Dim& block) {
      return AtStart(batch_.At(c_.column, column), block).Address(rhs_.access, rhs_.dtype);
    };
    const auto pick = [&](Val condition, Val a, Val b) {
      return e_.If(condition, [&] { return Vals{a}; }, [&] { return Vals{b}; })[0];
    };
    next_block_ = start(strip.column + c_.panel(), block_);
    if (c_.block != 0) {
      const Val next_tile = pick(frame_.Value(block_ + 1) < frame_.Value(blocks_),
                                 start(0, block_ + 1), start(strip.column + c_.panel(), 0));
      next_block_ = pick(frame_.Value(strip.column + c_.panel()) < frame_.Value(columns_.extent),
                         next_block_, next_tile);
    }
    const int64_t step_bytes = int64_t{c_.panel()} * ByteSize(sum_type_) * ByteSize(rhs_.dtype) /
                               std::max(ByteSize(lhs_.dtype), ByteSize(rhs_.dtype));
    const int64_t likely_groups = groups.is_constant() ? groups.constant()
                                  : rows_.possible_extents.empty()
                                      ? 2
                                      : CeilDiv(rows_.possible_extents.back(), c_.rows).constant();
    // Several streams in different pages keep more requests in flight than one.
    prefetch_streams_ =
        CeilDiv(step_bytes, kCacheLine * std::max<int64_t>(likely_groups, 1)).constant();
    const bool waits_for_memory = ProvablyAtMost(groups, 3);
    if (waits_for_memory) prefetch_streams_ *= 2;
    prefetch_step_ = frame_.Value(CeilDiv(step_bytes, groups * prefetch_streams_));
    stream_bytes_ = frame_.Value(BlockSteps() * CeilDiv(step_bytes, prefetch_streams_));
  }

  // An operand's address as the sum advances. Where it can be, the part that depends on the row or
  // column is computed ahead of the loop.
  std::function<Val(Point&)> Cursor(const Expr& load, int var, const Dim& position) {
    const Dim& offset = load.access.index[0];
    Dim start = offset;
    for (const Var& reduced : stage_.reduced) start = start.Substitute(reduced.id, 0);
    const Dim moving = offset - start;
    if (moving.Mentions(var)) {
      return [&load, var, position](Point& step) {
        return step.At(var, position).Address(load.access, load.dtype);
      };
    }
    const Val base = frame_.Address(frame_.buffers[load.access.buffer],
                                    batch_.At(var, position).Resolve(start), load.dtype);
    return [this, &load, base, moving](Point& step) {
      return frame_.Address(base, step.Resolve(moving), load.dtype);
    };
  }

  Val Load(Val address, const Expr& operand, int lanes, Val mask) {
    const DType dtype = c_.in_groups ? DType::kI32 : operand.dtype;
    const Val loaded = lanes == 1 || mask ? frame_.Load(address, dtype, lanes, mask)
                                          : e_.LoadInOrder(address, dtype, lanes);
    return c_.in_groups ? loaded : Elementwise(prim::Op::kConvert, sum_type_, {loaded});
  }

  Vals SumProducts(const Strip& strip, const Dim& row, int rows, const Vals& ahead,
                   bool reads_copy) {
    std::vector<std::function<Val(Point&)>> lhs;
    std::vector<std::function<Val(Point&)>> rhs;
    for (int i = 0; i < rows; ++i) lhs.push_back(Cursor(lhs_, c_.row, row + i));
    for (int j = 0; j < strip.vectors; ++j)
      rhs.push_back(Cursor(rhs_, c_.column, strip.column + int64_t{j} * c_.lanes));

    // A packed panel has room for whole vectors.
    const bool is_unmasked =
        c_.in_groups || (c_.is_packed && can_.masked_memory == Capabilities::MaskedMemory::kNone);
    const auto column = [&](Point& point, int j) {
      const Val mask = j + 1 == strip.vectors && !is_unmasked ? strip.mask : Val();
      return reads_copy        ? e_.LoadInOrder(Copied(strip, point, j), sum_type_, c_.lanes)
             : c_.decoded >= 0 ? Decode(strip, point, j)
                               : Load(rhs[j](point), rhs_, c_.lanes, mask);
    };
    const auto add = [&](DotProduct form, Val& sum, Val a, Val b) {
      sum = c_.in_groups ? AddProducts(form, sum, a, b, lhs_.dtype) : e_.Fma(a, b, sum);
    };
    // Adds one step's products. `form` makes its two factors of what is loaded.
    const auto add_products = [&](Point& point, Vals sums, DotProduct form) {
      Vals columns;
      for (int j = 0; j < strip.vectors; ++j)
        columns.push_back(FactorOf(form, column(point, j), rhs_.dtype));
      for (int i = 0; i < rows; ++i) {
        // Each half loads for itself, since the registers cannot keep the rows.
        const Val loaded = form == DotProduct::kWhole
                               ? Load(lhs[i](point), lhs_, 1, {})
                               : e_.LoadInOrder(lhs[i](point), DType::kI32, 1);
        const Val repeated = FactorOf(form, e_.Splat(loaded, c_.lanes), lhs_.dtype);
        for (int j = 0; j < strip.vectors; ++j)
          add(form, sums[i * strip.vectors + j], repeated, columns[j]);
      }
      return sums;
    };
    // Loads each row's factors for as many steps as there are lanes.
    const auto steps_by_lane = [&](std::vector<Point> points, Vals sums) {
      Vals factors;
      for (int i = 0; i < rows; ++i) factors.push_back(Load(lhs[i](points[0]), lhs_, c_.lanes, {}));
      for (int k = 0; k < c_.lanes; ++k) {
        for (int j = 0; j < strip.vectors; ++j) {
          const Val loaded = column(points[k], j);
          for (int i = 0; i < rows; ++i)
            add(DotProduct::kWhole, sums[i * strip.vectors + j], e_.RepeatLane(factors[i], k),
                loaded);
        }
      }
      return sums;
    };
    const bool needs_care = c_.in_groups && ByteSize(lhs_.dtype) == 1 &&
                            can_.byte_products == Capabilities::ByteProducts::kMixedPairs;
    const auto saturates =
        c_.saturates < 0 ? nullptr : Cursor(stage_.exprs[c_.saturates], c_.column, strip.column);
    const auto step = [&](Point point, Vals sums) {
      const auto whole = [&] { return add_products(point, sums, DotProduct::kWhole); };
      const auto in_halves = [&] {
        return add_products(point, add_products(point, sums, DotProduct::kEvenBytes),
                            DotProduct::kOddBytes);
      };
      if (saturates) {
        sums = e_.If(~e_.Load(saturates(point), DType::kBool), whole, in_halves);
      } else {
        sums = needs_care ? in_halves() : whole();
      }
      if (!ahead.empty()) {
        for (int64_t stream = 0; stream < prefetch_streams_; ++stream) {
          e_.Prefetch(e_.Advance(sums.back(), stream_bytes_ * e_.Int(stream), DType::kU8), 2);
        }
        sums.back() = e_.Advance(sums.back(), prefetch_step_, DType::kU8);
      }
      return sums;
    };
    Vals sums(static_cast<size_t>(rows) * strip.vectors,
              c_.in_groups ? StartProducts(e_, sum_type_, c_.lanes)
                           : e_.Constant(sum_type_, 0, c_.lanes));
    sums.insert(sums.end(), ahead.begin(), ahead.end());
    const bool is_main = rows == c_.rows && strip.vectors == c_.vectors;
    const bool unrolls = !needs_care && (is_main || (c_.decoded >= 0 && !reads_copy));
    sums = SumOver(batch_, 0, unrolls ? kUnroll : 1, sums, step, steps_by_lane);
    sums.resize(sums.size() - ahead.size());
    for (Val& sum : sums) sum = FinishProducts(sum, c_.lanes);
    return sums;
  }

  // The level of the sum along which a row's factors for the next steps fill a register, or -1. A
  // short innermost level may lie within it.
  int LevelByLane() const {
    if (c_.in_groups ? !HasProductsByLane(e_.target()) || lhs_.dtype != DType::kI8
                     : !can_.multiplies_by_lane)
      return -1;
    const auto stride = [&](int level) {
      return lhs_.access.index[0].StrideOf(stage_.reduced[level].id);
    };
    const int last = static_cast<int>(stage_.reduced.size()) - 1;
    const Dim& extent = stage_.reduced[last].extent;
    const int64_t in_lane = c_.in_groups ? 4 : 1;
    if (stride(last) != in_lane) return -1;
    if (!ProvablyAtMost(extent, c_.lanes - 1)) return last;
    const bool folds = last > 0 && extent.is_constant() && extent.constant() > 0 &&
                       c_.lanes % extent.constant() == 0 && stride(last - 1) == extent * in_lane;
    return folds ? last - 1 : -1;
  }

  // A point for each of a register tile's sums.
  std::vector<Point> TilePoints(const Strip& strip, const Dim& row, int rows, Val mask) const {
    std::vector<Point> points;
    for (int i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < strip.vectors; ++j) {
        points.push_back(batch_.At(c_.row, row + i)
                             .AtLanes(c_.column, strip.column + j * c_.lanes, c_.lanes,
                                      j + 1 == strip.vectors ? mask : Val()));
      }
    }
    return points;
  }

  void MicroKernel(const Strip& strip, const Dim& first, const Dim& row, int rows,
                   const Vals& ahead, bool reads_copy) {
    Vals sums = c_.code_bits != 0
                    ? SumBlockProducts(frame_, stage_, TilePoints(strip, row, rows, strip.mask),
                                       strip.vectors)
                    : SumProducts(strip, row, rows, ahead, reads_copy);
    if (StoresDirectly()) return StoreSums(strip, row, sums);

    const auto place = [&](size_t k) {
      return Sums(strip, first, row + static_cast<int64_t>(k / strip.vectors),
                  static_cast<int>(k % strip.vectors));
    };
    if (c_.block != 0) {
      const auto add_earlier_blocks = [&] {
        Vals totals;
        for (size_t k = 0; k < sums.size(); ++k)
          totals.push_back(sums[k] + e_.Load(place(k), sum_type_, c_.lanes));
        return totals;
      };
      sums = e_.If(frame_.Value(block_) > 0, add_earlier_blocks, [&] { return sums; });
    }
    for (size_t k = 0; k < sums.size(); ++k) e_.Store(place(k), sums[k]);
  }

  void StoreSums(const Strip& strip, const Dim& row, Vals sums) {
    std::vector<Point> points =
        TilePoints(strip, row, static_cast<int>(sums.size()) / strip.vectors,
                   c_.resumes == 0 ? strip.mask : Val());
    if (c_.resumes != 0) {
      const auto add_stored = [&] {
        Vals totals;
        for (size_t k = 0; k < sums.size(); ++k) {
          const Val address = points[k].Address(stage_.stores[0].access, sum_type_);
          totals.push_back(sums[k] + e_.Load(address, sum_type_, c_.lanes));
        }
        return totals;
      };
      sums = e_.If(Ne(frame_.Value(c_.resumes), 0), add_stored, [&] { return sums; });
    }
    for (size_t k = 0; k < sums.size(); ++k) {
      points[k].SetReduced(sums[k]);
      points[k].Store(stage_.stores[0]);
    }
  }

  // If `steps` is given, it takes the points of one register at LevelByLane().
  Vals SumOver(const Point& point, size_t level, int unroll, const Vals& sums,
               const std::function<Vals(Point, Vals)>& step,
               const std::function<Vals(std::vector<Point>, Vals)>& steps = nullptr) {
    const Var& var = stage_.reduced[level];
    const Dim origin = level == 0 ? block_ * c_.block : 0;
    const bool is_last = level + 1 == stage_.reduced.size();
    const auto one = [&](const Dim& position, const Vals& values) {
      const Point at = point.At(var.id, origin + position);
      return is_last ? step(at, values) : SumOver(at, level + 1, unroll, values, step, steps);
    };
    if (steps && static_cast<int>(level) == LevelByLane()) {
      const Var& inner = stage_.reduced.back();
      const int64_t within = is_last ? 1 : inner.extent.constant();
      const int64_t count = c_.lanes / within;
      const Dim whole = FloorDiv(Extent(level), count);
      const Vals most = frame_.Loop(whole, sums, [&](const Dim& i, const Vals& values) {
        std::vector<Point> points;
        for (int k = 0; k < c_.lanes; ++k)
          points.push_back(
              point.At(inner.id, k % within).At(var.id, origin + i * count + k / within));
        return steps(std::move(points), values);
      });
      if (Mod(var.extent, count) == 0 && (level > 0 || c_.block % count == 0)) return most;
      return frame_.Loop(
          Extent(level) - whole * count, most,
          [&](const Dim& i, const Vals& values) { return one(whole * count + i, values); });
    }
    if (!is_last) return frame_.Loop(Extent(level), sums, one);
    const bool is_short =
        unroll > 1 && Extent(level).is_constant() && Extent(level).constant() < 2 * unroll;
    if (is_short) unroll = static_cast<int>(Extent(level).constant());
    // No loop follows for a remainder, so neither the whole sum nor a block of it may leave one.
    const int64_t block = level == 0 ? c_.block : 0;
    while (!is_short && (Mod(var.extent, unroll) != 0 || block % unroll != 0)) unroll /= 2;
    return frame_.Loop(FloorDiv(Extent(level), unroll), sums, [&](const Dim& i, Vals values) {
      for (int k = 0; k < unroll; ++k)
        values = step(point.At(var.id, origin + i * unroll + k), std::move(values));
      return values;
    });
  }

  // The hardware does not foresee a walk down one strip of the result, or of a residual.
  void PrefetchEpilogue(const Strip& strip, const Dim& row) {
    Point point = batch_.At(c_.row, row).At(c_.column, strip.column);
    const auto prefetch = [&](const compiler::Access& access, DType dtype) {
      const Dim& offset = access.index[0];
      const bool is_scratch = std::ranges::all_of(
          offset.Symbols(), [&](int id) { return stage_.FindVar(id) != nullptr; });
      if (is_scratch || offset.StrideOf(c_.column) != 1 || !offset.Mentions(c_.row)) return;
      const Val start = point.Address(access, dtype);
      const int64_t bytes = Width(strip) * ByteSize(dtype);
      for (int64_t byte = 0; byte < bytes; byte += kCacheLine)
        e_.Prefetch(frame_.Address(start, std::min(byte + kCacheLine, bytes) - 1, DType::kU8), 2);
    };
    const std::vector<bool> inside = stage_.NeededInside();
    for (size_t id = 0; id < inside.size(); ++id) {
      const Expr& load = stage_.exprs[id];
      if (load.kind == Expr::Kind::kLoad && !inside[id]) prefetch(load.access, load.dtype);
    }
    for (const compiler::Store& store : stage_.stores)
      prefetch(store.access, stage_.exprs[store.value].dtype);
  }

  void Epilogue(const Strip& strip, const Dim& first, const Dim& row) {
    const int whole = strip.vectors - (strip.mask ? 1 : 0);
    const auto finish = [&](int from, int vectors, Val mask) {
      const int lanes = vectors * c_.lanes;
      Point point = batch_.At(c_.row, row)
                        .AtLanes(c_.column, strip.column + int64_t{from} * c_.lanes, lanes, mask);
      point.SetReduced(e_.Load(Sums(strip, first, row, from), sum_type_, lanes));
      for (const compiler::Store& store : stage_.stores) point.Store(store);
    };
    if (whole > 0) finish(0, whole, {});
    if (strip.mask) finish(whole, 1, strip.mask);
  }

  Frame& frame_;
  Emitter& e_;
  const Stage& stage_;
  const Contraction& c_;
  const Capabilities can_;
  const bool prefetches_;
  const Expr& lhs_;
  const Expr& rhs_;
  const DType sum_type_;
  const Var columns_;
  const Var rows_;
  const Point batch_;
  const Dim blocks_;
  Dim block_;
  Val next_block_;
  Val prefetch_step_;  // Bytes for each step of the sum.
  Val stream_bytes_;
  int64_t prefetch_streams_ = 0;
};

}  // namespace

void EmitContractionStage(Frame& frame, const Stage& stage) {
  std::vector<Var> batch = stage.parallel;
  std::erase_if(batch, [&](const Var& var) {
    return var.id == stage.contraction->row || var.id == stage.contraction->column;
  });
  ForEachPoint(frame, Point(frame, stage), batch,
               [&](Point point) { ContractionEmitter(frame, stage, std::move(point)).Emit(); });
}

}  // namespace clusterjit::emit
