#include "runtime/base/names.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "llvm/ADT/StringRef.h"
#include "utf8_validity.h"

namespace clusterjit {

absl::Status UnknownName(std::string_view what, std::string_view name,
                         const std::vector<std::string>& known) {
  constexpr size_t kMostListed = 12;
  std::string message = absl::StrCat("unknown ", what, " '", name, "'");
  if (known.empty()) return absl::InvalidArgumentError(absl::StrCat(message, "; there are none"));
  const std::string& nearest = *std::ranges::min_element(known, {}, [&](const std::string& other) {
    return llvm::StringRef(name).edit_distance_insensitive(other);
  });
  if (known.size() > 1 && known.size() <= kMostListed) {
    absl::StrAppend(&message, " (there are '", absl::StrJoin(known, "', '"), "')");
  }
  return absl::InvalidArgumentError(absl::StrCat(message, "; did you mean '", nearest, "'?"));
}

std::string Describe(const Node& node) {
  if (node.domain == kClusterDomain) return absl::StrCat("cluster '", node.name, "'");
  return absl::StrCat("node '", node.name, "' (", node.op, ")");
}

std::string AsUtf8(std::string_view text) {
  return utf8_range::IsStructurallyValid(text) ? std::string(text) : absl::CHexEscape(text);
}

}  // namespace clusterjit
