#include "compiler/emit/stages.h"

namespace clusterjit::emit {
namespace {

// Keeps the first `trips` elements of a row in a heap with the last of them on top, then sorts the
// heap. Most elements of a long row only meet the top, a vector at a time.
class SortEmitter {
 public:
  SortEmitter(Frame& frame, const compiler::Stage& stage, Point row)
      : frame_(frame),
        e_(frame.emitter),
        stage_(stage),
        var_(stage.reduced[0]),
        packs_(ByteSize(stage.exprs[stage.reduced_value].dtype) <= 4 && var_.extent.is_constant() &&
               var_.extent.constant() <= UINT32_MAX),
        row_(std::move(row)),
        size_(frame.Value(var_.extent)),
        kept_(frame.Value(stage.trips)),
        workspace_(frame.Address(frame.scratch, stage.workspace, DType::kU8)) {}

  void Emit() {
    e_.If(kept_ > 0, [&] {
      e_.For(e_.Int(0), kept_, 1, [&](Val done) {
        const Val slot = kept_ - 1 - done;
        Sink(EntryAt(slot), slot, kept_);
      });
      if (stage_.trips != var_.extent) OfferTheRest();
      frame_.Loop(stage_.trips, [&](const Dim& done) { TakeTop(stage_.trips - 1 - done); });
    });
  }

 private:
  // Entries compare as pairs of integers. If both fit in `rank`, `position` is absent.
  struct Entry {
    Val rank, position;
  };

  // A signed integer that orders as the key is to be sorted. NaN counts as the greatest value.
  Val RankOf(Val key) const {
    const DType type = ByteSize(key.dtype) == 8 ? DType::kI64 : DType::kI32;
    const uint64_t sign = uint64_t{1} << (8 * ByteSize(type) - 1);
    Val rank;
    if (IsFloat(key.dtype)) {
      const Val bits = e_.Bitcast(key, type), greatest = e_.Bits(type, sign - 1);
      const Val magnitude = bits & greatest;
      rank = e_.Select(Eq(key, key), e_.Select(bits < 0, -magnitude, magnitude), greatest);
    } else if (ByteSize(key.dtype) < ByteSize(type) || IsSigned(key.dtype)) {
      rank = e_.Cast(key, type);
    } else {
      rank = e_.Bitcast(key, type) ^ e_.Bits(type, sign);
    }
    return stage_.reducer == prim::Reducer::kMax ? ~rank : rank;
  }

  Entry EntryAt(Val position) {
    const Val key = row_.At(var_.id, frame_.Name(position)).Evaluate(stage_.reduced_value);
    const Val rank = e_.Cast(RankOf(key), DType::kI64);
    return packs_ ? Entry{(rank << 32) | position} : Entry{rank, position};
  }

  Val Field(Val slot, int field) {
    return e_.Advance(workspace_, packs_ ? slot : slot * 2 + field, DType::kI64);
  }

  Entry Load(Val slot) {
    const Val rank = e_.Load(Field(slot, 0), DType::kI64);
    return {rank, packs_ ? Val() : e_.Load(Field(slot, 1), DType::kI64)};
  }

  void Store(Val slot, const Entry& entry) {
    e_.Store(Field(slot, 0), entry.rank);
    if (!packs_) e_.Store(Field(slot, 1), entry.position);
  }

  Val Precedes(const Entry& a, const Entry& b) const {
    if (packs_) return a.rank < b.rank;
    return (a.rank < b.rank) | (Eq(a.rank, b.rank) & (a.position < b.position));
  }

  Val LeadingZeros(Val x) {
    return e_.CallIntrinsic("llvm.ctlz", DType::kI64, 1, {x, e_.Bits(DType::kBool, 0)});
  }

  // Puts `entry` at or below the vacant `slot`, in a heap of `size`. It visits every level, since a
  // branch to stop early would be mispredicted.
  void Sink(const Entry& entry, Val slot, Val size) {
    const Val levels = LeadingZeros(slot + 1) - LeadingZeros(size);
    const Vals last = e_.For(e_.Int(0), levels, e_.Int(1), {slot}, [&](Val, const Vals& vacant) {
      // Arithmetic on conditions, since LLVM would make branches of selects in a loop like this.
      const Val first = vacant[0] * 2 + 1;
      const Val left = Least(first, size - 1), right = Least(first + 1, size - 1);
      const Val later = left + e_.Cast(Precedes(Load(left), Load(right)), DType::kI64);
      const Entry child = Load(later);
      const Val rises = (first < size) & Precedes(entry, child);
      Store(vacant[0], child);
      return Vals{vacant[0] + (later - vacant[0]) * e_.Cast(rises, DType::kI64)};
    });
    Store(last[0], entry);
  }

  void OfferTheRest() {
    const int lanes = e_.RegisterLanes(DType::kF32);
    const Val top = e_.Int(0);
    e_.For(kept_, size_, lanes, [&](Val begin) {
      const auto any_precedes = [&] {
        Point run = row_.AtLanes(var_.id, frame_.Name(begin), lanes);
        const Val ranks = RankOf(run.Evaluate(stage_.reduced_value));
        const Val last = packs_ ? Load(top).rank >> 32 : Load(top).rank;
        return Vals{e_.Any(ranks < e_.Cast(last, ranks.dtype))};
      };
      const Val end = begin + lanes;
      const Vals may_enter =
          e_.If(end <= size_, any_precedes, [&] { return Vals{e_.Bits(DType::kBool, 1)}; });
      e_.If(may_enter[0], [&] {
        e_.For(begin, Least(end, size_), 1, [&](Val position) {
          const Entry entry = EntryAt(position);
          e_.If(Precedes(entry, Load(top)), [&] { Sink(entry, top, kept_); });
        });
      });
    });
  }

  // `place` is the heap's last slot, and the top's place in the order.
  void TakeTop(const Dim& place) {
    Point point = row_.At(var_.id, place);
    const Entry top = Load(e_.Int(0));
    point.SetReduced(packs_ ? top.rank & UINT32_MAX : top.position);
    point.Store(stage_.inner_stores[0]);
    const Val size = frame_.Value(place);
    Sink(Load(size), e_.Int(0), size);
  }

  Frame& frame_;
  Emitter& e_;
  const compiler::Stage& stage_;
  const compiler::Var& var_;
  const bool packs_;
  const Point row_;
  const Val size_;
  const Val kept_;
  const Val workspace_;
};

}  // namespace

void EmitSortStage(Frame& frame, const compiler::Stage& stage) {
  ForEachPoint(frame, Point(frame, stage), stage.parallel,
               [&](Point row) { SortEmitter(frame, stage, std::move(row)).Emit(); });
}

}  // namespace clusterjit::emit
