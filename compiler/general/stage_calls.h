#ifndef CLUSTERJIT_COMPILER_GENERAL_STAGE_CALLS_H_
#define CLUSTERJIT_COMPILER_GENERAL_STAGE_CALLS_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "compiler/general/driver_writer.h"
#include "compiler/general/routines.h"
#include "compiler/loops/context.h"
#include "compiler/loops/loop_ir.h"

// The part of a driver that runs one stage on one tile.
namespace clusterjit::compiler {

// What the stages of the kernel being written can refer to.
struct DriverFrame {
  const Context& context;
  RoutineSet& routines;
  DriverWriter writer;
  Shape addresses;  // Of the kernel's buffers.

  // Nested loops of the driver, outermost first.
  void ForEachPoint(absl::Span<const Var> vars, absl::FunctionRef<void()> body);
  void Call(Stage parameterized, const RoutineArguments& arguments);
};

// The routine has the inner loops, and the driver the rest.
void CallLoopStage(DriverFrame& frame, Stage stage);

// Null if the shared micro-kernels can run the stage's contraction.
const char* WhyNoSharedMicroKernel(const Stage& stage);
// The bytes that CallContractionStage() uses at the start of the scratch.
Dim ContractionScratch(const Stage& stage, const Context& context);
void CallContractionStage(DriverFrame& frame, const Stage& stage);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_GENERAL_STAGE_CALLS_H_
