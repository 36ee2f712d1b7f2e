#include "frontend/ops/ml/model.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "frontend/ops/shared/choice.h"
#include "frontend/ops/shared/key_index.h"

namespace clusterjit::ml {
namespace {

bool IsClassifier(const Node& node) { return node.op.ends_with("Classifier"); }

// Only the newest op gives scores of its input's type.
DType ScoreType(const Node& node, DType input) {
  return node.op == "TreeEnsemble" ? input : DType::kF32;
}

// The standard normal distribution's quantile, by Newton's method on the log of its lower tail.
double Probit(double probability) {
  if (probability > 0.5) return -Probit(1 - probability);
  if (probability == 0) return -INFINITY;
  double x = -std::sqrt(-2 * std::log(2 * probability));
  for (int step = 0; step < 8; ++step) {
    const double tail = std::erfc(-x / std::numbers::sqrt2) / 2;
    const double density = std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
    x -= std::log(tail / probability) * tail / density;
  }
  return x;
}

void Softmax(absl::Span<double> scores, bool keeps_zeros) {
  const double largest = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) {
    score = keeps_zeros && std::abs(score) <= 1e-7 ? 0 : std::exp(score - largest);
    total += score;
  }
  if (total == 0) return;
  for (double& score : scores) score /= total;
}

void Apply(Transform transform, absl::Span<double> scores) {
  if (transform == Transform::kNone) return;
  if (transform == Transform::kSoftmax || transform == Transform::kSoftmaxZero) {
    Softmax(scores, transform == Transform::kSoftmaxZero);
    return;
  }
  for (double& score : scores) {
    score = transform == Transform::kLogistic ? 1 / (1 + std::exp(-score)) : Probit(score);
  }
}

void ReadFeatures(const Tensor& x, int64_t offset, const Rows& rows) {
  const int64_t count = rows.count * rows.width;
  if (x.dtype() == DType::kF32) {
    std::copy_n(x.data<float>() + offset, count, rows.values);
    return;
  }
  for (int64_t i = 0; i < count; ++i) rows.values[i] = x.DoubleAt(offset + i);
}

absl::StatusOr<Tensor> Narrow(const Tensor& scores, DType dtype) {
  const auto* next = scores.data<double>();
  if (dtype != DType::kF32)
    return TensorFromDoubles(dtype, scores.shape(), [&] { return *next++; });
  ABSL_ASSIGN_OR_RETURN(Tensor floats, Tensor::Allocate(dtype, scores.shape()));
  std::copy_n(next, scores.size(), floats.mutable_data<float>());
  return floats;
}

ValueTypes OutputTypes(const Node& node, const ValueTypes& in) {
  const ValueType scores = TensorType(ScoreType(node, in[0].dtype), {-1, -1});
  if (!IsClassifier(node)) return {scores};
  return {TensorType(ClassLabels(NodeView(node)).dtype(), {-1}), scores};
}

}  // namespace

absl::Status Model::ReadCommonAttributes(const NodeView& c) {
  int64_t transform = 0;
  if (c.node().op == "TreeEnsemble") {
    transform = c.Int("post_transform", 0);
    CLUSTERJIT_REQUIRE(transform >= 0 && transform <= static_cast<int>(Transform::kProbit),
                       "unknown post_transform ", transform);
  } else {
    ABSL_ASSIGN_OR_RETURN(transform,
                          FindChoice("post_transform", c.String("post_transform", "NONE"),
                                     {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
  }
  transform_ = static_cast<Transform>(transform);
  labels_ = ClassLabels(c);
  CLUSTERJIT_REQUIRE(labels_.present() || !IsClassifier(c.node()), "the class labels are missing");
  return absl::OkStatus();
}

absl::Status Model::Run(EagerContext& c) const {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, ExpectNumbers(c.input(0), "the input"));
  CLUSTERJIT_REQUIRE(x.rank() == 1 || x.rank() == 2, "the input must be [N,F] or [F], not ",
                     x.TypeString());
  const int64_t count = x.rank() == 2 ? x.shape()[0] : 1;
  const int64_t width = x.shape().back();
  CLUSTERJIT_REQUIRE(width == num_features_ || (allows_more_features_ && width > num_features_),
                     "the model reads ", num_features_, " features, but the input is ",
                     x.TypeString());
  ABSL_ASSIGN_OR_RETURN(Tensor scores, ZeroTensor(DType::kF64, {count, num_scores_}));
  const Rows all_scores{count, num_scores_, scores.mutable_data<double>()};
  Extents classes(count, -1);
  const auto score_blocks = [&](int64_t begin, int64_t end) {
    std::vector<double> block(std::min(count, kBlockRows) * width);
    for (int64_t first = begin * kBlockRows; first < end * kBlockRows; first += kBlockRows) {
      const Rows features{std::min(kBlockRows, count - first), width, block.data()};
      ReadFeatures(x, first * width, features);
      Predict(features, {features.count, num_scores_, all_scores[first].data()}, &classes[first]);
      for (int64_t row = first; row < first + features.count; ++row) {
        const absl::Span<double> values = all_scores[row];
        if (labels_.present() && classes[row] < 0)
          classes[row] = std::ranges::max_element(values) - values.begin();
        Apply(transform_, values);
      }
    }
  };
  ABSL_RETURN_IF_ERROR(c.ParallelFor((count + kBlockRows - 1) / kBlockRows,
                                     count * (cycles_per_row_ + width * num_scores_),
                                     score_blocks));
  if (labels_.present())
    ABSL_RETURN_IF_ERROR(SetTensorOutput(c, 0, TakePositions(labels_, 0, classes)));
  return SetTensorOutput(c, labels_.present() ? 1 : 0,
                         Narrow(scores, ScoreType(c.node(), x.dtype())));
}

OpDefinition DefineModel(const char* name, ModelReader read) {
  return {.name = name,
          .domain = kDomain,
          .eager = [read](EagerContext& c) -> absl::Status {
            ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Model> model, NodeState(c, read));
            return model->Run(c);
          },
          .eager_types = OutputTypes};
}

std::vector<double> NumbersAttribute(const NodeView& c, std::string_view name) {
  const Tensor list = ListAttribute(c, {name, absl::StrCat(name, "_as_tensor")});
  std::vector<double> numbers(IsNumeric(list.dtype()) ? list.size() : 0);
  for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = list.DoubleAt(i);
  return numbers;
}

Tensor ClassLabels(const NodeView& c) {
  return ListAttribute(c, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"});
}

}  // namespace clusterjit::ml
