#ifndef CLUSTERJIT_FRONTEND_OPS_SHARED_KEY_INDEX_H_
#define CLUSTERJIT_FRONTEND_OPS_SHARED_KEY_INDEX_H_

#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "frontend/ops/op_context.h"

namespace clusterjit {

// The first of the attributes `names` that the node has, whether a list or a tensor, as a vector.
// Absent if it has none.
Tensor ListAttribute(const NodeView& c, std::initializer_list<std::string_view> names);

// Finds elements in a vocabulary of strings, integers or floats. A NaN finds a NaN.
class KeyIndex {
 public:
  static absl::StatusOr<KeyIndex> Of(const Tensor& keys);

  int64_t size() const { return size_; }
  // For each element of `x`, its last position among the keys, or -1. Floats are truncated if the
  // keys are integers.
  absl::StatusOr<Extents> Find(const Tensor& x) const;

 private:
  int64_t NumberKey(const Tensor& x, int64_t i) const;

  DType dtype_ = DType::kUnknown;
  int64_t size_ = 0;
  absl::flat_hash_map<std::string, int64_t> strings_;
  absl::flat_hash_map<int64_t, int64_t> numbers_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_SHARED_KEY_INDEX_H_
