#ifndef CLUSTERJIT_RUNTIME_STANDALONE_MODEL_IMAGE_H_
#define CLUSTERJIT_RUNTIME_STANDALONE_MODEL_IMAGE_H_

#include <cstdint>

#include "runtime/core/flat_executable.h"
#include "runtime/core/image.h"

namespace clusterjit::standalone {

using core::List;
using Text = List<char>;

// An exported library's symbols for its image, its table of functions, and its embedded weights.
#define CLUSTERJIT_IMAGE_SYMBOL "clusterjit_image"
#define CLUSTERJIT_FUNCTIONS_SYMBOL "clusterjit_functions"
#define CLUSTERJIT_WEIGHTS_SYMBOL "clusterjit_weights"

// What an exported library knows of its model. It starts the library's image, which is read only by
// the core that it was linked with, and so has no version.
struct ModelImage {
  static constexpr int kMaxRank = 12;
  static constexpr int32_t kNone = -1;

  struct Port {
    Text name;
    int32_t dtype, element_bytes;
    int32_t rank;  // Or kNone.
    List<int64_t> shape;
    List<Text> dim_names;
  };

  // One executable of a cluster.
  struct Variant {
    // What it assumes of an argument that is no weight.
    struct Parameter {
      int32_t position, dtype;
      List<int64_t> shape;  // kNone for an extent that is left to the guards.
      List<char> elements;  // Empty unless they are fixed.
    };
    List<Parameter> parameters;
    List<int64_t> constants;  // Each buffer's offset in the weights, or kNone.
    int32_t first_function;
    core::FlatExecutable flat;
  };

  struct Level {
    Text name;
    List<Text> features;
    List<List<Variant>> clusters;  // A run takes the first variant that serves it.
  };

  // Values are numbered within their graph.
  struct Node {
    enum class Kind : int32_t { kCluster, kIf, kLoop };
    enum class Use : int32_t { kShared, kLast, kOnlyOfInput };  // As NodeSite has them.
    struct Input {
      int32_t value;  // kNone if it is omitted, or a cluster's weight.
      Use use;
      Text name;
    };
    struct Output {
      int32_t value;         // Or kNone.
      int32_t model_output;  // Or kNone.
    };

    Kind kind;
    Text description;
    List<Input> inputs;  // The captures come last.
    int32_t captures;
    List<Output> outputs;
    List<int32_t> dead;      // The values that no later node reads.
    int32_t decides_shapes;  // Whether some shape may depend on its elements.

    int32_t cluster;
    List<Text> origins;  // Describes each node of the cluster that checks indices.

    int32_t body, else_body;
    // Of a Loop: its body's first two inputs, and its scan outputs if there is no trip.
    int32_t trip_rank, condition_rank;
    List<Port> empty_scans;
  };

  struct Graph {
    struct Constant {
      int32_t value, dtype;
      List<int64_t> shape;
      int64_t offset, bytes;
    };
    int32_t values;
    List<Constant> constants;
    List<int32_t> inputs, outputs;
    List<Node> nodes;
  };

  uint64_t weights_bytes, weights_fingerprint;
  Text weights_name;
  int32_t has_embedded_weights;
  int32_t flushes_denormals;
  List<Port> inputs, outputs;
  List<Graph> graphs;     // The main one is last.
  List<Level> levels;     // Best first.
  List<Text> type_names;  // By number.
};

}  // namespace clusterjit::standalone

#endif  // CLUSTERJIT_RUNTIME_STANDALONE_MODEL_IMAGE_H_
