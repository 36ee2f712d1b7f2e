#include "runtime/random_feeds.h"

#include <cstring>
#include <random>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "ir/half.h"
#include "passes/open_extents.h"
#include "runtime/base/names.h"
#include "runtime/cache/fingerprint.h"

namespace clusterjit {
namespace {

absl::StatusOr<Tensor> RandomTensor(DType dtype, Extents shape, uint64_t seed) {
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(dtype, std::move(shape)));
  std::mt19937_64 engine(seed);
  std::normal_distribution<float> normal;
  const int size = ByteSize(dtype);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (dtype == DType::kF32) {
      tensor.mutable_data<float>()[i] = normal(engine);
    } else if (dtype == DType::kF64) {
      tensor.mutable_data<double>()[i] = normal(engine);
    } else if (IsHalf(dtype)) {
      const float value = normal(engine);
      tensor.mutable_data<uint16_t>()[i] =
          dtype == DType::kF16 ? FloatToF16(value) : FloatToBF16(value);
    } else if (dtype == DType::kString) {
      tensor.mutable_data<std::string>()[i] = absl::StrCat(engine() & 1);
    } else {
      const uint64_t bit = engine() & 1;
      std::memcpy(tensor.mutable_data<char>() + i * size, &bit, size);
    }
  }
  return tensor;
}

}  // namespace

std::vector<ValueSpec> WithNamedDims(std::vector<ValueSpec> inputs) {
  std::vector<ValueType*> types;
  for (ValueSpec& input : inputs) types.push_back(&input.type);
  NameOpenExtents(types);
  return inputs;
}

absl::StatusOr<DimValues> KnownExtents(absl::Span<const ValueSpec> inputs, const Feeds& feeds,
                                       const DimValues& dims) {
  DimValues extents = dims;
  std::set<std::string> names;
  for (const ValueSpec& input : inputs) {
    if (!input.type.shape) continue;
    const auto fed = feeds.find(input.name);
    const Tensor* tensor = fed == feeds.end() ? nullptr : std::get_if<Tensor>(&fed->second);
    for (int axis = 0; axis < input.type.shape->size(); ++axis) {
      const std::string& name = (*input.type.shape)[axis].name;
      if (name.empty()) continue;
      names.insert(name);
      if (tensor != nullptr && axis < tensor->rank()) extents.emplace(name, tensor->shape()[axis]);
    }
  }
  for (const auto& [name, extent] : dims) {
    if (!names.contains(name)) return UnknownName("dimension", name, {names.begin(), names.end()});
    if (extent < 0) {
      return absl::InvalidArgumentError(absl::StrCat("dimension '", name, "' is negative"));
    }
  }
  return extents;
}

absl::StatusOr<Feeds> AddRandomFeeds(absl::Span<const ValueSpec> inputs, Feeds feeds,
                                     const DimValues& dims, uint64_t seed) {
  ABSL_ASSIGN_OR_RETURN(const DimValues extents, KnownExtents(inputs, feeds, dims));
  for (const auto& [name, type] : inputs) {
    if (feeds.contains(name) || type.is_optional) continue;
    if (type.kind != ValueType::Kind::kTensor || type.dtype == DType::kUnknown || !type.shape) {
      return absl::InvalidArgumentError(absl::StrCat(
          "input '", name, "' must be given: it is not a tensor of known type and rank"));
    }
    Extents shape;
    for (const DeclaredDim& dim : *type.shape) {
      const auto named = extents.find(dim.name);
      shape.push_back(dim.extent >= 0 ? dim.extent : named != extents.end() ? named->second : 1);
    }
    absl::StatusOr<Tensor> tensor = RandomTensor(type.dtype, shape, Fingerprint(name, seed));
    if (!tensor.ok()) return WithContext(absl::StrCat("input '", name, "'"), tensor.status());
    feeds.emplace(name, *std::move(tensor));
  }
  return feeds;
}

}  // namespace clusterjit
