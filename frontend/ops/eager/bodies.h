#ifndef CLUSTERJIT_FRONTEND_OPS_EAGER_BODIES_H_
#define CLUSTERJIT_FRONTEND_OPS_EAGER_BODIES_H_

#include <string_view>
#include <vector>

#include "frontend/ops/op_context.h"

// Running and describing the graph in a node's attribute.
namespace clusterjit {

// Fails unless the body takes as many inputs as `arguments` has, and gives `results` outputs.
absl::StatusOr<std::vector<Datum>> RunBody(EagerContext& c, std::string_view attribute,
                                           std::vector<Datum> arguments, int64_t results);

// Unknown if the body has no such input or output.
ValueType BodyInputType(const Node& node, std::string_view attribute, int64_t position);
ValueType BodyOutputType(const Node& node, std::string_view attribute, int64_t position);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_EAGER_BODIES_H_
