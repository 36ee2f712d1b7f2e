#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_EINSUM_CACHE_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_EINSUM_CACHE_H_

#include "hosts/python/native/interpreter.h"

namespace clusterjit::python {

// clusterjit.einsum itself, which runs a call that it has seen without entering Python, and the
// functions that fill and empty its cache.
void BindEinsumCache(nb::module_& module);

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_EINSUM_CACHE_H_
