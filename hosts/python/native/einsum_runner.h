#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_EINSUM_RUNNER_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_EINSUM_RUNNER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "hosts/python/native/interpreter.h"
#include "runtime/einsum/einsum.h"
#include "runtime/session.h"

// Runs einsums on NumPy's arrays. Everything here needs the GIL.
namespace clusterjit::python {

// Call once, before anything else here.
void ImportNumpyForEinsum();

// What a plan depends on, as words that can be compared and hashed.
class CallKey {
 public:
  // Returns false unless `value` is a numpy.ndarray, whose type, shape and strides are added.
  bool AddArray(PyObject* value);
  // Returns false unless `value` is None, a bool, int, str or NumPy type, or a list of those.
  bool AddValue(PyObject* value, int depth = 0);

  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(int64_t)};
  }

 private:
  absl::InlinedVector<int64_t, 64> words_;
};

class EinsumRunner {
 public:
  // `dtypes` are NumPy's, of the operands and then of the result. Without a session the einsum
  // must be empty, or else a view.
  EinsumRunner(const Einsum& einsum, std::shared_ptr<Session> session, const nb::list& dtypes,
               bool is_view);

  // Operands are arrays of the planned shapes. One with another layout or type is copied first.
  // The result goes to `out`, unless that is null or None.
  nb::object Run(absl::Span<PyObject* const> operands, PyObject* out) const;

 private:
  struct Operand {
    EinsumCall::Operand planned;
    nb::object dtype;
    Labels labels;
    Extents input_shape;
  };

  void CheckOperand(size_t i, PyObject* value) const;
  // Returns `out`, which may be null, if it could write the result there.
  nb::object Compute(absl::Span<PyObject* const> operands, PyObject* out) const;
  nb::object View(PyObject* operand) const;

  std::shared_ptr<Session> session_;
  std::vector<Operand> operands_;
  nb::object dtype_;
  Labels labels_;
  Extents shape_;
  EinsumElement element_;
  Extents output_shape_;
  bool is_view_;
  bool is_column_major_;
};

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_EINSUM_RUNNER_H_
