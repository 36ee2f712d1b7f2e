#ifndef CLUSTERJIT_FRONTEND_LOADING_MODEL_H_
#define CLUSTERJIT_FRONTEND_LOADING_MODEL_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/model_source.h"
#include "frontend/ops/op_table.h"
#include "ir/graph.h"
#include "ir/weight_store.h"

namespace clusterjit {

// A node as the file, or a function that it calls, has it.
struct SourceNode {
  enum class Fate : uint8_t { kKept, kConstant, kInlined };
  std::string name;
  std::string op;
  std::string domain;
  std::string doc;
  Fate fate = Fate::kKept;
  std::string constant;  // The name of the constant that it became.
};

// A node of the file's main graph.
struct FileNode {
  int position = 0;    // In the file.
  int node_count = 0;  // How many consecutive nodes of Model::graph it has become.
  // Without attributes. Set if it was inlined or became a constant.
  std::optional<Node> replaced;
};

struct Model {
  // Sorted, with local functions, and standard ones that the table lacks, inlined. Constant nodes
  // have become constants. An unknown op stays as a node.
  Graph graph;
  int64_t file_node_count = 0;  // Subgraphs included.
  uint64_t fingerprint = 0;     // Of the structure and names; weights' values are not read.
  int64_t ir_version = 0;
  int64_t model_version = 0;
  std::map<std::string, int> opsets;
  std::string producer, domain, description, graph_description;
  std::map<std::string, std::string> metadata;
  std::vector<std::string> warnings;  // Such as an opset newer than we know.
  std::shared_ptr<const WeightStore> weights;
  std::vector<FileNode> file_nodes;  // In the order of `graph`.

  // Only for people to read.
  std::string producer_version;
  std::vector<SourceNode> source_nodes;  // In the graph's order, each before those in its bodies.
  std::map<std::string, std::string> value_docs;  // Of the main graph, by name.

  ModelSource source;  // What it was read from, in binary form.
};

// Errors name the file and the cause. `functions` are serialized FunctionProtos that add to the
// model's own, and override them.
absl::StatusOr<Model> LoadModelFile(const std::string& path, const OpTable& table,
                                    const std::vector<std::string>& functions = {});
absl::StatusOr<Model> LoadModelBytes(std::string bytes, const OpTable& table,
                                     const std::vector<std::string>& functions = {});
absl::StatusOr<Model> LoadModelSource(const ModelSource& source, const OpTable& table,
                                      const std::vector<std::string>& functions = {});

// One error that lists every op that `table` lacks, with its nodes, subgraphs included.
absl::Status CheckOpsSupported(const Graph& graph, const OpTable& table);

// ONNX's serialized TensorProto, as in its test data.
absl::StatusOr<Tensor> ParseTensorProto(const std::string& bytes, std::string* name = nullptr);
std::string SerializeTensorProto(const Tensor& tensor, const std::string& name);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_LOADING_MODEL_H_
