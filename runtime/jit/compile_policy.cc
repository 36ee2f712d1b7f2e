#include "runtime/jit/compile_policy.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "ir/work.h"
#include "proto/xla_activity.pb.h"
#include "runtime/base/fork_gate.h"
#include "runtime/base/interruption.h"
#include "runtime/base/names.h"
#include "runtime/jit/logged_arguments.h"
#include "runtime/jit/run_purpose.h"

namespace clusterjit {
namespace {

using Mode = Options::CompileMode;

// The evaluator does this much in less time than the smallest compile takes.
constexpr double kCheapWork = 2'000'000;

// Stand-ins for the arguments that every run will give a cluster. Null unless the model declares
// their types outright: inference is only advice.
std::optional<std::vector<Tensor>> CertainArguments(const Graph& graph, const Node& cluster,
                                                    const OpTable& table) {
  const std::vector<bool> is_read = InputsReadByLowering(*cluster.bodies.front().graph, table);
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < cluster.inputs.size(); ++i) {
    const ValueInfo& value = graph.values[cluster.inputs[i]];
    const bool is_input = std::ranges::count(graph.inputs, cluster.inputs[i]) > 0;
    if (is_input == value.constant.present()) return std::nullopt;
    if (!is_input) {
      tensors.push_back(value.constant);
      continue;
    }
    if (is_read[i] || !value.type.shape || value.type.dtype == DType::kUnknown) return std::nullopt;
    Extents shape;
    for (const DeclaredDim& dim : *value.type.shape) shape.push_back(dim.extent);
    if (!CountElements(shape).ok()) return std::nullopt;
    tensors.push_back(Tensor::Borrow(value.type.dtype, shape, nullptr));
  }
  return tensors;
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

bool CompilePolicy::StartsGeneral() {
  return (Adapts() || mode_ == Mode::kCacheOnly) && source_.IsGeneral();
}

absl::StatusOr<std::shared_ptr<Route>> CompilePolicy::Choose(Arguments arguments) {
  runs_.fetch_add(1, std::memory_order_relaxed);
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Route> route, memory_.Find(arguments));
  if (!route) {
    ABSL_ASSIGN_OR_RETURN(route, Obtain(arguments));
  }
  if (!route || !route->may_get_hot) return route;
  const bool is_general = route->code && source_.IsGeneral();
  if (is_general && BestCodeScope::IsActive()) return SpecializeNow(arguments, std::move(route));
  const int64_t runs = ++route->runs;
  if (runs == kHotRuns || (runs == kRepeatedRuns && is_general && !AllShapesScope::IsActive())) {
    SpecializeIfAllowed(arguments, route, runs);
  }
  return route;
}

std::shared_ptr<Route> CompilePolicy::FindCompiled(Arguments arguments) {
  std::shared_ptr<Route> route = memory_.Find(arguments).value_or(nullptr);
  return route && route->code ? route : nullptr;
}

absl::Status CompilePolicy::CheckCached(const Graph& graph) {
  const auto is_tensor = [&](ValueId id) {
    return graph.values[id].type.kind == ValueType::Kind::kTensor;
  };
  if (!std::ranges::all_of(node_.inputs, is_tensor)) return absl::OkStatus();
  std::optional<CodeRequest> request;
  if (const auto tensors = CertainArguments(graph, node_, environment_.table)) {
    std::vector<Argument> arguments;
    for (size_t i = 0; i < tensors->size(); ++i) {
      arguments.push_back({&(*tensors)[i], graph.values[node_.inputs[i]].constant.present()});
    }
    ABSL_ASSIGN_OR_RETURN(SavedArguments saved, signatures_.Save(arguments));
    if (!signatures_.HasSymbols(arguments)) {
      request = {.saved = std::make_shared<const SavedArguments>(std::move(saved))};
    }
  }
  const absl::Status status = source_.CheckCached(request ? &*request : nullptr);
  if (status.ok()) return status;
  if (request && StartsGeneral()) {
    CodeRequest general{.saved = request->saved, .form = Form::kSymbolic};
    if (source_.CheckCached(&general).ok()) return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      Describe(node_), " needs a compile, but compile_mode is cache_only: ", status.message()));
}

