#include "runtime/code_source.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "compiler/compiler.h"
#include "proto/executable.pb.h"
#include "proto/xla_activity.pb.h"
#include "runtime/files.h"
#include "runtime/fingerprint.h"
#include "runtime/interruption.h"
#include "runtime/library.h"
#include "runtime/session.h"
#include "runtime/thread_pool.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

using Clock = std::chrono::steady_clock;
using Note = ExecutableProto::Note;

int64_t CodeBytes(const ExecutableProto& executable) {
  int64_t bytes = 0;
  for (const std::string& object : executable.objects()) bytes += std::ssize(object);
  return bytes;
}

PerfMap PerfMapOf(const Options& options) {
  return options.perf_map ? PerfMap::kAppend : PerfMap::kSkip;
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

CacheKey CodeSource::KeyFor(const CodeRequest& request, const Target& target) {
  std::call_once(canonicalized_, [&] { canonical_form_ = CanonicalForm(body_); });
  const std::vector<std::string>& disable = environment_.options.disable;
  CacheKey key{
      .cluster = canonical_form_,
      .compiler = std::string(CompilerIdentity()),
      .target = target.Description(),
      .options =
          "disable=" + absl::StrJoin(std::set(disable.begin(), disable.end()), ",") +
          (environment_.options.precision == Options::Precision::kBF16 ? " precision=bf16" : ""),
      .signature = signatures_.Canonical(request.arguments(), request.form),
  };
  if (request.form == Form::kSymbolic)
    absl::StrAppend(&key.signature, "; variant ", request.variant);
  return key;
}

absl::StatusOr<CodeSource::Lookup> CodeSource::Load(CodeRequest& request, Outbox& outbox) {
  Lookup lookup;
  if (!environment_.disk || DumpsInsteadOfLoading(environment_.options)) return lookup;
  Provenance provenance{.start = Clock::now(), .key = KeyFor(request, environment_.targets[0])};
  for (const Target& target : environment_.targets) {
    const bool is_own_target = &target == environment_.targets.data();
    provenance.key.target = target.Description();
    absl::StatusOr<ExecutableProto> proto = environment_.disk->Load(provenance.key);
    if (absl::IsNotFound(proto.status())) continue;
    if (proto.ok() && !GuardsHold(*proto, request.arguments())) {
      lookup.occupied |= is_own_target;
      continue;
    }
    absl::StatusOr<std::unique_ptr<Executable>> executable;
    if (proto.ok()) {
      provenance.code_bytes = CodeBytes(*proto);
      executable = Executable::Load(*std::move(proto), body_, PerfMapOf(environment_.options));
    } else {
      executable = proto.status();
    }
    if (executable.ok()) {
      ABSL_ASSIGN_OR_RETURN(lookup.code,
                            Install(*std::move(executable), request, provenance, outbox));
      return lookup;
    }
    request.damage = executable.status().message();
    outbox.Add([message = absl::StrCat("ignoring the cache for ", name_, ": ", request.damage)] {
      Warn(message);
    });
  }
  return lookup;
}

std::string CodeSource::ExplainMiss(const CodeRequest& request) {
  if (!environment_.disk) return "the persistent cache is off";
  if (DumpsInsteadOfLoading(environment_.options)) return "dump_dir is set";
  if (!request.damage.empty()) return request.damage;
  if (request.variant > 0) return "no symbolic executable in the cache covers these shapes";
  return environment_.disk->ExplainMiss(KeyFor(request, environment_.targets[0]));
}

absl::StatusOr<LoweredGraph> CodeSource::Lower(const CodeRequest& request) const {
  return LowerGraph(body_, environment_.table,
                    signatures_.LoweringInputs(*request.saved, request.form));
}

absl::StatusOr<std::shared_ptr<Code>> CodeSource::Compile(const CodeRequest& request,
                                                          Outbox& outbox) {
  Provenance provenance{.start = Clock::now(), .key = KeyFor(request, environment_.targets[0])};
  ABSL_ASSIGN_OR_RETURN(const LoweredGraph lowered, Lower(request));
  provenance.miss_reason = ExplainMiss(request);
  ABSL_ASSIGN_OR_RETURN(const ExecutableProto proto, Generate(lowered, request));
  if (!GuardsHold(proto, request.arguments())) {
    return absl::UnimplementedError("the arithmetic on its sizes overflows");
  }
  provenance.code_bytes = CodeBytes(proto);
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Executable> executable,
                        Executable::Load(proto, body_, PerfMapOf(environment_.options)));
  Store(provenance.key, proto, outbox);
  return Install(std::move(executable), request, provenance, outbox);
}

