#ifndef CLUSTERJIT_PASSES_REGISTRATION_H_
#define CLUSTERJIT_PASSES_REGISTRATION_H_

namespace clusterjit::passes {

// Makes each pass, and the `cluster` pipeline, known to MLIR's drivers by name. May be called
// again.
void RegisterPasses();

}  // namespace clusterjit::passes

#endif  // CLUSTERJIT_PASSES_REGISTRATION_H_
