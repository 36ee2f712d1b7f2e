#include "runtime/options.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "compiler/target/target.h"
#include "runtime/base/files.h"
#include "runtime/base/names.h"

namespace clusterjit {
namespace {

using Type = OptionInfo::Type;

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

// How a field of Options is written and read as text.
struct Field {
  Type type;
  std::function<absl::Status(Options&, std::string_view)> set;
  std::function<std::string(const Options&)> get;
  std::vector<std::string> choices;
};

absl::Status Expected(std::string_view what, std::string_view text) {
  return absl::InvalidArgumentError(absl::StrCat("expected ", what, ", got '", text, "'"));
}

Field Flag(bool Options::* member) {
  return {Type::kFlag,
          [=](Options& options, std::string_view text) {
            return absl::SimpleAtob(text, &(options.*member)) ? absl::OkStatus()
                                                              : Expected("true or false", text);
          },
          [=](const Options& options) { return options.*member ? "true" : "false"; }};
}

bool ParseInteger(std::string_view text, int64_t& value) {
  int64_t unit = 1;
  const size_t suffix = text.empty()
                            ? std::string_view::npos
                            : std::string_view("KMG").find(absl::ascii_toupper(text.back()));
  if (suffix != std::string_view::npos) {
    unit <<= 10 * (suffix + 1);
    text.remove_suffix(1);
  }
  return absl::SimpleAtoi(text, &value) && !__builtin_mul_overflow(value, unit, &value);
}

Field Integer(int64_t Options::* member, int64_t lowest, int64_t highest = kNoLimit) {
  return {Type::kInteger,
          [=](Options& options, std::string_view text) {
            int64_t value = 0;
            if (!ParseInteger(text, value) || value < lowest || value > highest) {
              return Expected(highest == kNoLimit
                                  ? absl::StrCat("an integer of at least ", lowest)
                                  : absl::StrCat("an integer from ", lowest, " to ", highest),
                              text);
            }
            options.*member = value;
            return absl::OkStatus();
          },
          [=](const Options& options) { return absl::StrCat(options.*member); }};
}

using TextCheck = std::function<absl::Status(std::string_view)>;

absl::Status CheckPath(std::string_view text) {
  if (text.find('\0') == std::string_view::npos) return absl::OkStatus();
  return absl::InvalidArgumentError("a path cannot hold a null character");
}

absl::Status CheckName(std::string_view text) {
  if (text.find('\0') == std::string_view::npos) return absl::OkStatus();
  return absl::InvalidArgumentError("a name cannot hold a null character");
}

absl::Status CheckPrefix(std::string_view text) {
  const bool plain = std::ranges::all_of(
      text, [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '.'; });
  if (plain && text.size() <= 100) return absl::OkStatus();
  return Expected("up to 100 letters, digits, '_', '-' and '.'", text);
}

Field Text(std::string Options::* member, const TextCheck& check) {
  return {Type::kText,
          [=](Options& options, std::string_view text) -> absl::Status {
            ABSL_RETURN_IF_ERROR(check(text));
            options.*member = text;
            return absl::OkStatus();
          },
          [=](const Options& options) { return options.*member; }};
}

// `choices` are in the order of the enumerators, unless the member is a string.
template <typename T>
Field Choice(T Options::* member, const std::vector<std::string>& choices) {
  return {Type::kChoice,
          [=](Options& options, std::string_view text) {
            const auto found = std::ranges::find(choices, text);
            if (found == choices.end()) return UnknownName("value", text, choices);
            if constexpr (std::is_enum_v<T>) {
              options.*member = static_cast<T>(found - choices.begin());
            } else {
              options.*member = text;
            }
            return absl::OkStatus();
          },
          [=](const Options& options) -> std::string {
            if constexpr (std::is_enum_v<T>) {
              const auto position = static_cast<size_t>(options.*member);
              return position < choices.size() ? choices[position] : absl::StrCat(position);
            } else {
              return options.*member;
            }
          },
          choices};
}

Field List(std::vector<std::string> Options::* member) {
  return {Type::kList,
          [=](Options& options, std::string_view text) {
            (options.*member).clear();
            for (const std::string_view item : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
              (options.*member).emplace_back(absl::StripAsciiWhitespace(item));
            }
            return absl::OkStatus();
          },
          [=](const Options& options) { return absl::StrJoin(options.*member, ","); }};
}

struct Definition {
  const char* group;
  const char* name;
  Field field;
  const char* help;
  const char* shown_default = nullptr;  // Where the value itself would not help.
};

std::vector<Definition> Define() {
  return {
      {"Clustering", "auto_jit", Choice(&Options::auto_jit, {"on", "off", "fusible"}),
       "Which nodes are clustered and compiled: all that can be, none, or all but matrix products "
       "and convolutions. The rest run on the evaluator, which is slow."},
      {"Clustering", "min_cluster_size", Integer(&Options::min_cluster_size, 1),
       "Clusters of fewer nodes are not compiled."},
      {"Clustering", "max_cluster_size", Integer(&Options::max_cluster_size, 1),
       "No cluster grows past this many nodes.", "no limit"},
      {"Clustering", "ops_to_cluster", List(&Options::ops_to_cluster),
       "If given, only nodes of these op types are clustered."},
      {"Clustering", "exclude_ops", List(&Options::exclude_ops),
       "Op types that stay out of clusters."},
      {"Clustering", "exclude_nodes", List(&Options::exclude_nodes),
       "Glob patterns for the names of nodes that stay out of clusters."},
      {"Clustering", "clustering_fuel", Integer(&Options::clustering_fuel, 0),
       "Only this many nodes are clustered. Bisect on it to find a node that is miscompiled.",
       "no limit"},

      {"Compiling", "compile_mode",
       Choice(&Options::compile_mode, {"auto", "strict", "dynamic", "async", "cache_only"}),
       "auto compiles once for all shapes, and specialises those that repeat; strict compiles "
       "for each shape; dynamic only for all shapes; async is auto without waiting for the "
       "compiler; cache_only never compiles."},
      {"Compiling", "general_code", Choice(&Options::general_code, {"auto", "always", "never"}),
       "Whether code for all shapes is general code, which compiles many times faster and comes "
       "before any specialised code. auto says yes unless the model compiles in a moment."},
      {"Compiling", "threads", Integer(&Options::threads, 0, 1024),
       "Threads for running and compiling. 0 means the physical cores that this process may use, "
       "within its CPU quota."},
      {"Compiling", "allow_spinning", Flag(&Options::allow_spinning),
       "Idle workers spin for a millisecond before they sleep. False gives their cores to others "
       "at "
       "once, and makes short kernels slower."},
      {"Compiling", "memory_limit", Integer(&Options::memory_limit, 0),
       "The most bytes that the session may hold in packed weights and in the tensors of its runs. "
       "A run that needs more fails. 0 means no limit."},
      {"Compiling", "cpu", Choice(&Options::cpu, JitCpuNames()),
       "The instruction set of generated code. This machine must be able to run it. emulated-vnni "
       "slowly computes what a CPU with VNNI would."},
      {"Compiling", "precision",
       Choice(&Options::precision, {"declared", "bf16", "per_node", "int8"}),
       "bf16 rounds the operands of large float32 matrix products and convolutions to bfloat16. "
       "On a CPU without AVX512-BF16 it does so only for weights that multiply at "
       "most four rows, where memory sets the pace. int8 quantises those that have a weight: the "
       "weight by output channel, to 7 bits on a CPU without VNNI, and the other operand by row or "
       "image. Both send a remark. per_node rounds a float16 or bfloat16 model's "
       "values after every node, where otherwise they stay in float32."},
      {"Compiling", "flush_denormals", Flag(&Options::flush_denormals),
       "Runs take denormal operands and results as zero, on every thread, which is faster where "
       "they are common. The caller's own floating-point mode never matters."},
      {"Compiling", "last_position", List(&Options::last_position),
       "Outputs of which only the last position along axis 1 is computed, such as a prompt's "
       "logits."},
      {"Compiling", "max_hot_shapes", Integer(&Options::max_hot_shapes, 0),
       "How many frequent shapes of each cluster auto and async specialise in the background."},
      {"Compiling", "max_executables", Integer(&Options::max_executables, 1),
       "How many executables each cluster keeps in memory. The least recently used goes first."},
      {"Compiling", "disable", List(&Options::disable),
       "Fusions and fast paths to switch off, for bisecting."},

      {"Cache", "cache_dir", Text(&Options::cache_dir, CheckPath),
       "The folder of the persistent cache. Empty turns it off.", "$XDG_CACHE_HOME/clusterjit"},
      {"Cache", "cache_prefix", Text(&Options::cache_prefix, CheckPrefix),
       "Starts each cache file's name. Entries with other prefixes are not used."},
      {"Cache", "cache_read_only", Flag(&Options::cache_read_only),
       "Load from the cache, but change nothing in it."},
      {"Cache", "cache_max_bytes", Integer(&Options::cache_max_bytes, 0),
       "Past this size, the least recently used entries are deleted. 0 means no limit.", "1G"},

      {"Looking inside", "model_name", Text(&Options::model_name, CheckName),
       "What events call the model.", "its file's name, or else its graph's"},
      {"Looking inside", "activity_log", Text(&Options::activity_log, CheckPath),
       "A file to which every event is appended as a line of JSON."},
      {"Looking inside", "dump_dir", Text(&Options::dump_dir, CheckPath),
       "A folder for the graph after each pass, and each cluster at each stage of compilation. "
       "Clusters are then compiled even if they are cached."},
      {"Looking inside", "check_numerics", Flag(&Options::check_numerics),
       "Fail a run at the first cluster or node that outputs a NaN or an infinity, and name it."},
      {"Looking inside", "guard_pages", Choice(&Options::guard_pages, {"off", "after", "before"}),
       "Runs compiled code on copies of its buffers that end, or start, at an unreadable page. "
       "Slow; for finding faults in generated code."},
      {"Looking inside", "profile", Flag(&Options::profile),
       "Record each kernel call's time, FLOPs, bytes and nodes in the session's statistics."},
      {"Looking inside", "profile_tasks", Flag(&Options::profile_tasks),
       "With profile, run each kernel on one thread, and record the times of its tasks."},
      {"Looking inside", "perf_map", Flag(&Options::perf_map),
       "Append the names of generated functions to /tmp/perf-PID.map, where perf looks for them."},
  };
}

const std::vector<Definition>& Definitions() {
  static const absl::NoDestructor<std::vector<Definition>> definitions(Define());
  return *definitions;
}

absl::StatusOr<const Definition*> Find(std::string_view spelling) {
  const std::string name = absl::StrReplaceAll(spelling, {{"-", "_"}});
  for (const Definition& definition : Definitions()) {
    if (definition.name == name) return &definition;
  }
  std::vector<std::string> known;
  for (const Definition& definition : Definitions()) known.emplace_back(definition.name);
  return UnknownName("option", name, known);
}

// Splits at whitespace outside quotes, and drops the quotes.
absl::StatusOr<std::vector<std::string>> SplitWords(std::string_view text) {
  std::vector<std::string> words(1);
  char quote = 0;
  for (const char c : text) {
    if (quote != 0 && c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else if (quote == 0 && absl::ascii_isspace(c)) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) return absl::InvalidArgumentError("a quote is not closed");
  std::erase(words, "");
  return words;
}

}  // namespace

std::string DefaultCacheDir() {
  // The XDG specification has relative paths ignored.
  const auto path_in = [](const char* variable) -> std::string {
    const char* path = std::getenv(variable);
    return path != nullptr && path[0] == '/' ? path : "";
  };
  std::string home = path_in("XDG_CACHE_HOME");
  if (home.empty() && !path_in("HOME").empty()) home = path_in("HOME") + "/.cache";
  if (!home.empty() && CanReadOrMakeFolder(home + "/clusterjit")) return home + "/clusterjit";
  const std::string scratch = path_in("TMPDIR");
  return absl::StrCat(scratch.empty() ? "/tmp" : scratch, "/", PrivateFolderName());
}

absl::StatusOr<Options> Options::FromEnvironment() {
  Options options;
  if (const char* flags = std::getenv("CLUSTERJIT_FLAGS")) {
    ABSL_RETURN_IF_ERROR(WithContext("CLUSTERJIT_FLAGS", options.SetFromFlags(flags)));
  }
  return options;
}

absl::Status Options::Set(std::string_view name, std::string_view value) {
  ABSL_ASSIGN_OR_RETURN(const Definition* definition, Find(name));
  return OptionError(definition->name, definition->field.set(*this, value));
}

absl::Status Options::SetFromFlags(std::string_view flags) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> words, SplitWords(flags));
  for (std::string_view word : words) {
    absl::ConsumePrefix(&word, "--");
    const size_t equals = word.find('=');
    if (equals != std::string_view::npos) {
      ABSL_RETURN_IF_ERROR(Set(word.substr(0, equals), word.substr(equals + 1)));
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const Definition* definition, Find(word));
    if (definition->field.type != Type::kFlag) {
      return BlameOption(definition->name, absl::InvalidArgumentError(absl::StrCat(
                                               "option '", definition->name,
                                               "' needs a value, as in ", word, "=VALUE")));
    }
    ABSL_RETURN_IF_ERROR(Set(word, "true"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Options::Get(std::string_view name) const {
  ABSL_ASSIGN_OR_RETURN(const Definition* definition, Find(name));
  return definition->field.get(*this);
}

absl::Status Options::Validate() const {
  Options copy = *this;
  for (const Definition& definition : Definitions()) {
    ABSL_RETURN_IF_ERROR(copy.Set(definition.name, definition.field.get(*this)));
  }
  if (min_cluster_size > max_cluster_size) {
    return BlameOption(
        "min_cluster_size",
        absl::InvalidArgumentError("option 'min_cluster_size' is above 'max_cluster_size'"));
  }
  return absl::OkStatus();
}

std::vector<OptionInfo> DescribeOptions() {
  const Options defaults;
  std::vector<OptionInfo> options;
  for (const Definition& definition : Definitions()) {
    options.push_back({.name = definition.name,
                       .group = definition.group,
                       .type = definition.field.type,
                       .choices = definition.field.choices,
                       .default_value = definition.shown_default != nullptr
                                            ? definition.shown_default
                                            : definition.field.get(defaults),
                       .help = definition.help});
  }
  return options;
}

}  // namespace clusterjit