absl::StatusOr<ExecutableProto> CodeSource::Generate(const LoweredGraph& lowered,
                                                     const CodeRequest& request) {
  const auto report = [&](bool finished) {
    if (!environment_.on_compile) return;
    environment_.on_compile({name_, std::ssize(body_.nodes), finished, request.in_background});
  };
  report(false);
  const absl::Cleanup report_end = [&] { report(true); };

  // A hot shape already runs compiled code, which must keep its cores.
  const bool is_urgent = request.cause.reason != CompileHistory::Reason::kHotShape;
  CompileOptions options{
      .target = environment_.targets[0],
      .disabled = environment_.options.disable,
      .bfloat16 = environment_.options.precision == Options::Precision::kBF16,
      .threads = is_urgent ? environment_.machine.pool.threads() : 1,
      .cancelled = InterruptionCheck(),
  };
  if (request.in_background)
    options.cancelled = [&] { return environment_.background.stopping().load(); };
  std::mutex dumps_mutex;
  std::map<std::string, std::string> dumps;
  if (!environment_.options.dump_dir.empty()) {
    options.dump = [&](std::string_view stage, const std::string& text) {
      const std::scoped_lock lock(dumps_mutex);
      dumps[std::string(stage)] += text;
    };
  }
  absl::StatusOr<ExecutableProto> executable = clusterjit::Compile(lowered.program, options);
  const std::string stem = absl::StrCat(environment_.options.dump_dir, "/", name_, ".", dumps_++);
  for (const auto& [stage, text] : dumps) {
    const absl::Status status = WriteFileAtomically(absl::StrCat(stem, ".", stage), text);
    if (!status.ok()) Warn(std::string(status.message()));
  }
  if (absl::IsCancelled(executable.status())) return executable;
  // The program is valid, so whatever went wrong is not the inputs' fault.
  if (!executable.ok()) return absl::UnimplementedError(executable.status().message());

  // A later load does not lower, so lowering's remarks travel with the code.
  for (const OpRemark& remark : lowered.remarks) {
    Note& note = *executable->add_notes();
    note.set_kind(remark.kind == OpRemark::Kind::kInaccurate ? Note::INACCURATE
                                                             : Note::SLOW_RESIZE);
    note.set_origin(remark.origin);
    note.set_message(AsUtf8(remark.message));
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
  event.set_in_background(request.in_background);
  event.set_cluster_fingerprint(provenance.key.ClusterFingerprint());
  event.set_signature_fingerprint(provenance.key.SignatureFingerprint());
  event.set_kernel_count(code->executable->proto().kernels_size());
  event.set_code_bytes(provenance.code_bytes);
  outbox.Add([this, event] { environment_.events.Send(event); });
  ReportNotes(code->executable->proto(), outbox);
  return code;
}

void CodeSource::ReportNotes(const ExecutableProto& executable, Outbox& outbox) {
  for (const Note& note : executable.notes()) {
    if (note.kind() == Note::MISSED_FAST_PATH) continue;
    Remark remark{.kind = note.kind() == Note::SLOW         ? RemarkKind::kSlow
                          : note.kind() == Note::INACCURATE ? RemarkKind::kInaccurate
                                                            : RemarkKind::kSlowResize,
                  .message = note.message(),
                  .cluster = name_};
    if (note.origin() >= 0 && note.origin() < body_.nodes.size()) {
      remark.node = body_.nodes[note.origin()].name;
      remark.op = body_.nodes[note.origin()].op;
    }
    outbox.Add([this, remark] { environment_.events.Send(remark); });
  }
}

}  // namespace clusterjit
