// Eager kernels that select elements, so that their output's shape depends on the data.

#include <algorithm>
#include <cmath>
#include <compare>
#include <numeric>

#include "frontend/ops/families.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/eager_tensors.h"
#include "frontend/ops/shared/key_index.h"

namespace clusterjit {
namespace {

Tensor IntVector(const Extents& values) {
  return Tensor::Of<int64_t>({std::ssize(values)}, values);
}

absl::StatusOr<Extents> NonZeroOffsets(const Tensor& x) {
  const bool is_string = x.dtype() == DType::kString;
  CLUSTERJIT_REQUIRE(is_string || IsNumeric(x.dtype()), "cannot test ", x.TypeString());
  Extents offsets;
  const auto collect = [&](const auto& is_set) {
    // No branch depends on an element.
    constexpr int64_t kBlock = 1024;
    for (int64_t first = 0; first < x.size(); first += kBlock) {
      size_t count = offsets.size();
      offsets.resize(count + kBlock);
      for (int64_t i = first, end = std::min(first + kBlock, x.size()); i < end; ++i) {
        offsets[count] = i;
        count += is_set(i) ? 1 : 0;
      }
      offsets.resize(count);
    }
  };
  if (is_string) {
    collect([&](int64_t i) { return !x.data<std::string>()[i].empty(); });
  } else if (ByteSize(x.dtype()) == 1) {
    collect([&](int64_t i) { return x.data<uint8_t>()[i] != 0; });
  } else {
    collect([&](int64_t i) { return x.DoubleAt(i) != 0; });
  }
  return offsets;
}

absl::Status RunNonZero(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, c.TensorInput(0));
  ABSL_ASSIGN_OR_RETURN(const Extents offsets, NonZeroOffsets(x));
  const int64_t count = std::ssize(offsets);
  ABSL_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(DType::kI64, {x.rank(), count}));
  for (int64_t i = 0; i < count; ++i) {
    int64_t rest = offsets[i];
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      result.mutable_data<int64_t>()[axis * count + i] = rest % x.shape()[axis];
      rest /= x.shape()[axis];
    }
  }
  return SetTensorOutput(c, 0, result);
}

// The first input and the attribute `axis`; without that attribute, the flattened input and 0.
absl::StatusOr<std::pair<Tensor, int64_t>> InputAndAxis(const EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, c.TensorInput(0));
  if (!c.Has("axis")) return std::pair(x.Reshaped({x.size()}), int64_t{0});
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", 0), x.rank()));
  return std::pair(x, axis);
}

// The type of the input of such an op, once some positions of the axis are taken.
ValueType SelectedType(const Node& node, const ValueType& input) {
  const NodeView view(node);
  if (!view.Has("axis")) return TensorType(input.dtype, {-1});
  ValueType type = TensorTypeLike(input.dtype, input);
  if (!type.shape) return type;
  const absl::StatusOr<int64_t> axis = NormalizeAxis(view.Int("axis", 0), std::ssize(*type.shape));
  if (axis.ok()) (*type.shape)[*axis] = {};
  return type;
}

absl::Status RunCompress(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN((const auto [x, axis]), InputAndAxis(c));
  ABSL_ASSIGN_OR_RETURN(const Tensor condition, c.TensorInput(1));
  CLUSTERJIT_REQUIRE(condition.dtype() == DType::kBool, "the condition must be of bool, not ",
                     condition.TypeString());
  ABSL_ASSIGN_OR_RETURN(Extents positions, NonZeroOffsets(condition));
  // ONNX Runtime ignores the rest of a longer condition.
  positions.erase(std::ranges::lower_bound(positions, x.shape()[axis]), positions.end());
  return SetTensorOutput(c, 0, TakePositions(x, axis, positions));
}

// Orders two elements of `x`. NaNs are equal to each other, and come last.
std::weak_ordering CompareElements(const Tensor& x, int64_t i, int64_t j) {
  if (x.dtype() == DType::kString) return x.data<std::string>()[i] <=> x.data<std::string>()[j];
  if (x.dtype() == DType::kU64) return x.data<uint64_t>()[i] <=> x.data<uint64_t>()[j];
  if (!IsFloat(x.dtype())) return x.IntAt(i) <=> x.IntAt(j);
  const double a = x.DoubleAt(i);
  const double b = x.DoubleAt(j);
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) <=> std::isnan(b);
  return std::weak_order(a, b);
}

