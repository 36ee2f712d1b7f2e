#ifndef CLUSTERJIT_FRONTEND_LOADING_LIMITS_H_
#define CLUSTERJIT_FRONTEND_LOADING_LIMITS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "frontend/errors.h"

// What one model may ask of the loader; docs/models.md lists them for users.
namespace clusterjit::limits {

struct Limit {
  int64_t most;
  const char* what;

  absl::Status Check(int64_t amount) const {
    return amount <= most ? absl::OkStatus()
                          : InvalidModel("it exceeds the limit of ", most, " ", what);
  }
};

inline constexpr Limit kNodes{1'000'000, "nodes, with functions expanded"};
inline constexpr Limit kRank{64, "axes in a tensor"};
// Protobuf parses 100 levels of messages, and a subgraph takes three.
inline constexpr Limit kSubgraphDepth{30, "levels of nested subgraphs"};
inline constexpr Limit kNesting{128, "levels of nested functions and subgraphs"};
// Functions that call each other, and sparse tensors, can make much out of a small file.
inline constexpr Limit kExpandedBytes{int64_t{1} << 30, "bytes of expanded functions"};
inline constexpr Limit kDenseBytes{int64_t{1} << 30, "bytes of sparse tensors made dense"};

}  // namespace clusterjit::limits

#endif  // CLUSTERJIT_FRONTEND_LOADING_LIMITS_H_
