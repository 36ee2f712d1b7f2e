#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_EINSUM_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_EINSUM_H_

#include "hosts/python/native/interpreter.h"

namespace clusterjit::python {

// The planner, the runner and the cached call.
void BindEinsum(nb::module_& module);

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_EINSUM_H_
