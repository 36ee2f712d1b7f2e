#ifndef CLUSTERJIT_COMPILER_GENERAL_DRIVER_WRITER_H_
#define CLUSTERJIT_COMPILER_GENERAL_DRIVER_WRITER_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "compiler/target/driver_abi.h"
#include "ir/dim.h"

namespace clusterjit::compiler {

// Writes a driver from Dims. Each value is computed once, in the outermost loop that decides it.
class DriverWriter {
 public:
  // Ids below `num_symbols` are the executable's symbols. The writer's own start at `first_free`.
  DriverWriter(int num_symbols, int first_free);

  // Addresses, in bytes.
  Dim Buffer(int position);
  Dim Scratch();

  // A new symbol for a non-negative `value`, which hides its form.
  Dim Name(const Dim& value);
  void Bind(int id, const Dim& value);

  void ForEachTask(absl::FunctionRef<void(const Dim&)> body);
  // Over [0, count).
  void Loop(const Dim& count, absl::FunctionRef<void(const Dim&)> body);
  // The non-negative int64 that is at `address` by now.
  Dim Load(const Dim& address);
  void Require(const Dim& slack, int check);
  void Call(int routine, int first_check, const Shape& buffers, const Shape& parameters);

  std::vector<int64_t> Finish() &&;

 private:
  using Register = int64_t;

  Register Value(const Dim& dim);
  Register Value(const Atom& atom);
  Register Constant(int64_t value) { return Source(driver::Op::kConstant, value); }
  Register Source(driver::Op op, int64_t word);
  Register Compute(driver::Op op, absl::Span<const Register> operands);
  Register NewRegister(int depth);
  Dim SymbolFor(Register value);
  void Loop(Register begin, Register end, absl::FunctionRef<void(const Dim&)> body);

  const int num_symbols_;
  int next_symbol_;
  std::vector<std::vector<int64_t>> open_;  // The code outside all loops, then each open loop's.
  std::vector<int> depths_;                 // Of each register.
  absl::flat_hash_map<int, Register> symbols_;
  absl::flat_hash_map<std::array<int64_t, 4>, Register> known_;
};

// `routines` are their names.
std::string PrintDriver(absl::Span<const int64_t> words, absl::Span<const std::string> routines);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_GENERAL_DRIVER_WRITER_H_
