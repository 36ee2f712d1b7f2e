#ifndef CLUSTERJIT_COMPILER_CODEGEN_OBJECT_CODE_H_
#define CLUSTERJIT_COMPILER_CODEGEN_OBJECT_CODE_H_

#include <string>

#include "absl/status/statusor.h"
#include "compiler/codegen/emitter.h"

namespace clusterjit::emit {

struct Listings {
  std::string mlir;
  std::string llvm;
  std::string assembly;
};

// Lowers the emitter's module, in place, and compiles it to a relocatable ELF object.
absl::StatusOr<std::string> CompileToObject(Emitter& emitter, Listings* listings = nullptr);

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_CODEGEN_OBJECT_CODE_H_
