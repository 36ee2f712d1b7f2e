#ifndef CLUSTERJIT_RUNTIME_ANALYSIS_REMEDIES_H_
#define CLUSTERJIT_RUNTIME_ANALYSIS_REMEDIES_H_

#include <optional>
#include <string_view>

#include "ir/graph.h"
#include "proto/analysis.pb.h"
#include "runtime/options.h"

namespace clusterjit {

// The change to `options` that lifts `reason`, which the clustering passes gave for leaving `node`
// out or for keeping it apart from its producer. Null if no option is behind it.
std::optional<Analysis::Remedy> RemedyFor(std::string_view reason, const Node& node,
                                          const Options& options);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_ANALYSIS_REMEDIES_H_
