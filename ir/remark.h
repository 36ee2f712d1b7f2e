#ifndef CLUSTERJIT_IR_REMARK_H_
#define CLUSTERJIT_IR_REMARK_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace clusterjit {

// Numbered as XlaOptimizationRemark::Warning.
enum class RemarkKind : uint8_t {
  kInaccurate = 1,
  kSlow = 2,
  kUnimplemented = 3,
  kSlowResize = 4,
  kMegamorphic = 5,
  kMissedFastPath = 100,  // An analysis lists these. Listeners do not get them.
};

// As in events and reports, such as "SLOW_OPERATION".
constexpr std::string_view RemarkName(RemarkKind kind) {
  switch (kind) {
    case RemarkKind::kInaccurate:
      return "INACCURATE_OPERATION";
    case RemarkKind::kSlow:
      return "SLOW_OPERATION";
    case RemarkKind::kUnimplemented:
      return "UNIMPLEMENTED_OPERATION";
    case RemarkKind::kSlowResize:
      return "SLOW_IMAGE_RESIZE_DIMENSIONS";
    case RemarkKind::kMegamorphic:
      return "MEGAMORPHIC_FUNCTION";
    case RemarkKind::kMissedFastPath:
      return "MISSED_FAST_PATH";
  }
  return {};
}

// Something that lowering or the compiler has to say of how a node is computed.
struct NodeRemark {
  RemarkKind kind = RemarkKind::kMissedFastPath;
  std::string message;
  int32_t origin = -1;  // As prim::Instruction::origin.

  friend bool operator==(const NodeRemark&, const NodeRemark&) = default;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_REMARK_H_
