#include "compiler/emit/stages.h"

namespace clusterjit::emit {
namespace {

// A bottom-up merge sort of positions, between the two halves of the workspace.
class SortEmitter {
 public:
  SortEmitter(Frame& frame, const compiler::Stage& stage, Point row)
      : frame_(frame),
        e_(frame.emitter),
        stage_(stage),
        var_(stage.reduced[0]),
        row_(std::move(row)),
        size_(frame.Value(var_.extent)),
        workspace_(frame.Address(frame.scratch, stage.workspace, DType::kU8)) {}

  void Emit() {
    e_.For(e_.Int(0), size_, 1, [&](Val i) { e_.Store(Slot(i), i); });
    const Val zero = e_.Int(0);
    const Val rounds = 64 - e_.CallIntrinsic("llvm.ctlz", DType::kI64, 1,
                                             {Greatest(size_ - 1, 0), e_.Bits(DType::kBool, 0)});
    const Val sorted = e_.For(zero, rounds, e_.Int(1), {zero}, [&](Val round, const Vals& from) {
      const Val width = 1 << round;
      e_.For(zero, size_, width * 2, {}, [&](Val begin, const Vals&) {
        Merge(from[0], begin, Least(begin + width, size_), Least(begin + width * 2, size_));
        return Vals();
      });
      return Vals{size_ - from[0]};
    })[0];
    frame_.Loop(var_.extent, [&](const Dim& i) {
      Point point = row_.At(var_.id, i);
      point.SetReduced(e_.Load(Slot(sorted + frame_.Value(i)), DType::kI64));
      point.Store(stage_.inner_stores[0]);
    });
  }

 private:
  Val Slot(Val i) { return e_.Advance(workspace_, i, DType::kI64); }
  Val Key(Val position) {
    return row_.At(var_.id, frame_.Name(position)).Evaluate(stage_.reduced_value);
  }

  // NaN counts as the greatest value.
  Val Precedes(Val a, Val b) const {
    if (stage_.reducer == prim::Reducer::kMax) std::swap(a, b);
    return (a < b) | (Eq(a, a) & Ne(b, b));
  }

  void Merge(Val from, Val begin, Val middle, Val end) {
    e_.For(begin, end, e_.Int(1), {begin, middle}, [&](Val out, const Vals& next) {
      const Val left = e_.Load(Slot(from + Least(next[0], end - 1)), DType::kI64);
      const Val right = e_.Load(Slot(from + Least(next[1], end - 1)), DType::kI64);
      const Val right_key = Key(right);
      const Val takes_right =
          (next[1] < end) & ((next[0] >= middle) | Precedes(right_key, Key(left)));
      e_.Store(Slot(size_ - from + out), e_.Select(takes_right, right, left));
      const Val taken = e_.Cast(takes_right, DType::kI64);
      return Vals{next[0] + 1 - taken, next[1] + taken};
    });
  }

  Frame& frame_;
  Emitter& e_;
  const compiler::Stage& stage_;
  const compiler::Var& var_;
  const Point row_;
  const Val size_;
  const Val workspace_;
};

}  // namespace

void EmitSortStage(Frame& frame, const compiler::Stage& stage) {
  ForEachPoint(frame, Point(frame, stage), stage.parallel,
               [&](Point row) { SortEmitter(frame, stage, std::move(row)).Emit(); });
}

}  // namespace clusterjit::emit
