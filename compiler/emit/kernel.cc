#include "compiler/emit/kernel.h"

#include "compiler/emit/frame.h"
#include "compiler/emit/stages.h"

namespace clusterjit::emit {
namespace {

void EmitDefinitions(Frame& frame, const compiler::Stage& stage) {
  Point point(frame, stage);
  for (compiler::ExprId id = 0; id < std::ssize(stage.exprs); ++id) {
    if (stage.exprs[id].kind == compiler::Expr::Kind::kLookup)
      frame.Bind(stage.exprs[id].number, point.Evaluate(id));
  }
}

void EmitStages(Frame& frame, std::span<const compiler::Stage> stages) {
  const auto run = [&](const compiler::Stage& stage) {
    if (stage.contraction) {
      EmitContractionStage(frame, stage);
    } else if (stage.kind == compiler::Stage::Kind::kSort) {
      EmitSortStage(frame, stage);
    } else if (stage.kind == compiler::Stage::Kind::kDefine) {
      EmitDefinitions(frame, stage);
    } else {
      EmitLoopStage(frame, stage);
    }
  };
  WalkStages(stages, run, [&](const compiler::Var& tile, std::span<const compiler::Stage> body) {
    frame.Loop(tile.extent, [&](const Dim& position) {
      frame.Bind(tile.id, frame.Value(position));
      EmitStages(frame, body);
    });
  });
}

void EmitTask(Frame& frame, const compiler::KernelCode& kernel, Val task) {
  Dim rest = frame.Name(task);
  for (size_t i = kernel.tiles.size(); i-- > 0;) {
    const compiler::Var& tile = kernel.tiles[i];
    const Dim outer = i == 0 ? 0 : frame.Name(frame.Value(FloorDiv(rest, tile.extent)));
    frame.Bind(tile.id, frame.Value(rest - outer * tile.extent));
    rest = outer;
  }
  EmitStages(frame, kernel.stages);
}

Frame Enter(Emitter& e, const compiler::KernelCode& kernel, const Vals& arguments) {
  const int num_buffers = kernel.num_arguments;
  Frame frame(e, kernel.end_variable);
  frame.buffers.assign(arguments.begin(), arguments.begin() + num_buffers);
  const Val symbols = arguments[num_buffers];
  frame.scratch = arguments[num_buffers + 1];
  frame.status = arguments[num_buffers + 2];
  for (int id = 0; id < kernel.first_variable; ++id)
    frame.Bind(id, e.Load(e.Advance(symbols, e.Int(id), DType::kI64), DType::kI64));
  for (const Dim& offset : kernel.scratch_offsets)
    frame.buffers.push_back(frame.Address(frame.scratch, offset, DType::kU8));
  return frame;
}

}  // namespace

void EmitKernel(Emitter& e, const compiler::KernelCode& kernel, const std::string& name) {
  e.DefineKernel(name, kernel.num_arguments, [&](const Vals& arguments) {
    Frame frame = Enter(e, kernel, arguments);
    const Val begin = arguments.end()[-2];
    Val end = arguments.back();
    for (const compiler::Stage& stage : kernel.stages) {
      for (const compiler::Requirement& requirement : stage.requirements) {
        const Val unmet = frame.Value(requirement.slack) < 0;
        frame.FailIf(unmet, requirement.origin);
        end = e.Select(unmet, begin, end);
      }
    }
    e.For(begin, end, 1, [&](Val task) { EmitTask(frame, kernel, task); });
  });
}

void EmitRoutine(Emitter& e, const compiler::KernelCode& routine, const std::string& name) {
  e.DefineEntry(name, routine.num_arguments, [&](const Vals& arguments) {
    Frame frame = Enter(e, routine, arguments);
    frame.is_routine = true;
    EmitTask(frame, routine, e.Int(0));
  });
}

}  // namespace clusterjit::emit
