#ifndef CLUSTERJIT_IR_REMARK_PROTO_H_
#define CLUSTERJIT_IR_REMARK_PROTO_H_

#include "ir/remark.h"
#include "proto/executable.pb.h"

// Remarks as an executable stores them.
namespace clusterjit {

// `remark` is of a kind that lowering or the compiler makes.
ExecutableProto::Note ToProto(const NodeRemark& remark);
NodeRemark FromProto(const ExecutableProto::Note& note);

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_REMARK_PROTO_H_
