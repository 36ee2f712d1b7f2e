#ifndef CLUSTERJIT_RUNTIME_JIT_MEMORY_CACHE_H_
#define CLUSTERJIT_RUNTIME_JIT_MEMORY_CACHE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "runtime/core/binding.h"
#include "runtime/exec/argument.h"
#include "runtime/exec/executable.h"
#include "runtime/jit/signature.h"

namespace clusterjit {

// A prepared executable and the signature that it serves.
struct Code {
  std::unique_ptr<Executable> executable;
  Form form = Form::kSpecialized;
  int variant = 0;  // Tells apart symbolic executables that differ in their guards.
  std::string key;
  std::string target;  // Its description.
  std::atomic<int64_t> last_used = 0;
};

// How to run a cluster on one specialised signature.
struct Route {
  std::shared_ptr<Code> code;  // Null means on the evaluator.
  core::Binding binding;
  bool may_get_hot = false;  // Whether specialised code could replace it.
  std::atomic<bool> is_being_specialized = false;
  std::atomic<int64_t> runs = 0;
  std::atomic<int64_t> last_used = 0;
};

// One cluster's executables and routes, each bounded by dropping the least recently used. What is
// dropped lives until its runs end. Thread-safe; runs that have code, on old shapes or new, do not
// wait for one another.
class MemoryCache {
 public:
  static constexpr size_t kMaxRoutes = 256;

  MemoryCache(const Signatures& signatures, const ThreadPool& pool, int64_t max_executables)
      : signatures_(signatures), pool_(pool), max_executables_(max_executables) {}

  // Null unless these arguments have run recently or an executable serves them. Specialised code
  // comes first, then the symbolic executables from the oldest.
  absl::StatusOr<std::shared_ptr<Route>> Find(Arguments arguments);

  // Adds `code`, and returns the keys of the executables that it pushes out.
  std::vector<std::string> Add(const std::shared_ptr<Code>& code);
  // Sends `arguments` to `code`, which serves them, or to the evaluator if it is null.
  absl::StatusOr<std::shared_ptr<Route>> AddRoute(Arguments arguments, std::shared_ptr<Code> code,
                                                  bool may_get_hot);

  bool HasVariant(std::string_view key, int variant);
  int64_t executables();

 private:
  absl::StatusOr<std::shared_ptr<Route>> MakeRoute(Arguments arguments, std::shared_ptr<Code> code,
                                                   bool may_get_hot);
  // Needs an exclusive lock.
  void Remember(std::string_view key, const std::shared_ptr<Route>& route);
  void Touch(Route& route);

  const Signatures& signatures_;
  const ThreadPool& pool_;
  int64_t max_executables_;
  std::atomic<int64_t> clock_ = 0;

  std::shared_mutex mutex_;
  std::vector<std::shared_ptr<Code>> codes_;  // Oldest first.
  absl::flat_hash_map<std::string, std::shared_ptr<Route>> routes_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_MEMORY_CACHE_H_
