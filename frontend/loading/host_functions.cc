#include "frontend/loading/host_functions.h"

#include <exception>

#include "absl/status/status_macros.h"
#include "absl/strings/str_replace.h"
#include "frontend/errors.h"
#include "onnx/defs/parser.h"

namespace clusterjit {
namespace {

absl::Status Parse(const std::string& definition, onnx::FunctionProto& function) {
  if (function.ParseFromString(definition) && function.node_size() > 0) return absl::OkStatus();
  function.Clear();
  std::string error;
  try {
    onnx::OnnxParser parser(definition.c_str());
    const auto status = parser.Parse(function);
    if (status.IsOK() && parser.EndOfInput()) return absl::OkStatus();
    error = status.IsOK() ? "there is text after its end" : status.ErrorMessage();
  } catch (const std::exception& exception) {
    error = exception.what();
  }
  return InvalidModel("its decomposition is not an ONNX function: ",
                      absl::StrReplaceAll(error, {{"\n", " "}}));
}

}  // namespace

absl::StatusOr<std::string> SerializeAsFunction(const std::string& domain, const std::string& name,
                                                const std::string& definition) {
  onnx::FunctionProto function;
  ABSL_RETURN_IF_ERROR(Parse(definition, function));
  function.set_domain(domain);
  function.set_name(name);
  function.clear_overload();
  return function.SerializeAsString();
}

}  // namespace clusterjit
