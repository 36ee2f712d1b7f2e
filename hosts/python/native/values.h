#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_VALUES_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_VALUES_H_

#include "absl/container/inlined_vector.h"
#include "hosts/python/native/interpreter.h"
#include "ir/datum.h"
#include "runtime/session.h"

// Converts between Python's values and a model's. Everything here needs the GIL.
namespace clusterjit::python {

// Call once, before anything else here.
void ImportNumpy();

// Reads inputs, in place where it can. It keeps their arrays alive, so it must outlive its results.
class InputReader {
 public:
  Datum Read(nb::handle value, const ValueSpec& input);

 private:
  Datum ReadMap(nb::handle value, const ValueSpec& input);
  Tensor ReadTensor(nb::handle value, const ValueSpec& input, DType declared);

  absl::InlinedVector<nb::object, 8> arrays_;
};

// An array, list, dict or None. An array may share the tensor's elements, and is writable.
nb::object ToPython(const Datum& datum);

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_VALUES_H_
