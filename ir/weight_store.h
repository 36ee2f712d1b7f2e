#ifndef CLUSTERJIT_IR_WEIGHT_STORE_H_
#define CLUSTERJIT_IR_WEIGHT_STORE_H_

#include "absl/status/status.h"
#include "ir/tensor.h"

namespace clusterjit {

// The files that a model's weights are mapped from.
class WeightStore {
 public:
  virtual ~WeightStore() = default;
  // Fails, naming the file, if one has been written to. Reading a weight might then crash.
  virtual absl::Status CheckUnchanged() const { return absl::OkStatus(); }
  // Drops the resident pages of `weight` if it is mapped. It stays readable.
  virtual void ReleasePages(const Tensor& weight) const = 0;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_WEIGHT_STORE_H_
