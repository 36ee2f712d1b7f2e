#ifndef CLUSTERJIT_PASSES_REWRITE_NODE_WRITER_H_
#define CLUSTERJIT_PASSES_REWRITE_NODE_WRITER_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "frontend/ops/op_table.h"
#include "ir/graph_utilities/open_graph.h"
#include "passes/rewrite/editable_graph.h"

namespace clusterjit::rewrite {

// `value` converted to `dtype`, which is bool, an integer or a float.
Tensor ScalarTensor(DType dtype, double value);

// A value of a NodeWriter. Default-constructed, it is an omitted input.
struct Ref {
  OpenGraph* owner = nullptr;
  ValueId id = kNoValue;
  DType dtype = DType::kUnknown;

  explicit operator bool() const { return owner != nullptr; }
};

// Writes a graph of standard nodes in one opset, checking each against its schema. The first error
// sticks, and Finish returns it.
class NodeWriter {
 public:
  NodeWriter(const OpTable& table, int opset) : table_(table), opset_(opset) {}
  NodeWriter(const NodeWriter&) = delete;
  NodeWriter& operator=(const NodeWriter&) = delete;

  int opset() const { return opset_; }
  // Returns `placeholder`, for the caller to go on with.
  Ref Fail(std::string_view reason, Ref placeholder);

  Ref Input(DType dtype);
  Ref Constant(Tensor elements);
  Ref Vector(const Ints& values);
  Ref Scalar(DType dtype, double value) { return Constant(ScalarTensor(dtype, value)); }

  Ref Add(std::string op, const std::vector<Ref>& inputs, Attributes attributes = {});
  // An op on `x` that takes `axes` as an input from opset `input_since`, and before as an
  // attribute.
  Ref AddWithAxes(std::string op, Ref x, const Ints& axes, int input_since,
                  Attributes attributes = {});
  Ref Cast(Ref x, DType dtype);
  // A 0 in `target` is an extent, and copies none.
  Ref Reshape(Ref x, Ref target);

  // `body` gets the iteration's number and the states. It returns their next values and then the
  // values to stack; so does the loop.
  std::vector<Ref> Loop(Ref trips, const std::vector<Ref>& initial,
                        absl::FunctionRef<std::vector<Ref>(Ref, const std::vector<Ref>&)> body);
  // Runs `write` with its nodes going before the loop that is being written, if there is one.
  Ref OutsideLoop(absl::FunctionRef<Ref()> write);

  absl::StatusOr<Graph> Finish(const std::vector<Ref>& outputs);

 private:
  Ref NewValue(std::string name, DType dtype);
  ValueId IdOf(Ref value) { return value ? current_->Take(*value.owner, value.id) : kNoValue; }
  Node NewNode(std::string op, const std::vector<Ref>& inputs);

  const OpTable& table_;
  const int opset_;
  OpenGraph top_;
  OpenGraph* current_ = &top_;
  int64_t nodes_ = 0;
  absl::Status status_;
};

}  // namespace clusterjit::rewrite

#endif  // CLUSTERJIT_PASSES_REWRITE_NODE_WRITER_H_
