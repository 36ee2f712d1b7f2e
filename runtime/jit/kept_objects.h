#ifndef CLUSTERJIT_RUNTIME_JIT_KEPT_OBJECTS_H_
#define CLUSTERJIT_RUNTIME_JIT_KEPT_OBJECTS_H_

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "compiler/compiler.h"
#include "proto/executable.pb.h"
#include "runtime/cache/cache_key.h"

// Object code that outlives the compile that made it.
namespace clusterjit {

class DiskCache;

// The routines that this process has compiled, for any cluster of any model.
ObjectStore& SharedRoutines();

// The groups of kernels that compiles of one executable have finished. They are kept in a cache
// entry until the executable is whole, so that processes which each live briefly still get there.
class UnfinishedExecutable final : public ObjectStore {
 public:
  // `disk` may be null. `key` is the executable's.
  UnfinishedExecutable(DiskCache* disk, CacheKey key);

  std::optional<std::string> Find(uint64_t key) override;
  void Keep(uint64_t key, const std::string& object) override;
  void Discard() const;

 private:
  DiskCache* const disk_;
  CacheKey key_;
  std::mutex mutex_;
  ExecutableProto kept_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_KEPT_OBJECTS_H_
