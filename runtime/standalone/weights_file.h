#ifndef CLUSTERJIT_RUNTIME_STANDALONE_WEIGHTS_FILE_H_
#define CLUSTERJIT_RUNTIME_STANDALONE_WEIGHTS_FILE_H_

#include <cstddef>

#include "runtime/standalone/message.h"
#include "runtime/standalone/model_image.h"

namespace clusterjit::standalone {

// A mapped file of weights.
class WeightsFile {
 public:
  WeightsFile() = default;
  WeightsFile(const WeightsFile&) = delete;
  WeightsFile& operator=(const WeightsFile&) = delete;
  ~WeightsFile();

  // Checks that it is the model's, by its header and size. Without a `path`, it looks for `name`
  // beside this code's own file.
  bool Open(const char* path, const char* name, const ModelImage& model, Message& message);

  const std::byte* data() const { return static_cast<const std::byte*>(mapping_); }

 private:
  bool Map(int descriptor, const char* path, const ModelImage& model, Message& message);

  void* mapping_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace clusterjit::standalone

#endif  // CLUSTERJIT_RUNTIME_STANDALONE_WEIGHTS_FILE_H_
