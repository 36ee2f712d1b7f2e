#ifndef CLUSTERJIT_RUNTIME_JIT_CACHE_EXPORT_H_
#define CLUSTERJIT_RUNTIME_JIT_CACHE_EXPORT_H_

#include <utility>
#include <vector>

#include "compiler/target/target.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/jit/precompile_report.h"

namespace clusterjit {

// Has a session store every executable that its runs need for each of `targets`, whether or not
// this machine can run them. The session must run on one thread at a time, and not be async.
class CacheExport {
 public:
  CacheExport(DiskCache::Config config, std::vector<Target> targets)
      : disk(std::move(config)), targets(std::move(targets)) {}

  DiskCache disk;
  const std::vector<Target> targets;
  PrecompileReport report;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_CACHE_EXPORT_H_
