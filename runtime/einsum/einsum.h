#ifndef CLUSTERJIT_RUNTIME_EINSUM_EINSUM_H_
#define CLUSTERJIT_RUNTIME_EINSUM_EINSUM_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/einsum/plan.h"
#include "frontend/einsum/steps.h"
#include "runtime/options.h"

namespace clusterjit {

// A call of numpy.einsum, without the operands' elements.
struct EinsumCall {
  struct Operand {
    EinsumElement element;
    Extents shape;
    std::vector<int64_t> order;  // Its axes, from the outermost in memory to the innermost.
  };

  std::string equation;
  std::vector<Operand> operands;
  EinsumElement result;
  bool is_column_major = false;  // Of the result.
  // As numpy.einsum_path gives it. None searches, and an empty one goes from left to right.
  std::optional<std::vector<std::vector<int64_t>>> path;
};

// The candidate plans for a call, each of which a Session can run.
class Einsum {
 public:
  static constexpr size_t kMaxCandidates = 12;

  // Fails with InvalidArgument if the equation, shapes or path are wrong.
  static absl::StatusOr<Einsum> Plan(EinsumCall call);

  const EinsumCall& call() const { return call_; }
  const EinsumEquation& equation() const { return equation_; }
  const EinsumProblem& problem() const { return problem_; }
  // The cost model's choice comes first.
  const std::vector<EinsumPlan>& candidates() const { return candidates_; }
  Extents ShapeOf(const Labels& labels) const;
  // An index is empty, so the result holds zeros, if anything, and there is no model to run.
  bool IsEmpty() const;
  // Nothing is multiplied or summed, so the result can be a view of the one operand.
  bool IsView() const;

  // Of the intermediates and the result that are live together.
  double PeakBytes(const EinsumPlan& plan) const;
  // Drops the candidates that need more memory than there is, beside `other_bytes`. If that is all
  // of them, fails with ResourceExhausted.
  absl::Status KeepThoseThatFit(const Options& options, double other_bytes);

  // A serialized model that runs a candidate on tensors of these shapes: the operands as they lie
  // in memory, without their axes of extent 1. Its result is the call's, likewise.
  absl::StatusOr<std::string> Model(size_t candidate) const;
  Extents InputShape(size_t operand) const;
  Extents OutputShape() const;

  // A serialized model without Einsum nodes, on row-major operands of the call's shapes.
  absl::StatusOr<std::string> Export(size_t candidate, int opset) const;

  // With a letter for each axis under the ellipsis too, while there are letters to spare.
  std::string Spell(const Labels& labels) const;
  // For example "jk,kl->jl".
  std::vector<std::string> SpellSteps(const EinsumPlan& plan) const;
  // The plan's products, in the form of EinsumCall::path.
  std::vector<std::vector<int64_t>> PathOf(const EinsumPlan& plan) const;

 private:
  Einsum() = default;

  EinsumCall call_;
  EinsumEquation equation_;
  std::vector<int64_t> extents_;    // By label.
  std::vector<std::string> names_;  // By label.
  EinsumProblem problem_;
  std::vector<EinsumPlan> candidates_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EINSUM_EINSUM_H_
