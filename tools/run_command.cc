#include "tools/run_command.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "frontend/loading/model.h"
#include "proto/xla_activity.pb.h"
#include "runtime/base/files.h"
#include "runtime/base/names.h"
#include "runtime/events/activity_log.h"
#include "runtime/probe_shapes.h"

namespace clusterjit {
namespace {

constexpr int64_t kShownElements = 6;

template <typename Histogram>
std::string Counts(const Histogram& histogram) {
  return absl::StrJoin(histogram, ", ", [](std::string* out, const auto& entry) {
    absl::StrAppend(out, entry.count(), " ", entry.op());
  });
}

// Keeps the activity as text, so that a run that fails prints only its error.
class ActivityText final : public XlaActivityListener {
 public:
  absl::Status Listen(const XlaAutoClusteringActivity& activity) override {
    const XlaAutoClusteringSummary& summary = activity.summary();
    Add("nodes: %d in the file, %d clustered, %d left out\n", summary.file_node_count(),
        summary.clustered_node_count(), summary.unclustered_node_count());
    for (const XlaAutoClusteringSummary::Cluster& cluster : summary.clusters()) {
      Add("%s: %s\n", cluster.name(), Counts(cluster.op_histogram()));
    }
    if (summary.unclustered_node_count() > 0) {
      Add("left out: %s\n", Counts(summary.unclustered_op_histogram()));
    }
    return absl::OkStatus();
  }

  absl::Status Listen(const XlaJitCompilationActivity& activity) override {
    const bool hit = activity.used_persistent_cache();
    Add("%s %s (%s) in %.1f ms: %s%s%s\n", hit ? "cache hit" : "compiled", activity.cluster_name(),
        activity.signature(), static_cast<double>(activity.compile_time_us()) / 1e3,
        activity.reason_detail(), hit ? "" : "; ", activity.disk_miss_reason());
    return absl::OkStatus();
  }

  absl::Status Listen(const XlaOptimizationRemark& remark) override {
    Add("%s: %s\n", XlaOptimizationRemark::Warning_Name(remark.warning()),
        remark.debug_information());
    return absl::OkStatus();
  }

  void Print() {
    const std::scoped_lock lock(mutex_);
    absl::PrintF("%s", text_);
  }

 private:
  template <typename... Parts>
  void Add(const absl::FormatSpec<Parts...>& format, const Parts&... parts) {
    const std::scoped_lock lock(mutex_);
    absl::StrAppendFormat(&text_, format, parts...);
  }

  std::mutex mutex_;
  std::string text_;
};

void ShowProgress(const CompileProgress& progress) {
  if (progress.in_background) return;
  if (progress.finished) {
    absl::FPrintF(stderr, "\r\033[K");
  } else {
    absl::FPrintF(stderr, "compiling %s (%d nodes)...", progress.cluster, progress.nodes);
  }
}

absl::StatusOr<Tensor> ReadTensor(const std::string& path, std::string* name = nullptr) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  absl::StatusOr<Tensor> tensor = ParseTensorProto(bytes, name);
  if (!tensor.ok()) return WithContext(path, tensor.status());
  return tensor->Clone();
}

std::string NumberedFile(const std::string& folder, std::string_view kind, size_t number) {
  return absl::StrCat(folder, "/", kind, "_", number, ".pb");
}

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// A tensor goes to the input that its argument names, else to the one that its file does, else to
// the input at `position`.
absl::Status AddFeed(const Session& session, std::string name, const std::string& path,
                     size_t position, Feeds& feeds) {
  std::string own_name;
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(path, &own_name));
  if (name.empty()) {
    const bool by_position =
        !session.FindInput(own_name).ok() && position < session.inputs().size();
    name = by_position ? session.inputs()[position].name : own_name;
  }
  ABSL_RETURN_IF_ERROR(WithContext(path, session.FindInput(name).status()));
  feeds.insert_or_assign(name, std::move(tensor));
  return absl::OkStatus();
}

absl::StatusOr<Feeds> ReadFeeds(const RunCommand& command, const Session& session) {
  Feeds feeds;
  for (size_t i = 0; !command.data_set.empty(); ++i) {
    const std::string path = NumberedFile(command.data_set, "input", i);
    if (i >= session.inputs().size() && !Exists(path)) break;
    ABSL_RETURN_IF_ERROR(AddFeed(session, "", path, i, feeds));
  }
  for (size_t i = 0; i < command.inputs.size(); ++i) {
    const std::string& argument = command.inputs[i];
    const size_t equals = Exists(argument) ? std::string::npos : argument.find('=');
    const bool named = equals != std::string::npos;
    ABSL_RETURN_IF_ERROR(AddFeed(session, named ? argument.substr(0, equals) : "",
                                 named ? argument.substr(equals + 1) : argument, i, feeds));
  }
  return feeds;
}

std::string ElementText(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::kString) return tensor.data<std::string>()[i];
  if (IsStorageOnly(tensor.dtype())) return absl::StrFormat("0x%02x", tensor.IntAt(i));
  if (tensor.dtype() == DType::kU64) return absl::StrCat(static_cast<uint64_t>(tensor.IntAt(i)));
  return IsFloat(tensor.dtype()) ? absl::StrCat(tensor.DoubleAt(i)) : absl::StrCat(tensor.IntAt(i));
}

