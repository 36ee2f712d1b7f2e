#ifndef CLUSTERJIT_RUNTIME_ANALYSIS_REMEDIES_H_
#define CLUSTERJIT_RUNTIME_ANALYSIS_REMEDIES_H_

#include <string>

#include "ir/graph.h"
#include "proto/analysis.pb.h"
#include "runtime/options.h"

namespace clusterjit {

// The change to `option` that stops it from leaving `node` out, or from keeping it apart from its
// producer.
Analysis::Remedy RemedyFor(const std::string& option, const Node& node, const Options& options);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_ANALYSIS_REMEDIES_H_
