// A contraction as three kinds of routine. One lists where each row of the lhs starts, so that the
// micro-kernels know nothing of convolutions or batches. Those leave their sums in scratch, for
// whole groups of rows. The epilogue is then an ordinary map.

#include <algorithm>
#include <optional>
#include <utility>

#include "compiler/general/stage_calls.h"
#include "compiler/loops/access_patterns.h"
#include "compiler/target/kernel_abi.h"

namespace clusterjit::compiler {
namespace {

constexpr size_t kSumLoops = 3;
// Each row takes a general register.
constexpr int kMaxGroupRows = 8;
// The sums of this many panels stay in cache until their epilogue.
constexpr int64_t kPanelsPerChunk = 8;

Dim WithoutSum(Dim offset, const Stage& stage) {
  for (const Var& var : stage.reduced) offset = offset.Substitute(var.id, 0);
  return offset;
}

Dim RowCount(const Stage& stage) {
  const Var* row = stage.FindVar(stage.contraction->row);
  return row == nullptr ? 1 : row->extent;
}

// The distance between two rows of the sums.
Dim SumsPitch(const Stage& stage, const Context& context) {
  const Contraction& c = *stage.contraction;
  const Dim columns = context.InFirstTile(stage.FindVar(c.column)->extent);
  return Min(CeilDiv(columns, c.panel()), kPanelsPerChunk) * c.panel();
}

Dim SumsBytes(const Stage& stage, const Context& context) {
  const Dim rows = context.InFirstTile(RowCount(stage)) + kMaxGroupRows;
  return rows * SumsPitch(stage, context) * ByteSize(stage.exprs[stage.reduced_value].dtype);
}

// Rows that were flattened from several axes are divided by the extent of the innermost. Between
// two multiples of it, they are evenly spaced.
class RowRuns {
 public:
  RowRuns(Stage& stage, int row, const Context& context)
      : row_(row), context_(context), within_{stage.vector_var} {
    for (const Expr& expr : stage.exprs) {
      if (expr.kind == Expr::Kind::kLookup) within_.push_back(expr.number);
    }
    stage.ForEachIndex([&](Dim& index) { FindShortest(index); });
  }

  // Calls `body` for each run among `count` rows, with a stage whose row counts from its start.
  void ForEach(DriverWriter& writer, Stage stage, const Dim& count,
               absl::FunctionRef<void(Stage, const Dim& rows)> body) const {
    if (!length_) return body(std::move(stage), count);
    const Dim length = writer.Name(*length_);
    const Dim phase = writer.Name(Mod(origin_, *length_));
    writer.Loop(CeilDiv(phase + count, length), [&](const Dim& run) {
      const Dim first = writer.Name(Max(run * length - phase, 0));
      stage.ForEachIndex([&](Dim& index) { index = FromRow(index, first); });
      body(std::move(stage), Min((run + 1) * length - phase, count) - first);
    });
  }

 private:
  bool DividesRows(const Atom& atom) const {
    return atom.kind == Atom::Kind::kFloorDiv && atom.left.StrideOf(row_) == 1 &&
           ProvablyAtMost(0, atom.right) && !atom.right.Mentions(row_);
  }

  void FindShortest(const Dim& dim) {
    if (!dim.Mentions(row_)) return;
    const auto estimate = [&](const Dim& n) { return context_.Estimate(context_.InFirstTile(n)); };
    for (const Term& term : dim.terms()) {
      for (const AtomPtr& atom : term.atoms) {
        FindShortest(atom->left);
        if (!DividesRows(*atom) || (length_ && estimate(*length_) <= estimate(atom->right)))
          continue;
        if (std::ranges::any_of(within_, [&](int id) {
              return atom->left.Mentions(id) || atom->right.Mentions(id);
            })) {
          continue;
        }
        length_ = atom->right;
        origin_ = atom->left.Substitute(row_, 0);
      }
    }
  }

  Dim FromRow(const Dim& dim, const Dim& first) const {
    if (!dim.Mentions(row_)) return dim;
    Dim sum = dim.constant();
    for (const Term& term : dim.terms()) {
      Dim product = term.coefficient;
      for (const AtomPtr& atom : term.atoms) product *= FromRow(atom, first);
      sum += product;
    }
    return sum;
  }

  Dim FromRow(const AtomPtr& atom, const Dim& first) const {
    const Dim whole = Dim::FromTerm({1, {atom}});
    if (!whole.Mentions(row_)) return whole;
    if (atom->kind == Atom::Kind::kSymbol) return first + whole;
    const bool is_fixed_in_run = DividesRows(*atom) && Mod(atom->right, *length_) == 0 &&
                                 Mod(atom->left.Substitute(row_, 0) - origin_, *length_) == 0;
    return is_fixed_in_run
               ? whole.Substitute(row_, first)
               : Apply(atom->kind, FromRow(atom->left, first), FromRow(atom->right, first));
  }

