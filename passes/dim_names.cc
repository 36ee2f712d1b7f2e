#include "passes/dim_names.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"

namespace clusterjit::passes {
namespace {

constexpr size_t kMaxExpressionLength = 200;

}  // namespace

Dim DimNames::AddSymbol(std::string name) {
  while (name.empty() || dims_.contains(name)) name = absl::StrCat("?", unnamed_++);
  const int64_t example = examples_.extent ? examples_.extent(name) : 1;
  if (is_concrete()) return dims_[name] = example;
  // An example of 1 would be broadcast away, and one of 0 would leave nothing.
  Dim symbol = env_.AddSymbol(example > 1 ? std::optional(example) : std::nullopt);
  symbol_names_.push_back(name);
  names_[symbol] = name;
  dims_[name] = symbol;
  return symbol;
}

Dim DimNames::ToDim(const DeclaredDim& declared) {
  if (declared.extent >= 0) return declared.extent;
  const auto found = dims_.find(declared.name);
  return found != dims_.end() ? found->second : AddSymbol(declared.name);
}

DeclaredDim DimNames::ToDeclared(const Dim& dim) {
  if (dim.is_constant()) return {dim.constant()};
  if (const auto found = names_.find(dim); found != names_.end()) return {.name = found->second};
  std::string name = dim.ToString([this](int id) { return symbol_names_[id]; });
  if (name.size() > kMaxExpressionLength) {
    const Dim fresh = Fresh();
    if (const std::optional<int> id = fresh.symbol()) abbreviated_.emplace(*id, dim);
    name = names_[fresh];
  }
  dims_.try_emplace(name, dim);
  names_[dim] = name;
  return {.name = std::move(name)};
}

std::map<std::string, int64_t> DimNames::GivenExtents() const {
  if (!examples_.is_given) return {};
  std::vector<int64_t> values;
  std::vector<bool> known;
  const auto is_decided = [&](const Dim& dim) {
    return std::ranges::all_of(dim.Symbols(), [&](int id) { return known[id]; });
  };
  for (const std::string& name : symbol_names_) {
    const auto meaning = abbreviated_.find(static_cast<int>(values.size()));
    const bool abbreviates = meaning != abbreviated_.end();
    known.push_back(abbreviates ? is_decided(meaning->second) : examples_.is_given(name));
    values.push_back(abbreviates ? meaning->second.Evaluate(values) : examples_.extent(name));
  }
  std::map<std::string, int64_t> extents;
  for (const auto& [name, dim] : dims_) {
    if (is_decided(dim)) extents[name] = dim.Evaluate(values);
  }
  return extents;
}

}  // namespace clusterjit::passes
