#ifndef CLUSTERJIT_COMPILER_GENERAL_ROUTINES_H_
#define CLUSTERJIT_COMPILER_GENERAL_ROUTINES_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/loops/kernel.h"
#include "ir/dim.h"

namespace clusterjit::compiler {

// A routine that is being described numbers its variables from here, and its parameters from 0.
inline constexpr int kFirstRoutineVariable = 1 << 24;

// What a driver passes to a routine, in the driver's symbols.
struct RoutineArguments {
  Shape buffers;  // Addresses.
  Shape parameters;
  int first_check = 0;

  // The parameter that stands for `value` within the routine.
  Dim Pass(const Dim& value, bool nonnegative);
};

// Rewrites a scheduled stage without the extents, strides and constants that would keep others
// from sharing its code. They become `arguments`, as do variables that are not the stage's own.
// `addresses` are those of the buffers that it names.
Stage Parameterize(Stage stage, const Shape& addresses, RoutineArguments& arguments);

// The routines of one executable, each once.
class RoutineSet {
 public:
  // The number of the routine that runs `stage`.
  int Add(Stage stage, const RoutineArguments& arguments);

  // A name follows from the code alone, so that executables can share objects.
  const std::vector<std::string>& names() const { return names_; }
  std::vector<KernelCode> codes() && { return std::move(codes_); }

 private:
  absl::flat_hash_map<std::string, int> numbers_;
  std::vector<std::string> names_;
  std::vector<KernelCode> codes_;
};

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_GENERAL_ROUTINES_H_
