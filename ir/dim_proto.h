#ifndef CLUSTERJIT_IR_DIM_PROTO_H_
#define CLUSTERJIT_IR_DIM_PROTO_H_

#include "ir/dim.h"
#include "proto/executable.pb.h"

namespace clusterjit {

DimProto ToProto(const Dim& dim);
// Has the original's value, but knows nothing of its symbols' ranges.
Dim FromProto(const DimProto& proto);

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_DIM_PROTO_H_
