#include "frontend/ops/shared/key_index.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "frontend/ops/shared/eager_tensors.h"

namespace clusterjit {
namespace {

template <typename T>
Tensor ListOf(const Attribute& attribute) {
  const auto* list = std::get_if<std::vector<T>>(&attribute);
  return list == nullptr || list->empty() ? Tensor() : Tensor::Of<T>({std::ssize(*list)}, *list);
}

template <typename Table, typename Key>
int64_t PositionIn(const Table& table, const Key& key) {
  const auto found = table.find(key);
  return found == table.end() ? -1 : found->second;
}

}  // namespace

Tensor ListAttribute(const NodeView& c, std::initializer_list<std::string_view> names) {
  for (std::string_view name : names) {
    const auto found = c.node().attributes.find(name);
    if (found == c.node().attributes.end()) continue;
    const Attribute& attribute = found->second;
    if (const auto* tensor = std::get_if<Tensor>(&attribute))
      return tensor->Reshaped({tensor->size()});
    for (const auto convert : {ListOf<int64_t>, ListOf<float>, ListOf<std::string>}) {
      if (Tensor list = convert(attribute); list.present()) return list;
    }
  }
  return {};
}

absl::StatusOr<KeyIndex> KeyIndex::Of(const Tensor& keys) {
  CLUSTERJIT_REQUIRE(keys.dtype() == DType::kString || IsNumeric(keys.dtype()),
                     "the node needs a list of strings or numbers to look up");
  KeyIndex index;
  index.dtype_ = keys.dtype();
  index.size_ = keys.size();
  for (int64_t i = 0; i < keys.size(); ++i) {
    if (keys.dtype() == DType::kString) {
      index.strings_[keys.data<std::string>()[i]] = i;
    } else {
      index.numbers_[index.NumberKey(keys, i)] = i;
    }
  }
  return index;
}

int64_t KeyIndex::NumberKey(const Tensor& x, int64_t i) const {
  if (!IsFloat(dtype_)) return x.IntAt(i);
  const double value = x.DoubleAt(i);
  return std::isnan(value) ? -1 : std::bit_cast<int64_t>(value == 0 ? 0.0 : value);
}

absl::StatusOr<Extents> KeyIndex::Find(const Tensor& x) const {
  const bool is_string = dtype_ == DType::kString;
  CLUSTERJIT_REQUIRE(is_string ? x.dtype() == dtype_ : IsNumeric(x.dtype()), "cannot look up ",
                     x.TypeString(), " among keys of type ", DTypeName(dtype_));
  Extents positions(x.size());
  if (x.dtype() == DType::kI64 && !IsFloat(dtype_)) {
    std::transform(x.data<int64_t>(), x.data<int64_t>() + x.size(), positions.begin(),
                   [&](int64_t key) { return PositionIn(numbers_, key); });
    return positions;
  }
  for (int64_t i = 0; i < x.size(); ++i) {
    positions[i] = is_string ? PositionIn(strings_, x.data<std::string>()[i])
                             : PositionIn(numbers_, NumberKey(x, i));
  }
  return positions;
}

}  // namespace clusterjit
