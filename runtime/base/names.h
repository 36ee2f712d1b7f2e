#ifndef CLUSTERJIT_RUNTIME_BASE_NAMES_H_
#define CLUSTERJIT_RUNTIME_BASE_NAMES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "ir/graph.h"
#include "ir/status.h"

// Wording that the runtime's messages share.
namespace clusterjit {

// InvalidArgument: "unknown `what` 'name'", with the nearest of `known` or a list of them.
absl::Status UnknownName(std::string_view what, std::string_view name,
                         const std::vector<std::string>& known);

// For example "node 'add_1' (Add)", or "cluster 'cluster_0'".
std::string Describe(const Node& node);

// `text`, escaped if it is not UTF-8. A model's names may be any bytes, but a message's may not.
std::string AsUtf8(std::string_view text);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_BASE_NAMES_H_
