#include "frontend/ops/op_table.h"

namespace clusterjit {

void OpTable::Add(OpDefinition definition) {
  std::pair key(definition.domain, definition.name);
  definitions_.insert_or_assign(std::move(key), std::move(definition));
}

const OpDefinition* OpTable::Find(std::string_view domain, std::string_view name) const {
  const auto found = definitions_.find({std::string(domain), std::string(name)});
  return found == definitions_.end() ? nullptr : &found->second;
}

std::vector<const OpDefinition*> OpTable::All() const {
  std::vector<const OpDefinition*> all;
  all.reserve(definitions_.size());
  for (const auto& [key, definition] : definitions_) all.push_back(&definition);
  return all;
}

}  // namespace clusterjit
