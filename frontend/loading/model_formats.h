#ifndef CLUSTERJIT_FRONTEND_LOADING_MODEL_FORMATS_H_
#define CLUSTERJIT_FRONTEND_LOADING_MODEL_FORMATS_H_

#include "absl/status/statusor.h"
#include "frontend/model_source.h"

namespace clusterjit {

// A serialized ModelProto, from that or from a model in JSON, protobuf's text format or ONNX's
// text syntax. The content decides, not a file's name. For the kinds of file that are often
// mistaken for a model, the error says what it is.
absl::StatusOr<SharedBytes> AsBinaryModel(const SharedBytes& bytes);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_LOADING_MODEL_FORMATS_H_