// The positions of `axis`, in groups whose slices are equal. Both are in ascending order.
std::vector<Extents> GroupEqualSlices(const Tensor& x, int64_t axis) {
  const int64_t extent = x.shape()[axis];
  const int64_t inner =
      std::reduce(x.shape().begin() + axis + 1, x.shape().end(), int64_t{1}, std::multiplies<>());
  const auto less = [&](int64_t a, int64_t b) {
    for (int64_t base = 0; base < x.size(); base += extent * inner) {
      for (int64_t i = base; i < base + inner; ++i) {
        const std::weak_ordering order = CompareElements(x, i + a * inner, i + b * inner);
        if (order != 0) return order < 0;
      }
    }
    return false;
  };
  // Single elements are grouped by hashing, so that only the distinct ones are sorted.
  if (extent > 0 && x.size() == extent) {
    const Extents last_equal = *KeyIndex::Of(x)->Find(x);
    std::vector<Extents> groups(extent);
    for (int64_t i = 0; i < extent; ++i) groups[last_equal[i]].push_back(i);
    std::erase_if(groups, [](const Extents& group) { return group.empty(); });
    std::ranges::sort(groups, less, [](const Extents& group) { return group[0]; });
    return groups;
  }
  Extents order(extent);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, less);
  std::vector<Extents> groups;
  for (int64_t position : order) {
    if (groups.empty() || less(groups.back()[0], position)) groups.emplace_back();
    groups.back().push_back(position);
  }
  return groups;
}

