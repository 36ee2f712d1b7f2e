#ifndef CLUSTERJIT_COMPILER_CODEGEN_OBJECT_CODE_H_
#define CLUSTERJIT_COMPILER_CODEGEN_OBJECT_CODE_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/codegen/emitter.h"

namespace clusterjit::emit {

struct Listings {
  std::string mlir;
  std::string llvm;
  std::string assembly;
};

// Constants, by their symbols.
struct DataSymbols {
  std::map<std::string, std::string_view> bytes;
  std::map<std::string, std::vector<std::string>> tables;  // Of functions, or "" for null.
};

// Compiles an Emitter's modules to relocatable ELF objects. It keeps LLVM's passes from one to the
// next, since setting them up takes as long as a small function does.
class Backend {
 public:
  // `cancelled` is asked before each function. Once it is true, the objects are of no use.
  Backend(const Target& target, std::function<bool()> cancelled);
  ~Backend();

  // `verify` checks the module first. `listings` may be null.
  absl::StatusOr<std::string> Compile(mlir::Operation* source, bool verify, Listings* listings);
  // An object that has only these.
  std::string Define(const DataSymbols& data);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace clusterjit::emit

#endif  // CLUSTERJIT_COMPILER_CODEGEN_OBJECT_CODE_H_
