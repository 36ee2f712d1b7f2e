#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_SESSION_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_SESSION_H_

#include "hosts/python/native/interpreter.h"

namespace clusterjit::python {

// Defines `Session`, the base class of clusterjit.InferenceSession.
void BindSession(nb::module_& module);

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_SESSION_H_