  int row_;
  const Context& context_;
  std::vector<int> within_;  // The symbols that the driver does not have.
  std::optional<Dim> length_;
  Dim origin_;  // Of row 0, within a run.
};

class ContractionCaller {
 public:
  ContractionCaller(DriverFrame& frame, const Stage& stage)
      : frame_(frame),
        writer_(frame.writer),
        stage_(stage),
        c_(*stage.contraction),
        lhs_(stage.exprs[c_.lhs]),
        rhs_(stage.exprs[c_.rhs]),
        sum_type_(stage.exprs[stage.reduced_value].dtype),
        columns_(*stage.FindVar(c_.column)),
        row_(c_.row >= 0 ? c_.row : *writer_.Name(0).symbol()),
        rows_(RowCount(stage)),
        pitch_(SumsPitch(stage, frame.context)),
        blocks_(c_.block == 0 ? 1 : Max(CeilDiv(stage.reduced[0].extent, c_.block), 1)),
        sums_(static_cast<BufferId>(frame.addresses.size())),
        starts_(sums_ + 1) {
    const Dim scratch = writer_.Scratch();
    frame.addresses.push_back(scratch);
    frame.addresses.push_back(scratch + SumsBytes(stage, frame.context));
  }

  void Run() {
    std::vector<Var> batch = stage_.parallel;
    std::erase_if(batch, [&](const Var& var) { return var.id == c_.row || var.id == c_.column; });
    frame_.ForEachPoint(batch, [&] {
      if (c_.code_bits == 0) ListRows();
      const int64_t chunk = kPanelsPerChunk * c_.panel();
      const bool is_whole = ProvablyAtMost(columns_.extent, chunk);
      writer_.Loop(is_whole ? 1 : CeilDiv(columns_.extent, chunk), [&](const Dim& i) {
        const Dim width = Min(columns_.extent - i * chunk, chunk);
        c_.code_bits == 0 ? Multiply(i * chunk, width) : MultiplyBlocks(i * chunk, width);
        Finish(i * chunk, width);
      });
    });
  }

 private:
  bool ColumnsAreMultipleOf(int64_t multiple) const {
    if (columns_.possible_extents.empty()) return Mod(columns_.extent, multiple) == 0;
    return std::ranges::all_of(columns_.possible_extents,
                               [&](int64_t extent) { return extent % multiple == 0; });
  }

  // The last group is filled up with copies of the first row.
  void ListRows() {
    const Dim row = Dim::Symbol(row_);
    const auto list = [&](const Dim& start, const Dim& place) {
      // The hidden zero gives every list a stride, and so the same routine.
      Stage stage;
      const Expr index{
          .kind = Expr::Kind::kIndex, .dtype = DType::kI64, .dim = start + writer_.Name(0) * row};
      stage.stores.push_back({{starts_, {place + row}, /*is_linear=*/true}, stage.Add(index)});
      return stage;
    };
    const auto call = [&](Stage stage, const Dim& rows) {
      stage.parallel = {{row_, rows}};
      CallLoopStage(frame_, std::move(stage));
    };
    const Dim start = WithoutSum(lhs_.access.index[0], stage_);
    Stage stage = list(start, 0);
    RowRuns(stage, row_, frame_.context).ForEach(writer_, stage, rows_, call);
    if (c_.row >= 0) call(list(start.Substitute(row_, 0), rows_), kMaxGroupRows - 1);
  }

  // The offset of `access` at a column, as a block of the sum starts.
  Dim OffsetAt(const Access& access, const Dim& column, const Dim& block) const {
    const Dim& offset = access.index[0];
    return WithoutSum(offset, stage_).Substitute(c_.column, column) +
           *offset.StrideOf(stage_.reduced[0].id) * block * c_.block;
  }
  Dim RhsAt(const Dim& column, const Dim& block) const {
    return OffsetAt(rhs_.access, column, block);
  }

  // Whole panels take the full register tile, and other columns go a vector at a time.
  void Multiply(const Dim& first, const Dim& width) {
    const int panel = c_.panel();
    const Dim panels = c_.vectors == 1 && !c_.is_packed ? 0 : FloorDiv(width, panel);
    const Dim rest = panels != 0 && ColumnsAreMultipleOf(panel) ? 0 : width - panels * panel;
    writer_.Loop(blocks_, [&](const Dim& block) {
      writer_.Loop(panels, [&](const Dim& i) {
        // What is read next: the next panel, else the next block, else the next tile.
        const Dim ends_block = FloorDiv(i + 1, panels);
        const Dim ends_tile = FloorDiv(block + ends_block, blocks_);
        const Dim next =
            RhsAt(first + writer_.Name(i + 1 - (ends_block - ends_tile) * panels) * panel,
                  writer_.Name(block + ends_block - ends_tile * blocks_));
        CallMicroKernel(first, i * panel, panel, c_.vectors, block,
                        c_.prefetches ? next - RhsAt(first + i * panel, block) : 0);
      });
      if (rest == 0) return;
      writer_.Loop(Min(rest, 1),
                   [&](const Dim&) { CallMicroKernel(first, panels * panel, rest, 1, block, 0); });
    });
  }