absl::Status RunUnique(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN((const auto [x, axis]), InputAndAxis(c));
  CLUSTERJIT_REQUIRE(
      x.dtype() == DType::kString || (IsNumeric(x.dtype()) && !IsStorageOnly(x.dtype())),
      "cannot compare ", x.TypeString());
  ABSL_ASSIGN_OR_RETURN(Tensor inverse, Tensor::Allocate(DType::kI64, {x.shape()[axis]}));
  std::vector<Extents> groups = GroupEqualSlices(x, axis);
  if (c.Int("sorted", 1) == 0) std::ranges::sort(groups);
  Extents firsts;
  Extents counts;
  for (const Extents& group : groups) {
    for (int64_t position : group) inverse.mutable_data<int64_t>()[position] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  c.SetOutput(1, IntVector(firsts));
  c.SetOutput(2, inverse);
  c.SetOutput(3, IntVector(counts));
  return SetTensorOutput(c, 0, TakePositions(x, axis, firsts));
}

struct Box {
  float top, left, bottom, right;

  static Box From(const float* v, bool centered) {
    if (centered) return {v[1] - v[3] / 2, v[0] - v[2] / 2, v[1] + v[3] / 2, v[0] + v[2] / 2};
    return {std::min(v[0], v[2]), std::min(v[1], v[3]), std::max(v[0], v[2]), std::max(v[1], v[3])};
  }
  float Area() const { return std::max(bottom - top, 0.0F) * std::max(right - left, 0.0F); }
  float IntersectionOverUnion(const Box& other) const {
    const float shared = Box{std::max(top, other.top), std::max(left, other.left),
                             std::min(bottom, other.bottom), std::min(right, other.right)}
                             .Area();
    return shared > 0 ? shared / (Area() + other.Area() - shared) : 0;
  }
};

struct Suppression {
  int64_t limit = 0;
  float overlap = 0;
  std::optional<float> min_score;

  // The boxes to keep for one class, best first.
  Extents Keep(const std::vector<Box>& boxes, const float* scores) const {
    Extents candidates;
    for (int64_t i = 0; i < std::ssize(boxes); ++i) {
      if (min_score ? scores[i] > *min_score : !std::isnan(scores[i])) candidates.push_back(i);
    }
    std::ranges::stable_sort(candidates,
                             [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
    Extents kept;
    for (int64_t candidate : candidates) {
      if (std::ssize(kept) >= limit) break;
      const auto overlaps = [&](int64_t other) {
        return boxes[candidate].IntersectionOverUnion(boxes[other]) > overlap;
      };
      if (std::ranges::none_of(kept, overlaps)) kept.push_back(candidate);
    }
    return kept;
  }
};

absl::StatusOr<Suppression> ReadSuppression(const EagerContext& c) {
  Suppression rule;
  if (HasInput(c, 2)) {
    ABSL_ASSIGN_OR_RETURN(const Tensor limit, ExpectOneNumber(c.input(2), "the box limit"));
    rule.limit = limit.IntAt(0);
  }
  if (HasInput(c, 3)) {
    ABSL_ASSIGN_OR_RETURN(const Tensor overlap, ExpectOneNumber(c.input(3), "iou_threshold"));
    rule.overlap = static_cast<float>(overlap.DoubleAt(0));
    CLUSTERJIT_REQUIRE(rule.overlap >= 0 && rule.overlap <= 1, "iou_threshold ", rule.overlap,
                       " is outside [0, 1]");
  }
  if (HasInput(c, 4)) {
    ABSL_ASSIGN_OR_RETURN(const Tensor score, ExpectOneNumber(c.input(4), "score_threshold"));
    rule.min_score = static_cast<float>(score.DoubleAt(0));
  }
  return rule;
}

absl::Status RunNonMaxSuppression(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor corners, c.TensorInput(0));
  ABSL_ASSIGN_OR_RETURN(const Tensor scores, c.TensorInput(1));
  ABSL_ASSIGN_OR_RETURN(const Suppression rule, ReadSuppression(c));
  CLUSTERJIT_REQUIRE(corners.dtype() == DType::kF32 && scores.dtype() == DType::kF32 &&
                         scores.rank() == 3 &&
                         corners.shape() == Extents({scores.shape()[0], scores.shape()[2], 4}),
                     "expected float32 boxes [batch,n,4] and scores [batch,classes,n], not ",
                     corners.TypeString(), " and ", scores.TypeString());
  const bool centered = c.Int("center_point_box", 0) != 0;
  const int64_t classes = scores.shape()[1];
  const int64_t count = scores.shape()[2];
  Extents selected;
  for (int64_t batch = 0; scores.size() > 0 && batch < scores.shape()[0]; ++batch) {
    std::vector<Box> boxes(count);
    for (int64_t i = 0; i < count; ++i) {
      boxes[i] = Box::From(corners.data<float>() + (batch * count + i) * 4, centered);
    }
    std::vector<Extents> kept(classes);
    constexpr int64_t kCyclesPerBox = 20;
    ABSL_RETURN_IF_ERROR(
        c.ParallelFor(classes, classes * count * kCyclesPerBox, [&](int64_t begin, int64_t end) {
          for (int64_t label = begin; label < end; ++label)
            kept[label] =
                rule.Keep(boxes, scores.data<float>() + (batch * classes + label) * count);
        }));
    for (int64_t label = 0; label < classes; ++label) {
      for (int64_t box : kept[label]) selected.insert(selected.end(), {batch, label, box});
    }
  }
  return SetTensorOutput(c, 0, Tensor::Of<int64_t>({std::ssize(selected) / 3, 3}, selected));
}

}  // namespace

void AddSelectionOps(OpTable& table) {
  table.Add({.name = "NonZero",
             .eager = RunNonZero,
             .eager_types = [](const Node&, const ValueTypes& in) -> ValueTypes {
               return {TensorType(DType::kI64, {in[0].shape ? std::ssize(*in[0].shape) : -1, -1})};
             }});
  table.Add({.name = "Compress",
             .eager = RunCompress,
             .eager_types = [](const Node& node, const ValueTypes& in) -> ValueTypes {
               return {SelectedType(node, in[0])};
             }});
  table.Add({.name = "Unique",
             .eager = RunUnique,
             .eager_types = [](const Node& node, const ValueTypes& in) {
               ValueTypes types(node.outputs.size(), TensorType(DType::kI64, {-1}));
               types[0] = SelectedType(node, in[0]);
               return types;
             }});
  table.Add({.name = "NonMaxSuppression",
             .eager = RunNonMaxSuppression,
             .eager_types = [](const Node&, const ValueTypes&) -> ValueTypes {
               return {TensorType(DType::kI64, {-1, 3})};
             }});
}

}  // namespace clusterjit
