// An equation and its operands' shapes, through planning. The input is the equation, then a line
// for each operand with a byte for each axis.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_split.h"
#include "frontend/einsum/decompose.h"

namespace clusterjit {
namespace {

ValueType OperandType(std::string_view axes) {
  ValueType type{.kind = ValueType::Kind::kTensor, .dtype = DType::kF32};
  type.shape.emplace();
  for (const unsigned char code : axes) {
    const bool is_digit = code >= '0' && code <= '9';
    type.shape->push_back({.extent = is_digit      ? code - '0'
                                     : code == '?' ? -1
                                                   : int64_t{1} << (code % 63)});
  }
  return type;
}

void Decompose(std::string_view input) {
  const std::vector<std::string_view> lines = absl::StrSplit(input, '\n');
  Node node{.op = "Einsum", .opset = 21, .name = "fuzzed", .outputs = {0}};
  node.attributes.emplace("equation", std::string(lines[0]));
  std::vector<ValueType> types;
  for (size_t i = 1; i < lines.size(); ++i) {
    node.inputs.push_back(static_cast<ValueId>(i));
    types.push_back(OperandType(lines[i]));
  }
  const absl::StatusOr<Graph> graph = DecomposeEinsum(node, types);
  if (graph.ok()) CHECK(graph->inputs.size() == types.size() && graph->outputs.size() == 1);
}

}  // namespace
}  // namespace clusterjit

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  clusterjit::Decompose({reinterpret_cast<const char*>(data), size});
  return 0;
}
