#include "runtime/compile_policy.h"

#include <unistd.h>

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "runtime/interruption.h"
#include "runtime/names.h"
#include "runtime/work.h"

namespace clusterjit {
namespace {

using Mode = Options::CompileMode;

// The evaluator does this much in less time than the smallest compile takes.
constexpr double kCheapWork = 2'000'000;

bool BlamesInputs(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsOutOfRange(status) ||
         absl::IsResourceExhausted(status);
}

}  // namespace

CompilePolicy::CompilePolicy(const Node& node, Signatures signatures, Environment& environment,
                             std::function<void()> on_background_compile)
    : node_(node),
      environment_(environment),
      mode_(environment.options.compile_mode),
      on_background_compile_(std::move(on_background_compile)),
      signatures_(std::move(signatures)),
      memory_(signatures_, environment.machine.pool, environment.options.max_executables),
      history_(signatures_),
      source_(node, signatures_, memory_, history_, environment) {}

bool CompilePolicy::Adapts() const { return mode_ == Mode::kAuto || mode_ == Mode::kAsync; }

absl::StatusOr<std::shared_ptr<Route>> CompilePolicy::Choose(Arguments arguments) {
  runs_.fetch_add(1, std::memory_order_relaxed);
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Route> route, memory_.Find(arguments));
  if (!route) {
    ABSL_ASSIGN_OR_RETURN(route, Obtain(arguments));
  }
  if (route && route->may_get_hot && ++route->runs == kHotRuns) SpecializeIfAllowed(arguments);
  return route;
}

std::shared_ptr<Route> CompilePolicy::FindCompiled(Arguments arguments) {
  std::shared_ptr<Route> route = memory_.Find(arguments).value_or(nullptr);
  return route && route->code ? route : nullptr;
}

absl::StatusOr<std::shared_ptr<Route>> CompilePolicy::Obtain(Arguments arguments) {
  Outbox outbox;
  std::unique_lock lock(foreground_mutex_, std::defer_lock);
  ABSL_RETURN_IF_ERROR(WaitInterruptibly([&] { return lock.try_lock(); }));
  // Read before the look-up, so that a compile that ends in between is not asked for again.
  const bool compiling = compiling_in_ == getpid();
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Route> route, memory_.Find(arguments));
  if (route || compiling) return route;

  Wanted wanted;
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Code> code, Search(arguments, wanted, outbox));
  if (!code) {
    if (mode_ == Mode::kCacheOnly) {
      const bool blame_symbolic =
          wanted.symbolic && wanted.specialized.damage.empty() &&
          (wanted.symbolic->variant > 0 || !wanted.symbolic->damage.empty());
      return absl::FailedPreconditionError(absl::StrCat(
          Describe(node_), " needs a compile for (",
          signatures_.Readable(arguments, Form::kSpecialized),
          "), but compile_mode is cache_only: ",
          source_.ExplainMiss(blame_symbolic ? *wanted.symbolic : wanted.specialized)));
    }
    if (Adapts() && wanted.specialized.cause.reason == CompileHistory::Reason::kFirstRun) {
      wanted.symbolic.reset();
    }
    if (HasFailed(wanted.specialized) && mode_ == Mode::kAsync) {
      return memory_.AddRoute(arguments, nullptr, /*may_get_hot=*/false);
    }
    if (Adapts() && history_.megamorphic() && IsCheapToEvaluate(wanted.specialized)) {
      return memory_.AddRoute(arguments, nullptr, /*may_get_hot=*/true);
    }
    if (mode_ == Mode::kAsync && CompileInBackground(wanted)) return nullptr;
    ABSL_ASSIGN_OR_RETURN(code, Compile(std::move(wanted), outbox));
  }
  const bool may_get_hot = code && code->form == Form::kSymbolic;
  return memory_.AddRoute(arguments, std::move(code), may_get_hot);
}

absl::StatusOr<std::shared_ptr<Code>> CompilePolicy::Search(Arguments arguments, Wanted& wanted,
                                                            Outbox& outbox) {
  ABSL_ASSIGN_OR_RETURN(SavedArguments saved, signatures_.Save(arguments));
  wanted.specialized = {
      .saved = std::make_shared<const SavedArguments>(std::move(saved)),
      .cause = history_.Explain(arguments, Form::kSpecialized, /*has_variants=*/false)};
  const bool may_be_symbolic = mode_ != Mode::kStrict && signatures_.HasSymbols(arguments);
  if (mode_ != Mode::kDynamic || !may_be_symbolic) {
    wanted.looked_for_specialized = true;
    ABSL_ASSIGN_OR_RETURN(const CodeSource::Lookup lookup,
                          source_.Load(wanted.specialized, outbox));
    if (lookup.code || !may_be_symbolic) return lookup.code;
  }
  return SearchVariants(wanted, outbox);
}

