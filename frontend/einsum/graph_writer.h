#ifndef CLUSTERJIT_FRONTEND_EINSUM_GRAPH_WRITER_H_
#define CLUSTERJIT_FRONTEND_EINSUM_GRAPH_WRITER_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "ir/graph.h"

namespace clusterjit {

// The type in which an einsum's intermediates are kept: one that every runtime can multiply and
// sum. Integers wrap to the same result, and bools are counted.
constexpr DType EinsumWorkingType(DType dtype) {
  if (IsInteger(dtype)) {
    return dtype == DType::kI64 || dtype == DType::kU64 || dtype == DType::kU32 ? DType::kI64
                                                                                : DType::kI32;
  }
  return dtype == DType::kF64 ? dtype : DType::kF32;
}

// Writes the graph of an einsum: standard nodes with one output each.
class EinsumGraphWriter {
 public:
  explicit EinsumGraphWriter(int opset) : opset_(opset) { graph_.name = "einsum"; }

  int opset() const { return opset_; }

  ValueId Input(ValueType type) {
    graph_.inputs.push_back(AddValue({absl::StrCat("X", graph_.inputs.size()), std::move(type)}));
    return graph_.inputs.back();
  }

  ValueId Constant(Tensor tensor) {
    std::vector<DeclaredDim> shape;
    for (const int64_t extent : tensor.shape()) shape.push_back({extent});
    const ValueType type{.kind = ValueType::Kind::kTensor, .dtype = tensor.dtype(), .shape = shape};
    return AddValue({absl::StrCat("constant_", graph_.values.size()), type, std::move(tensor)});
  }

  ValueId Ints(const std::vector<int64_t>& values) {
    return Constant(Tensor::Of<int64_t>({std::ssize(values)}, values));
  }

  ValueId Add(std::string op, std::vector<ValueId> inputs,
              decltype(Node::attributes) attributes = {}) {
    std::string name = absl::StrCat(absl::AsciiStrToLower(op), "_", graph_.nodes.size());
    const ValueId output = AddValue({name});
    graph_.nodes.push_back({.op = std::move(op),
                            .opset = opset_,
                            .name = std::move(name),
                            .attributes = std::move(attributes),
                            .inputs = std::move(inputs),
                            .outputs = {output}});
    return output;
  }

  ValueId Cast(ValueId value, DType from, DType to) {
    return from == to ? value : Add("Cast", {value}, {{"to", static_cast<int64_t>(to)}});
  }

  // Takes counts of true products back to 0 and 1, so that they cannot overflow.
  ValueId Saturate(ValueId counts) {
    const DType working = EinsumWorkingType(DType::kBool);
    return Cast(Cast(counts, working, DType::kBool), DType::kBool, working);
  }

  Graph Finish(ValueId result, ValueType type) && {
    if (graph_.nodes.empty() || graph_.nodes.back().outputs[0] != result) {
      result = Add("Identity", {result});
    }
    graph_.values[result] = {"Y", std::move(type)};
    graph_.outputs = {result};
    return std::move(graph_);
  }

 private:
  ValueId AddValue(ValueInfo value) {
    graph_.values.push_back(std::move(value));
    return static_cast<ValueId>(graph_.values.size()) - 1;
  }

  const int opset_;
  Graph graph_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_EINSUM_GRAPH_WRITER_H_
