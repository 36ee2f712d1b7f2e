#ifndef CLUSTERJIT_FRONTEND_MODEL_SOURCE_H_
#define CLUSTERJIT_FRONTEND_MODEL_SOURCE_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace clusterjit {

// Bytes that stay valid while `owner` lives.
struct SharedBytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
};

// A whole model, which needs no file.
struct ModelSource {
  SharedBytes model;
  std::map<std::string, SharedBytes> external_data;  // By the location that the model gives.
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_MODEL_SOURCE_H_
