#ifndef CLUSTERJIT_FRONTEND_LOADING_TEXT_MODEL_H_
#define CLUSTERJIT_FRONTEND_LOADING_TEXT_MODEL_H_

#include <string>

#include "absl/status/statusor.h"
#include "frontend/loading/model.h"

namespace clusterjit {

// Loads a model in ONNX's text syntax. Without a header, it has IR version 10 and opset 20.
absl::StatusOr<Model> LoadModelText(const std::string& text, const OpTable& table);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_LOADING_TEXT_MODEL_H_
