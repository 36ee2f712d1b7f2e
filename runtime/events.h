#ifndef CLUSTERJIT_RUNTIME_EVENTS_H_
#define CLUSTERJIT_RUNTIME_EVENTS_H_

#include <string>

#include "ir/remark.h"

namespace clusterjit {

// For listeners, on a node or, if `node` is empty, on a whole cluster.
struct Remark {
  RemarkKind kind;
  std::string message;
  std::string cluster;
  std::string node;
  std::string op;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EVENTS_H_
