#include "compiler/emit/frame.h"

#include <algorithm>
#include <numeric>

#include "absl/log/check.h"

namespace clusterjit::emit {

using MaskedMemory = Capabilities::MaskedMemory;

Dim Frame::Name(Val value, std::optional<Dim> bound) {
  symbols_.push_back(value);
  const int id = static_cast<int>(symbols_.size()) - 1;
  return bound ? Dim::Bounded(id, *bound) : Dim::Symbol(id);
}

Val Frame::AtomValue(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) {
    CHECK(symbols_[atom.id]) << "unbound symbol " << atom.id;
    return symbols_[atom.id];
  }
  const Val a = Value(atom.left);
  const Val b = Value(atom.right);
  if (atom.kind == Atom::Kind::kMin) return Least(a, b);
  if (atom.kind == Atom::Kind::kMax) return Greatest(a, b);
  if (atom.nonnegative) {
    const Val divisor = atom.right.is_constant() ? b : Greatest(b, 1);
    const Val quotient = emitter.Bitcast(
        emitter.Bitcast(a, DType::kU64) / emitter.Bitcast(divisor, DType::kU64), DType::kI64);
    return atom.right.is_constant() ? quotient : emitter.Select(Eq(b, 0), 0, quotient);
  }
  const Val special = Eq(b, 0) | Eq(b, -1);
  const Val divisor = emitter.Select(special, 1, b);
  const Val rounds_up = Ne(a % divisor, 0) & ((a ^ divisor) < 0);
  return emitter.Select(special, a * b, a / divisor - emitter.Cast(rounds_up, DType::kI64));
}

Val Frame::Value(const Dim& dim) {
  Val sum;
  for (const Term& term : dim.terms()) {
    Val product = term.coefficient == 1 ? Val() : emitter.Int(term.coefficient);
    for (const AtomPtr& atom : term.atoms)
      product = product ? product * AtomValue(*atom) : AtomValue(*atom);
    sum = sum ? sum + product : product;
  }
  if (!sum) return emitter.Int(dim.constant());
  return dim.constant() == 0 ? sum : sum + emitter.Int(dim.constant());
}

Val Frame::Address(Val base, const Dim& offset, DType dtype) {
  if (!offset.is_constant()) base = emitter.Advance(base, Value(offset - offset.constant()), dtype);
  return offset.constant() == 0 ? base
                                : emitter.Advance(base, emitter.Int(offset.constant()), dtype);
}

Val Frame::Lanes(DType dtype, int lanes) {
  std::vector<double> positions(lanes);
  std::iota(positions.begin(), positions.end(), 0);
  return emitter.VectorConstant(dtype, positions);
}

Val Frame::Mask(const Dim& count, int lanes) {
  if (ProvablyAtMost(lanes, count)) return {};
  const Val set = Value(Min(count, lanes));
  const Val mask = Lanes(DType::kI32, lanes) < emitter.Cast(set, DType::kI32);
  counts_[mask.handle] = set;
  return mask;
}

// With no instruction for it, the lanes are loaded in parts, one for each bit of their number.
Val Frame::Load(Val pointer, DType dtype, int lanes, Val mask) {
  Emitter& e = emitter;
  if (!mask || lanes == 1 || e.target().capabilities().masked_memory != MaskedMemory::kNone)
    return e.Load(pointer, dtype, lanes, mask);
  if (dtype == DType::kBool) return Ne(Load(pointer, DType::kU8, lanes, mask), 0);
  const Val count = Greatest(counts_.at(mask.handle), 0);
  const auto in_parts = [&] {
    Val value = e.Bits(dtype, 0);
    for (int part = 1; part < lanes; part *= 2) {
      const auto with_part = [&] {
        const Val start = e.Advance(pointer, count & (-2 * part), dtype);
        return Vals{e.Concat({e.Load(start, dtype, part), value})};
      };
      value = e.If(Ne(count & part, 0), with_part,
                   [&] { return Vals{e.Concat({value, e.Bits(dtype, 0, part)})}; })[0];
    }
    return Vals{value};
  };
  return e.If(Eq(count, lanes), [&] { return Vals{e.Load(pointer, dtype, lanes)}; }, in_parts)[0];
}

// The same, and also where a masked store may take dozens of cycles.
void Frame::Store(Val pointer, Val value, Val mask) {
  Emitter& e = emitter;
  const Capabilities can = e.target().capabilities();
  if (!mask || value.lanes == 1 || can.masked_memory == MaskedMemory::kAll ||
      (is_routine && can.HasMaskedMemory(ByteSize(value.dtype))))
    return e.Store(pointer, value, mask);
  const Val count = Greatest(counts_.at(mask.handle), 0);
  e.If(Eq(count, value.lanes), [&] { e.Store(pointer, value); });
  for (int part = value.lanes / 2; part > 0; part /= 2) {
    const Val is_needed = Ne(count & part, 0);
    const Val low = e.Slice(value, 0, part);
    e.If(is_needed, [&] { e.Store(e.Advance(pointer, count & (-2 * part), value.dtype), low); });
    value = e.Select(is_needed, e.Slice(value, part, part), low);
  }
}

Vals Frame::Loop(const Dim& count, const Vals& carried,
                 const std::function<Vals(const Dim&, const Vals&)>& body) {
  if (count == 0) return carried;
  if (count == 1) return body(0, carried);
  return emitter.For(
      emitter.Int(0), Value(count), emitter.Int(1), carried, [&](Val position, const Vals& values) {
        return body(Name(position, count.is_constant() ? std::optional(count) : std::nullopt),
                    values);
      });
}

void Frame::Loop(const Dim& count, const std::function<void(const Dim&)>& body) {
  Loop(count, {}, [&](const Dim& position, const Vals&) {
    body(position);
    return Vals();
  });
}

void Frame::IfEqual(const Dim& a, const Dim& b, const std::function<void()>& then) {
  if (a == b) {
    then();
  } else if (!(a - b).is_constant()) {
    emitter.If(Eq(Value(a), Value(b)), then);
  }
}

void Frame::FailIf(Val failed, int check) {
  emitter.If(emitter.Any(failed), [&] { emitter.Store(status, emitter.Int(check + 1)); });
}

std::optional<std::vector<int64_t>> PossibleRemainders(const compiler::Var& var, int64_t step) {
  std::vector<int64_t> remainders = var.possible_extents;
  if (const Dim remainder = Mod(var.extent, step); remainder.is_constant())
    remainders = {remainder.constant()};
  if (remainders.empty()) return std::nullopt;
  for (int64_t& remainder : remainders) remainder %= step;
  std::erase(remainders, 0);
  std::ranges::sort(remainders);
  remainders.erase(std::unique(remainders.begin(), remainders.end()), remainders.end());
  return remainders;
}

}  // namespace clusterjit::emit