  // A product of blocks reads scales too, and has a routine of its own form. It takes whole panels,
  // for which the packed weights and the sums have room.
  void MultiplyBlocks(const Dim& first, const Dim& width) {
    Stage stage = stage_;
    stage.Substitute(c_.column, first + Dim::Symbol(c_.column));
    stage.parallel = {{c_.column, writer_.Name(CeilDiv(width, c_.panel())) * c_.panel()}};
    if (c_.row >= 0) stage.parallel.insert(stage.parallel.begin(), {c_.row, rows_});
    const Dim place = (c_.row >= 0 ? Dim::Symbol(c_.row) * pitch_ : 0) + Dim::Symbol(c_.column);
    stage.stores = {
        {{sums_, {place}, true}, stage.Add({.kind = Expr::Kind::kReduced, .dtype = sum_type_})}};
    stage.RemoveDeadExprs();
    stage.contraction->is_packed = false;
    stage.vector_var = c_.column;
    stage.lanes = c_.lanes;
    stage.unroll = c_.vectors;
    RoutineArguments arguments;
    stage = Parameterize(std::move(stage), frame_.addresses, arguments);
    frame_.Call(std::move(stage), arguments);
  }

  // On `width` columns from `first + column`. `next` says how much further on to prefetch.
  void CallMicroKernel(const Dim& first, const Dim& column, const Dim& width, int vectors,
                       const Dim& block, const Dim& next) {
    RoutineArguments arguments;
    int ids = kFirstRoutineVariable;
    const auto stride = [&](const Dim& value) { return arguments.Pass(value, false); };
    const int group = c_.row < 0     ? 1
                      : vectors == 1 ? kMaxGroupRows
                                     : std::min(GroupRows(), kMaxGroupRows);
    const Var row{ids++, arguments.Pass(CeilDiv(rows_, group), true) * group};
    const Var lane{ids++, vectors > 1 ? width : arguments.Pass(width, true)};
    const int start = ids++;
    Stage stage{.parallel = {row, lane}};

    const int in_lane = c_.in_groups ? GroupSize(stage_, frame_.context.target()) : 1;
    Dim lhs = Dim::Symbol(start);
    Dim rhs = Dim::Symbol(lane.id) * in_lane;
    Dim mark = 0;
    const Access* marks = c_.saturates < 0 ? nullptr : &stage_.exprs[c_.saturates].access;
    if (vectors > 1)
      rhs += FloorDiv(Dim::Symbol(lane.id), width) * (stride(next) - width * in_lane);
    std::vector<Var> reduced = stage_.reduced;
    if (c_.block != 0) reduced[0].extent = Min(c_.block, reduced[0].extent - block * c_.block);
    reduced.insert(reduced.begin(), kSumLoops - reduced.size(), {-1, 1});
    const Capabilities can = frame_.context.target().capabilities();
    for (const Var& var : reduced) {
      const Dim step = Dim::Symbol(ids);
      stage.reduced.push_back({ids++, arguments.Pass(var.extent, true)});
      const Dim lhs_stride = *lhs_.access.index[0].StrideOf(var.id);
      const bool is_by_lane =
          can.multiplies_by_lane && &var == &reduced.back() && lhs_stride == in_lane;
      lhs += step * (is_by_lane ? lhs_stride : stride(lhs_stride));
      rhs += step * stride(*rhs_.access.index[0].StrideOf(var.id));
      // The steps of a packed panel follow one another.
      mark = mark * stage.reduced.back().extent + step;
    }

    const auto access = [&](BufferId buffer, const Dim& offset, DType dtype, const Dim& index) {
      arguments.buffers.push_back(frame_.addresses[buffer] + offset * ByteSize(dtype));
      return Access{static_cast<BufferId>(arguments.buffers.size()) - 1, {index}, true};
    };
    const auto load = [&](BufferId buffer, const Dim& offset, DType dtype, const Dim& index) {
      return stage.Add({.kind = Expr::Kind::kLoad,
                        .dtype = dtype,
                        .access = access(buffer, offset, dtype, index)});
    };
    stage.Add({.kind = Expr::Kind::kLookup,
               .dtype = DType::kI64,
               .operands = {load(starts_, 0, DType::kI64, Dim::Symbol(row.id))},
               .dim = Expr::kUnclamped,
               .number = start});
    const Dim skipped = *lhs_.access.index[0].StrideOf(stage_.reduced[0].id) * block * c_.block;
    const Contraction contraction{
        .lhs = load(lhs_.access.buffer, skipped, lhs_.dtype, lhs),
        .rhs = load(rhs_.access.buffer, RhsAt(first + column, block), rhs_.dtype, rhs),
        .saturates = marks == nullptr ? -1
                                      : load(marks->buffer, OffsetAt(*marks, first + column, block),
                                             DType::kBool, mark),
        .column = lane.id,
        .row = row.id,
        .lanes = c_.lanes,
        .vectors = vectors,
        .rows = group,
        .prefetches = vectors > 1,
        .in_groups = c_.in_groups,
        .resumes = arguments.Pass(block, true)};
    stage.contraction = contraction;
    const auto apply = [&](prim::Op op, std::vector<ExprId> operands) {
      return stage.Add(
          {.kind = Expr::Kind::kOp, .dtype = sum_type_, .op = op, .operands = std::move(operands)});
    };
    const auto factor = [&](ExprId id) {
      return stage.exprs[id].dtype == sum_type_ ? id : apply(prim::Op::kConvert, {id});
    };
    stage.reduced_value = apply(prim::Op::kMul, {factor(contraction.lhs), factor(contraction.rhs)});
    const Dim place = Dim::Symbol(row.id) * stride(pitch_) + Dim::Symbol(lane.id);
    stage.stores.push_back({access(sums_, column, sum_type_, place),
                            stage.Add({.kind = Expr::Kind::kReduced, .dtype = sum_type_})});
    frame_.Call(std::move(stage), arguments);
  }

