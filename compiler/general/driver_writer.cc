#include "compiler/general/driver_writer.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace clusterjit::compiler {
namespace {

constexpr int64_t Word(driver::Op op) { return static_cast<int64_t>(op); }

void PrintInstructions(absl::Span<const int64_t> words, absl::Span<const std::string> routines,
                       const std::string& indent, std::string& text) {
  const auto take = [&](size_t count) {
    const absl::Span<const int64_t> taken = words.first(count);
    words.remove_prefix(count);
    return taken;
  };
  const auto registers = [&](size_t count) {
    return absl::StrJoin(take(count), ", ",
                         [](std::string* out, int64_t r) { absl::StrAppend(out, "r", r); });
  };
  const auto define = [&](std::string_view name, size_t operands) {
    absl::StrAppend(&text, registers(1), " = ", name, " ");
    absl::StrAppend(&text, operands > 0 ? registers(operands) : absl::StrCat(take(1)[0]), "\n");
  };
  while (!words.empty()) {
    text += indent;
    switch (static_cast<driver::Op>(take(1)[0])) {
      case driver::Op::kConstant:
        define("constant", 0);
        break;
      case driver::Op::kSymbol:
        define("symbol", 0);
        break;
      case driver::Op::kBuffer:
        define("buffer", 0);
        break;
      case driver::Op::kMulAdd:
        define("muladd", 3);
        break;
      case driver::Op::kFloorDiv:
        define("floordiv", 2);
        break;
      case driver::Op::kMin:
        define("min", 2);
        break;
      case driver::Op::kMax:
        define("max", 2);
        break;
      case driver::Op::kLoad:
        define("load", 1);
        break;
      case driver::Op::kLoop:
        define("for", 2);
        PrintInstructions(take(take(1)[0]), routines, indent + "  ", text);
        break;
      case driver::Op::kRequire:
        absl::StrAppend(&text, "require ", registers(1));
        absl::StrAppend(&text, " >= 0 #", take(1)[0], "\n");
        break;
      case driver::Op::kCall: {
        const absl::Span<const int64_t> call = take(4);
        absl::StrAppend(&text, routines[call[0]], "(", registers(call[2]), "; ");
        absl::StrAppend(&text, registers(call[3]), ")\n");
      }
    }
  }
}

}  // namespace

DriverWriter::DriverWriter(int num_symbols, int first_free)
    : num_symbols_(num_symbols),
      next_symbol_(first_free),
      open_(1),
      depths_(driver::kFirstFreeRegister) {}

DriverWriter::Register DriverWriter::NewRegister(int depth) {
  depths_.push_back(depth);
  return std::ssize(depths_) - 1;
}

Dim DriverWriter::SymbolFor(Register value) {
  symbols_[next_symbol_] = value;
  return Dim::Symbol(next_symbol_++);
}

Dim DriverWriter::Buffer(int position) { return SymbolFor(Source(driver::Op::kBuffer, position)); }
Dim DriverWriter::Scratch() { return SymbolFor(driver::kScratchRegister); }
Dim DriverWriter::Name(const Dim& value) { return SymbolFor(Value(value)); }

void DriverWriter::Bind(int id, const Dim& value) {
  const Register found = Value(value);
  symbols_[id] = found;
}

DriverWriter::Register DriverWriter::Source(driver::Op op, int64_t word) {
  const auto [entry, is_new] = known_.try_emplace({Word(op), word});
  if (is_new) {
    entry->second = NewRegister(0);
    open_[0].insert(open_[0].end(), {Word(op), entry->second, word});
  }
  return entry->second;
}

// An open loop joins the code around it only as it closes, and so after what is hoisted from it.
DriverWriter::Register DriverWriter::Compute(driver::Op op, absl::Span<const Register> operands) {
  std::array<int64_t, 4> key = {Word(op)};
  std::ranges::copy(operands, key.begin() + 1);
  const auto [entry, is_new] = known_.try_emplace(key);
  if (!is_new) return entry->second;
  int depth = 0;
  for (const Register operand : operands) depth = std::max(depth, depths_[operand]);
  entry->second = NewRegister(depth);
  std::vector<int64_t>& code = open_[depth];
  code.insert(code.end(), {Word(op), entry->second});
  code.insert(code.end(), operands.begin(), operands.end());
  return entry->second;
}

