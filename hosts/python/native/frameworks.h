#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_FRAMEWORKS_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_FRAMEWORKS_H_

#include <map>
#include <string>

#include "hosts/python/native/interpreter.h"
#include "ir/tensor.h"

// What the package needs to run the graphs of another framework.
namespace clusterjit::python {

// Tensors that share the memory of a dict's arrays, and keep them alive.
std::map<std::string, Tensor> BorrowConstants(const nb::dict& arrays);

void BindRemarks(nb::module_& module);

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_FRAMEWORKS_H_
