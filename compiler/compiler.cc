#include "compiler/compiler.h"

#include <algorithm>
#include <utility>

#include "compiler/executable/executable_builder.h"
#include "compiler/general/generalize.h"
#include "compiler/loops/context.h"
#include "compiler/loops/printer.h"
#include "compiler/loops/verifier.h"
#include "compiler/machine_code.h"
#include "compiler/simplify/simplify.h"
#include "compiler/simplify/split_sums.h"
#include "compiler/stages/build_stages.h"
#include "compiler/stages/materialization.h"
#include "compiler/tiling/kernel_fusion.h"
#include "compiler/tiling/loop_fusion.h"
#include "compiler/tiling/tiling.h"
#include "ir/float_mode.h"
#include "ir/prim_dialect/text.h"
#include "ir/status.h"

namespace clusterjit {
namespace compiler {
namespace {

std::string Print(const prim::Program& program, const Context&) {
  return prim_dialect::ToText(program);
}

// Stands for what Generalize() has added to a draft.
struct Routines {
  const ExecutableDraft& draft;
};

std::string Print(const Routines& routines, const Context&) {
  return PrintRoutines(routines.draft);
}

// What follows each step: the listing of its result, the verifier, and a chance to stop.
class Checkpoints {
 public:
  Checkpoints(const CompileOptions& options, Context& context)
      : options_(options), context_(context) {}

  template <typename... Result>
  absl::Status After(std::string_view listing, const Result&... result) {
    if (context_.IsCancelled()) return CompileCancelled();
    const std::vector<NodeRemark> declined = context_.TakeDeclined();
    if (options_.dump) {
      std::string text = Print(result..., context_);
      for (const auto& [kind, reason, origin] : declined) {
        absl::StrAppend(&text, "// declined", origin < 0 ? "" : absl::StrCat(" for node ", origin),
                        ": ", reason, "\n");
      }
      options_.dump(listing, text);
    }
    if constexpr (requires { Verify(result..., context_); }) {
      const absl::Status verdict = options_.verify ? Verify(result..., context_) : absl::OkStatus();
      if (!verdict.ok())
        return absl::InternalError(
            absl::StrCat("the loop IR is broken in '", listing, "': ", verdict.message()));
    }
    return absl::OkStatus();
  }

 private:
  const CompileOptions& options_;
  Context& context_;
};

// The compiler, from top to bottom.
absl::StatusOr<ExecutableProto> RunSteps(prim::Program program, const CompileOptions& options) {
  Context context(program, options.codegen, options.cancelled);
  Checkpoints check(options, context);
  ABSL_RETURN_IF_ERROR(check.After("prim", program));

  program = Simplify(program, context);
  ABSL_RETURN_IF_ERROR(check.After("simplified", program));

  // The patterns above look for whole sums.
  program = SplitSums(program, context);
  ABSL_RETURN_IF_ERROR(check.After("split", program));

  const Materialization placement = Materialize(program, context);
  ABSL_RETURN_IF_ERROR(check.After("materialized", program, placement));

  std::vector<Stage> stages = BuildStages(program, placement, context);
  ABSL_RETURN_IF_ERROR(check.After("stages", stages));

  Phases<Kernel> kernels = FuseKernels(std::move(stages), context);
  ABSL_RETURN_IF_ERROR(check.After("fused", kernels));

  kernels = FuseLoops(std::move(kernels), context);
  ABSL_RETURN_IF_ERROR(check.After("loops", kernels));

  Phases<TiledKernel> calls = TileKernels(std::move(kernels), context);
  ABSL_RETURN_IF_ERROR(check.After("tiled", calls));

  ExecutableDraft draft = BuildExecutable(program, std::move(calls), context);
  ABSL_RETURN_IF_ERROR(check.After("kernels", draft));

  if (options.part != CompileOptions::Part::kWhole)
    DropSteps(draft, /*of_prologue=*/options.part == CompileOptions::Part::kSteps);
  draft = Generalize(std::move(draft), context);
  ABSL_RETURN_IF_ERROR(check.After("routines", Routines{draft}));

  // Its listings are "mlir", "llvm" and "asm".
  return GenerateMachineCode(std::move(draft), options);
}

}  // namespace
}  // namespace compiler

absl::StatusOr<ExecutableProto> Compile(const prim::Program& program,
                                        const CompileOptions& options) {
  const auto holds_strings = [](const prim::Instruction& instruction) {
    return instruction.type.dtype == DType::kString;
  };
  if (std::ranges::any_of(program.instructions, holds_strings)) {
    return absl::UnimplementedError("generated code cannot handle strings");
  }
  const FloatModeScope standard;
  ExecutableProto executable;
  ABSL_RETURN_IF_ERROR(CatchingExceptions([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(executable, compiler::RunSteps(program, options));
    return absl::OkStatus();
  }));
  return executable;
}

}  // namespace clusterjit
