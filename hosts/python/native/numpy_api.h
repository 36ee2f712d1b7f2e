#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_NUMPY_API_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_NUMPY_API_H_

#include "hosts/python/native/interpreter.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include "numpy/arrayobject.h"

namespace clusterjit::python {

inline PyArrayObject* AsArray(nb::handle array) {
  return reinterpret_cast<PyArrayObject*>(array.ptr());
}

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_NUMPY_API_H_
