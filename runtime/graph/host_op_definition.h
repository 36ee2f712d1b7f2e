#ifndef CLUSTERJIT_RUNTIME_GRAPH_HOST_OP_DEFINITION_H_
#define CLUSTERJIT_RUNTIME_GRAPH_HOST_OP_DEFINITION_H_

#include "frontend/ops/op_table.h"
#include "runtime/host_op.h"

namespace clusterjit {

// The table entry for an op with a kernel. It checks all that the host's functions give back.
OpDefinition DefineByKernel(const HostOp& op);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_HOST_OP_DEFINITION_H_
