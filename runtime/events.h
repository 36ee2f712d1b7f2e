#ifndef CLUSTERJIT_RUNTIME_EVENTS_H_
#define CLUSTERJIT_RUNTIME_EVENTS_H_

#include <cstdint>
#include <string>

namespace clusterjit {

// Numbered as XlaOptimizationRemark::Warning.
enum class RemarkKind : uint8_t {
  kInaccurate = 1,
  kSlow = 2,
  kUnimplemented = 3,
  kSlowResize = 4,
  kMegamorphic = 5,
};

struct Remark {
  RemarkKind kind;
  std::string message;
  std::string cluster;
  std::string node;
  std::string op;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EVENTS_H_
