#include "runtime/graph/numerics.h"

#include <cmath>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "runtime/base/names.h"

namespace clusterjit {
namespace {

// For example "a NaN at element 3".
std::optional<std::string> FindNonFinite(const Datum& value) {
  const Tensor* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr || !IsFloat(tensor->dtype())) return std::nullopt;
  for (int64_t i = 0; i < tensor->size(); ++i) {
    const double element = tensor->DoubleAt(i);
    if (std::isfinite(element)) continue;
    return absl::StrCat(std::isnan(element) ? "a NaN" : "an infinity", " at element ", i);
  }
  return std::nullopt;
}

}  // namespace

absl::Status CheckNumerics(const Graph& graph, const Node& node,
                           absl::Span<const Datum* const> inputs, absl::Span<const Datum> outputs) {
  for (size_t o = 0; o < outputs.size(); ++o) {
    if (node.outputs[o] == kNoValue) continue;
    const std::optional<std::string> made = FindNonFinite(outputs[o]);
    if (!made) continue;
    std::string message = absl::StrCat(Describe(node), " made ", *made, " of '",
                                       graph.values[node.outputs[o]].name, "'");
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (const std::optional<std::string> given = FindNonFinite(*inputs[i])) {
        absl::StrAppend(&message, "; its input '", graph.values[node.inputs[i]].name,
                        "' already had ", *given);
        break;
      }
    }
    return absl::FailedPreconditionError(message);
  }
  return absl::OkStatus();
}

}  // namespace clusterjit
