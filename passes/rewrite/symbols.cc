#include "passes/rewrite/symbols.h"

#include <algorithm>

namespace clusterjit::rewrite {
namespace {

constexpr int kMaxAtoms = 24;
constexpr size_t kMaxBroadcastParts = 16;

int CountAtoms(const Dim& dim) {
  int count = 0;
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.atoms) {
      count += 1 + CountAtoms(atom->left) + CountAtoms(atom->right);
    }
  }
  return count;
}

// Whether `capped` is min(`dim`, c) for a constant c above 1, as when a table is sliced to a
// length. The two then broadcast only if they are equal.
bool IsCapOf(const Dim& capped, const Dim& dim) {
  if (capped.is_constant()) return false;
  const Atom& atom = *capped.terms()[0].atoms[0];
  const Dim& cap = atom.left == dim ? atom.right : atom.left;
  return atom.kind == Atom::Kind::kMin && cap.is_constant() && cap.constant() > 1 &&
         capped == Min(dim, cap);
}

}  // namespace

bool Symbols::DimSetOrder::operator()(const DimSet& a, const DimSet& b) const {
  return std::ranges::lexicographical_compare(a, b, DimOrder());
}

Dim Symbols::New(bool nonnegative) {
  nonnegative_.push_back(nonnegative);
  return Dim::Symbol(static_cast<int>(nonnegative_.size()) - 1, nonnegative);
}

Shape Symbols::NewShape(size_t rank) {
  Shape shape(rank);
  for (Dim& dim : shape) dim = NewExtent();
  return shape;
}

Dim Symbols::Abbreviate(const Dim& dim) {
  return CountAtoms(dim) > kMaxAtoms ? New(ProvablyAtMost(0, dim)) : dim;
}

Dim Symbols::Broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant() || IsCapOf(b, a)) return a;
  if (b.is_constant() || IsCapOf(a, b)) return b;
  DimSet parts;
  for (const Dim& dim : {a, b}) {
    const auto known = broadcast_parts_.find(dim);
    parts.merge(known != broadcast_parts_.end() ? DimSet(known->second) : DimSet{dim});
  }
  const auto [entry, is_new] = broadcasts_.try_emplace(parts);
  if (is_new) {
    entry->second = NewExtent();
    if (parts.size() <= kMaxBroadcastParts) broadcast_parts_[entry->second] = parts;
  }
  return entry->second;
}

Shape Symbols::Broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return Broadcast(b, a);
  Shape shape = a;
  const size_t first = a.size() - b.size();
  for (size_t i = 0; i < b.size(); ++i) shape[first + i] = Broadcast(a[first + i], b[i]);
  return shape;
}

}  // namespace clusterjit::rewrite
