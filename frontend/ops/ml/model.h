#ifndef CLUSTERJIT_FRONTEND_OPS_ML_MODEL_H_
#define CLUSTERJIT_FRONTEND_OPS_ML_MODEL_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/eager_tensors.h"

// What the classifiers and regressors of ai.onnx.ml share. Each turns rows of features into rows of
// scores, in float64.
namespace clusterjit::ml {

inline constexpr char kDomain[] = "ai.onnx.ml";

// Numbered as TreeEnsemble's attribute `post_transform` is.
enum class Transform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

// Rows are scored in blocks, whose features stay in the cache. Each is a task for a thread.
inline constexpr int64_t kBlockRows = 128;

struct Rows {
  int64_t count = 0;
  int64_t width = 0;
  double* values = nullptr;

  absl::Span<double> operator[](int64_t row) const {
    return {values + row * width, static_cast<size_t>(width)};
  }
};

class Model {
 public:
  virtual ~Model() = default;

  // Fills `scores`, which starts as zeros. A classifier may set a row's class in `classes`; if it
  // leaves it at -1, the best score decides.
  virtual void Predict(const Rows& features, const Rows& scores, int64_t* classes) const = 0;

  // Sets the node's outputs from its input.
  absl::Status Run(EagerContext& c) const;

 protected:
  // Reads `transform_` and, for a classifier, `labels_`.
  absl::Status ReadCommonAttributes(const NodeView& c);

  int64_t num_features_ = 0;
  bool allows_more_features_ = false;
  int64_t num_scores_ = 0;
  int64_t cycles_per_row_ = 0;  // Roughly, beyond one for each pair of a feature and a score.
  Transform transform_ = Transform::kNone;
  Tensor labels_;
};

using ModelReader = absl::StatusOr<std::unique_ptr<Model>> (*)(const NodeView&);
// The table entry of a model that `read` parses once for each session.
OpDefinition DefineModel(const char* name, ModelReader read);

// A T on which `absl::Status Read(const NodeView&)` has succeeded.
template <typename T>
absl::StatusOr<std::unique_ptr<Model>> ReadModel(const NodeView& c) {
  auto model = std::make_unique<T>();
  ABSL_RETURN_IF_ERROR(model->Read(c));
  return model;
}

// The attribute `name`, or `name`_as_tensor, as numbers. Empty if the node has neither.
std::vector<double> NumbersAttribute(const NodeView& c, std::string_view name);
// A classifier's or ZipMap's labels. Absent if it has none.
Tensor ClassLabels(const NodeView& c);

}  // namespace clusterjit::ml

#endif  // CLUSTERJIT_FRONTEND_OPS_ML_MODEL_H_
