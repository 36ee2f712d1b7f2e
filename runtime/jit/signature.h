#ifndef CLUSTERJIT_RUNTIME_JIT_SIGNATURE_H_
#define CLUSTERJIT_RUNTIME_JIT_SIGNATURE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "frontend/lower.h"
#include "ir/graph.h"
#include "runtime/exec/argument.h"

namespace clusterjit {

// A specialised signature fixes every extent, and the value of every input that lowering reads. A
// symbolic one leaves open the extents that the model does, and such values if they are integers.
enum class Form : uint8_t { kSpecialized, kSymbolic };

// A signature in brief, for look-ups within one session. It is cheap enough to make on every run.
class SignatureKey {
 public:
  std::string_view view() const {
    return {reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(int64_t)};
  }

 private:
  friend class Signatures;
  absl::InlinedVector<int64_t, 48> words_;
};

// What lowering and the prologue need of a run's arguments, kept beyond that run: the weights,
// copies of the inputs that lowering reads, and the types of the rest.
class SavedArguments {
 public:
  SavedArguments(std::vector<Tensor> tensors, Arguments originals);
  SavedArguments(SavedArguments&&) = default;
  SavedArguments& operator=(SavedArguments&&) = default;

  Arguments arguments() const { return arguments_; }

 private:
  std::vector<Tensor> tensors_;
  std::vector<Argument> arguments_;
};

// The signatures of one graph: what its inputs contribute to the program that it lowers to.
class Signatures {
 public:
  struct Parameter {
    std::string name;
    std::optional<std::vector<DeclaredDim>> shape;  // As inferred.
    bool is_read = false;                           // By lowering.
    bool is_fixed = false;                          // It is the same weight on every run.
  };

  // How two runs' arguments differ.
  struct Change {
    std::string subject;  // For example "input 'x' dimension 1".
    std::string from;
    std::string to;
  };

  explicit Signatures(std::vector<Parameter> parameters);

  const std::vector<Parameter>& parameters() const { return parameters_; }

  SignatureKey Key(Arguments arguments, Form form) const;
  // Whether the two forms differ.
  bool HasSymbols(Arguments arguments) const;
  // The whole signature, without names, for the persistent cache.
  std::string Canonical(Arguments arguments, Form form) const;
  // For people: with names, and without weights.
  std::string Readable(Arguments arguments, Form form) const;
  std::vector<Change> Changes(Arguments before, Arguments after) const;

  absl::StatusOr<SavedArguments> Save(Arguments arguments) const;
  // Programs may share elements with these, so `saved` and not a run's own arguments go in.
  std::vector<LoweringInput> LoweringInputs(const SavedArguments& saved, Form form) const;

 private:
  bool IsSymbolicAxis(int i, const Argument& argument, int axis, Form form) const;
  bool HasSymbolicElements(int i, const Argument& argument, Form form) const;
  bool HasFixedElements(int i, const Argument& argument, Form form) const;
  std::string TypeText(int i, const Argument& argument, Form form) const;

  std::vector<Parameter> parameters_;
  std::vector<int> varying_;  // The parameters that are not fixed.
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_JIT_SIGNATURE_H_
