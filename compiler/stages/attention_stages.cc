#include "compiler/stages/attention_stages.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "compiler/stages/expr_writer.h"
#include "compiler/stages/operand_packing.h"
#include "compiler/stages/visible_keys.h"

namespace clusterjit::compiler {
namespace {

using prim::Op;
using prim::Reducer;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
// Up to so many queries have their vectors along keys and values, and more along the queries.
constexpr int64_t kFewQueries = 12;
constexpr int64_t kVectorsOfQueries = 4;
constexpr int64_t kKeysPerBlock = 96;
constexpr int64_t kKeysPerBlockOfFew = 64;
// Few queries make too few tasks, so each takes only this many of their keys.
constexpr int64_t kKeysPerPart = 256;
// The most heads that share a task, and with it their keys and values.
constexpr int64_t kMaxGroupedHeads = 8;

std::vector<Var> Join(std::vector<Var> vars, const std::vector<Var>& more) {
  vars.insert(vars.end(), more.begin(), more.end());
  return vars;
}

// Writes the kernels for either few queries or many.
class AttentionWriter {
 public:
  // `queries` is their number, or 0 in the runs that these kernels leave to the other kind.
  AttentionWriter(const AttentionPoint& attention, const VisibleKeys& visible, bool has_few,
                  const Dim& queries, Context& context, std::vector<Stage>& stages)
      : a_(attention),
        visible_(visible),
        has_few_(has_few),
        queries_(queries),
        context_(context),
        stages_(stages) {}

  void Run() {
    ChooseVars();
    AddBuffers();
    Begin();
    const Dim size = has_few_ ? kKeysPerBlockOfFew : kKeysPerBlock;
    const auto [first, count] = DefineKeys();
    const Var block = context_.NewVar(CeilDiv(count, size));
    Stage loop = Marker(Stage::Kind::kTileLoopBegin);
    loop.reduced = {block};
    loop.trips = CeilDiv(has_few_ ? Min(a_.key.extent, kKeysPerPart) : a_.key.extent, size);
    stages_.push_back(std::move(loop));
    key_ = context_.NewVar(size - Define(Max((block.dim() + 1) * size - count, 0)));
    key_position_ = first + block.dim() * size + key_.dim();
    MultiplyKeys();
    FindMaxima();
    Exponentiate();
    MultiplyValues();
    stages_.push_back(Marker(Stage::Kind::kTileLoopEnd));
    has_few_ ? CombineParts() : StoreResults();
  }

 private:
  void ChooseVars() {
    group_ = context_.NewVar(0).id;
    Dim heads = 1;
    for (const Var& var : a_.stage.parallel) {
      const Dependence along(a_.stage, var.id);
      const bool joins = !along.Varies(a_.k) && !along.Varies(a_.v) && var.extent.is_constant() &&
                         ProvablyAtMost(heads * var.extent, kMaxGroupedHeads);
      if (joins) heads *= var.extent;
      (joins ? heads_ : batch_).push_back(var);
    }
    if (has_few_) {
      tile_ = context_.NewVar(Min(queries_, 1) * Max(CeilDiv(a_.key.extent, kKeysPerPart), 1));
      rows_ = queries_.is_constant() ? queries_ : kFewQueries;
      query_ = lane_ = context_.NewVar(queries_);
    } else {
      rows_ = kVectorsOfQueries * context_.geometry().vector_bytes / ByteSize(DType::kF32);
      tile_ = context_.NewVar(CeilDiv(queries_, rows_));
      query_ = lane_ = context_.NewVar(rows_);
      if (Mod(queries_, rows_) != 0)
        query_.extent = rows_ - Define(Max((tile_.dim() + 1) * rows_ - queries_, 0));
    }
  }

  // A tile's own buffer, with an element for each query, and for each of `extent` if that is given.
  BufferId AddLocal(std::optional<Dim> extent = std::nullopt) {
    Buffer buffer{.dtype = DType::kF32, .shape = ExtentsOf(heads_)};
    buffer.shape.push_back(rows_);
    if (extent) buffer.shape.push_back(*extent);
    if (extent && !has_few_) {
      buffer.order.resize(buffer.shape.size());
      std::iota(buffer.order.begin(), buffer.order.end(), 0);
      std::swap(buffer.order.end()[-1], buffer.order.end()[-2]);
    }
    return context_.AddBuffer(std::move(buffer));
  }

