#include "runtime/einsum/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <fstream>
#include <limits>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/base/cores.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/cache/fingerprint.h"
#include "runtime/jit/compile_options.h"
#include "runtime/library.h"
#include "runtime/session.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

constexpr int kRecordVersion = 1;
constexpr int kRounds = 4;
constexpr double kSecondsPerRound = 0.005;
// The cost model is not off by this factor.
constexpr double kNotWorthTiming = 8;
// A candidate that is this many times slower than another is not timed again.
constexpr double kDropOutSlowdown = 1.5;
constexpr double kNoise = 1.02;
// A session keeps its workspace, so those of larger plans are not kept for later rounds.
constexpr double kMaxKeptBytes = 128 << 20;

// Zeros, which take as long as any ordinary numbers.
absl::StatusOr<std::vector<Datum>> MakeInputs(const Einsum& einsum) {
  std::vector<Datum> inputs;
  for (size_t i = 0; i < einsum.call().operands.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(einsum.call().operands[i].element.dtype,
                                                          einsum.InputShape(i)));
    std::memset(tensor.mutable_data(), 0, tensor.bytes());
    inputs.emplace_back(std::move(tensor));
  }
  return inputs;
}

absl::StatusOr<std::unique_ptr<Session>> OpenWarm(const Einsum& einsum, size_t candidate,
                                                  const Options& options,
                                                  const std::vector<Datum>& inputs) {
  ABSL_ASSIGN_OR_RETURN(std::string model, einsum.Model(candidate));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Session> session,
                        Session::FromBytes(std::move(model), {.options = options}));
  ABSL_RETURN_IF_ERROR(session->RunPositional(inputs).status());
  return session;
}

absl::StatusOr<double> MedianSeconds(const Session& session, const std::vector<Datum>& inputs) {
  std::vector<double> samples;
  for (double total = 0; total < kSecondsPerRound; total += samples.back()) {
    const auto start = std::chrono::steady_clock::now();
    ABSL_RETURN_IF_ERROR(session.RunPositional(inputs).status());
    samples.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(samples);
  return samples[(samples.size() - 1) / 2];
}

std::string CpuName() {
  std::ifstream lines("/proc/cpuinfo");
  std::vector<std::string> parts;
  for (std::string line; std::getline(lines, line) && !line.empty();) {
    if (line.starts_with("model") || line.starts_with("cpu family")) {
      parts.push_back(line.substr(std::min(line.find(':') + 2, line.size())));
    }
  }
  return absl::StrJoin(parts, " ");
}

std::string TypeText(EinsumElement element) {
  return absl::StrCat(element.is_complex ? "complex " : "", DTypeName(element.dtype));
}

absl::StatusOr<std::vector<double>> Measure(const Einsum& einsum, Options options,
                                            const std::function<bool(double)>& progress) {
  options.cache_read_only = true;
  if (options.compile_mode == Options::CompileMode::kAuto ||
      options.compile_mode == Options::CompileMode::kAsync) {
    options.compile_mode = Options::CompileMode::kStrict;
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<Datum> inputs, MakeInputs(einsum));
  const std::vector<EinsumPlan>& plans = einsum.candidates();
  const size_t count = plans.size();
  std::vector<std::unique_ptr<Session>> sessions(count);
  std::vector<double> seconds(count, std::numeric_limits<double>::infinity());
  // The candidates take turns, so that a busy moment harms them alike.
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < count; ++i) {
      // The first round, which compiles, takes about half of the time.
      const double within = static_cast<double>(i) / static_cast<double>(count);
      const double done = round == 0 ? within : 1 + (round - 1 + within) / (kRounds - 1);
      if (!progress(done / 2)) return absl::CancelledError("the search was cancelled");
      if (round == 0 && plans[i].cycles <= kNotWorthTiming * plans[0].cycles) {
        ABSL_ASSIGN_OR_RETURN(sessions[i], OpenWarm(einsum, i, options, inputs));
      }
      if (sessions[i] == nullptr) continue;
      ABSL_ASSIGN_OR_RETURN(const double median, MedianSeconds(*sessions[i], inputs));
      seconds[i] = std::min(seconds[i], median);
      const bool drops_out = round > 0 && seconds[i] > kDropOutSlowdown * std::ranges::min(seconds);
      if (drops_out || einsum.PeakBytes(plans[i]) > kMaxKeptBytes) {
        sessions[i] = nullptr;
      }
    }
  }
  return seconds;
}

