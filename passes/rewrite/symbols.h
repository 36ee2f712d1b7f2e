#ifndef CLUSTERJIT_PASSES_REWRITE_SYMBOLS_H_
#define CLUSTERJIT_PASSES_REWRITE_SYMBOLS_H_

#include <map>
#include <set>
#include <vector>

#include "ir/dim.h"

namespace clusterjit::rewrite {

// Names what cannot be worked out. No symbol is made twice, so older facts stay true.
class Symbols {
 public:
  Dim NewExtent() { return New(/*nonnegative=*/true); }
  Dim NewInteger() { return New(/*nonnegative=*/false); }
  Shape NewShape(size_t rank);
  bool IsNonNegative(int id) const { return nonnegative_[id]; }

  // `dim`, or a new symbol if it is so long that a deep graph could make it grow without end.
  Dim Abbreviate(const Dim& dim);

  // What the extents broadcast to. Where either may be 1 that is a symbol, the same one whenever
  // the same extents meet.
  Dim Broadcast(const Dim& a, const Dim& b);
  Shape Broadcast(const Shape& a, const Shape& b);

 private:
  using DimSet = std::set<Dim, DimOrder>;
  struct DimSetOrder {
    bool operator()(const DimSet& a, const DimSet& b) const;
  };

  Dim New(bool nonnegative);

  std::vector<bool> nonnegative_;
  std::map<DimSet, Dim, DimSetOrder> broadcasts_;
  std::map<Dim, DimSet, DimOrder> broadcast_parts_;
};

}  // namespace clusterjit::rewrite

#endif  // CLUSTERJIT_PASSES_REWRITE_SYMBOLS_H_
