#ifndef CLUSTERJIT_HOSTS_ORT_API_H_
#define CLUSTERJIT_HOSTS_ORT_API_H_

#include <exception>
#include <string>

#include "absl/status/status.h"

#define ORT_API_MANUAL_INIT
#include "onnxruntime_cxx_api.h"

// ONNX Runtime's C++ wrappers, which throw, and the way back to its C interface, which must not.
namespace clusterjit::ort {

inline constexpr char kProviderName[] = "ClusterjitExecutionProvider";

inline OrtStatus* ToOrtStatus(const absl::Status& status) {
  if (status.ok()) return nullptr;
  const bool is_callers = absl::IsInvalidArgument(status) || absl::IsOutOfRange(status);
  const std::string message = "clusterjit: " + std::string(status.message());
  return Ort::GetApi().CreateStatus(is_callers ? ORT_INVALID_ARGUMENT : ORT_FAIL, message.c_str());
}

// Runs `work`, which returns an absl::Status, on behalf of ONNX Runtime.
template <typename Work>
OrtStatus* Guarded(Work work) noexcept {
  try {
    return ToOrtStatus(work());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace clusterjit::ort

#endif  // CLUSTERJIT_HOSTS_ORT_API_H_
