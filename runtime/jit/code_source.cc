#include "runtime/jit/code_source.h"

#include <algorithm>
#include <map>
#include <set>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "compiler/compiler.h"
#include "ir/remark_proto.h"
#include "ir/status.h"
#include "proto/executable.pb.h"
#include "proto/xla_activity.pb.h"
#include "runtime/base/file_lock.h"
#include "runtime/base/files.h"
#include "runtime/base/fork_gate.h"
#include "runtime/base/interruption.h"
#include "runtime/base/names.h"
#include "runtime/cache/cache_folder.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/cache/fingerprint.h"
#include "runtime/exec/thread_pool.h"
#include "runtime/jit/cache_export.h"
#include "runtime/jit/compile_options.h"
#include "runtime/jit/kept_objects.h"
#include "runtime/jit/logged_arguments.h"
#include "runtime/jit/wait_notice.h"
#include "runtime/library.h"
#include "runtime/session_config.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

using Clock = std::chrono::steady_clock;

int64_t CodeBytes(const ExecutableProto& executable) {
  int64_t bytes = 0;
  for (const std::string& object : executable.objects()) bytes += std::ssize(object);
  return bytes;
}

PerfMap PerfMapOf(const Options& options) {
  return options.perf_map ? PerfMap::kAppend : PerfMap::kSkip;
}

// The program was valid, so only being stopped or out of memory is not the compiler's failure.
absl::Status AsCompilerFailure(const absl::Status& status) {
  return absl::IsCancelled(status) || absl::IsResourceExhausted(status) ? status
                                                                        : BlameCompiler(status);
}

// A dump is of no use if the compiler does not run.
bool DumpsInsteadOfLoading(const Options& options) {
  return !options.dump_dir.empty() && options.compile_mode != Options::CompileMode::kCacheOnly;
}

}  // namespace

CodeSource::CodeSource(const Node& node, const Signatures& signatures, MemoryCache& memory,
                       CompileHistory& history, Environment& environment)
    : name_(node.name),
      body_(*node.bodies.front().graph),
      signatures_(signatures),
      memory_(memory),
      history_(history),
      environment_(environment),
      weights_(body_, environment.weights.get(), environment.machine) {}

bool CodeSource::IsGeneral() {
  std::call_once(tier_chosen_, [&] {
    is_general_ = UsesGeneralCode(environment_.options, environment_.compile_time_estimate);
  });
  return is_general_;
}

CodegenOptions CodeSource::CodegenFor(Form form, const Target& target) {
  CodegenOptions codegen = ToCodegenOptions(environment_.options, target);
  codegen.general = form == Form::kSymbolic && IsGeneral();
  return codegen;
}

CacheKey CodeSource::KeyFor(const CodeRequest* request, const Target& target) {
  std::call_once(canonicalized_, [&] { canonical_form_ = CanonicalForm(body_); });
  const CodegenOptions::Key codegen =
      CodegenFor(request != nullptr ? request->form : Form::kSpecialized, target).ToKey();
  CacheKey key{
      .cluster = canonical_form_,
      .compiler = std::string(CompilerIdentity()),
      .target = codegen.target,
      .options = codegen.options,
  };
  if (request == nullptr) return key;
  key.signature = signatures_.Canonical(request->arguments(), request->form) + codegen.tier;
  if (request->form == Form::kSymbolic) {
    absl::StrAppend(&key.signature, "; variant ", request->variant);
  }
  return key;
}

std::vector<CacheKey> CodeSource::KeysFor(const CodeRequest* request) {
  std::vector<CacheKey> keys;
  keys.reserve(environment_.targets.size());
  for (const Target& target : environment_.targets) keys.push_back(KeyFor(request, target));
  return keys;
}

