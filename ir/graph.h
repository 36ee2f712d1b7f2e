#ifndef CLUSTERJIT_IR_GRAPH_H_
#define CLUSTERJIT_IR_GRAPH_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/dtype.h"
#include "ir/tensor.h"

// A model in its own terms, one node per ONNX node. This is the plain form of the `graph` dialect,
// for code that needs no MLIR.
namespace clusterjit {

// Initializers with more elements are weights: their values stay out of passes and fingerprints.
inline constexpr int64_t kMaxLiteralElements = 16;

// A position in the `values` of the enclosing graph.
using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;  // An omitted optional input or output.

// An extent as a model declares it: fixed, named, or neither.
struct DeclaredDim {
  int64_t extent = -1;
  std::string name;
};

// What is known of a value before a run. Only the types of a model's inputs are enforced; all
// others are advice, on which speed may depend but results may not.
struct ValueType {
  enum class Kind : uint8_t { kUnknown, kTensor, kSequence, kMap };
  Kind kind = Kind::kUnknown;
  bool is_optional = false;
  DType dtype = DType::kUnknown;      // Of the tensor, or of those in the sequence or map.
  DType key_dtype = DType::kUnknown;  // Of a map, or of the maps in a sequence.
  std::optional<std::vector<DeclaredDim>> shape;
};

struct ValueInfo {
  std::string name;
  ValueType type;
  // The elements of an initializer or Constant node. For a graph's input, its default.
  Tensor constant;
};

using Attribute = std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>,
                               std::vector<float>, std::vector<std::string>, ValueType>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Graph;

// A graph attribute. It is closed: its inputs are those it declares, then the node's `captures`.
// Constants of outer graphs are copied into it, which shares their elements.
struct Body {
  std::string attribute;
  std::shared_ptr<const Graph> graph;
};

struct Node {
  std::string op;
  std::string domain;     // Empty for ONNX's default domain.
  int opset = 0;          // The version of `domain` that the model imports.
  std::string name;       // Never empty: the frontend names unnamed nodes.
  Attributes attributes;  // Only those that the model gives.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Body> bodies;
  std::vector<ValueId> captures;  // Values of this graph that the bodies use.
};

struct Graph {
  std::string name;
  std::vector<ValueInfo> values;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Node> nodes;  // Producers first.
};

// An outlined cluster is a node of this op and domain, with one body and no captures. The body's
// only constants are literals and those that an op needs at compile time. Weights are inputs,
// which the outer graph feeds with constants.
inline constexpr char kClusterOp[] = "Cluster";
inline constexpr char kClusterDomain[] = "clusterjit";

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_GRAPH_H_
