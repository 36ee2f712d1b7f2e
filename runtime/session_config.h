#ifndef CLUSTERJIT_RUNTIME_SESSION_CONFIG_H_
#define CLUSTERJIT_RUNTIME_SESSION_CONFIG_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ir/datum.h"
#include "ir/graph.h"
#include "runtime/host_op.h"
#include "runtime/host_thread_pool.h"
#include "runtime/listener.h"
#include "runtime/options.h"

// What a session is given. session.h includes it.
namespace clusterjit {

class CacheExport;
class GraphWatcher;

// One of a model's inputs or outputs.
struct ValueSpec {
  std::string name;
  ValueType type;
};

// Code generation for a cluster starts or ends, whether or not it succeeds. Loads from the
// persistent cache are not reported.
struct CompileProgress {
  std::string cluster;
  int64_t nodes = 0;
  bool finished = false;
  bool in_background = false;
};

struct SessionConfig {
  Options options;
  // These hear the clustering event, which is sent before the session is returned.
  std::vector<std::shared_ptr<XlaActivityListener>> listeners;
  // Called on the compiling thread. It must not run the session. An exception becomes a warning.
  std::function<void(const CompileProgress&)> on_compile;
  // Values of the main graph to append to the model's outputs, unless they are among them.
  std::vector<std::string> extra_outputs;
  std::vector<HostOp> ops;
  // If set, kernels run on it, using at most `options.threads` of its threads unless that is 0.
  // The compiler still starts threads of its own, for as long as it runs.
  std::shared_ptr<HostThreadPool> thread_pool;
  // Inputs of the model that become constants. Their elements are borrowed, and must not change.
  std::map<std::string, Tensor> constants;
  CacheExport* cache_export = nullptr;  // For Precompile() alone.
  GraphWatcher* watcher = nullptr;      // For ExportModel() alone.
};

using Feeds = std::map<std::string, Datum, std::less<>>;
// Extents for named dimensions.
using DimValues = std::map<std::string, int64_t, std::less<>>;

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_SESSION_CONFIG_H_
