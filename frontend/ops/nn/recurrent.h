#ifndef CLUSTERJIT_FRONTEND_OPS_NN_RECURRENT_H_
#define CLUSTERJIT_FRONTEND_OPS_NN_RECURRENT_H_

#include <functional>

#include "absl/status/statusor.h"
#include "frontend/ops/op_context.h"

namespace clusterjit {

// How a layer multiplies by its weights. Each takes `x`, [..., inputs], and the number of a
// direction, and gives [..., gates * hidden].
struct LayerProducts {
  using Product = std::function<absl::StatusOr<Value>(Value x, int direction)>;
  Product input;
  Product recurrent;
};

// Lowers a node that has the attributes, outputs and first eight inputs of LSTM, except that W and
// R are [directions, inputs, gates * hidden] and only `products` read them.
absl::Status LowerLstmWith(OpContext& c, const LayerProducts& products);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_NN_RECURRENT_H_