std::string Summary(const Datum& value) {
  if (const auto* sequence = std::get_if<std::shared_ptr<const Sequence>>(&value)) {
    return absl::StrCat("a sequence of ", (*sequence)->elements.size());
  }
  if (const auto* map = std::get_if<Map>(&value))
    return absl::StrCat("a map of ", map->keys.size());
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr) return "an empty optional";
  std::string text = tensor->TypeString();
  for (int64_t i = 0; i < std::min(tensor->size(), kShownElements); ++i) {
    absl::StrAppend(&text, " ", ElementText(*tensor, i));
  }
  return tensor->size() > kShownElements ? text + " ..." : text;
}

bool ElementsMatch(const RunCommand& command, const Tensor& got, const Tensor& want, int64_t i) {
  if (!IsFloat(want.dtype())) {
    return want.dtype() == DType::kString
               ? got.data<std::string>()[i] == want.data<std::string>()[i]
               : got.IntAt(i) == want.IntAt(i);
  }
  const double a = got.DoubleAt(i);
  const double b = want.DoubleAt(i);
  if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  return std::abs(a - b) <= command.absolute_tolerance + command.relative_tolerance * std::abs(b);
}

absl::Status Compare(const RunCommand& command, const Tensor& got, const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const Tensor want, ReadTensor(path));
  if (got.dtype() != want.dtype() || got.shape() != want.shape()) {
    return absl::FailedPreconditionError(
        absl::StrCat("it is ", got.TypeString(), ", but '", path, "' has ", want.TypeString()));
  }
  for (int64_t i = 0; i < want.size(); ++i) {
    if (ElementsMatch(command, got, want, i)) continue;
    return absl::FailedPreconditionError(absl::StrCat("element ", i, " is ", ElementText(got, i),
                                                      ", but '", path, "' has ",
                                                      ElementText(want, i)));
  }
  return absl::OkStatus();
}

// Writes and compares output `position`, as far as the command asks. Returns whether it compared.
absl::StatusOr<bool> HandleOutput(const RunCommand& command, size_t position,
                                  const std::string& name, const Datum& value) {
  const std::string expected = NumberedFile(command.data_set, "output", position);
  const bool compares = !command.data_set.empty() && Exists(expected);
  if (!compares && command.output_dir.empty()) return false;
  const auto* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr) return absl::UnimplementedError("only tensors are written and compared");
  // Before writing, since the two folders may be one.
  const absl::Status comparison = compares ? Compare(command, *tensor, expected) : absl::OkStatus();
  if (!command.output_dir.empty()) {
    ABSL_RETURN_IF_ERROR(WriteFileAtomically(NumberedFile(command.output_dir, "output", position),
                                             SerializeTensorProto(*tensor, name)));
  }
  ABSL_RETURN_IF_ERROR(comparison);
  return compares;
}

}  // namespace

absl::Status Execute(const RunCommand& command) {
  SessionConfig config{.options = command.options};
  const auto activity = std::make_shared<ActivityText>();
  config.listeners.push_back(command.json ? MakeActivityLog(dup(STDOUT_FILENO), "standard output")
                                          : activity);
  if (isatty(STDERR_FILENO) != 0) config.on_compile = ShowProgress;
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Session> session,
                        Session::FromFile(command.model, config));
  ABSL_ASSIGN_OR_RETURN(const Feeds given, ReadFeeds(command, *session));
  ABSL_ASSIGN_OR_RETURN(Feeds feeds, session->CompleteFeeds(given, command.dims, command.seed));
  ABSL_RETURN_IF_ERROR(MakeFolders(command.output_dir));

  std::vector<Datum> outputs;
  double first = 0;
  double fastest = std::numeric_limits<double>::infinity();
  for (int run = 0; run < command.runs; ++run) {
    outputs.clear();
    const auto start = std::chrono::steady_clock::now();
    absl::StatusOr<std::vector<Datum>> results = session->Run(feeds);
    if (run == 0 && IsRejection(results.status())) {
      ABSL_ASSIGN_OR_RETURN(feeds, session->FindRunnableFeeds(given, command.dims, command.seed));
      results = session->Run(feeds);
    }
    ABSL_ASSIGN_OR_RETURN(outputs, std::move(results));
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    if (run == 0) first = took.count();
    fastest = std::min(fastest, took.count());
  }
  session->WaitForCompiles();
  activity->Print();

  FILE* const text = command.json ? stderr : stdout;
  absl::FPrintF(text, "first run: %.3f ms\n", first);
  if (command.runs > 1) absl::FPrintF(text, "fastest of %d: %.3f ms\n", command.runs, fastest);
  absl::Status status;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = session->outputs()[i].name;
    const absl::StatusOr<bool> matched = HandleOutput(command, i, name, outputs[i]);
    absl::FPrintF(text, "%s: %s%s\n", name, Summary(outputs[i]),
                  matched.value_or(false) ? " (matches the data set)" : "");
    status.Update(WithContext(absl::StrCat("output '", name, "'"), matched.status()));
  }
  return status;
}

}  // namespace clusterjit
