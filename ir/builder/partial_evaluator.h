#ifndef CLUSTERJIT_IR_BUILDER_PARTIAL_EVALUATOR_H_
#define CLUSTERJIT_IR_BUILDER_PARTIAL_EVALUATOR_H_

#include <deque>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/builder/element.h"
#include "ir/prim.h"

namespace clusterjit::build {

// Finds the elements of values that depend on no parameter, while their program is being built.
class PartialEvaluator {
 public:
  // `instructions` may grow between calls.
  PartialEvaluator(ShapeEnv& env, const std::deque<prim::Instruction>& instructions)
      : env_(env), instructions_(instructions) {}

  // The elements of an integer or bool value, as expressions wherever that is possible.
  absl::StatusOr<std::vector<Dim>> Dims(prim::Id id);

  // Pins every symbol that the value depends on.
  absl::StatusOr<Tensor> Concrete(prim::Id id);
  // The same for an instruction that has not been appended.
  absl::StatusOr<Tensor> Concrete(const prim::Instruction& root);

 private:
  using Elements = std::vector<Element>;
  // In ascending order of what must be known.
  enum class Needs : uint8_t { kNothing, kSymbols, kRun };

  Needs NeedsOf(prim::Id id);
  bool CanInterpret(prim::Id id);
  // These expect the operands in `known_`.
  absl::StatusOr<Elements> Interpret(const prim::Instruction& instruction);
  absl::StatusOr<Elements> Map(const prim::Instruction& instruction);
  absl::StatusOr<Elements> Move(const prim::Instruction& instruction);
  absl::StatusOr<Elements> Reduce(const prim::Instruction& instruction);

  ShapeEnv& env_;
  const std::deque<prim::Instruction>& instructions_;
  std::vector<Needs> needs_;
  std::unordered_map<prim::Id, Elements> known_;
};

}  // namespace clusterjit::build

#endif  // CLUSTERJIT_IR_BUILDER_PARTIAL_EVALUATOR_H_
