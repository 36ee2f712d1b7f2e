#ifndef CLUSTERJIT_FRONTEND_OPS_FUSED_KEY_VALUE_CACHE_H_
#define CLUSTERJIT_FRONTEND_OPS_FUSED_KEY_VALUE_CACHE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "frontend/ops/op_context.h"

// The caches of GroupQueryAttention. How many of their rows are in use is data, and differs within
// a batch, so a cache that grows and a buffer of fixed size are one case.
namespace clusterjit {

// Where one call's tokens lie in their sequences. Values are int64, of shape [batch, 1, 1, 1].
struct TokenSpan {
  Dim total;     // No sequence is longer.
  Value length;  // Of each sequence, with the new tokens.
  Value first;   // The position of the first new token.
  // The cache holds only the latest tokens, at least so many. 0 if it holds them all.
  int64_t window = 0;
};

// The operands of one of the two caches.
struct CacheOperands {
  std::string_view name;  // "key" or "value".
  Value past;             // Optional.
  Value fresh;            // By heads, in floats.
  Value scale;            // For a quantised cache.
};

struct UpdatedCache {
  Value present;
  Value rows;       // Those that a query may see, in floats.
  Value positions;  // Of those rows in their sequences. They broadcast to [batch, 1, 1, rows].
};

// Keeps the past's rows that are in use, and writes the new ones after them. The rest become zero.
// Unless it `appends`, there are none: another layer has put the new tokens in the past.
absl::StatusOr<UpdatedCache> UpdateCache(const OpContext& c, const CacheOperands& operands,
                                         const TokenSpan& span, bool appends);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_FUSED_KEY_VALUE_CACHE_H_
