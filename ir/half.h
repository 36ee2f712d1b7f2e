#ifndef CLUSTERJIT_IR_HALF_H_
#define CLUSTERJIT_IR_HALF_H_

#include <bit>
#include <cstdint>

// Conversions between float and the bits of the 16-bit floats, rounding to nearest even.
namespace clusterjit {

inline float F16ToFloat(uint16_t bits) { return std::bit_cast<_Float16>(bits); }
inline uint16_t FloatToF16(float value) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

inline float BF16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
inline uint16_t FloatToBF16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (value != value) return (bits >> 16) | 0x40;
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_HALF_H_