absl::Status CompilePolicy::Replay(const XlaJitCompilationActivity& event,
                                   absl::Span<const Datum* const> weights) {
  ABSL_ASSIGN_OR_RETURN(SavedArguments logged, ReadLoggedArguments(signatures_, weights, event));
  const auto saved = std::make_shared<const SavedArguments>(std::move(logged));
  if (environment_.cache_export == nullptr) return Choose(saved->arguments()).status();
  const ForkGate::Hold no_fork;
  Outbox outbox;
  const auto store = [&](Form form) {
    return source_.Export({.saved = saved, .form = form}, *environment_.cache_export, outbox);
  };
  const bool has_symbols = signatures_.HasSymbols(saved->arguments());
  if (!event.symbolic() || !has_symbols) ABSL_RETURN_IF_ERROR(store(Form::kSpecialized));
  // The evaluator took other shapes while `async` compiled, and sent no event for them.
  const bool was_async =
      event.in_background() && event.reason() != XlaJitCompilationActivity::HOT_SHAPE;
  return has_symbols && (event.symbolic() || was_async) ? store(Form::kSymbolic) : absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Route>> CompilePolicy::Obtain(Arguments arguments) {
  const ForkGate::Hold no_fork;
  Outbox outbox;
  const pid_t process = getpid();
  const auto thread = static_cast<pid_t>(syscall(SYS_gettid));
  if (obtaining_thread_ == thread) {
    return absl::FailedPreconditionError(
        absl::StrCat(Describe(node_), " cannot be run by a callback from its own compile"));
  }
  ABSL_RETURN_IF_ERROR(
      WaitInterruptibly([&] { return obtaining_in_.exchange(process) != process; }));
  obtaining_thread_ = thread;
  const absl::Cleanup end_turn = [&] {
    obtaining_thread_ = 0;
    obtaining_in_ = 0;
  };
  // Read before the look-up, so that a compile that ends in between is not asked for again.
  const bool compiling = compiling_in_ == process;
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Route> route, memory_.Find(arguments));
  if (route || compiling) return route;

  Wanted wanted;
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Code> code, Search(arguments, wanted, outbox));
  if (!code) {
    if (mode_ == Mode::kCacheOnly) return RefuseToCompile(wanted);
    const bool is_first = wanted.specialized.cause.reason == CompileHistory::Reason::kFirstRun;
    const bool specializes = StartsGeneral() ? BestCodeScope::IsActive() : is_first;
    if (Adapts() && !AllShapesScope::IsActive() && specializes) wanted.symbolic.reset();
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
  const bool only_symbolic = mode_ == Mode::kDynamic || (Adapts() && AllShapesScope::IsActive());
  const bool may_be_symbolic = mode_ != Mode::kStrict && (signatures_.HasSymbols(arguments) ||
                                                          (StartsGeneral() && !only_symbolic));
  wanted.looked_for_specialized = !only_symbolic || !may_be_symbolic;
  std::vector<CodeRequest*> requests;
  if (wanted.looked_for_specialized) requests.push_back(&wanted.specialized);
  if (may_be_symbolic) {
    wanted.symbolic = {wanted.specialized.saved, Form::kSymbolic, 0, ExplainSymbolic(arguments)};
    requests.push_back(&*wanted.symbolic);
  }
  if (environment_.cache_export != nullptr) {
    ABSL_RETURN_IF_ERROR(source_.Export(*requests.back(), *environment_.cache_export, outbox));
  }
  // Wider vectors are worth more than known extents.
  for (const Target& target : environment_.targets) {
    for (CodeRequest* request : requests) {
      ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Code> code, source_.Load(*request, target, outbox));
      if (code) return code;
    }
  }
  if (wanted.symbolic && wanted.symbolic->variant == CodeRequest::kMaxVariants) {
    wanted.symbolic.reset();
  }
  return nullptr;
}

CompileHistory::Cause CompilePolicy::ExplainSymbolic(Arguments arguments) {
  const SignatureKey key = signatures_.Key(arguments, Form::kSymbolic);
  bool has_variants = false;
  for (int variant = 0; variant < CodeRequest::kMaxVariants; ++variant) {
    has_variants |= memory_.HasVariant(key.view(), variant);
  }
  return history_.Explain(arguments, Form::kSymbolic, has_variants);
}