DriverWriter::Register DriverWriter::Value(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) {
    if (atom.id < num_symbols_) return Source(driver::Op::kSymbol, atom.id);
    const auto found = symbols_.find(atom.id);
    CHECK(found != symbols_.end()) << "unbound symbol " << atom.id;
    return found->second;
  }
  const driver::Op op = atom.kind == Atom::Kind::kFloorDiv ? driver::Op::kFloorDiv
                        : atom.kind == Atom::Kind::kMin    ? driver::Op::kMin
                                                           : driver::Op::kMax;
  return Compute(op, {Value(atom.left), Value(atom.right)});
}

// Factors and terms are taken from the outermost loop inwards, so that partial results are hoisted.
DriverWriter::Register DriverWriter::Value(const Dim& dim) {
  if (dim.symbol()) return Value(*dim.terms()[0].atoms[0]);
  const auto depth = [&](Register r) { return depths_[r]; };
  absl::InlinedVector<std::pair<Register, Register>, 8> products;
  for (const Term& term : dim.terms()) {
    absl::InlinedVector<Register, 4> factors;
    if (term.coefficient != 1 || term.atoms.size() == 1)
      factors.push_back(Constant(term.coefficient));
    for (const AtomPtr& atom : term.atoms) factors.push_back(Value(*atom));
    std::ranges::sort(factors, {}, [&](Register r) { return std::pair(depth(r), r); });
    Register outer = factors[0];
    for (size_t i = 1; i + 1 < factors.size(); ++i)
      outer = Compute(driver::Op::kMulAdd, {outer, factors[i], Constant(0)});
    products.emplace_back(outer, factors.back());
  }
  std::ranges::sort(products, {}, [&](const auto& p) { return std::pair(depth(p.second), p); });
  Register sum = Constant(dim.constant());
  for (const auto& [outer, inner] : products) {
    const bool is_copy = outer == Constant(1) && sum == Constant(0);
    sum = is_copy ? inner : Compute(driver::Op::kMulAdd, {outer, inner, sum});
  }
  return sum;
}

void DriverWriter::Loop(Register begin, Register end, absl::FunctionRef<void(const Dim&)> body) {
  const Register counter = NewRegister(static_cast<int>(open_.size()));
  open_.emplace_back();
  body(SymbolFor(counter));
  const std::vector<int64_t> inner = std::move(open_.back());
  open_.pop_back();
  std::vector<int64_t>& code = open_.back();
  code.insert(code.end(), {Word(driver::Op::kLoop), counter, begin, end, std::ssize(inner)});
  code.insert(code.end(), inner.begin(), inner.end());
}

void DriverWriter::ForEachTask(absl::FunctionRef<void(const Dim&)> body) {
  Loop(driver::kBeginRegister, driver::kEndRegister, body);
}

void DriverWriter::Loop(const Dim& count, absl::FunctionRef<void(const Dim&)> body) {
  if (count == 0) return;
  if (count == 1) return body(0);
  const Register end = Value(count);
  Loop(Constant(0), end, body);
}

Dim DriverWriter::Load(const Dim& address) {
  const Register source = Value(address);
  const Register value = NewRegister(static_cast<int>(open_.size()) - 1);
  open_.back().insert(open_.back().end(), {Word(driver::Op::kLoad), value, source});
  return SymbolFor(value);
}

void DriverWriter::Require(const Dim& slack, int check) {
  const Register value = Value(slack);
  open_.back().insert(open_.back().end(), {Word(driver::Op::kRequire), value, check});
}

void DriverWriter::Call(int routine, int first_check, const Shape& buffers,
                        const Shape& parameters) {
  std::vector<int64_t> words = {Word(driver::Op::kCall), routine, first_check, std::ssize(buffers),
                                std::ssize(parameters)};
  for (const Dim& buffer : buffers) words.push_back(Value(buffer));
  for (const Dim& parameter : parameters) words.push_back(Value(parameter));
  open_.back().insert(open_.back().end(), words.begin(), words.end());
}

std::vector<int64_t> DriverWriter::Finish() && {
  open_[0].insert(open_[0].begin(), std::ssize(depths_));
  return std::move(open_[0]);
}

std::string PrintDriver(absl::Span<const int64_t> words, absl::Span<const std::string> routines) {
  std::string text;
  PrintInstructions(words.subspan(1), routines, "  ", text);
  return text;
}

}  // namespace clusterjit::compiler