  void AddBuffers() {
    q_ = AddLocal(a_.depth.extent);
    sums_ = AddLocal(a_.width.extent);
    products_ = weights_ = AddLocal(has_few_ ? kKeysPerBlockOfFew : kKeysPerBlock);
    maximum_ = AddLocal();
    total_ = AddLocal();
    shift_ = AddLocal();
    decay_ = AddLocal();
    if (MasksNeedTransposing()) weights_ = AddLocal(kKeysPerBlock);
  }

  bool MasksNeedTransposing() const {
    const std::vector<bool> needed = a_.stage.Needed({a_.score});
    for (size_t id = 0; id < needed.size() && !has_few_; ++id) {
      const Expr& load = a_.stage.exprs[id];
      if (!needed[id] || load.kind != Expr::Kind::kLoad) continue;
      const Dim offset = context_.Offset(load.access);
      if (offset.StrideOf(a_.key.id) == 1 && offset.Mentions(a_.query.id)) return true;
    }
    return false;
  }

  Access At(BufferId local, const std::vector<Var>& last = {}) const {
    return {local, DimsOf(Join(Join(heads_, {lane_}), last))};
  }

  // A stage of the kernel, with the attention's expressions.
  Stage NewStage(const std::vector<Var>& own, std::vector<Var> reduced = {},
                 Reducer reducer = Reducer::kSum) const {
    Stage stage = a_.stage;
    stage.parallel = Join(Join(batch_, {tile_}), own);
    stage.reduced = std::move(reduced);
    stage.reducer = reducer;
    stage.group = group_;
    return stage;
  }

  Stage Marker(Stage::Kind kind) const {
    return {.kind = kind, .parallel = Join(batch_, {tile_}), .group = group_};
  }

  // Moves the stage to the current tile and block.
  void Append(Stage stage) {
    stage.RemoveDeadExprs();
    stage.Substitute(a_.query.id, has_few_ ? query_.dim() : tile_.dim() * rows_ + query_.dim());
    stage.Substitute(a_.key.id, key_position_);
    for (const Var& var : stage.AllVars()) {
      if (var.extent == 1 && var.id != tile_.id && !HasVar(batch_, var.id))
        stage.ReplaceVar(var.id, 0, {});
    }
    if (stage.reduced.empty() && stage.reduced_value >= 0) stage.reduced = {context_.NewVar(1)};
    stages_.push_back(std::move(stage));
  }

  // A symbol for a value that is 0 but in the last tile or block.
  Dim Define(const Dim& value) {
    Stage stage = Marker(Stage::Kind::kDefine);
    ExprWriter write(stage, context_);
    const Dim symbol = context_.NewShortfall();
    write.Define(symbol, write.Index(value));
    stages_.push_back(std::move(stage));
    return symbol;
  }

  void Fill(const std::vector<Var>& last, const std::vector<std::pair<BufferId, float>>& values) {
    Stage stage = NewStage(Join(Join(heads_, {lane_}), last));
    ExprWriter write(stage, context_);
    for (const auto& [buffer, value] : values)
      stage.stores.push_back({At(buffer, last), write.Float(value)});
    Append(std::move(stage));
  }

  // Lanes that have no query are computed too, on zeros.
  void Begin() {
    Fill({}, {{maximum_, -kInfinity}, {total_, 0}, {shift_, 0}, {decay_, 0}});
    Fill({a_.width}, {{sums_, 0}});
    if (query_.extent != lane_.extent) {
      Fill({a_.depth}, {{q_, 0}});
      if (weights_ != products_) Fill({context_.NewVar(kKeysPerBlock)}, {{weights_, 0}});
    }
    Stage stage = NewStage(Join(heads_, {query_, a_.depth}));
    stage.stores = {{At(q_, {a_.depth}), ExprWriter(stage, context_).Convert(a_.q, DType::kF32)}};
    Append(std::move(stage));
  }

