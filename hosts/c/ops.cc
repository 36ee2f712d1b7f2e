// The host's own ops.

#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "hosts/c/boundary.h"
#include "hosts/c/options.h"
#include "hosts/c/values.h"
#include "runtime/host_op.h"

struct clusterjit_call {
  const clusterjit::Node& node;
  // What the call sets: `types` for a shape function, and `tensors` for a kernel.
  absl::Span<clusterjit::TensorType> types;
  absl::Span<clusterjit::Tensor> tensors;

  clusterjit::c::Viewer viewer;
  std::vector<clusterjit_value> inputs, outputs;
  std::map<std::string_view, std::pair<clusterjit::Tensor, clusterjit_value>> attributes;
};

namespace clusterjit::c {
namespace {

constexpr clusterjit_value kNone{};

clusterjit_value ViewOf(const TensorType& type) {
  return {static_cast<int32_t>(type.dtype), static_cast<int32_t>(type.shape.size()),
          type.shape.data(), nullptr};
}

// The host writes numbers in place, but strings only through clusterjit_call_set_string().
clusterjit_value ViewOfOutput(Tensor& tensor) {
  return {static_cast<int32_t>(tensor.dtype()), tensor.rank(), tensor.shape().data(),
          tensor.dtype() == DType::kString ? nullptr : tensor.mutable_data()};
}

// Borrows an attribute's elements.
struct AsTensor {
  Tensor operator()(const Tensor& tensor) const { return tensor.Aligned().value_or(Tensor()); }
  Tensor operator()(const ValueType&) const { return {}; }
  template <typename T>
  Tensor operator()(const std::vector<T>& list) const {
    return Tensor::Borrow(DTypeOf<T>(), {std::ssize(list)}, list.data());
  }
  template <typename T>
  Tensor operator()(const T& scalar) const {
    return Tensor::Borrow(DTypeOf<T>(), {}, &scalar);
  }
};

absl::StatusOr<HostOp> ToHostOp(const std::shared_ptr<const clusterjit_op>& host) {
  if (host->name == nullptr) return absl::InvalidArgumentError("an op needs a name");
  HostOp op{.domain = host->domain != nullptr ? host->domain : "", .name = host->name};
  ABSL_ASSIGN_OR_RETURN(op.decomposition, ReadBytes(host->decomposition, host->decomposition_size,
                                                    "the decomposition"));
  if (host->kernel != nullptr) {
    op.kernel = [host](const Node& node, absl::Span<const Tensor> inputs,
                       absl::Span<Tensor> outputs) {
      clusterjit_call call{.node = node, .tensors = outputs};
      for (const Tensor& input : inputs) call.inputs.push_back(call.viewer.View(input));
      for (Tensor& output : outputs) call.outputs.push_back(ViewOfOutput(output));
      return TakeStatus(host->kernel(host->user, &call));
    };
  }
  if (host->shape_function != nullptr) {
    op.shape_function = [host](const Node& node, absl::Span<const TensorType> inputs,
                               absl::Span<TensorType> outputs) {
      clusterjit_call call{.node = node, .types = outputs};
      for (const TensorType& input : inputs) call.inputs.push_back(ViewOf(input));
      call.outputs.resize(outputs.size());
      return TakeStatus(host->shape_function(host->user, &call));
    };
  }
  return op;
}

}  // namespace

extern "C" {

clusterjit_error* clusterjit_options_add_op(clusterjit_options* options, const clusterjit_op* op) {
  return Guard([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const auto adopted, Adopt(op, "op"));
    CLUSTERJIT_REQUIRE_GIVEN(options);
    ABSL_ASSIGN_OR_RETURN(HostOp converted, ToHostOp(adopted));
    options->config.ops.push_back(std::move(converted));
    return absl::OkStatus();
  });
}

const char* clusterjit_call_node_name(const clusterjit_call* call) {
  return call != nullptr ? call->node.name.c_str() : "";
}

int32_t clusterjit_call_opset(const clusterjit_call* call) {
  return call != nullptr ? call->node.opset : 0;
}

const clusterjit_value* clusterjit_call_attribute(clusterjit_call* call, const char* name) {
  if (call == nullptr || name == nullptr) return nullptr;
  const auto found = call->node.attributes.find(name);
  if (found == call->node.attributes.end()) return nullptr;
  const clusterjit_value* result = nullptr;
  GuardAndWarn([&] {
    auto& [tensor, view] = call->attributes[found->first];
    if (view.type == CLUSTERJIT_NONE) {
      tensor = std::visit(AsTensor(), found->second);
      view = call->viewer.View(tensor);
    }
    result = &view;
  });
  return result;
}

size_t clusterjit_call_input_count(const clusterjit_call* call) {
  return call != nullptr ? call->inputs.size() : 0;
}

size_t clusterjit_call_output_count(const clusterjit_call* call) {
  return call != nullptr ? call->outputs.size() : 0;
}

const clusterjit_value* clusterjit_call_input(const clusterjit_call* call, size_t index) {
  return index < clusterjit_call_input_count(call) ? &call->inputs[index] : &kNone;
}

const clusterjit_value* clusterjit_call_output(const clusterjit_call* call, size_t index) {
  return index < clusterjit_call_output_count(call) ? &call->outputs[index] : &kNone;
}

clusterjit_error* clusterjit_call_set_output(clusterjit_call* call, size_t index, int32_t type,
                                             const int64_t* shape, int32_t rank) {
  return Guard([&]() -> absl::Status {
    CLUSTERJIT_REQUIRE_GIVEN(call);
    if (index >= call->outputs.size()) {
      return absl::InvalidArgumentError(absl::StrCat("the node has no output ", index));
    }
    absl::StatusOr<TensorType> read = ReadType(type, shape, rank);
    if (!read.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("output ", index, " ", read.status().message()));
    }
    if (call->tensors.empty()) {
      call->outputs[index] = ViewOf(call->types[index] = *std::move(read));
      return absl::OkStatus();
    }
    ABSL_ASSIGN_OR_RETURN(call->tensors[index], Tensor::Allocate(read->dtype, read->shape));
    call->outputs[index] = ViewOfOutput(call->tensors[index]);
    return absl::OkStatus();
  });
}

clusterjit_error* clusterjit_call_set_string(clusterjit_call* call, size_t index, size_t element,
                                             const char* data, size_t size) {
  return Guard([&]() -> absl::Status {
    CLUSTERJIT_REQUIRE_GIVEN(call);
    if (index >= call->tensors.size() || call->tensors[index].dtype() != DType::kString ||
        element >= static_cast<size_t>(call->tensors[index].size())) {
      return absl::InvalidArgumentError(
          absl::StrCat("output ", index, " has no string at position ", element));
    }
    ABSL_ASSIGN_OR_RETURN(call->tensors[index].mutable_data<std::string>()[element],
                          ReadBytes(data, size, "'data'"));
    return absl::OkStatus();
  });
}

}  // extern "C"
}  // namespace clusterjit::c
