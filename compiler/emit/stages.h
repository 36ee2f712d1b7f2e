#ifndef CLUSTERJIT_COMPILER_EMIT_STAGES_H_
#define CLUSTERJIT_COMPILER_EMIT_STAGES_H_

#include <functional>
#include <vector>

#include "absl/types/span.h"
#include "compiler/emit/frame.h"
#include "compiler/emit/point.h"
#include "compiler/loops/loop_ir.h"

// Each emitter writes one tile of its stage. The loop over tiles is the kernel's.
namespace clusterjit::emit {

inline constexpr int kCacheLine = 64;

// Map, row and window stages, scans and scatters.
void EmitLoopStage(Frame& frame, const compiler::Stage& stage);
void EmitContractionStage(Frame& frame, const compiler::Stage& stage);
void EmitSortStage(Frame& frame, const compiler::Stage& stage);

// Nested scalar loops over `vars`, outermost first.
void ForEachPoint(Frame& frame, const Point& start, absl::Span<const compiler::Var> vars,
                  const std::function<void(Point)>& body);

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_EMIT_STAGES_H_
