#ifndef CLUSTERJIT_RUNTIME_STANDALONE_MODEL_H_
#define CLUSTERJIT_RUNTIME_STANDALONE_MODEL_H_

#include <cstddef>
#include <span>

#include "runtime/core/allocation.h"
#include "runtime/core/heap.h"
#include "runtime/core/thread_pool.h"
#include "runtime/standalone/message.h"
#include "runtime/standalone/model_image.h"
#include "runtime/standalone/weights_file.h"

namespace clusterjit::standalone {

// What the exporter has linked in.
extern const ModelImage kModel asm(CLUSTERJIT_IMAGE_SYMBOL);
extern const KernelFunction kFunctions[] asm(CLUSTERJIT_FUNCTIONS_SYMBOL);
extern const std::byte kEmbeddedWeights[] asm(CLUSTERJIT_WEIGHTS_SYMBOL);

template <typename T>
std::span<const T> Read(List<T> list) {
  return core::Image(&kModel)[list];
}
inline const char* ReadText(Text text) { return core::Image(&kModel).Text(text); }

// For example "float32[2,3]".
void AppendType(int32_t dtype, std::span<const int64_t> shape, Message& message);

// What the runs of an open model share.
struct Model {
  bool Open(const clusterjit_aot_options& options, Message& message);

  const ModelImage::Level* level = nullptr;
  WeightsFile file;
  const std::byte* weights = nullptr;
  core::GuardPages guard_pages = core::GuardPages::kOff;
  core::Owned<core::ThreadPool> pool;
  core::WorkspacePool workspaces;
  core::WorkspacePool values;
};

}  // namespace clusterjit::standalone

#endif  // CLUSTERJIT_RUNTIME_STANDALONE_MODEL_H_