std::optional<CodeSource::Hit> CodeSource::Find(CodeRequest& request, const Target& target,
                                                Outbox& outbox) {
  const Clock::time_point start = Clock::now();
  const bool uses_disk = environment_.disk && !DumpsInsteadOfLoading(environment_.options);
  const bool is_symbolic = request.form == Form::kSymbolic;
  const SignatureKey signature = signatures_.Key(request.arguments(), request.form);
  int free = is_symbolic ? CodeRequest::kMaxVariants : 0;
  // Eviction leaves gaps among the numbers, so the search goes on past the first. A number that is
  // in memory is tried too, since that code may be another target's or another process's.
  const int variants = is_symbolic ? CodeRequest::kMaxVariants : 1;
  for (request.variant = 0; request.variant < variants; ++request.variant) {
    CacheKey key = KeyFor(&request, target);
    absl::StatusOr<ExecutableProto> proto =
        uses_disk ? environment_.disk->Load(key) : absl::NotFoundError("");
    if (proto.ok()) {
      if (!GuardsHold(*proto, request.arguments())) continue;
      Hit hit{.provenance = {start, std::move(key), CodeBytes(*proto)}};
      // Precompiling looks at code that this machine cannot run.
      if (!CpuCanRun(target)) return hit;
      auto executable = Executable::Load(*std::move(proto), body_, PerfMapOf(environment_.options));
      if (executable.ok()) {
        hit.executable = *std::move(executable);
        return hit;
      }
      ReportDamage(executable.status(), request, outbox);
    } else if (!absl::IsNotFound(proto.status())) {
      ReportDamage(proto.status(), request, outbox);
      // No compile would replace another target's entry. `cache_only` keeps the evidence.
      if (environment_.options.compile_mode != Options::CompileMode::kCacheOnly) {
        environment_.disk->RemoveIfDamaged(key);
      }
    }
    if (request.variant < free && !memory_.HasVariant(signature.view(), request.variant)) {
      free = request.variant;
    }
  }
  request.variant = free;
  return std::nullopt;
}

void CodeSource::ReportDamage(const absl::Status& status, CodeRequest& request, Outbox& outbox) {
  request.damage = status.message();
  const std::scoped_lock lock(mutex_);
  if (!reported_damage_.insert(request.damage).second) return;
  outbox.Add([message = absl::StrCat("ignoring the cache for ", name_, ": ", request.damage)] {
    Warn(message);
  });
}

absl::StatusOr<std::shared_ptr<Code>> CodeSource::Load(CodeRequest& request, Outbox& outbox) {
  for (const Target& target : environment_.targets) {
    ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Code> code, Load(request, target, outbox));
    if (code || target.Description() == request.worst_target) return code;
  }
  return nullptr;
}

absl::StatusOr<std::shared_ptr<Code>> CodeSource::Load(CodeRequest& request, const Target& target,
                                                       Outbox& outbox) {
  const int free_variant = request.variant;
  std::optional<Hit> hit = Find(request, target, outbox);
  if (hit) return Install(std::move(hit->executable), request, hit->provenance, outbox);
  // A compile is for the first target, so the numbers of the others do not matter.
  if (&target != environment_.targets.data()) request.variant = free_variant;
  return nullptr;
}

std::string CodeSource::ExplainMiss(const CodeRequest& request) {
  if (!environment_.disk) return "the persistent cache is off";
  if (DumpsInsteadOfLoading(environment_.options)) return "dump_dir is set";
  if (!request.damage.empty()) return request.damage;
  const std::vector<CacheKey> keys = KeysFor(&request);
  if (request.form == Form::kSymbolic) {
    CodeRequest first = request;
    first.variant = 0;
    const auto has_entry = [&](const CacheKey& key) { return environment_.disk->Load(key).ok(); };
    if (std::ranges::any_of(KeysFor(&first), has_entry)) {
      return "no symbolic executable in the cache covers these shapes";
    }
  }
  return environment_.disk->ExplainMiss(keys);
}

absl::Status CodeSource::CheckCached(CodeRequest* request) {
  if (!environment_.disk) return absl::NotFoundError("the persistent cache is off");
  if (request == nullptr) return environment_.disk->CheckHasCluster(KeysFor(nullptr));
  for (const CacheKey& key : KeysFor(request)) {
    const absl::Status status = environment_.disk->Load(key).status();
    if (status.ok()) return status;
    if (!absl::IsNotFound(status)) request->damage = status.message();
  }
  return absl::NotFoundError(ExplainMiss(*request));
}

