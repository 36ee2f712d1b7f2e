#ifndef CLUSTERJIT_IR_FLOOR_QUOTIENT_H_
#define CLUSTERJIT_IR_FLOOR_QUOTIENT_H_

#include <cstdint>

namespace clusterjit {

// Rounds towards negative infinity. Division by zero gives zero.
inline int64_t FloorQuotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return static_cast<int64_t>(-static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_FLOOR_QUOTIENT_H_
