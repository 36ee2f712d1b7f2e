#include "hosts/ort/differences.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "frontend/ops/op_context.h"

namespace clusterjit::ort {
namespace {

using Numbers = std::vector<double>;

// A node, with what is known of its values before a run.
class Subject : public NodeView {
 public:
  Subject(const Graph& graph, const Node& node) : NodeView(node), graph_(graph) {}

  bool has_input(int i) const { return i < num_inputs() && node().inputs[i] != kNoValue; }
  ValueType input(int i) const { return has_input(i) ? Info(node().inputs[i]).type : ValueType(); }
  ValueType output(int i) const {
    return wants_output(i) ? Info(node().outputs[i]).type : ValueType();
  }

  // Empty for an omitted input, and null for one that is not constant.
  std::optional<Numbers> Constant(int i) const {
    if (!has_input(i)) return Numbers();
    const Tensor& tensor = Info(node().inputs[i]).constant;
    if (!tensor.present()) return std::nullopt;
    Numbers numbers(tensor.size());
    for (int64_t at = 0; at < tensor.size(); ++at) numbers[at] = tensor.DoubleAt(at);
    return numbers;
  }

 private:
  const ValueInfo& Info(ValueId id) const { return graph_.values[id]; }

  const Graph& graph_;
};

// -1 if it is unknown.
int64_t ExtentOf(const ValueType& type, size_t axis) {
  return type.shape && axis < type.shape->size() ? (*type.shape)[axis].extent : -1;
}

bool HasScales(const Subject& s) { return !s.has_input(3) || s.Constant(3) == Numbers(); }

// Of each axis that may change. Null if some are unknown.
std::optional<Numbers> ResizeScales(const Subject& s) {
  if (s.Has("scales")) {
    const std::vector<float> scales = s.Floats("scales");
    return Numbers(scales.begin(), scales.end());
  }
  if (HasScales(s)) return s.Constant(s.node().op == "Upsample" || s.opset() < 11 ? 1 : 2);
  const ValueType x = s.input(0);
  const ValueType y = s.output(0);
  if (!x.shape || !y.shape || x.shape->size() != y.shape->size()) return std::nullopt;
  Numbers scales;
  for (size_t axis = 0; axis < x.shape->size(); ++axis) {
    const DeclaredDim& from = (*x.shape)[axis];
    const DeclaredDim& to = (*y.shape)[axis];
    if (!from.name.empty() && from.name == to.name) continue;
    if (from.extent <= 0 || to.extent <= 0) return std::nullopt;
    scales.push_back(static_cast<double>(to.extent) / static_cast<double>(from.extent));
  }
  return scales;
}

// ONNX Runtime computes positions in float32, and skips an axis whose extent does not change.
bool ResizesInexactly(const Subject& s) {
  const std::string transformation = s.String("coordinate_transformation_mode", "");
  const bool keeps_ratio = s.String("keep_aspect_ratio_policy", "stretch") != "stretch";
  if (transformation == "tf_crop_and_resize" || keeps_ratio) return true;
  if (!HasScales(s) && s.String("mode", "nearest") != "nearest") return false;
  const auto is_exact = [&](double scale) {
    int exponent = 0;
    return scale == std::floor(scale) ||
           (std::frexp(scale, &exponent) == 0.5 && transformation != "align_corners");
  };
  const std::optional<Numbers> scales = ResizeScales(s);
  return !scales || !std::ranges::all_of(*scales, is_exact);
}

bool PadsAutomatically(const Subject& s) {
  return absl::StartsWith(s.String("auto_pad", ""), "SAME");
}

// Whether automatic padding may come out as `-least` or less, because a stride exceeds the window.
bool PadsNegatively(const Subject& s, int64_t least) {
  if (!PadsAutomatically(s)) return false;
  const std::vector<int64_t> strides = s.Ints("strides");
  const std::vector<int64_t> sizes = s.Ints("kernel_shape");
  const ValueType filter = s.input(s.node().op == "QLinearConv" ? 3 : 1);
  for (size_t i = 0; i < strides.size(); ++i) {
    const int64_t size = i < sizes.size() ? sizes[i] : ExtentOf(filter, 2 + i);
    if (strides[i] > least && strides[i] - least >= size) return true;
  }
  return false;
}

bool CountsWindowsOtherwise(const Subject& s) {
  if (s.String("auto_pad", "") == "VALID") return s.Int("ceil_mode", 0) != 0;
  const auto dilates = [](int64_t dilation) { return dilation > 1; };
  return PadsAutomatically(s) && std::ranges::any_of(s.Ints("dilations"), dilates);
}

bool HasActivationWithOtherDefaults(const Subject& s) {
  return std::ranges::any_of(s.Strings("activations"), [](const std::string& given) {
    const std::string name = absl::AsciiStrToLower(given);
    return name == "affine" || name == "scaledtanh" || name == "thresholdedrelu";
  });
}

bool MayHold(const std::optional<Numbers>& numbers, double number) {
  return !numbers || absl::c_linear_search(*numbers, number);
}

bool SlicesBackToTheLargestEnd(const Subject& s) {
  const Numbers ends = s.Constant(2).value_or(Numbers());
  const Numbers steps = s.Constant(4).value_or(Numbers());
  for (size_t i = 0; i < std::min(ends.size(), steps.size()); ++i) {
    if (steps[i] < 0 && ends[i] >= std::numeric_limits<int32_t>::max()) return true;
  }
  return false;
}

struct Difference {
  std::string_view ops;  // Between spaces.
  bool (*applies)(const Subject&);
  std::string_view words;
};

constexpr Difference kDifferences[] = {
    {"AffineGrid",
     [](const Subject& s) {
       std::optional<Numbers> size = s.Constant(1);
       if (size && size->size() > 2) size->erase(size->begin(), size->begin() + 2);
       return s.Int("align_corners", 0) != 0 && MayHold(size, 1);
     },
     "it aligns the corners of an axis of one point otherwise"},
    {"Attention", [](const Subject& s) { return s.Int("is_causal", 0) != 0 && s.wants_output(3); },
     "its causal mask shows otherwise in qk_matmul_output"},
    {"Attention",
     [](const Subject& s) { return s.Int("is_causal", 0) != 0 && IsFloat(s.input(3).dtype); },
     "its causal mask is finite, so a float mask can outweigh it"},
    {"AveragePool LpPool MaxPool", CountsWindowsOtherwise,
     "with auto_pad, it ignores dilations and heeds ceil_mode"},
    {"AveragePool LpPool MaxPool Conv ConvInteger QLinearConv",
     [](const Subject& s) { return PadsNegatively(s, 2); },
     "with auto_pad, it shifts windows that are shorter than their stride"},
    {"ConvTranspose", [](const Subject& s) { return PadsNegatively(s, 1); },
     "with auto_pad, it gives a shorter output for a filter that is shorter than its stride"},
    {"Cast CastLike",
     [](const Subject& s) {
       const DType to = s.output(0).dtype;
       return IsFloat(s.input(0).dtype) && (IsUnsigned(to) || (IsSigned(to) && BitWidth(to) < 32));
     },
     "it wraps a float around a narrow or unsigned integer's range"},
    {"GRU LSTM RNN", HasActivationWithOtherDefaults,
     "its Affine, ScaledTanh and ThresholdedRelu have other defaults"},
    {"GRU LSTM RNN",
     [](const Subject& s) {
       return (s.has_input(5) || s.has_input(6)) && (s.wants_output(1) || s.wants_output(2)) &&
              MayHold(s.Constant(4), 0);
     },
     "it ends an empty sequence in zeros, and not in the initial state"},
    {"MeanVarianceNormalization", [](const Subject&) { return true; },
     "it adds no epsilon to the deviation"},
    {"OneHot", [](const Subject& s) { return s.opset() < 11; },
     "it counts negative indices from the end before opset 11 too"},
    {"QuantizeLinear", [](const Subject& s) { return IsHalf(s.input(0).dtype); },
     "it divides 16-bit floats in float32"},
    {"Resize Upsample",
     [](const Subject& s) {
       return IsInteger(s.input(0).dtype) && s.String("mode", "nearest") != "nearest";
     },
     "it truncates interpolated integers"},
    {"Resize Upsample", ResizesInexactly,
     "it may sample other positions unless the scales are known to be whole or powers of two"},
    {"Slice", SlicesBackToTheLargestEnd,
     "it takes the largest end of a backward slice as the start"},
    {"TopK", [](const Subject& s) { return s.Int("sorted", 1) == 0; },
     "it gives unsorted results in an order of its own"},
};

}  // namespace

std::string_view FindDifference(const Graph& graph, const Node& node) {
  if (!node.domain.empty()) return {};
  for (const auto& [ops, applies, words] : kDifferences) {
    if (!absl::StrContains(absl::StrCat(" ", ops, " "), absl::StrCat(" ", node.op, " "))) continue;
    if (applies(Subject(graph, node))) return words;
  }
  return {};
}

}  // namespace clusterjit::ort
