#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_GENERATOR_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_GENERATOR_H_

#include "hosts/python/native/interpreter.h"

namespace clusterjit::python {

// Defines what clusterjit.Generator is made of.
void BindGenerator(nb::module_& module);

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_GENERATOR_H_
