#ifndef CLUSTERJIT_RUNTIME_OPTIONS_H_
#define CLUSTERJIT_RUNTIME_OPTIONS_H_

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace clusterjit {

// `$XDG_CACHE_HOME/clusterjit` or `~/.cache/clusterjit` if usable, else `$TMPDIR/clusterjit-UID`.
std::string DefaultCacheDir();

// How a session works. DescribeOptions() and docs/options.md say what each field means.
struct Options {
  enum class AutoJit : uint8_t { kOn, kOff, kFusible };
  enum class Precision : uint8_t { kDeclared, kBF16, kPerNode, kInt8 };
  enum class GuardPages : uint8_t { kOff, kAfter, kBefore };
  enum class GeneralCode : uint8_t { kAuto, kAlways, kNever };
  enum class CompileMode : uint8_t { kAuto, kStrict, kDynamic, kAsync, kCacheOnly };

  // The defaults, changed by the CLUSTERJIT_FLAGS variable.
  static absl::StatusOr<Options> FromEnvironment();

  // Sets an option from text. '-' may stand for '_' in `name`. A list is separated by commas, a
  // flag is true, false, 1 or 0, and a size may end in K, M or G. Errors name the option, or
  // suggest the nearest one.
  absl::Status Set(std::string_view name, std::string_view value);
  // Sets options from words such as `threads=2 --cache-dir="my cache" check_numerics`.
  absl::Status SetFromFlags(std::string_view flags);
  // The text from which Set() gives the current value.
  absl::StatusOr<std::string> Get(std::string_view name) const;
  // Checks fields that were assigned directly.
  absl::Status Validate() const;

  AutoJit auto_jit = AutoJit::kOn;
  int64_t min_cluster_size = 1;
  int64_t max_cluster_size = std::numeric_limits<int32_t>::max();
  std::vector<std::string> ops_to_cluster;
  std::vector<std::string> exclude_ops;
  std::vector<std::string> exclude_nodes;
  int64_t clustering_fuel = std::numeric_limits<int64_t>::max();

  CompileMode compile_mode = CompileMode::kAuto;
  int64_t threads = 0;
  bool allow_spinning = true;
  int64_t memory_limit = 0;
  std::string cpu = "native";
  Precision precision = Precision::kDeclared;
  int64_t max_hot_shapes = 4;
  int64_t max_executables = 32;
  std::vector<std::string> disable;

  std::string cache_dir = DefaultCacheDir();
  std::string cache_prefix = "xla_compile_cache";
  bool cache_read_only = false;
  int64_t cache_max_bytes = int64_t{1} << 30;

  std::string activity_log;
  std::string dump_dir;
  bool check_numerics = false;
  GuardPages guard_pages = GuardPages::kOff;
  bool profile = false;
  bool profile_tasks = false;
  bool perf_map = false;

  GeneralCode general_code = GeneralCode::kAuto;
  bool flush_denormals = false;
  std::string model_name;
  std::vector<std::string> last_position;
};

struct OptionInfo {
  enum class Type : uint8_t { kFlag, kInteger, kText, kChoice, kList };
  std::string name;
  std::string group;
  Type type = Type::kText;
  std::vector<std::string> choices;  // Of a kChoice.
  std::string default_value;         // For people to read; the same on every machine.
  std::string help;
};

// Every option, in the order of the documentation.
std::vector<OptionInfo> DescribeOptions();

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_OPTIONS_H_
