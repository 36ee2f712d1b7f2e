#ifndef CLUSTERJIT_RUNTIME_JIT_COMPILE_HISTORY_H_
#define CLUSTERJIT_RUNTIME_JIT_COMPILE_HISTORY_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/jit/signature.h"

namespace clusterjit {

// The latest few of many keys.
class RecentKeys {
 public:
  void Add(std::string_view key);
  bool Contains(std::string_view key) const;

 private:
  std::deque<uint64_t> fingerprints_;
};

// What one cluster has compiled and loaded, and why it needs more. Thread-safe.
class CompileHistory {
 public:
  // Numbered as XlaJitCompilationActivity::Reason.
  enum class Reason : uint8_t {
    kFirstRun = 1,
    kSignatureChanged = 2,
    kGuardFailed = 3,
    kHotShape = 4,
    kEvicted = 5,
  };

  struct Cause {
    Reason reason = Reason::kFirstRun;
    std::string detail;
  };

  struct Totals {
    int64_t compiles = 0;
    int64_t waited_compiles = 0;
    int64_t failed_compiles = 0;
    int64_t disk_hits = 0;
    int64_t microseconds = 0;
  };

  // An executable that was compiled or loaded.
  struct Entry {
    std::shared_ptr<const SavedArguments> arguments;
    Reason reason;
    bool from_disk;
    bool waited;
    int64_t microseconds;
  };

  explicit CompileHistory(const Signatures& signatures) : signatures_(signatures) {}

  // Why `arguments` need an executable of `form`. `has_variants` says that symbolic executables of
  // their signature are in memory.
  Cause Explain(Arguments arguments, Form form, bool has_variants);
  Totals Record(const Entry& entry);
  void RecordEviction(std::string_view key);
  void RecordFailure(std::string_view key, bool by_compiler);

  bool HasFailed(std::string_view key);
  Totals totals();

  // Once a cluster is megamorphic, it stays so. Describes the cause the first time only.
  std::optional<std::string> BecomesMegamorphic(int64_t runs);
  bool megamorphic();

 private:
  const Signatures& signatures_;
  std::mutex mutex_;
  Totals totals_;
  int64_t requested_compiles_ = 0;  // Those that a run needed, unlike hot shapes.
  bool megamorphic_ = false;
  std::shared_ptr<const SavedArguments> latest_;
  std::map<std::string, int64_t> change_counts_;
  RecentKeys evicted_;
  RecentKeys failed_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_COMPILE_HISTORY_H_
