#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_CACHE_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_CACHE_H_

#include "hosts/python/native/interpreter.h"

namespace clusterjit::python {

// Defines the functions behind clusterjit.cache and clusterjit.export.
void BindCache(nb::module_& module);

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_CACHE_H_