  // As many as the registers have room for, whatever the strides of this product are.
  int GroupRows() const { return RegisterTileRows(c_.vectors, sum_type_, frame_.context.target()); }

  void Finish(const Dim& first, const Dim& width) {
    Stage stage = stage_;
    stage.contraction.reset();
    stage.reduced.clear();
    stage.reduced_value = -1;
    stage.Substitute(c_.column, first + Dim::Symbol(c_.column));
    for (Expr& expr : stage.exprs) {
      if (expr.kind != Expr::Kind::kReduced) continue;
      expr.kind = Expr::Kind::kLoad;
      expr.access = {sums_, {Dim::Symbol(row_) * pitch_ + Dim::Symbol(c_.column)}, true};
    }
    stage.RemoveDeadExprs();
    stage.vector_var = c_.column;
    stage.lanes = std::min(c_.lanes, RegisterLanes(stage, frame_.context));
    stage.unroll = 2;
    const Dim columns = ColumnsAreMultipleOf(stage.lanes)
                            ? writer_.Name(FloorDiv(width, stage.lanes)) * stage.lanes
                            : writer_.Name(width);
    RowRuns(stage, row_, frame_.context)
        .ForEach(writer_, stage, rows_, [&](Stage run, const Dim& rows) {
          run.parallel = {{row_, rows}, {c_.column, columns}};
          CallLoopStage(frame_, std::move(run));
        });
  }

  DriverFrame& frame_;
  DriverWriter& writer_;
  const Stage& stage_;
  const Contraction& c_;
  const Expr& lhs_;
  const Expr& rhs_;
  const DType sum_type_;
  const Var columns_;
  const int row_;
  const Dim rows_;
  const Dim pitch_;
  const Dim blocks_;
  const BufferId sums_;
  const BufferId starts_;
};

}  // namespace

const char* WhyNoSharedMicroKernel(const Stage& stage) {
  const Contraction& c = *stage.contraction;
  if (c.decoded >= 0) return "it decodes its weights";
  if (stage.reduced.size() > kSumLoops) return "its sum has too many loops";
  const std::vector<bool> inside = stage.NeededInside();
  for (size_t id = 0; id < inside.size(); ++id) {
    if (inside[id] && stage.exprs[id].kind == Expr::Kind::kLookup) return "a factor is gathered";
  }
  const std::vector<Var> vars = stage.AllVars();
  for (const ExprId factor : {c.lhs, c.rhs}) {
    for (const Var& summed : stage.reduced) {
      const std::optional<Dim> stride = stage.exprs[factor].access.index[0].StrideOf(summed.id);
      if (!stride ||
          std::ranges::any_of(vars, [&](const Var& v) { return stride->Mentions(v.id); }))
        return "a factor does not advance evenly along the sum";
    }
  }
  return nullptr;
}

Dim ContractionScratch(const Stage& stage, const Context& context) {
  const Dim starts = context.InFirstTile(RowCount(stage)) + kMaxGroupRows;
  return CeilDiv(SumsBytes(stage, context) + starts * ByteSize(DType::kI64), kBufferAlignment) *
         kBufferAlignment;
}

void CallContractionStage(DriverFrame& frame, const Stage& stage) {
  ContractionCaller(frame, stage).Run();
}

}  // namespace clusterjit::compiler