  // The greatest or least of `bound` among the tile's queries, as a symbol.
  Dim DefineExtreme(ExprId bound, Reducer reducer) {
    const Access extreme{context_.AddBuffer({.dtype = DType::kI64}), {}};
    Stage stage = NewStage({}, Join(heads_, {query_}), reducer);
    stage.reduced_value = bound;
    stage.is_ordered = true;  // Too short for vectors.
    stage.stores = {{extreme, ExprWriter(stage, context_).Reduced(DType::kI64)}};
    Append(std::move(stage));
    Stage define = Marker(Stage::Kind::kDefine);
    ExprWriter write(define, context_);
    const Dim symbol = Dim::Symbol(context_.NewVar(0).id);
    write.Define(symbol, write.Load(extreme));
    stages_.push_back(std::move(define));
    return symbol;
  }

  // The first key that the task needs, and how many.
  std::pair<Dim, Dim> DefineKeys() {
    Dim begin = visible_.begin < 0 ? 0 : DefineExtreme(visible_.begin, Reducer::kMin);
    Dim end = visible_.end < 0 ? a_.key.extent : DefineExtreme(visible_.end, Reducer::kMax);
    if (has_few_) {
      begin = Max(begin, tile_.dim() * kKeysPerPart);
      end = Min(end, (tile_.dim() + 1) * kKeysPerPart);
    }
    if (begin == 0) return {0, end};
    const Dim first = Define(begin);
    return {first, Define(Max(end - first, 0))};
  }

  // `rhs` lies along `column`.
  void UseRegisterTiles(Stage& stage, ExprId lhs, ExprId rhs, const Var& column) {
    if (!context_.Enabled(Optimization::kMicroKernels)) return;
    Contraction& contraction =
        stage.contraction.emplace(Contraction{.lhs = lhs, .rhs = rhs, .column = column.id});
    ChooseRegisterTile(contraction, column.extent, DType::kF32, context_);
  }

  // Fetches the row that `load` reads so many keys later. The heads take turns at its cache lines,
  // which keeps memory busy while they all compute.
  void Prefetch(Stage& stage, ExprId load, const Var& along, int64_t keys) const {
    constexpr int64_t kLineBytes = 64;
    constexpr int64_t kMaxLines = 16;
    const Expr row = stage.exprs[load];
    if (context_.Offset(row.access).StrideOf(along.id) != 1) return;
    const int64_t line = kLineBytes / ByteSize(row.dtype);
    Dim head = 0;
    int64_t heads = 1;
    for (const Var& var : Join(heads_, {query_})) {
      if (!var.extent.is_constant()) continue;
      head = head * var.extent + var.dim();
      heads *= var.extent.constant();
    }
    const int64_t lines = std::min(CeilDiv(along.extent, line).constant(), kMaxLines);
    for (int64_t first = 0; first < lines && heads <= 2 * lines; first += heads) {
      Expr later = row;
      for (Dim& index : later.access.index)
        index = index.Substitute(along.id, (head + first) * line)
                    .Substitute(a_.key.id, a_.key.dim() + keys);
      stage.prefetches.push_back(stage.Add(std::move(later)));
    }
  }

  void MultiplyKeys() {
    Stage stage = NewStage(Join(heads_, {lane_, key_}), {a_.depth});
    ExprWriter write(stage, context_);
    const ExprId q = write.Load(At(q_, {a_.depth}));
    stage.reduced_value = write.Term(write.Convert(a_.k, DType::kF32), q);
    stage.stores = {{At(products_, {key_}), write.Reduced()}};
    if (has_few_) {
      Prefetch(stage, a_.v, a_.width, 0);
      Prefetch(stage, a_.k, a_.depth, kKeysPerBlockOfFew);
    } else {
      UseRegisterTiles(stage, a_.k, q, lane_);
    }
    Append(std::move(stage));
  }

  Stage NewScoreStage(const std::vector<Var>& own, std::vector<Var> reduced) {
    Stage stage = NewStage(own, std::move(reduced), Reducer::kMax);
    stage.exprs[a_.product] = {
        .kind = Expr::Kind::kLoad, .dtype = DType::kF32, .access = At(products_, {key_})};
    return stage;
  }

