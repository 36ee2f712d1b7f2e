#ifndef CLUSTERJIT_FRONTEND_LOADING_HOST_FUNCTIONS_H_
#define CLUSTERJIT_FRONTEND_LOADING_HOST_FUNCTIONS_H_

#include <string>

#include "absl/status/statusor.h"

namespace clusterjit {

// A serialized FunctionProto that defines the op `domain`.`name`. `definition` is a function of any
// name, serialized or in ONNX's text syntax.
absl::StatusOr<std::string> SerializeAsFunction(const std::string& domain, const std::string& name,
                                                const std::string& definition);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_LOADING_HOST_FUNCTIONS_H_