absl::StatusOr<LoweredGraph> CodeSource::Lower(const CodeRequest& request,
                                               const std::function<bool()>& cancelled) const {
  return LowerGraph(body_, environment_.table,
                    signatures_.LoweringInputs(*request.saved, request.form), cancelled);
}

bool CodeSource::ShouldStop(const CodeRequest& request) {
  if (request.in_background) return environment_.background.stopping();
  const auto message = [&] {
    const bool is_kept = environment_.disk && !environment_.options.cache_read_only;
    return AsUtf8(absl::StrCat(
        "compiling model '", environment_.model_name, "' (", name_, "): ", request.cause.detail,
        is_kept ? "; the result will be cached, so later runs and processes will not wait"
                : "; the cache is off or read-only, so each process will wait for this"));
  };
  if (environment_.cache_export == nullptr) WaitNotice::Poll(message);
  return !CheckInterruption().ok();
}

// All variants of a signature share one lock, so that two processes never take the same number.
absl::Status CodeSource::WaitForOthers(const DiskCache& disk, CodeRequest request,
                                       const Target& target, FileLock& lock) {
  const auto is_cancelled = [&] { return ShouldStop(request); };
  request.variant = 0;
  disk.Lock(KeyFor(&request, target), lock, is_cancelled);
  return is_cancelled() ? absl::CancelledError("the compile was cancelled") : absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Code>> CodeSource::Compile(CodeRequest request, Outbox& outbox) {
  const Target& target = environment_.targets[0];
  FileLock lock;
  if (environment_.disk && !DumpsInsteadOfLoading(environment_.options)) {
    ABSL_RETURN_IF_ERROR(WaitForOthers(*environment_.disk, request, target, lock));
    if (std::optional<Hit> hit = Find(request, target, outbox)) {
      lock.Release();
      return Install(std::move(hit->executable), request, hit->provenance, outbox);
    }
  }
  Provenance provenance{
      .start = Clock::now(), .key = KeyFor(&request, target), .miss_reason = ExplainMiss(request)};
  ABSL_ASSIGN_OR_RETURN(const ExecutableProto proto, Generate(request, target));
  provenance.code_bytes = CodeBytes(proto);
  auto executable = Executable::Load(proto, body_, PerfMapOf(environment_.options));
  if (!executable.ok()) return AsCompilerFailure(executable.status());
  // Others may have taken the last numbers meanwhile.
  if (request.variant < CodeRequest::kMaxVariants) Store(provenance.key, proto, outbox);
  lock.Release();
  return Install(*std::move(executable), request, provenance, outbox);
}

absl::Status CodeSource::Export(const CodeRequest& wanted, CacheExport& to, Outbox& outbox) {
  const std::string signature = signatures_.Readable(wanted.arguments(), wanted.form);
  const auto add_gap = [&](std::string_view reason) {
    const ClusterProblem gap{name_, signature, std::string(reason)};
    if (std::ranges::count(to.report.gaps, gap) == 0) to.report.gaps.push_back(gap);
    return absl::OkStatus();
  };
  for (const Target& target : to.targets) {
    CodeRequest request = wanted;
    FileLock lock;
    ABSL_RETURN_IF_ERROR(WaitForOthers(to.disk, request, target, lock));
    const bool is_missing = !Find(request, target, outbox);
    const CacheKey key = KeyFor(&request, target);
    if (request.variant == CodeRequest::kMaxVariants) {
      return add_gap("it has as many symbolic executables as it may, and some shapes fit none");
    }
    absl::Status stored;
    if (is_missing) {
      const absl::StatusOr<ExecutableProto> proto = Generate(request, target);
      if (BlamesCompiler(proto.status())) return add_gap(proto.status().message());
      // The same fault reads better in numbers than in expressions.
      if (absl::IsInvalidArgument(proto.status())) {
        ABSL_RETURN_IF_ERROR(Lower({.saved = request.saved}).status());
      }
      ABSL_RETURN_IF_ERROR(proto.status());
      stored = to.disk.Store(key, *proto);
    }
    const absl::StatusOr<CacheFolder> folder = to.disk.Folder();
    stored.Update(folder.status());
    // Whatever the cause, it is not the inputs.
    if (!stored.ok()) return absl::FailedPreconditionError(stored.message());
    to.report.entries.push_back({name_, target.name, signature, folder->PathOf(to.disk.NameOf(key)),
                                 request.form == Form::kSymbolic, is_missing});
  }
  return absl::OkStatus();
}

absl::StatusOr<ExecutableProto> CodeSource::Generate(const CodeRequest& request,
                                                     const Target& target) {
  const absl::StatusOr<LoweredGraph> lowered = Lower(request, [&] { return ShouldStop(request); });
  // An op may be unable to lower for these arguments. Any other error is theirs.
  if (absl::IsUnimplemented(lowered.status())) return BlameCompiler(lowered.status());
  ABSL_RETURN_IF_ERROR(lowered.status());
  const auto report = [&](bool finished) {
    if (!environment_.on_compile) return;
    const ForkGate::Pause may_fork;
    WarnIfThrown("on_compile", [&] {
      environment_.on_compile({name_, std::ssize(body_.nodes), finished, request.in_background});
    });
  };
  ReportStart(request);
  report(false);
  const absl::Cleanup report_end = [&] { report(true); };

  absl::StatusOr<ExecutableProto> executable = RunCompiler(lowered->program, request, target);
  if (!executable.ok()) return AsCompilerFailure(executable.status());
  if (!GuardsHold(*executable, request.arguments())) {
    return BlameCompiler(absl::UnimplementedError("the arithmetic on its sizes overflows"));
  }
  // A later load does not lower, so lowering's remarks travel with the code.
  for (const NodeRemark& remark : lowered->remarks) {
    *executable->add_notes() = ToProto({remark.kind, AsUtf8(remark.message), remark.origin});
  }
  return executable;
}

void CodeSource::ReportStart(const CodeRequest& request) {
  CompileStarted event;
  event.set_cluster_name(name_);
  event.set_reason(static_cast<XlaJitCompilationActivity::Reason>(request.cause.reason));
  event.set_reason_detail(AsUtf8(request.cause.detail));
  event.set_signature(AsUtf8(signatures_.Readable(request.arguments(), request.form)));
  event.set_symbolic(request.form == Form::kSymbolic);
  event.set_in_background(request.in_background);
  environment_.events.Send(std::move(event));
}

absl::StatusOr<ExecutableProto> CodeSource::RunCompiler(const prim::Program& program,
                                                        const CodeRequest& request,
                                                        const Target& target) {
  // A hot shape already runs compiled code, which must keep its cores.
  const bool is_urgent =
      !request.in_background || request.cause.reason != CompileHistory::Reason::kHotShape;
  CompileOptions options{
      .codegen = CodegenFor(request.form, target),
      .threads = is_urgent ? environment_.machine.pool.threads() : 1,
      // Either means that someone is looking for a fault.
      .verify = environment_.options.guard_pages != Options::GuardPages::kOff ||
                !environment_.options.dump_dir.empty(),
  };
  options.cancelled = [&, caller = std::this_thread::get_id(), interrupted = InterruptionCheck()] {
    if (std::this_thread::get_id() == caller) return ShouldStop(request);
    // The caller lifts its own hold whenever it asks the host.
    ForkGate::HoldUntilThreadEnds();
    return request.in_background ? ShouldStop(request) : interrupted && interrupted();
  };
  std::map<std::string, std::string> listings;
  if (!environment_.options.dump_dir.empty()) {
    options.dump = [&](std::string_view name, const std::string& text) {
      listings[std::string(name)] = text;
    };
  }
  std::optional<UnfinishedExecutable> unfinished;
  if (options.codegen.general) {
    options.objects = &SharedRoutines();
  } else if (request.cause.reason == CompileHistory::Reason::kHotShape && IsGeneral()) {
    options.objects = &unfinished.emplace(environment_.disk.get(), KeyFor(&request, target));
  }

  absl::StatusOr<ExecutableProto> executable = absl::CancelledError();
  if (request.may_dawdle && request.may_dawdle()) {
    CompileOptions while_idle = options;
    while_idle.cancelled = [&] { return options.cancelled() || !request.may_dawdle(); };
    RunAtLowPriority([&] { executable = clusterjit::Compile(program, while_idle); });
  }
  if (absl::IsCancelled(executable.status())) executable = clusterjit::Compile(program, options);
  if (unfinished && !absl::IsCancelled(executable.status())) unfinished->Discard();

  const std::string stem = absl::StrCat(environment_.options.dump_dir, "/", name_, ".", dumps_++);
  for (const auto& [name, text] : listings) {
    const absl::Status status = WriteFileAtomically(absl::StrCat(stem, ".", name), text);
    if (!status.ok()) Warn(std::string(status.message()));
  }
  return executable;
}

void CodeSource::Store(const CacheKey& key, const ExecutableProto& executable, Outbox& outbox) {
  if (!environment_.disk) return;
  const absl::Status status = environment_.disk->Store(key, executable);
  if (status.ok() || environment_.warned_of_unwritable_cache.exchange(true)) return;
  outbox.Add([status] { Warn(absl::StrCat("compiled code is not cached: ", status.message())); });
}

absl::StatusOr<std::shared_ptr<Code>> CodeSource::Install(std::unique_ptr<Executable> executable,
                                                          const CodeRequest& request,
                                                          const Provenance& provenance,
                                                          Outbox& outbox) {
  const int64_t microseconds =
      std::chrono::ceil<std::chrono::microseconds>(Clock::now() - provenance.start).count();
  ABSL_RETURN_IF_ERROR(executable->Prepare(request.arguments(), weights_));
  auto code = std::make_shared<Code>();
  code->executable = std::move(executable);
  code->form = request.form;
  code->variant = request.variant;
  code->target = provenance.key.target;
  code->key = signatures_.Key(request.arguments(), request.form).view();

  const bool from_disk = provenance.miss_reason.empty();
  const CompileHistory::Totals totals = history_.Record(
      {request.saved, request.cause.reason, from_disk, !request.in_background, microseconds});
  for (const std::string& key : memory_.Add(code)) history_.RecordEviction(key);

  XlaJitCompilationActivity event;
  event.set_cluster_name(name_);
  event.set_compile_count(static_cast<int32_t>(totals.compiles + totals.disk_hits));
  event.set_compile_time_us(microseconds);
  event.set_cumulative_compile_time_us(totals.microseconds);
  event.set_used_persistent_cache(from_disk);
  event.set_reason(static_cast<XlaJitCompilationActivity::Reason>(request.cause.reason));
  event.set_reason_detail(AsUtf8(request.cause.detail));
  event.set_signature(AsUtf8(signatures_.Readable(request.arguments(), request.form)));
  event.set_disk_miss_reason(AsUtf8(provenance.miss_reason));
  event.set_symbolic(request.form == Form::kSymbolic);
  event.set_general(request.form == Form::kSymbolic && IsGeneral());
  event.set_in_background(request.in_background);
  event.set_cluster_fingerprint(provenance.key.ClusterFingerprint());
  event.set_signature_fingerprint(provenance.key.SignatureFingerprint());
  event.set_kernel_count(code->executable->proto().kernels_size());
  event.set_code_bytes(provenance.code_bytes);
  event.set_own_entry(from_disk && environment_.disk->WasStoredByThisProcess(provenance.key));
  LogArguments(signatures_, request.arguments(), event);
  outbox.Add([this, event] { environment_.events.Send(event); });
  ReportNotes(code->executable->proto(), outbox);
  // Otherwise the run sends them as it ends, with those of its other clusters.
  if (request.in_background) outbox.Add([this] { environment_.events.SendHeld(); });
  return code;
}

void CodeSource::ReportNotes(const ExecutableProto& executable, Outbox& outbox) {
  for (const ExecutableProto::Note& note : executable.notes()) {
    const auto [kind, message, origin] = FromProto(note);
    if (kind == RemarkKind::kMissedFastPath) continue;
    Remark remark{.kind = kind, .message = message, .cluster = name_};
    if (origin >= 0 && origin < body_.nodes.size()) {
      remark.node = body_.nodes[origin].name;
      remark.op = body_.nodes[origin].op;
    }
    outbox.Add([this, remark] { environment_.events.Hold(remark); });
  }
}

}  // namespace clusterjit
