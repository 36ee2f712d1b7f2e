#ifndef CLUSTERJIT_COMPILER_GENERAL_GENERALIZE_H_
#define CLUSTERJIT_COMPILER_GENERAL_GENERALIZE_H_

#include <string>

#include "compiler/executable/executable_builder.h"
#include "compiler/loops/context.h"

namespace clusterjit::compiler {

// For general code, gives each kernel a driver in place of machine code of its own, and lists the
// routines that the drivers call. Layers that differ only in their sizes then share code.
ExecutableDraft Generalize(ExecutableDraft draft, Context& context);

// The routines, then the drivers.
std::string PrintRoutines(const ExecutableDraft& draft);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_GENERAL_GENERALIZE_H_
