#include "compiler/general/generalize.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "compiler/general/stage_calls.h"
#include "compiler/loops/printer.h"
#include "ir/dim_proto.h"

namespace clusterjit::compiler {
namespace {

const char* WhyNoDriver(const KernelCode& kernel) {
  for (const Stage& stage : kernel.stages) {
    if (stage.kind == Stage::Kind::kSort) return "it sorts";
    const char* obstacle = stage.contraction ? WhyNoSharedMicroKernel(stage) : nullptr;
    if (obstacle != nullptr) return obstacle;
  }
  return nullptr;
}

// The stages run one after another, so their contractions share their part of the scratch.
Dim DriverScratch(const KernelCode& kernel, const Context& context) {
  Dim bytes = 0;
  for (const Stage& stage : kernel.stages) {
    if (stage.contraction) bytes = Max(bytes, ContractionScratch(stage, context));
  }
  return bytes;
}

void Define(DriverFrame& frame, const Stage& stage) {
  for (const Expr& expr : stage.exprs) {
    if (expr.kind != Expr::Kind::kLookup) continue;
    const Expr& value = stage.exprs[expr.operands[0]];
    frame.writer.Bind(expr.number,
                      value.kind == Expr::Kind::kIndex
                          ? value.dim
                          : frame.writer.Load(frame.addresses[value.access.buffer] +
                                              value.access.index[0] * ByteSize(value.dtype)));
  }
}

void CallStages(DriverFrame& frame, std::span<const Stage> stages) {
  const auto run = [&](const Stage& stage) {
    if (stage.contraction) {
      CallContractionStage(frame, stage);
    } else if (stage.kind == Stage::Kind::kDefine) {
      Define(frame, stage);
    } else {
      CallLoopStage(frame, stage);
    }
  };
  WalkStages(stages, run, [&](const Var& tile, std::span<const Stage> body) {
    frame.ForEachPoint({tile}, [&] { CallStages(frame, body); });
  });
}

std::vector<int64_t> WriteDriver(const KernelCode& kernel, const Dim& own_scratch,
                                 RoutineSet& routines, const Context& context) {
  DriverFrame frame{context, routines, {kernel.first_variable, kernel.end_variable}};
  DriverWriter& writer = frame.writer;
  for (int i = 0; i < kernel.num_arguments; ++i) frame.addresses.push_back(writer.Buffer(i));
  const Dim scratch = writer.Name(writer.Scratch() + own_scratch);
  for (const Dim& offset : kernel.scratch_offsets) frame.addresses.push_back(scratch + offset);
  for (const Stage& stage : kernel.stages) {
    for (const auto& [slack, check] : stage.requirements) writer.Require(slack, check);
  }
  writer.ForEachTask([&](Dim rest) {
    for (size_t i = kernel.tiles.size(); i-- > 0;) {
      const Var& tile = kernel.tiles[i];
      const Dim outer = i == 0 ? 0 : writer.Name(FloorDiv(rest, tile.extent));
      writer.Bind(tile.id, rest - outer * tile.extent);
      rest = outer;
    }
    CallStages(frame, kernel.stages);
  });
  return std::move(writer).Finish();
}

}  // namespace

ExecutableDraft Generalize(ExecutableDraft draft, Context& context) {
  if (!context.options().general) return draft;
  ExecutableProto& executable = draft.executable;
  RoutineSet routines;
  Shape scratch(draft.kernels.size());
  for (int i = 0; i < executable.kernels_size() && !context.IsCancelled(); ++i) {
    ExecutableProto::Kernel& kernel = *executable.mutable_kernels(i);
    if (const char* obstacle = WhyNoDriver(draft.kernels[i])) {
      context.Decline(-1, absl::StrCat(kernel.symbol(), " keeps its own code: ", obstacle));
      continue;
    }
    scratch[i] = DriverScratch(draft.kernels[i], context);
    const std::vector<int64_t> words = WriteDriver(draft.kernels[i], scratch[i], routines, context);
    kernel.mutable_driver()->Assign(words.begin(), words.end());
  }
  for (auto* steps : {executable.mutable_prologue(), executable.mutable_steps()}) {
    for (ExecutableProto::Step& step : *steps) {
      if (step.kind() != ExecutableProto::Step::CALL || scratch[step.kernel()] == 0) continue;
      *step.mutable_scratch_bytes() =
          ToProto(FromProto(step.scratch_bytes()) + scratch[step.kernel()]);
    }
  }
  executable.mutable_routines()->Assign(routines.names().begin(), routines.names().end());
  draft.routines = std::move(routines).codes();
  return draft;
}

std::string PrintRoutines(const ExecutableDraft& draft) {
  const ExecutableProto& executable = draft.executable;
  const std::vector<std::string> names(executable.routines().begin(), executable.routines().end());
  std::string text = "routines:\n";
  for (size_t i = 0; i < names.size(); ++i)
    absl::StrAppend(&text, names[i], ": ", Print(draft.routines[i]));
  text += "\ndrivers:\n";
  for (const ExecutableProto::Kernel& kernel : executable.kernels()) {
    if (!kernel.driver().empty())
      absl::StrAppend(&text, kernel.symbol(), ":\n", PrintDriver(kernel.driver(), names));
  }
  return text;
}

}  // namespace clusterjit::compiler
