#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_OPS_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_OPS_H_

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "hosts/python/native/interpreter.h"
#include "runtime/host_op.h"

namespace clusterjit::python {

// Reads what clusterjit.ops.describe_ops() gives. `track` wraps each function.
std::vector<HostOp> ReadOps(const nb::list& ops,
                            absl::FunctionRef<std::shared_ptr<Callback>(nb::handle)> track);

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_OPS_H_