  // What scores are lessened by: their maximum, unless all are hidden.
  static ExprId ShiftFor(ExprWriter& write, ExprId maximum) {
    return write.Apply(Op::kSelect, {write.Apply(Op::kEq, {maximum, write.Float(-kInfinity)}),
                                     write.Float(0), maximum});
  }

  void FindMaxima() {
    if (weights_ != products_) {
      Stage map = NewScoreStage(Join(heads_, {query_, key_}), {});
      map.stores = {{At(weights_, {key_}), a_.score}};
      Append(std::move(map));
    }
    Stage stage = NewScoreStage(Join(heads_, {query_}), {key_});
    ExprWriter write(stage, context_);
    stage.reduced_value = weights_ == products_ ? a_.score : write.Load(At(weights_, {key_}));
    if (weights_ == products_ && a_.score != a_.product)
      stage.inner_stores = {{At(weights_, {key_}), a_.score}};
    const ExprId before = write.Load(At(maximum_));
    const ExprId maximum = write.Apply(Op::kMax, {before, write.Reduced()});
    const ExprId shift = ShiftFor(write, maximum);
    stage.stores = {{At(maximum_), maximum},
                    {At(shift_), shift},
                    {At(decay_), write.Apply(Op::kExp, {write.Apply(Op::kSub, {before, shift})})}};
    Append(std::move(stage));
  }

  // Ends `stage` by adding its sum to what `carried` has from earlier blocks.
  void Carry(Stage stage, const Access& carried) {
    ExprWriter write(stage, context_);
    const ExprId earlier = write.Term(write.Load(carried), write.Load(At(decay_)));
    stage.stores = {{carried, write.Apply(Op::kAdd, {earlier, write.Reduced()})}};
    Append(std::move(stage));
  }

  void Exponentiate() {
    Stage stage = NewStage(Join(heads_, {lane_}), {key_});
    ExprWriter write(stage, context_);
    const ExprId score = write.Load(At(weights_, {key_}));
    stage.reduced_value =
        write.Apply(Op::kExp, {write.Apply(Op::kSub, {score, write.Load(At(shift_))})});
    stage.inner_stores = {{At(weights_, {key_}), stage.reduced_value}};
    Carry(std::move(stage), At(total_));
  }

  void MultiplyValues() {
    Stage stage = NewStage(Join(heads_, {lane_, a_.width}), {key_});
    ExprWriter write(stage, context_);
    const ExprId weight = write.Load(At(weights_, {key_}));
    stage.reduced_value = write.Term(write.Convert(a_.v, DType::kF32), weight);
    if (!has_few_) {
      UseRegisterTiles(stage, a_.v, weight, lane_);
    } else if (context_.Offset(stage.exprs[a_.v].access).StrideOf(a_.width.id) == 1) {
      UseRegisterTiles(stage, weight, a_.v, a_.width);
    }
    Carry(std::move(stage), At(sums_, {a_.width}));
  }

  // As a softmax of nothing but -inf does, a query that sees none of its keys gets NaN.
  void StoreTotal(Stage stage, ExprId total, ExprId maximum) {
    ExprWriter write(stage, context_);
    const ExprId is_blind =
        write.Apply(Op::kAnd, {write.Apply(Op::kEq, {maximum, write.Float(-kInfinity)}),
                               write.Apply(Op::kLt, {write.Index(0), write.Index(a_.key.extent)})});
    stage.stores.push_back(
        {a_.total,
         write.Apply(Op::kSelect,
                     {is_blind, write.Float(std::numeric_limits<float>::quiet_NaN()), total})});
    if (a_.maximum) stage.stores.push_back({*a_.maximum, maximum});
    Append(std::move(stage));
  }

  void Copy(const std::vector<Var>& last, const std::vector<std::pair<BufferId, Access>>& copies) {
    Stage stage = NewStage(Join(Join(heads_, {query_}), last));
    ExprWriter write(stage, context_);
    for (const auto& [local, destination] : copies)
      stage.stores.push_back({destination, write.Load(At(local, last))});
    Append(std::move(stage));
  }

