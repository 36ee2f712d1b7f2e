#ifndef CLUSTERJIT_FRONTEND_LOADING_MODEL_FINGERPRINT_H_
#define CLUSTERJIT_FRONTEND_LOADING_MODEL_FINGERPRINT_H_

#include <cstdint>

#include "ir/graph.h"

namespace clusterjit {

// Identifies a model in events. Covers structure, names and literals, but not weights' values.
uint64_t FingerprintModelGraph(const Graph& graph);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_LOADING_MODEL_FINGERPRINT_H_
