#ifndef CLUSTERJIT_RUNTIME_CACHE_CACHE_MISS_H_
#define CLUSTERJIT_RUNTIME_CACHE_CACHE_MISS_H_

#include <string>
#include <string_view>

#include "absl/types/span.h"
#include "runtime/cache/cache_folder.h"
#include "runtime/cache/cache_key.h"

namespace clusterjit {

// Why `folder` has an entry for none of `keys`, which differ only in their targets, judged from
// the entries that it does have. It reads a bounded number of them.
std::string ExplainCacheMiss(const CacheFolder& folder, std::string_view prefix,
                             absl::Span<const CacheKey> keys);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_CACHE_CACHE_MISS_H_
