#ifndef CLUSTERJIT_RUNTIME_CORE_FLAT_EXECUTABLE_H_
#define CLUSTERJIT_RUNTIME_CORE_FLAT_EXECUTABLE_H_

#include <cstdint>

#include "compiler/target/kernel_abi.h"
#include "runtime/core/image.h"

namespace clusterjit::core {

// The steps of an ExecutableProto, or its prologue, in an Image. That message describes the fields.
struct FlatExecutable {
  // Every size is the position of a formula. Each is there once, after its operands.
  struct Formula {
    enum class Op : int32_t { kConstant, kSymbol, kAdd, kMul, kFloorDiv, kMin, kMax };
    Op op;
    int32_t left;
    int64_t right;  // Or the constant, or the symbol's number.
  };
  struct Symbol {
    int32_t parameter, position, is_element;
  };
  struct Guard {
    enum class Relation : int32_t { kZero, kNonZero, kNonNegative };
    int32_t expression;
    Relation relation;
  };
  struct Result {
    int32_t dtype, element_bytes;
    int32_t alias;  // -1 for none.
    List<int32_t> shape;
  };
  struct Step {
    int32_t kernel;  // -1 for the start or end of a loop.
    int32_t next;    // The step after this one, or after the loop that it starts.
    int32_t tasks, scratch_bytes, cycles, flops, bytes_moved;
    int32_t copies_from, copies_to;  // It is left out if these buffers are one. -1 for never.
    List<int32_t> buffers;
    List<int32_t> checks;
    List<int64_t> driver;  // Of a general kernel.
  };
  // A buffer whose address changes from run to run.
  struct Place {
    int32_t buffer, index;
  };

  List<Symbol> symbols;
  List<Formula> formulas;
  List<Guard> guards;
  List<Result> results;
  List<List<int32_t>> slots;
  List<Step> steps;
  List<Place> parameter_places, result_places, slot_places;
  int32_t formulas_of_guards;  // They come first.
  int32_t buffers;
  int32_t kernels;
};

struct LinkedExecutable {
  Image image;
  const FlatExecutable* flat = nullptr;
  const KernelFunction* functions = nullptr;  // Its kernels, then its routines.
};

}  // namespace clusterjit::core

#endif  // CLUSTERJIT_RUNTIME_CORE_FLAT_EXECUTABLE_H_