absl::StatusOr<std::shared_ptr<Code>> CompilePolicy::SearchVariants(Wanted& wanted,
                                                                    Outbox& outbox) {
  const Arguments arguments = wanted.specialized.arguments();
  const SignatureKey key = signatures_.Key(arguments, Form::kSymbolic);
  std::vector<int> absent;
  for (int variant = 0; variant < kMaxVariants; ++variant) {
    if (!memory_.HasVariant(key.view(), variant)) absent.push_back(variant);
  }
  const CompileHistory::Cause cause =
      history_.Explain(arguments, Form::kSymbolic, absent.size() < kMaxVariants);
  // Eviction leaves gaps among the numbers, so the search goes on past the first.
  for (const int variant : absent) {
    CodeRequest request{wanted.specialized.saved, Form::kSymbolic, variant, cause};
    ABSL_ASSIGN_OR_RETURN(const CodeSource::Lookup lookup, source_.Load(request, outbox));
    if (lookup.code) return lookup.code;
    if (!lookup.occupied && !wanted.symbolic) wanted.symbolic = std::move(request);
  }
  return nullptr;
}

absl::StatusOr<std::shared_ptr<Code>> CompilePolicy::Compile(Wanted wanted, Outbox& outbox) {
  const absl::Cleanup check_megamorphic = [&] {
    if (std::optional<std::string> cause = history_.BecomesMegamorphic(runs_)) {
      Remark(RemarkKind::kMegamorphic, *std::move(cause), outbox);
    }
  };
  absl::Status symbolic_status;
  if (wanted.symbolic && !HasFailed(*wanted.symbolic)) {
    absl::StatusOr<std::shared_ptr<Code>> code = source_.Compile(*wanted.symbolic, outbox);
    if (code.ok() || absl::IsCancelled(code.status())) return code;
    symbolic_status = code.status();
  }

  CodeRequest& request = wanted.specialized;
  if (HasFailed(request)) return nullptr;
  absl::StatusOr<std::shared_ptr<Code>> code = nullptr;
  if (!wanted.looked_for_specialized) {
    ABSL_ASSIGN_OR_RETURN(const CodeSource::Lookup lookup, source_.Load(request, outbox));
    code = lookup.code;
  }
  if (*code == nullptr) code = source_.Compile(request, outbox);
  if (absl::IsCancelled(code.status())) return code;
  if (BlamesInputs(code.status())) {
    // No caller hears of an error in the background, but the evaluator will meet it too.
    if (request.in_background) RecordFailure(request, /*by_compiler=*/false);
    return code;
  }

  // Only now is it known that the inputs were not the symbolic compile's trouble.
  if (!symbolic_status.ok()) RecordFailure(*wanted.symbolic, /*by_compiler=*/true);
  if (code.ok()) {
    if (symbolic_status.ok()) return code;
    Remark(RemarkKind::kUnimplemented,
           absl::StrCat("it is compiled for each shape, since the compile for all shapes failed: ",
                        symbolic_status.message()),
           outbox);
    return code;
  }
  RecordFailure(request, /*by_compiler=*/true);
  if (request.cause.reason == CompileHistory::Reason::kHotShape) return nullptr;
  Remark(
      RemarkKind::kUnimplemented,
      absl::StrCat("it runs on the evaluator, since its compile failed: ", code.status().message()),
      outbox);
  return nullptr;
}

bool CompilePolicy::CompileInBackground(Wanted wanted) {
  wanted.specialized.in_background = true;
  if (wanted.symbolic) wanted.symbolic->in_background = true;
  compiling_in_ = getpid();
  const bool queued = environment_.background.Enqueue([this, wanted = std::move(wanted)] {
    Outbox outbox;
    const absl::Cleanup done = [&] {
      compiling_in_ = 0;
      on_background_compile_();
    };
    if (!environment_.background.stopping()) Compile(wanted, outbox).IgnoreError();
  });
  if (!queued) compiling_in_ = 0;
  return queued;
}

void CompilePolicy::SpecializeIfAllowed(Arguments arguments) {
  if (!Adapts() || hot_shapes_++ >= environment_.options.max_hot_shapes) return;
  absl::StatusOr<SavedArguments> saved = signatures_.Save(arguments);
  if (!saved.ok()) return;
  const Wanted wanted{.specialized = {
                          .saved = std::make_shared<const SavedArguments>(*std::move(saved)),
                          .cause = {CompileHistory::Reason::kHotShape,
                                    absl::StrCat("these shapes have run ", kHotRuns, " times")},
                          .in_background = true,
                      }};
  environment_.background.Enqueue([this, wanted] {
    Outbox outbox;
    if (!environment_.background.stopping()) Compile(wanted, outbox).IgnoreError();
  });
}

bool CompilePolicy::IsCheapToEvaluate(const CodeRequest& request) const {
  const absl::StatusOr<LoweredGraph> lowered = source_.Lower(request);
  return lowered.ok() && EstimateWork(lowered->program) < kCheapWork;
}

bool CompilePolicy::HasFailed(const CodeRequest& request) {
  return history_.HasFailed(signatures_.Key(request.arguments(), request.form).view());
}

void CompilePolicy::RecordFailure(const CodeRequest& request, bool by_compiler) {
  history_.RecordFailure(signatures_.Key(request.arguments(), request.form).view(), by_compiler);
}

void CompilePolicy::Remark(RemarkKind kind, std::string message, Outbox& outbox) {
  outbox.Add([this, remark = clusterjit::Remark{kind, std::move(message), node_.name}] {
    environment_.events.Send(remark);
  });
}

}  // namespace clusterjit
