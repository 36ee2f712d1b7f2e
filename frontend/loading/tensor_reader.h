#ifndef CLUSTERJIT_FRONTEND_LOADING_TENSOR_READER_H_
#define CLUSTERJIT_FRONTEND_LOADING_TENSOR_READER_H_

#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/loading/model_files.h"
#include "ir/tensor.h"

namespace onnx {
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace clusterjit {

// Decodes the tensors of one model. Large ones refer to the model's bytes, unread, wherever their
// encoding is their layout in memory.
class TensorReader {
 public:
  // `raw_data` is what SplitOffRawData took out of the bytes that `owner` keeps alive.
  explicit TensorReader(ModelFiles& files, std::vector<std::string_view> raw_data = {},
                        std::shared_ptr<const void> owner = nullptr)
      : files_(files), raw_data_(std::move(raw_data)), owner_(std::move(owner)) {}

  absl::StatusOr<Tensor> Read(const onnx::TensorProto& proto);
  absl::StatusOr<Tensor> Read(const onnx::SparseTensorProto& proto);

 private:
  // Null if the elements are in a typed field. Bytes without an owner belong to `proto`.
  absl::StatusOr<std::optional<SharedBytes>> FindBytes(const onnx::TensorProto& proto,
                                                       size_t expected_size);

  ModelFiles& files_;
  std::vector<std::string_view> raw_data_;
  std::shared_ptr<const void> owner_;
  int64_t dense_bytes_ = 0;  // Made from sparse tensors.
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_LOADING_TENSOR_READER_H_
