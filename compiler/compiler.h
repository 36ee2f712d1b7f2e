#ifndef CLUSTERJIT_COMPILER_COMPILER_H_
#define CLUSTERJIT_COMPILER_COMPILER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "compiler/target/codegen_options.h"
#include "ir/prim.h"
#include "proto/executable.pb.h"

namespace clusterjit {

// The program as it is given, and then after each step of Compile(), in order.
inline constexpr std::string_view kListingNames[] = {
    "prim",  "simplified", "split",    "materialized", "stages", "fused", "loops",
    "tiled", "kernels",    "routines", "mlir",         "llvm",   "asm"};

// Objects that earlier compiles with the same CodegenOptions have made. Thread-safe.
class ObjectStore {
 public:
  virtual ~ObjectStore() = default;
  // `key` stands for the target and the functions in the object.
  virtual std::optional<std::string> Find(uint64_t key) = 0;
  virtual void Keep(uint64_t key, const std::string& object) = 0;
};

struct CompileOptions {
  CodegenOptions codegen;

  // An exported library has code for the steps alone, named by its contents, with an object for
  // each function. Its prologue runs beforehand, and gets code for this machine. Either part has
  // all the buffers.
  enum class Part : uint8_t { kWhole, kSteps, kPrologue };
  Part part = Part::kWhole;

  // No step sees the options below, so they cannot change the code.
  int threads = 1;
  // Checks the loop IR after each step, and fails with Internal if it is broken.
  bool verify = false;
  // If set, gets each of kListingNames with its text, on the calling thread.
  std::function<void(std::string_view name, const std::string& text)> dump;
  // If set, each thread asks it often, and true ends the compile with a Cancelled error.
  std::function<bool()> cancelled;
  ObjectStore* objects = nullptr;  // Not read if there is a `dump`.
};

// Thread-safe. Fails with Unimplemented on a program that only the evaluator can run. An
// exception on any of its threads becomes its error.
absl::StatusOr<ExecutableProto> Compile(const prim::Program& program,
                                        const CompileOptions& options);

}  // namespace clusterjit

#endif  // CLUSTERJIT_COMPILER_COMPILER_H_
