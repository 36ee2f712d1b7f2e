#ifndef CLUSTERJIT_FRONTEND_OPS_OP_TABLE_H_
#define CLUSTERJIT_FRONTEND_OPS_OP_TABLE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "ir/dim.h"
#include "ir/graph.h"

namespace clusterjit {

// Of ONNX's default domain.
inline constexpr int kNewestOpset = 29;
// The domain of ONNX Runtime's own ops.
inline constexpr char kMicrosoftDomain[] = "com.microsoft";

class EagerContext;
class OpContext;

// Decides whether `auto_jit=fusible` clusters an op.
enum class OpKind : uint8_t {
  kFusible,      // Elementwise work, data movement and reductions.
  kContraction,  // Dominated by matrix products or convolutions.
};

// The inputs, outputs and attributes of a version of an op that libonnx lacks. Each is a list of
// "name:type", between spaces. After a name, '?' makes an input or output optional and '*'
// variadic, and '!' makes an attribute required.
//
// An attribute's type is int, float, string, ints, floats, strings, tensor or graph. A value's is
// an element type such as int32, or any other word: an output then has the type of the first input
// with that word.
struct OpSignature {
  int since = 1;  // The opset from which it holds, until a later signature or schema.
  std::string_view inputs;
  std::string_view outputs;
  std::string_view attributes;

  friend bool operator==(const OpSignature&, const OpSignature&) = default;
};

// Everything that is known about one ONNX op, in all of its versions.
struct OpDefinition {
  std::string name;
  std::string domain;
  OpKind kind = OpKind::kFusible;
  std::vector<OpSignature> signatures;

  // Builds the op from primitives. This is also its shape inference and, through the evaluator,
  // its constant folding and reference implementation.
  std::function<absl::Status(OpContext&)> lower;
  // Runs an op that primitives cannot express, outside clusters. An op with both functions is
  // lowered unless `needs_eager` says otherwise.
  std::function<absl::Status(EagerContext&)> eager;
  // Given the node and its inputs' types, which may be unknown.
  std::function<bool(const Node&, const std::vector<ValueType>&)> needs_eager;
  // The types of an eager kernel's outputs, as far as they are known.
  std::function<std::vector<ValueType>(const Node&, const std::vector<ValueType>&)> eager_types;

  // Floating-point or integer operations, called after `lower`. Unset means none.
  std::function<Dim(const OpContext&)> flops;

  // Inputs whose elements `lower` reads, because they decide shapes or axes.
  std::vector<int> constant_inputs;
  // Inputs of which `lower` uses only the type and shape.
  std::vector<int> shape_only_inputs;
  // Whether `lower` sees 16-bit float inputs as they are. If not, it sees them as float32, and its
  // float32 outputs are rounded to the type of the first such input.
  bool keeps_half = false;
  // A random op is never folded or merged with an equal one.
  bool is_random = false;
};

class OpTable {
 public:
  // The ops that clusterjit defines. Copy it to add a host's own.
  static const OpTable& Builtin();

  void Add(OpDefinition definition);
  const OpDefinition* Find(std::string_view domain, std::string_view name) const;
  const OpDefinition* Find(const Node& node) const { return Find(node.domain, node.op); }
  // Ordered by domain, then name.
  std::vector<const OpDefinition*> All() const;

 private:
  std::map<std::pair<std::string, std::string>, OpDefinition> definitions_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_OP_TABLE_H_
