#ifndef CLUSTERJIT_RUNTIME_CORE_HEAP_H_
#define CLUSTERJIT_RUNTIME_CORE_HEAP_H_

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>

// Stand-ins for `new` and std::vector, which would need the C++ library. They throw nothing.
namespace clusterjit::core {

template <typename T>
T* AllocateRoomFor(size_t count) {
  const size_t bytes = std::max<size_t>(count, 1) * sizeof(T);
  return static_cast<T*>(alignof(T) > alignof(std::max_align_t)
                             ? std::aligned_alloc(alignof(T), bytes)
                             : std::malloc(bytes));
}

struct Destroy {
  template <typename T>
  void operator()(T* object) const {
    if (object != nullptr) object->~T();
    std::free(object);
  }
};
template <typename T>
using Owned = std::unique_ptr<T, Destroy>;

// Null if memory has run out.
template <typename T, typename... Arguments>
Owned<T> Create(Arguments&&... arguments) {
  T* room = AllocateRoomFor<T>(1);
  return Owned<T>(room == nullptr ? nullptr : new (room) T(std::forward<Arguments>(arguments)...));
}

template <typename T>
class Array {
 public:
  Array() = default;
  Array(Array&& other) noexcept { *this = std::move(other); }
  Array& operator=(Array&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Array() {
    std::destroy_n(data_, size_);
    std::free(data_);
  }

  // Replaces the elements with `size` new ones. False if memory has run out.
  [[nodiscard]] bool Reset(size_t size) {
    Array other;
    if (size > 0 && (other.data_ = AllocateRoomFor<T>(size)) == nullptr) return false;
    std::uninitialized_value_construct_n(other.data_, other.size_ = size);
    *this = std::move(other);
    return true;
  }

  size_t size() const { return size_; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }

 private:
  T* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace clusterjit::core

#endif  // CLUSTERJIT_RUNTIME_CORE_HEAP_H_
