#include "frontend/loading/model_fingerprint.h"

#include <string>
#include <type_traits>

#include "xxhash.h"

namespace clusterjit {
namespace {

class Hasher {
 public:
  uint64_t hash() const { return hash_; }

  template <typename... Parts>
  void Add(const Parts&... parts) {
    (AddOne(parts), ...);
  }

 private:
  void AddBytes(const void* data, size_t size) { hash_ = XXH3_64bits_withSeed(data, size, hash_); }

  template <typename T>
    requires std::is_scalar_v<T>
  void AddOne(T number) {
    AddBytes(&number, sizeof(number));
  }
  template <typename T>
  void AddOne(const std::vector<T>& list) {
    Add(list.size());
    for (const T& element : list) Add(element);
  }
  void AddOne(const std::string& text) { AddBytes(text.data(), text.size()); }
  void AddOne(const DeclaredDim& dim) { Add(dim.extent, dim.name); }
  void AddOne(const ValueType& type) {
    Add(type.kind, type.is_optional, type.dtype, type.key_dtype);
    if (type.shape) Add(*type.shape);
  }
  void AddOne(const Tensor& tensor) {
    Add(tensor.dtype(), tensor.shape());
    if (tensor.size() > kMaxLiteralElements) return;
    AddBytes(tensor.data(), tensor.bytes());
    if (tensor.dtype() != DType::kString) return;
    for (int64_t i = 0; i < tensor.size(); ++i) Add(tensor.data<std::string>()[i]);
  }
  void AddOne(const ValueInfo& value) { Add(value.name, value.type, value.constant); }
  void AddOne(const Body& body) { Add(body.attribute, *body.graph); }
  void AddOne(const Node& node) {
    Add(node.op, node.domain, node.opset, node.name, node.inputs, node.outputs, node.captures,
        node.bodies);
    for (const auto& [name, attribute] : node.attributes) {
      Add(name);
      std::visit([this](const auto& value) { Add(value); }, attribute);
    }
  }
  void AddOne(const Graph& graph) {
    Add(graph.name, graph.values, graph.inputs, graph.outputs, graph.nodes);
  }

  uint64_t hash_ = 0;
};

}  // namespace

uint64_t FingerprintModelGraph(const Graph& graph) {
  Hasher hasher;
  hasher.Add(graph);
  return hasher.hash();
}

}  // namespace clusterjit
