#include "hosts/python/native/ops.h"

#include <string>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "hosts/python/native/values.h"

namespace clusterjit::python {
namespace {

// Python may keep an array, so its elements must not be borrowed.
nb::object ToReadOnlyArray(const Tensor& tensor) {
  if (!tensor.present()) return nb::none();
  nb::object array =
      ToPython(tensor.owner() ? tensor : ValueOrRaise(Subject::kInput, tensor.Clone()));
  array.attr("flags").attr("writeable") = false;
  return array;
}

struct AttributeToPython {
  nb::object operator()(int64_t value) const { return nb::int_(value); }
  nb::object operator()(float value) const { return nb::float_(value); }
  nb::object operator()(const std::string& text) const { return ToStr(text); }
  nb::object operator()(const ValueType&) const { return nb::none(); }
  nb::object operator()(const Tensor& tensor) const {
    return ToReadOnlyArray(ValueOrRaise(Subject::kInput, tensor.Aligned()));
  }
  template <typename T>
  nb::object operator()(const std::vector<T>& values) const {
    nb::list list;
    for (const T& value : values) list.append((*this)(value));
    return list;
  }
};

nb::tuple Arguments(const nb::list& inputs, const Node& node) {
  nb::dict attributes;
  for (const auto& [name, value] : node.attributes) {
    attributes[ToStr(name)] = std::visit(AttributeToPython(), value);
  }
  return nb::make_tuple(inputs, attributes, node.outputs.size());
}

absl::Status CallKernel(const Callback& kernel, const Node& node, absl::Span<const Tensor> inputs,
                        absl::Span<Tensor> outputs) {
  const auto arguments = [&] {
    nb::list arrays;
    for (const Tensor& input : inputs) arrays.append(ToReadOnlyArray(input));
    return Arguments(arrays, node);
  };
  return kernel.CallOrFail(arguments, [&](nb::handle arrays) {
    InputReader reader;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Datum read = reader.Read(nb::object(arrays[i]), {absl::StrCat("output ", i)});
      const Tensor* tensor = std::get_if<Tensor>(&read);
      // The kernel may write to its array again.
      outputs[i] = tensor != nullptr ? ValueOrRaise(Subject::kInput, tensor->Clone()) : Tensor();
    }
  });
}

absl::Status CallShapeFunction(const Callback& function, const Node& node,
                               absl::Span<const TensorType> inputs,
                               absl::Span<TensorType> outputs) {
  const auto arguments = [&] {
    nb::list types;
    for (const auto& [dtype, shape] : inputs) {
      types.append(
          dtype == DType::kUnknown
              ? nb::none()
              : nb::object(nb::make_tuple(ToStr(DTypeName(dtype)), AttributeToPython()(shape))));
    }
    return Arguments(types, node);
  };
  return function.CallOrFail(arguments, [&](nb::handle types) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const nb::object type = types[i];
      if (type.is_none()) continue;
      const std::string name = FromStr(nb::object(type[0]));
      outputs[i].dtype = DTypeFromName(name).value_or(DType::kUnknown);
      if (outputs[i].dtype == DType::kUnknown) {
        Raise("UnsupportedError", absl::StrCat("a tensor cannot hold ", name));
      }
      for (const nb::handle extent : nb::object(type[1]))
        outputs[i].shape.push_back(nb::cast<int64_t>(extent));
    }
  });
}

}  // namespace

std::vector<HostOp> ReadOps(const nb::list& ops,
                            absl::FunctionRef<std::shared_ptr<Callback>(nb::handle)> track) {
  std::vector<HostOp> read;
  for (const nb::handle fields : ops) {
    const nb::object domain = fields[0], name = fields[1], kernel = fields[2], shapes = fields[3],
                     decomposition = fields[4];
    HostOp& op = read.emplace_back(FromStr(domain), FromStr(name));
    op.decomposition = FromStr(decomposition);
    if (!kernel.is_none()) {
      op.kernel = [function = track(kernel)](const Node& node, auto inputs, auto outputs) {
        return CallKernel(*function, node, inputs, outputs);
      };
    }
    if (!shapes.is_none()) {
      op.shape_function = [function = track(shapes)](const Node& node, auto inputs, auto outputs) {
        return CallShapeFunction(*function, node, inputs, outputs);
      };
    }
  }
  return read;
}

}  // namespace clusterjit::python
