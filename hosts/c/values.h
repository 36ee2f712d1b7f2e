#ifndef CLUSTERJIT_HOSTS_C_VALUES_H_
#define CLUSTERJIT_HOSTS_C_VALUES_H_

#include <forward_list>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "hosts/c/include/clusterjit.h"
#include "ir/datum.h"
#include "ir/graph.h"
#include "runtime/host_op.h"

// Converts between the C interface's values and the runtime's.
namespace clusterjit::c {

// The errors of these read on from the value's name, as in "has no data".
absl::StatusOr<TensorType> ReadType(int32_t type, const int64_t* shape, int32_t rank);
// Borrows numbers, and copies strings.
absl::StatusOr<Datum> ReadValue(const clusterjit_value& value);

// Makes views, which are valid while both it and what they show are, and stay where they are.
class Viewer {
 public:
  clusterjit_value View(const Datum& datum);
  clusterjit_value View(const Tensor& tensor);

 private:
  std::forward_list<std::vector<clusterjit_string>> strings_;
  std::forward_list<std::vector<clusterjit_value>> lists_;
  std::forward_list<int64_t> lengths_;
};

// Descriptions of inputs or outputs, which stay where they are.
class ValueInfos {
 public:
  void Add(const std::string& name, const ValueType& type, bool has_default);

  const std::vector<const clusterjit_value_info*>& all() const { return all_; }
  // Null past the end.
  const clusterjit_value_info* at(size_t i) const { return i < all_.size() ? all_[i] : nullptr; }

 private:
  struct Entry {
    std::string name;
    ValueType type;
    std::vector<int64_t> shape;
    std::vector<const char*> dimension_names;
    clusterjit_value_info info;
  };

  std::forward_list<Entry> entries_;
  std::vector<const clusterjit_value_info*> all_;
};

}  // namespace clusterjit::c

#endif  // CLUSTERJIT_HOSTS_C_VALUES_H_
