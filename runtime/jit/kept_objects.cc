#include "runtime/jit/kept_objects.h"

#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "runtime/base/fork_gate.h"
#include "runtime/cache/disk_cache.h"

namespace clusterjit {
namespace {

// A model has a few dozen, of about 2 kB each.
constexpr size_t kMaxSharedRoutines = 2048;

class RoutineStore final : public ObjectStore {
 public:
  std::optional<std::string> Find(uint64_t key) override {
    const std::scoped_lock lock(mutex_);
    const auto found = objects_.find(key);
    return found == objects_.end() ? std::nullopt : std::optional(found->second);
  }

  void Keep(uint64_t key, const std::string& object) override {
    const std::scoped_lock lock(mutex_);
    if (objects_.size() == kMaxSharedRoutines) objects_.clear();
    objects_.emplace(key, object);
  }

 private:
  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, std::string> objects_;
};

}  // namespace

ObjectStore& SharedRoutines() {
  static absl::NoDestructor<RoutineStore> store;
  return *store;
}

UnfinishedExecutable::UnfinishedExecutable(DiskCache* disk, CacheKey key)
    : disk_(disk), key_(std::move(key)) {
  key_.signature += "; unfinished";
  if (disk_ != nullptr) kept_ = disk_->Load(key_).value_or(ExecutableProto());
  if (kept_.objects_size() != kept_.object_keys_size()) kept_.Clear();
}

std::optional<std::string> UnfinishedExecutable::Find(uint64_t key) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(kept_.object_keys(), key);
  if (found == kept_.object_keys().end()) return std::nullopt;
  return kept_.objects(static_cast<int>(found - kept_.object_keys().begin()));
}

void UnfinishedExecutable::Keep(uint64_t key, const std::string& object) {
  {
    const std::scoped_lock lock(mutex_);
    kept_.add_object_keys(key);
    kept_.add_objects(object);
    // The whole executable's turn comes to say what is wrong with the cache.
    if (disk_ != nullptr) disk_->Store(key_, kept_).IgnoreError();
  }
  // A fork need not wait for the other groups.
  const ForkGate::Pause may_fork;
}

void UnfinishedExecutable::Discard() const {
  if (disk_ != nullptr) disk_->Remove(key_);
}

}  // namespace clusterjit
