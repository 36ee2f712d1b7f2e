#include "runtime/graph/host_op_definition.h"

#include <cxxabi.h>

#include <algorithm>
#include <exception>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "frontend/ops/op_context.h"
#include "runtime/base/names.h"

namespace clusterjit {
namespace {

using TensorTypes = std::vector<TensorType>;

template <typename Call>
absl::Status Guarded(std::string_view function, Call call) {
  try {
    return call();
  } catch (const std::exception& error) {
    return absl::UnknownError(absl::StrCat("its ", function, " threw: ", error.what()));
  } catch (const abi::__forced_unwind&) {
    throw;  // The thread is exiting.
  } catch (...) {
    return absl::UnknownError(absl::StrCat("its ", function, " threw an exception"));
  }
}

absl::StatusOr<TensorTypes> OutputTypes(const HostOp& op, const Node& node,
                                        const TensorTypes& inputs) {
  TensorTypes outputs(node.outputs.size());
  ABSL_RETURN_IF_ERROR(Guarded(
      "shape function", [&] { return op.shape_function(node, inputs, absl::MakeSpan(outputs)); }));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.outputs[i] == kNoValue) continue;
    CLUSTERJIT_REQUIRE(outputs[i].dtype != DType::kUnknown,
                       "its shape function gave no type for output ", i);
    const absl::Status counted = CountElements(outputs[i].shape).status();
    if (!counted.ok()) return WithContext(absl::StrCat("the shape of output ", i), counted);
  }
  return outputs;
}

absl::Status RunKernel(const HostOp& op, EagerContext& context) {
  const Node& node = context.node();
  std::vector<Tensor> inputs(node.inputs.size());
  TensorTypes input_types(inputs.size());
  for (int i = 0; i < context.num_inputs(); ++i) {
    if (std::holds_alternative<std::monostate>(context.input(i))) continue;
    ABSL_ASSIGN_OR_RETURN(inputs[i], context.TensorInput(i));
    input_types[i] = {inputs[i].dtype(), inputs[i].shape()};
  }
  std::vector<Tensor> outputs(node.outputs.size());
  TensorTypes promised;
  if (op.shape_function) {
    ABSL_ASSIGN_OR_RETURN(promised, OutputTypes(op, node, input_types));
    for (int i = 0; i < context.num_outputs(); ++i) {
      if (!context.wants_output(i)) continue;
      ABSL_ASSIGN_OR_RETURN(outputs[i], Tensor::Allocate(promised[i].dtype, promised[i].shape));
    }
  }
  ABSL_RETURN_IF_ERROR(
      Guarded("kernel", [&] { return op.kernel(node, inputs, absl::MakeSpan(outputs)); }));

  for (int i = 0; i < context.num_outputs(); ++i) {
    if (!context.wants_output(i)) continue;
    const Tensor& output = outputs[i];
    CLUSTERJIT_REQUIRE(output.present(), "its kernel gave no output ", i);
    CLUSTERJIT_REQUIRE(
        promised.empty() ||
            (output.dtype() == promised[i].dtype && output.shape() == promised[i].shape),
        "its kernel gave ", output.TypeString(), " for output ", i, ", but its shape function ",
        Tensor::Borrow(promised[i].dtype, promised[i].shape, nullptr).TypeString());
    ABSL_ASSIGN_OR_RETURN(Tensor aligned, output.Aligned());
    context.SetOutput(i, std::move(aligned));
  }
  return absl::OkStatus();
}

// A call of the shape function in which each dimension that is not fixed has an extent of its own:
// a multiple of `unit`.
class Trial {
 public:
  Trial(const HostOp& op, const Node& node, const std::vector<ValueType>& inputs, int64_t unit)
      : unit_(unit) {
    TensorTypes types(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (node.inputs[i] == kNoValue) continue;
      const ValueType& type = inputs[i];
      if (type.kind != ValueType::Kind::kTensor || type.dtype == DType::kUnknown || !type.shape) {
        return;
      }
      types[i].dtype = type.dtype;
      for (const DeclaredDim& dim : *type.shape) types[i].shape.push_back(ExtentOf(dim));
    }
    outputs_ = OutputTypes(op, node, types).value_or(TensorTypes());
  }

  // Empty if the call failed.
  const TensorTypes& outputs() const { return outputs_; }

  // The name of the dimension that was given `extent`, if any.
  std::string NameOf(int64_t extent) const {
    const int64_t position = extent / unit_ - kFirstMultiple;
    const bool was_given = extent % unit_ == 0 && position >= 0 && position < std::ssize(names_);
    return was_given ? names_[position] : "";
  }

 private:
  static constexpr int64_t kFirstMultiple = 2;

  int64_t ExtentOf(const DeclaredDim& dim) {
    if (dim.extent >= 0) return dim.extent;
    auto found = dim.name.empty() ? names_.end() : std::ranges::find(names_, dim.name);
    if (found == names_.end()) found = names_.insert(found, dim.name);
    return (kFirstMultiple + (found - names_.begin())) * unit_;
  }

  int64_t unit_;
  std::vector<std::string> names_;
  TensorTypes outputs_;
};

// An extent is taken as fixed, or as an input's dimension, if it is so at two very different sizes.
// Like all inferred types this is advice, so a wrong guess costs only speed.
std::vector<ValueType> InferTypes(const HostOp& op, const Node& node,
                                  const std::vector<ValueType>& inputs) {
  const Trial small(op, node, inputs, 1);
  const Trial large(op, node, inputs, 6720);  // Divisible by 64 and by all numbers up to 8.
  std::vector<ValueType> types;
  for (size_t i = 0; i < std::max(small.outputs().size(), large.outputs().size()); ++i) {
    const TensorType& a = (small.outputs().empty() ? large : small).outputs()[i];
    const TensorType& b = (large.outputs().empty() ? small : large).outputs()[i];
    ValueType& type = types.emplace_back();
    type.kind = ValueType::Kind::kTensor;
    if (a.dtype == b.dtype) type.dtype = a.dtype;
    if (a.shape.size() != b.shape.size()) continue;
    std::vector<DeclaredDim>& shape = type.shape.emplace(a.shape.size());
    for (size_t axis = 0; &a != &b && axis < shape.size(); ++axis) {
      if (a.shape[axis] == b.shape[axis]) {
        shape[axis].extent = a.shape[axis];
      } else if (small.NameOf(a.shape[axis]) == large.NameOf(b.shape[axis])) {
        shape[axis].name = small.NameOf(a.shape[axis]);
      }
    }
  }
  return types;
}

}  // namespace

OpDefinition DefineByKernel(const HostOp& op) {
  OpDefinition definition{
      .name = op.name,
      .domain = op.domain,
      .eager = std::bind_front(RunKernel, op),
      .is_random = true,  // It may have state, so two equal calls stay two.
  };
  if (op.shape_function) definition.eager_types = std::bind_front(InferTypes, op);
  return definition;
}

}  // namespace clusterjit
