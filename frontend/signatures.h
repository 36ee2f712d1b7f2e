#ifndef CLUSTERJIT_FRONTEND_SIGNATURES_H_
#define CLUSTERJIT_FRONTEND_SIGNATURES_H_

#include "frontend/ops/op_table.h"
#include "onnx/defs/schema.h"

namespace clusterjit {

// A table entry's own signature in libonnx's form, made on first use. Thread-safe.
const onnx::OpSchema& SchemaOf(const OpSignature& signature);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_SIGNATURES_H_
