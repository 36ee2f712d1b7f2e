#ifndef CLUSTERJIT_RUNTIME_EXEC_IMAGE_WRITER_H_
#define CLUSTERJIT_RUNTIME_EXEC_IMAGE_WRITER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/core/image.h"

namespace clusterjit {

// Writes a core::Image, in which equal lists share their bytes.
class ImageWriter {
 public:
  // The first `reserved` bytes are left for the caller.
  explicit ImageWriter(size_t reserved = 0) : bytes_(reserved, '\0') {}

  template <typename T>
  core::List<T> Add(const std::vector<T>& elements) {
    static_assert(std::has_unique_object_representations_v<T>, "padding would make images differ");
    const std::string_view bytes(reinterpret_cast<const char*>(elements.data()),
                                 elements.size() * sizeof(T));
    return {Place(bytes), static_cast<uint32_t>(elements.size())};
  }
  core::List<char> AddText(const std::string& text) {
    return Add(std::vector<char>(text.c_str(), text.c_str() + text.size() + 1));
  }

  const std::string& bytes() const { return bytes_; }

 private:
  uint32_t Place(std::string_view bytes) {
    const size_t start = (bytes_.size() + 7) / 8 * 8;
    const auto [entry, is_new] = offsets_.try_emplace(bytes, start);
    if (is_new) bytes_.append(start - bytes_.size(), '\0').append(bytes);
    return entry->second;
  }

  std::string bytes_;
  absl::flat_hash_map<std::string, uint32_t> offsets_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_EXEC_IMAGE_WRITER_H_
