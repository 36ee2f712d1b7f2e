#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_OPTIMIZE_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_OPTIMIZE_H_

#include "hosts/python/native/interpreter.h"

namespace clusterjit::python {

// Defines `optimize` and `optimization_patterns`.
void BindOptimize(nb::module_& module);

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_OPTIMIZE_H_
