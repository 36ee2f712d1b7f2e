#ifndef CLUSTERJIT_RUNTIME_STANDALONE_GRAPH_RUN_H_
#define CLUSTERJIT_RUNTIME_STANDALONE_GRAPH_RUN_H_

#include <span>

#include "runtime/standalone/caller_memory.h"
#include "runtime/standalone/model.h"
#include "runtime/standalone/value.h"

namespace clusterjit::standalone {

// One run of the model: its clusters, and the If and Loop nodes between them.
class GraphRun {
 public:
  GraphRun(Model& model, CallerMemory& caller, Message& message)
      : model_(model), caller_(caller), message_(message) {}

  // Takes the inputs.
  bool Run(const ModelImage::Graph& graph, std::span<Value> inputs, std::span<Value> outputs);

 private:
  using Node = ModelImage::Node;

  // These read the graph's `values`, and fill one of `results` for each of the node's outputs.
  bool RunCluster(const Node& node, const Value* values, std::span<Value> results, bool is_skipped);
  bool RunIf(const Node& node, const Value* values, std::span<Value> results);
  bool RunLoop(const Node& node, const Value* values, std::span<Value> results);

  bool PlaceResult(const Node& node, const Value* values, int position, int alias, Value& result);
  bool ReadNumber(const Node& node, const Value& value, const char* what, int64_t& number);
  bool MakeCounter(int32_t dtype, int rank, int64_t number, Value& value);
  bool Push(const Node& node, const Value& item, int64_t trip, Value& stack);

  Model& model_;
  CallerMemory& caller_;
  Message& message_;
};

}  // namespace clusterjit::standalone

#endif  // CLUSTERJIT_RUNTIME_STANDALONE_GRAPH_RUN_H_
