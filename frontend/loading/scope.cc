#include "frontend/loading/scope.h"

#include "frontend/errors.h"

namespace clusterjit {

absl::Status Scope::Define(std::string_view name, ValueId id) {
  if (name.empty() || values.emplace(name, id).second) return absl::OkStatus();
  return InvalidModel("'", name, "' is defined more than once");
}

absl::StatusOr<ValueId> Scope::Find(std::string_view name) const {
  if (name.empty()) return kNoValue;
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
    const auto found = scope->values.find(name);
    if (found != scope->values.end()) return target.Take(scope->target, found->second);
  }
  return InvalidModel("'", name, "' is not an input, an initializer or the output of a node");
}

ValueId Scope::AddValue(std::string_view name) {
  if (name.empty()) return kNoValue;
  const auto declared = declared_types.find(name);
  return target.Add({absl::StrCat(prefix, name),
                     declared == declared_types.end() ? ValueType() : declared->second});
}

}  // namespace clusterjit
