#ifndef CLUSTERJIT_RUNTIME_CORE_IMAGE_H_
#define CLUSTERJIT_RUNTIME_CORE_IMAGE_H_

#include <cstddef>
#include <cstdint>
#include <span>

namespace clusterjit::core {

// Elements that lie in an Image.
template <typename T>
struct List {
  uint32_t offset = 0;
  uint32_t size = 0;
};

// Plain structs that refer to one another by offsets, so that a library can hold them as constants.
// Its start is aligned to 8 bytes.
class Image {
 public:
  Image() = default;
  explicit Image(const void* start) : start_(static_cast<const std::byte*>(start)) {}

  template <typename T>
  std::span<const T> operator[](List<T> list) const {
    return {reinterpret_cast<const T*>(start_ + list.offset), list.size};
  }
  // Texts end with a zero.
  const char* Text(List<char> text) const { return (*this)[text].data(); }

 private:
  const std::byte* start_ = nullptr;
};

}  // namespace clusterjit::core

#endif  // CLUSTERJIT_RUNTIME_CORE_IMAGE_H_
