#include "frontend/ops/op_context.h"

#include <algorithm>
#include <variant>

namespace clusterjit {
namespace {

template <typename T>
T AttributeOr(const Node& node, std::string_view name, T fallback) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return fallback;
  const T* value = std::get_if<T>(&found->second);
  return value != nullptr ? *value : fallback;
}

Dim CountPerElement(const std::vector<Value>& values, int64_t count) {
  return values.empty() || !values[0] ? Dim(0) : Product(values[0].shape()) * count;
}

}  // namespace

bool NodeView::Has(std::string_view name) const { return node_.attributes.contains(name); }

int64_t NodeView::Int(std::string_view name, int64_t fallback) const {
  return AttributeOr(node_, name, fallback);
}

float NodeView::Float(std::string_view name, float fallback) const {
  return AttributeOr(node_, name, fallback);
}

std::string NodeView::String(std::string_view name, std::string_view fallback) const {
  return AttributeOr(node_, name, std::string(fallback));
}

std::vector<int64_t> NodeView::Ints(std::string_view name, std::vector<int64_t> fallback) const {
  return AttributeOr(node_, name, std::move(fallback));
}

std::vector<float> NodeView::Floats(std::string_view name, std::vector<float> fallback) const {
  return AttributeOr(node_, name, std::move(fallback));
}

std::vector<std::string> NodeView::Strings(std::string_view name) const {
  return AttributeOr(node_, name, std::vector<std::string>());
}

Tensor NodeView::TensorAttribute(std::string_view name) const {
  return AttributeOr(node_, name, Tensor());
}

absl::StatusOr<Tensor> EagerContext::TensorInput(int i) const {
  const Tensor* tensor = i < num_inputs() ? std::get_if<Tensor>(&input(i)) : nullptr;
  CLUSTERJIT_REQUIRE(tensor != nullptr, "input ", i, " must be a tensor");
  return *tensor;
}

absl::StatusOr<int64_t> NormalizeAxis(int64_t axis, int64_t rank) {
  CLUSTERJIT_REQUIRE(axis >= -rank && axis < rank, "axis ", axis, " is outside rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

absl::StatusOr<Axes> NormalizeAxes(Axes axes, int64_t rank) {
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    ABSL_ASSIGN_OR_RETURN(*axis, NormalizeAxis(*axis, rank));
    CLUSTERJIT_REQUIRE(std::find(axes.begin(), axis, *axis) == axis, "axis ", *axis,
                       " is given twice");
  }
  return axes;
}

std::function<Dim(const OpContext&)> PerOutputElement(int64_t count) {
  return [count](const OpContext& c) { return CountPerElement(c.outputs(), count); };
}

std::function<Dim(const OpContext&)> PerInputElement(int64_t count) {
  return [count](const OpContext& c) { return CountPerElement(c.inputs(), count); };
}

}  // namespace clusterjit
