#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_SESSION_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_SESSION_H_

#include <memory>

#include "hosts/python/native/interpreter.h"
#include "runtime/session.h"

namespace clusterjit::python {

// Defines `Session`, the base class of clusterjit.InferenceSession.
void BindSession(nb::module_& module);

// What an open InferenceSession runs. Drop it only while holding the GIL.
std::shared_ptr<Session> SessionOf(nb::handle session);

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_SESSION_H_