// What a stored record starts with; the times follow. A record only ranks the plans that this
// process has made, so it can give no wrong result.
absl::StatusOr<std::string> RecordHeader(const Einsum& einsum, const Options& options) {
  ABSL_ASSIGN_OR_RETURN(const Target target, ResolveTarget(options.cpu));
  const CodegenOptions::Key codegen = ToCodegenOptions(options, target).ToKey();
  const EinsumCall& call = einsum.call();
  std::string header = absl::StrCat("einsum ", call.equation);
  for (const EinsumCall::Operand& operand : call.operands) {
    absl::StrAppend(&header, " ", TypeText(operand.element), "[", absl::StrJoin(operand.shape, ","),
                    "]");
  }
  absl::StrAppend(&header, "\nversion ", kRecordVersion, "\nresult ", TypeText(call.result),
                  "\ncompiler ", CompilerIdentity(), "\nmachine ", CpuName(), ", ", HostCpuLevel(),
                  "\noptions threads=", options.threads == 0 ? UsableCores() : options.threads);
  absl::StrAppend(&header, " ", codegen.target, " ", codegen.options,
                  " auto_jit=", options.Get("auto_jit").value_or(""));
  for (const EinsumPlan& plan : einsum.candidates()) {
    absl::StrAppend(&header, "\ncandidate ", absl::StrJoin(einsum.SpellSteps(plan), " "));
  }
  return header + "\nseconds ";
}

absl::StatusOr<std::vector<double>> LoadTimes(const DiskCache& cache, const std::string& name,
                                              const std::string& header, size_t count) {
  ABSL_ASSIGN_OR_RETURN(const std::string record, cache.LoadPlan(name));
  if (!record.starts_with(header)) return absl::DataLossError("it is the record of another call");
  std::vector<double> seconds;
  for (const std::string_view word : absl::StrSplit(record.substr(header.size()), ' ')) {
    if (!absl::SimpleAtod(word, &seconds.emplace_back()) || std::isnan(seconds.back())) {
      return absl::DataLossError("a time is not a number");
    }
  }
  if (seconds.size() != count) return absl::DataLossError("a candidate has no time");
  return seconds;
}

}  // namespace

absl::StatusOr<std::vector<double>> TimeCandidates(const Einsum& einsum, const Options& options,
                                                   const std::function<bool(double)>& progress) {
  if (options.cache_dir.empty()) return Measure(einsum, options, progress);
  DiskCache cache(DiskCache::Config::From(options));
  ABSL_ASSIGN_OR_RETURN(const std::string header, RecordHeader(einsum, options));
  const std::string name =
      absl::StrCat(options.cache_prefix, "__", Fingerprint(header), "__einsum");
  absl::StatusOr<std::vector<double>> stored =
      LoadTimes(cache, name, header, einsum.candidates().size());
  if (stored.ok()) return stored;
  if (!absl::IsNotFound(stored.status())) {
    Warn(absl::StrCat("the stored plan ", name, " is timed again: ", stored.status().message()));
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<double> seconds, Measure(einsum, options, progress));
  const absl::Status written =
      cache.StorePlan(name, absl::StrCat(header, absl::StrJoin(seconds, " "), "\n"));
  if (!written.ok()) Warn(absl::StrCat("a timed plan is not kept: ", written.message()));
  return seconds;
}

size_t FastestCandidate(const std::vector<double>& seconds) {
  const auto fastest = std::ranges::min_element(seconds);
  return seconds[0] <= *fastest * kNoise ? 0 : fastest - seconds.begin();
}

}  // namespace clusterjit
