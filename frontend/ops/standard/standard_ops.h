#ifndef CLUSTERJIT_FRONTEND_OPS_STANDARD_STANDARD_OPS_H_
#define CLUSTERJIT_FRONTEND_OPS_STANDARD_STANDARD_OPS_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/op_table.h"

namespace clusterjit {

// The ops of ONNX's specification.
const OpTable& StandardOps();

// Lowers the newest version of one of them as a part of the op of `c`, and returns its first
// `outputs` results. The attributes must have the types that its schema gives.
absl::StatusOr<std::vector<Value>> ApplyForOutputs(OpContext& c, std::string_view op, int outputs,
                                                   std::vector<Value> inputs,
                                                   Attributes attributes = {});
absl::StatusOr<Value> Apply(OpContext& c, std::string_view op, std::vector<Value> inputs,
                            Attributes attributes = {});

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_STANDARD_STANDARD_OPS_H_
