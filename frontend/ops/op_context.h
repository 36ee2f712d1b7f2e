#ifndef CLUSTERJIT_FRONTEND_OPS_OP_CONTEXT_H_
#define CLUSTERJIT_FRONTEND_OPS_OP_CONTEXT_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "ir/builder.h"
#include "ir/datum.h"
#include "ir/graph.h"
#include "ir/remark.h"
#include "ir/status.h"

namespace clusterjit {

// A node's attributes. The frontend has checked their types, and the numbers of inputs and
// outputs, against the op's schema; their values and the inputs' types and ranks are unchecked.
class NodeView {
 public:
  explicit NodeView(const Node& node) : node_(node) {}

  const Node& node() const { return node_; }
  int opset() const { return node_.opset; }
  int num_inputs() const { return static_cast<int>(node_.inputs.size()); }
  int num_outputs() const { return static_cast<int>(node_.outputs.size()); }
  bool wants_output(int i) const { return i < num_outputs() && node_.outputs[i] != kNoValue; }

  bool Has(std::string_view name) const;
  int64_t Int(std::string_view name, int64_t fallback) const;
  float Float(std::string_view name, float fallback) const;
  std::string String(std::string_view name, std::string_view fallback) const;
  std::vector<int64_t> Ints(std::string_view name, std::vector<int64_t> fallback = {}) const;
  std::vector<float> Floats(std::string_view name, std::vector<float> fallback = {}) const;
  std::vector<std::string> Strings(std::string_view name) const;
  Tensor TensorAttribute(std::string_view name) const;  // Absent if the node has none.

 private:
  const Node& node_;
};

// What an op's `lower` function works with.
class OpContext : public NodeView {
 public:
  OpContext(const Node& node, Builder& builder, std::vector<Value> inputs)
      : NodeView(node),
        builder_(builder),
        inputs_(std::move(inputs)),
        outputs_(node.outputs.size()) {}

  Builder& builder() const { return builder_; }
  ShapeEnv& env() const { return builder_.env(); }

  // Absent if the node omits it.
  Value input(int i) const { return i < num_inputs() ? inputs_[i] : Value(); }
  const std::vector<Value>& inputs() const { return inputs_; }
  const std::vector<Value>& outputs() const { return outputs_; }

  // Ignores outputs that the node does not have.
  void SetOutput(int i, Value value) {
    if (i < num_outputs()) outputs_[i] = value;
  }
  absl::Status Return(Value value) {
    SetOutput(0, value);
    return absl::OkStatus();
  }

  void Remark(RemarkKind kind, std::string message) {
    remarks_.push_back({kind, std::move(message)});
  }
  const std::vector<NodeRemark>& remarks() const { return remarks_; }

 private:
  Builder& builder_;
  std::vector<Value> inputs_;
  std::vector<Value> outputs_;
  std::vector<NodeRemark> remarks_;
};

// What an eager kernel works with. The runtime implements it.
class EagerContext : public NodeView {
 public:
  using NodeView::NodeView;
  virtual ~EagerContext() = default;

  // Monostate if the node omits it. Tensors are naturally aligned.
  virtual const Datum& input(int i) const = 0;
  // Ignores outputs that the node does not have. Outputs may share elements with inputs.
  virtual void SetOutput(int i, Datum value) = 0;
  // Runs the body in the graph attribute `attribute`. The captures are added to `arguments`.
  virtual absl::StatusOr<std::vector<Datum>> RunBody(std::string_view attribute,
                                                     std::vector<Datum> arguments) = 0;
  // State that lives as long as the session, such as a parsed tree ensemble. `make` is called
  // until it first succeeds. Concurrent runs share the result.
  virtual absl::StatusOr<std::shared_ptr<void>> State(
      const std::function<absl::StatusOr<std::shared_ptr<void>>()>& make) = 0;

  // Calls `work`, perhaps on several threads, for runs of tasks that cover [0, tasks). `cycles` is
  // a rough cost of them all.
  virtual absl::Status ParallelFor(int64_t tasks, int64_t cycles,
                                   absl::FunctionRef<void(int64_t begin, int64_t end)> work) {
    work(0, tasks);
    return absl::OkStatus();
  }
  // Whether nothing reads input `i` after this node, other than through copies of it.
  virtual bool IsLastUse(int i) const { return false; }

  // Input `i`, or an error if it is not a tensor.
  absl::StatusOr<Tensor> TensorInput(int i) const;
};

// Counts a negative axis from the end, and checks that it lies in [0, rank).
absl::StatusOr<int64_t> NormalizeAxis(int64_t axis, int64_t rank);
// The same for each of `axes`, which must differ. Keeps their order.
absl::StatusOr<Axes> NormalizeAxes(Axes axes, int64_t rank);

// FLOP formulas: `count` for each element of the first output, or of the first input.
std::function<Dim(const OpContext&)> PerOutputElement(int64_t count);
std::function<Dim(const OpContext&)> PerInputElement(int64_t count);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_OP_CONTEXT_H_
