#include "runtime/analysis/analysis_graph.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/base/names.h"

namespace clusterjit {
namespace {

constexpr int64_t kPreviewElements = 8;
constexpr int64_t kListElements = 32;

// The shortest text that reads back as `number`.
template <typename Float>
std::string FloatText(Float number) {
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string Text(int64_t number) { return absl::StrCat(number); }
std::string Text(float number) { return FloatText(number); }
std::string Text(const std::string& text) {
  return absl::StrCat("\"", AsUtf8(absl::Utf8SafeCHexEscape(text)), "\"");
}

std::string ListText(int64_t size, int64_t most, const std::function<std::string(int64_t)>& item) {
  std::vector<std::string> items;
  for (int64_t i = 0; i < std::min(size, most); ++i) items.push_back(item(i));
  if (size > most) items.emplace_back("...");
  return absl::StrCat("[", absl::StrJoin(items, ", "), "]");
}

template <typename T>
std::string Text(const std::vector<T>& list) {
  return ListText(std::ssize(list), kListElements, [&](int64_t i) { return Text(list[i]); });
}

std::string ElementText(const Tensor& tensor, int64_t i) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kString) return Text(tensor.data<std::string>()[i]);
  if (dtype == DType::kBool) return tensor.IntAt(i) != 0 ? "true" : "false";
  if (dtype == DType::kU64) return absl::StrCat(static_cast<uint64_t>(tensor.IntAt(i)));
  if (IsInteger(dtype)) return Text(tensor.IntAt(i));
  if (dtype == DType::kF64) return FloatText(tensor.DoubleAt(i));
  return IsFloat(dtype) ? Text(static_cast<float>(tensor.DoubleAt(i))) : "?";
}

std::string Preview(const Tensor& tensor) {
  if (tensor.rank() == 0) return ElementText(tensor, 0);
  return ListText(tensor.size(), kPreviewElements,
                  [&](int64_t i) { return ElementText(tensor, i); });
}

std::string Text(const Tensor& tensor) {
  return absl::StrCat(tensor.TypeString(), " ", Preview(tensor));
}

std::vector<std::string> ExtentTexts(const ValueType& type) {
  std::vector<std::string> texts;
  for (const DeclaredDim& dim : type.shape.value_or(std::vector<DeclaredDim>())) {
    texts.push_back(dim.extent >= 0 ? Text(dim.extent) : dim.name.empty() ? "?" : AsUtf8(dim.name));
  }
  return texts;
}

std::string Text(const ValueType& type) {
  std::string text(type.dtype == DType::kUnknown ? "?" : DTypeName(type.dtype));
  if (type.shape) absl::StrAppend(&text, "[", absl::StrJoin(ExtentTexts(type), ","), "]");
  if (type.key_dtype != DType::kUnknown) {
    text = absl::StrCat("map from ", DTypeName(type.key_dtype), " to ", text);
  }
  if (type.kind == ValueType::Kind::kSequence) text = "sequence of " + text;
  return type.is_optional ? "optional " + text : text;
}

class GraphWriter {
 public:
  GraphWriter(const Model& model, const std::function<void(const Node&, Analysis::Node&)>& complete)
      : model_(model), complete_(complete) {}

  // `captures` stand for the graph's last inputs.
  void Write(const Graph& graph, std::vector<Analysis::Value> captures, bool is_main,
             Analysis::Graph& message) {
    message.set_name(AsUtf8(graph.name));
    std::vector<Analysis::Value> values(graph.values.size());
    const auto list = [&](ValueId id, Analysis::Value& entry) {
      entry = values[id];
      const auto doc = model_.value_docs.find(graph.values[id].name);
      if (is_main && doc != model_.value_docs.end()) entry.set_doc(AsUtf8(doc->second));
    };
    const size_t declared = graph.inputs.size() - captures.size();
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const ValueId id = graph.inputs[i];
      values[id] = i < declared ? Define(graph.values[id], Analysis::Value::INPUT)
                                : std::move(captures[i - declared]);
      if (i < declared) list(id, *message.add_inputs());
    }
    for (ValueId id = 0; id < std::ssize(values); ++id) {
      if (values[id].id() != 0 || !graph.values[id].constant.present()) continue;
      values[id] = Define(graph.values[id], Analysis::Value::CONSTANT);
      list(id, *message.add_constants());
    }
    for (const Node& node : graph.nodes) WriteNode(graph, node, values, *message.add_nodes());
    for (const ValueId id : graph.outputs) list(id, *message.add_outputs());
  }

 private:
  Analysis::Value Define(const ValueInfo& value, Analysis::Value::Kind kind) {
    Analysis::Value message;
    message.set_kind(kind);
    message.set_id(++last_id_);
    message.set_name(AsUtf8(value.name));
    message.set_type(Text(value.type));
    if (value.type.dtype != DType::kUnknown) message.set_dtype(DTypeName(value.type.dtype));
    message.set_has_shape(value.type.shape.has_value());
    for (std::string& extent : ExtentTexts(value.type)) message.add_shape(std::move(extent));
    if (value.constant.present()) {
      message.set_bytes(value.constant.bytes());
      message.set_preview(Preview(value.constant));
    }
    return message;
  }

  void WriteNode(const Graph& graph, const Node& node, std::vector<Analysis::Value>& values,
                 Analysis::Node& message) {
    message.set_name(AsUtf8(node.name));
    message.set_op(AsUtf8(node.op));
    message.set_domain(AsUtf8(node.domain));
    message.set_opset(node.opset);
    for (const auto& [name, attribute] : node.attributes) {
      Analysis::Attribute& entry = *message.add_attributes();
      entry.set_name(AsUtf8(name));
      entry.set_text(std::visit([](const auto& value) { return Text(value); }, attribute));
    }
    for (const ValueId id : node.inputs) {
      *message.add_inputs() = id == kNoValue ? Analysis::Value() : values[id];
    }
    for (const ValueId id : node.outputs) {
      Analysis::Value& output = *message.add_outputs();
      if (id != kNoValue) output = values[id] = Define(graph.values[id], Analysis::Value::COMPUTED);
    }
    complete_(node, message);
    std::vector<Analysis::Value> captures;
    captures.reserve(node.captures.size());
    for (const ValueId id : node.captures) captures.push_back(values[id]);
    for (const Body& body : node.bodies) {
      Analysis::Graph& subgraph = *message.add_subgraphs();
      subgraph.set_attribute(AsUtf8(body.attribute));
      Write(*body.graph, captures, /*is_main=*/false, subgraph);
    }
  }

  const Model& model_;
  const std::function<void(const Node&, Analysis::Node&)>& complete_;
  int32_t last_id_ = 0;
};

}  // namespace

void DescribeGraph(const Graph& graph, const Model& model,
                   const std::function<void(const Node&, Analysis::Node&)>& complete,
                   Analysis::Graph& message) {
  GraphWriter(model, complete).Write(graph, {}, /*is_main=*/true, message);
}

}  // namespace clusterjit
