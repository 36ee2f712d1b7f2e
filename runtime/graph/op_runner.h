#ifndef CLUSTERJIT_RUNTIME_GRAPH_OP_RUNNER_H_
#define CLUSTERJIT_RUNTIME_GRAPH_OP_RUNNER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/graph/graph_runner.h"

namespace clusterjit {

struct Environment;

// Runs an ONNX node on its eager kernel, or lowers it and runs it on the evaluator. `make_runner`
// serves its bodies. `cluster` names the cluster that the node is in, if any, for remarks.
absl::StatusOr<std::unique_ptr<NodeRunner>> MakeOpRunner(
    const NodeSite& site, Environment& environment, const GraphRunner::RunnerFactory& make_runner,
    std::string cluster = "");

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_OP_RUNNER_H_
