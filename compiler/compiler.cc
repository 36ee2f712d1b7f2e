#include "compiler/compiler.h"

namespace clusterjit {

std::vector<std::string_view> OptimizationNames() { return {}; }

absl::StatusOr<ExecutableProto> Compile(const prim::Program&, const CompileOptions&) {
  return absl::UnimplementedError("no stage emitter exists for this program");
}

}  // namespace clusterjit
