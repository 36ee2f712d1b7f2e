#ifndef CLUSTERJIT_RUNTIME_HOST_OP_H_
#define CLUSTERJIT_RUNTIME_HOST_OP_H_

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "ir/graph.h"
#include "ir/tensor.h"

namespace clusterjit {

// The type is kUnknown for an input or output that the node omits.
struct TensorType {
  DType dtype = DType::kUnknown;
  Extents shape;
};

// An op that the host defines, by a kernel or by a decomposition. It cannot replace one of ours.
// Many threads may call its functions at once; an error or exception fails the run.
struct HostOp {
  std::string domain;
  std::string name;

  // Runs between clusters. It fills `outputs`, which `shape_function` has sized, or replaces them
  // with tensors that own their elements. An omitted input or output is an absent tensor.
  std::function<absl::Status(const Node& node, absl::Span<const Tensor> inputs,
                             absl::Span<Tensor> outputs)>
      kernel;
  // Called before each call of the kernel. It is also called as the model loads, with trial extents
  // for the dimensions that are not fixed, and may fail then. Leave it out if the shapes depend on
  // the data: the kernel must then replace its outputs.
  std::function<absl::Status(const Node& node, absl::Span<const TensorType> inputs,
                             absl::Span<TensorType> outputs)>
      shape_function;

  // In place of those two: an ONNX function, serialized or in the text syntax. Its nodes replace
  // the op's, so they are fused with their neighbours and enter the fingerprints.
  std::string decomposition;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_HOST_OP_H_