  void StoreResults() {
    Copy({a_.width}, {{sums_, a_.output}});
    Stage stage = NewStage(Join(heads_, {query_}));
    ExprWriter write(stage, context_);
    const ExprId total = write.Load(At(total_));
    const ExprId maximum = write.Load(At(maximum_));
    StoreTotal(std::move(stage), total, maximum);
  }

  // Each task leaves its state, and a second kernel merges those of a query's parts, in their
  // order.
  void CombineParts() {
    const Var part = tile_;
    const auto of_parts = [&](const std::vector<Var>& vars) {
      return Access{context_.AddBuffer({.dtype = DType::kF32, .shape = ExtentsOf(vars)}),
                    DimsOf(vars)};
    };
    const std::vector<Var> rows = Join(heads_, {query_});
    const Access maxima = of_parts(Join(Join(batch_, rows), {part}));
    const Access totals = of_parts(Join(Join(batch_, rows), {part}));
    const Access sums = of_parts(Join(Join(batch_, rows), {part, a_.width}));
    Copy({}, {{maximum_, maxima}, {total_, totals}});
    Copy({a_.width}, {{sums_, sums}});

    group_ = context_.NewVar(0).id;
    tile_ = context_.NewVar(Min(queries_, 1));
    const BufferId maximum = AddLocal();
    const BufferId shares = AddLocal(part.extent);
    Stage greatest = NewStage(rows, {part}, Reducer::kMax);
    ExprWriter write_greatest(greatest, context_);
    greatest.reduced_value = write_greatest.Load(maxima);
    greatest.stores = {{At(maximum), write_greatest.Reduced()}};
    Append(std::move(greatest));

    Stage total = NewStage(rows, {part});
    ExprWriter write(total, context_);
    const ExprId top = write.Load(At(maximum));
    const ExprId share =
        write.Apply(Op::kExp, {write.Apply(Op::kSub, {write.Load(maxima), ShiftFor(write, top)})});
    total.inner_stores = {{At(shares, {part}), share}};
    total.reduced_value = write.Term(share, write.Load(totals));
    const ExprId sum = write.Reduced();
    StoreTotal(std::move(total), sum, top);

    Stage output = NewStage(Join(rows, {a_.width}), {part});
    ExprWriter write_output(output, context_);
    output.reduced_value =
        write_output.Term(write_output.Load(At(shares, {part})), write_output.Load(sums));
    output.stores = {{a_.output, write_output.Reduced()}};
    Append(std::move(output));
  }

  const AttentionPoint& a_;
  const VisibleKeys visible_;
  const bool has_few_;
  const Dim queries_;
  Context& context_;
  std::vector<Stage>& stages_;

  int group_ = -1;
  std::vector<Var> batch_;  // With `tile_`, the variables of the tasks.
  Var tile_;                // Of queries; or, for few of them, the part of the keys.
  std::vector<Var> heads_;  // Those that share a task's keys.
  Dim rows_;                // The queries that a tile has room for.
  Var query_, lane_;        // One variable: over the tile's queries, and over all its room.
  Var key_;                 // Within the block.
  Dim key_position_;
  // The queries; the state; and for one block, what it works with.
  BufferId q_ = -1;
  BufferId maximum_ = -1, total_ = -1, sums_ = -1;
  BufferId products_ = -1, weights_ = -1, shift_ = -1, decay_ = -1;
};

}  // namespace

void AppendAttention(AttentionPoint attention, Context& context, std::vector<Stage>& stages) {
  const VisibleKeys visible = FindVisibleKeys(attention, context, stages);
  const Dim& queries = attention.query.extent;
  Dim few = 0;
  if (queries.is_constant()) {
    few = queries.constant() <= kFewQueries ? queries : 0;
  } else if (queries != attention.key.extent) {
    // Both kinds are compiled. In each run, one has no tasks.
    few = Min(queries, Max(kFewQueries + 1 - queries, 0) * kFewQueries);
  }
  if (few != 0) AttentionWriter(attention, visible, /*has_few=*/true, few, context, stages).Run();
  if (few != queries)
    AttentionWriter(attention, visible, /*has_few=*/false, Max(queries - few, 0), context, stages)
        .Run();
}

}  // namespace clusterjit::compiler