absl::Status CompilePolicy::RefuseToCompile(const Wanted& wanted) {
  const bool blame_symbolic = wanted.symbolic &&
                              signatures_.HasSymbols(wanted.symbolic->arguments()) &&
                              wanted.specialized.damage.empty();
  return absl::FailedPreconditionError(
      absl::StrCat(Describe(node_), " needs a compile for (",
                   signatures_.Readable(wanted.specialized.arguments(), Form::kSpecialized),
                   "), but compile_mode is cache_only: ",
                   source_.ExplainMiss(blame_symbolic ? *wanted.symbolic : wanted.specialized)));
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

  // The fallback from symbolic code is specialised code, and from that the evaluator.
  CodeRequest& request = wanted.specialized;
  if (HasFailed(request)) return nullptr;
  absl::StatusOr<std::shared_ptr<Code>> code = nullptr;
  if (!wanted.looked_for_specialized) {
    ABSL_ASSIGN_OR_RETURN(*code, source_.Load(request, outbox));
  }
  if (*code == nullptr) code = source_.Compile(request, outbox);
  if (absl::IsCancelled(code.status())) return code;
  if (!code.ok() && !BlamesCompiler(code.status())) {
    // No caller hears of an error in the background, but the evaluator will meet it too.
    if (request.in_background) RecordFailure(request, /*by_compiler=*/false);
    return code;
  }

  // The inputs are good, so the symbolic compile cannot have failed because of them.
  if (!symbolic_status.ok()) RecordFailure(*wanted.symbolic, /*by_compiler=*/true);
  const auto remark = [&](std::string_view fallback, const absl::Status& cause) {
    Remark(RemarkKind::kUnimplemented, absl::StrCat(fallback, " failed: ", cause.message()),
           outbox);
  };
  if (!code.ok()) {
    RecordFailure(request, /*by_compiler=*/true);
    const bool keeps_symbolic_code = request.cause.reason == CompileHistory::Reason::kHotShape;
    if (!keeps_symbolic_code) remark("it runs on the evaluator, since its compile", code.status());
    return nullptr;
  }
  if (!symbolic_status.ok()) {
    remark("it is compiled for each shape, since the compile for all shapes", symbolic_status);
  }
  return code;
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

std::optional<CompilePolicy::Wanted> CompilePolicy::Specialization(Arguments arguments,
                                                                   const Route& route,
                                                                   std::string why) {
  absl::StatusOr<SavedArguments> saved = signatures_.Save(arguments);
  if (!saved.ok()) return std::nullopt;
  return Wanted{.specialized = {
                    .saved = std::make_shared<const SavedArguments>(*std::move(saved)),
                    .cause = {CompileHistory::Reason::kHotShape, std::move(why)},
                    .worst_target = route.code ? route.code->target : "",
                }};
}

void CompilePolicy::SpecializeIfAllowed(Arguments arguments, const std::shared_ptr<Route>& route,
                                        int64_t runs) {
  const int64_t most = environment_.options.max_hot_shapes;
  const bool only_loads = mode_ == Mode::kCacheOnly && most > 0;
  const bool is_hot = runs == kHotRuns;
  if (route->is_being_specialized || (!only_loads && !Adapts())) return;
  // Shapes that only repeat leave half of the places to hot ones.
  if (!only_loads && hot_shapes_++ >= (is_hot ? most : most - most / 2)) {
    --hot_shapes_;
    return;
  }
  std::optional<Wanted> wanted =
      Specialization(arguments, *route, absl::StrCat("these shapes have run ", runs, " times"));
  if (!wanted) return;
  wanted->specialized.in_background = true;
  wanted->specialized.may_dawdle = [route] { return route->runs < kHotRuns; };
  route->is_being_specialized = true;
  const auto specialize = [this, wanted = *std::move(wanted), only_loads] {
    if (environment_.background.stopping()) return;
    Outbox outbox;
    CodeRequest request = wanted.specialized;
    (only_loads ? source_.Load(request, outbox) : Compile(wanted, outbox)).IgnoreError();
  };
  environment_.background.Enqueue(
      specialize, is_hot ? Background::Queue::kPrompt : Background::Queue::kLeisurely);
}

absl::StatusOr<std::shared_ptr<Route>> CompilePolicy::SpecializeNow(Arguments arguments,
                                                                    std::shared_ptr<Route> route) {
  const std::optional<Wanted> wanted = Specialization(arguments, *route, "warmup has these shapes");
  if (!wanted || !Adapts()) return route;
  // A compile that has begun in the background stops dawdling, and is waited for with the others.
  route->runs = kHotRuns;
  if (route->is_being_specialized) return route;
  const ForkGate::Hold no_fork;
  Outbox outbox;
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Code> code, Compile(*wanted, outbox));
  if (!code) return route;
  return memory_.AddRoute(arguments, std::move(code), /*may_get_hot=*/false);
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
