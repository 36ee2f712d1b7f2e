#include "compiler/executable/kernel_identity.h"

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

namespace clusterjit::compiler {
namespace {

// Each struct is taken apart by a structured binding, which stops compiling when a field is added.
// Every list starts with its length, so different values cannot run together.
class IdentityWriter {
 public:
  explicit IdentityWriter(const KernelCode& code) : first_variable_(code.first_variable) {
    const auto& [tiles, stages, num_arguments, scratch_offsets, first_variable, end_variable] =
        code;
    AddAll(tiles, stages, num_arguments, scratch_offsets, end_variable - first_variable);
  }

  std::string bytes() && { return std::move(bytes_); }

 private:
  struct SymbolId {
    int id;
  };

  template <typename... Fields>
  void AddAll(const Fields&... fields) {
    (Add(fields), ...);
  }

  template <typename T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void Add(T number) {
    bytes_.append(reinterpret_cast<const char*>(&number), sizeof(number));
  }

  template <typename List>
    requires requires(const List& list) { list.size(); }
  void Add(const List& list) {
    Add(static_cast<uint32_t>(list.size()));
    for (const auto& item : list) Add(item);
  }

  template <typename T>
  void Add(const std::optional<T>& value) {
    Add(value.has_value());
    if (value) Add(*value);
  }

  void Add(SymbolId symbol) {
    const bool is_variable = symbol.id >= first_variable_;
    AddAll(is_variable, is_variable ? symbol.id - first_variable_ : symbol.id);
  }

  void Add(const Dim& dim) { AddAll(dim.constant(), dim.terms()); }

  void Add(const Term& term) {
    const auto& [coefficient, atoms] = term;
    AddAll(coefficient, atoms);
  }

  // Unlike Dim's equality, this tells a symbol's bounds apart: the emitter simplifies by them.
  void Add(const AtomPtr& atom) {
    const auto& [kind, id, nonnegative, extent, left, right] = *atom;
    AddAll(kind, SymbolId{id}, nonnegative, extent, left, right);
  }

  void Add(const Var& var) {
    const auto& [id, extent, possible_extents] = var;
    AddAll(SymbolId{id}, extent, possible_extents);
  }

  void Add(const Access& access) {
    const auto& [buffer, index, is_linear] = access;
    AddAll(buffer, index, is_linear);
  }

  void Add(const Expr& expr) {
    const auto& [kind, dtype, op, operands, access, dim, bits, number, may_fuse] = expr;
    AddAll(kind, dtype, op, operands, access, dim, bits, may_fuse);
    if (kind == Expr::Kind::kLookup) {
      Add(SymbolId{number});
    } else {
      Add(number);
    }
  }

  void Add(const Store& store) {
    const auto& [access, value, merge] = store;
    AddAll(access, value, merge);
  }

  void Add(const Contraction& contraction) {
    const auto& [lhs, rhs, decoded, saturates, column, row, lanes, vectors, rows, is_packed,
                 prefetches, copies_panels, in_groups, code_bits, block, resumes] = contraction;
    AddAll(lhs, rhs, decoded, saturates, SymbolId{column}, SymbolId{row}, lanes, vectors, rows,
           is_packed, prefetches, copies_panels, in_groups, code_bits, block, resumes);
  }

  void Add(const Requirement& requirement) {
    const auto& [slack, origin] = requirement;
    AddAll(slack, origin);
  }

  void Add(const Stage& stage) {
    const auto& [kind, parallel, reduced, exprs, reducer, reduced_value, inner_stores, stores,
                 prefetches, contraction, requirements, trips, is_ordered, is_constant, is_isolated,
                 copies_alias, group, origins, vector_var, lanes, unroll, jam_var, jam, workspace] =
        stage;
    AddAll(kind, parallel, reduced, exprs, reducer, reduced_value, inner_stores, stores, prefetches,
           contraction, requirements, trips, is_ordered, is_constant, is_isolated, copies_alias,
           group, origins, SymbolId{vector_var}, lanes, unroll, SymbolId{jam_var}, jam, workspace);
  }

  const int first_variable_;
  std::string bytes_;
};

}  // namespace

std::string IdentityOf(const KernelCode& code) { return IdentityWriter(code).bytes(); }

std::string NamePrefixOf(const KernelCode& code) {
  std::string name = "clusterjit_";
  for (const Stage& stage : code.stages) {
    if (stage.steers_kernel()) return "clusterjit_attention_";
    const bool across_lanes = !stage.reduced.empty() && stage.reduced.back().id == stage.vector_var;
    name += stage.contraction                  ? "contraction_"
            : stage.kind == Stage::Kind::kSort ? "sort_"
            : stage.is_ordered                 ? "ordered_"
            : stage.reduced.empty()            ? "map_"
            : across_lanes                     ? "row_"
                                               : "window_";
  }
  return name;
}

}  // namespace clusterjit::compiler
