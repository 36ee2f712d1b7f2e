#include "frontend/loading/model_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"

namespace clusterjit {
namespace {

namespace fs = std::filesystem;

bool LiesUnder(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

// Rounds outwards, which is safe because the pages are read-only copies of a file.
void DropPages(const void* data, size_t size) {
  const size_t into_page = reinterpret_cast<uintptr_t>(data) % getpagesize();
  madvise(const_cast<char*>(static_cast<const char*>(data)) - into_page, size + into_page,
          MADV_DONTNEED);
}

}  // namespace

absl::StatusOr<SharedBytes> ModelFiles::Map(const fs::path& path) {
  if (const auto found = mappings_.find(path); found != mappings_.end()) return found->second;
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return absl::ErrnoToStatus(errno, "cannot open the file");
  const absl::Cleanup close_file = [file] { close(file); };
  struct stat status;
  if (fstat(file, &status) != 0) return absl::ErrnoToStatus(errno, "cannot read the file");
  if (!S_ISREG(status.st_mode)) {
    return absl::InvalidArgumentError(S_ISDIR(status.st_mode) ? "it is a folder, not a file"
                                                              : "it is not a regular file");
  }
  const size_t size = status.st_size;
  if (size == 0) return SharedBytes();
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map the file");
  return mappings_[path] = {
             {static_cast<const char*>(data), size},
             std::shared_ptr<void>(data, [size](void* start) { munmap(start, size); })};
}

absl::StatusOr<SharedBytes> ModelFiles::MapModel(const std::string& path) {
  if (path.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError("the path holds a null character");
  }
  ABSL_ASSIGN_OR_RETURN(SharedBytes bytes, Map(path));
  std::error_code error;
  folder_ = fs::canonical(fs::absolute(path, error).parent_path(), error);
  resolved_folder_ = fs::canonical(path, error).parent_path();
  if (error) resolved_folder_ = folder_;
  return bytes;
}

absl::StatusOr<SharedBytes> ModelFiles::MapExternalData(const std::string& location) {
  if (const auto found = external_data_.find(location); found != external_data_.end()) {
    return found->second;
  }
  if (folder_.empty()) {
    return absl::InvalidArgumentError("a model with external data must be loaded from its file");
  }
  if (location.empty() || location.front() == '/' || location.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError("the location must be a path relative to the model");
  }
  std::error_code error;
  const fs::path& base = fs::exists(folder_ / location, error) ? folder_ : resolved_folder_;
  const fs::path path = fs::weakly_canonical(base / location, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot open the file");
  if (!LiesUnder(path, folder_) && !LiesUnder(path, resolved_folder_)) {
    return absl::InvalidArgumentError("the file lies outside the model's folder");
  }
  ABSL_ASSIGN_OR_RETURN(const SharedBytes bytes, Map(path));
  return external_data_[location] = bytes;
}

void ModelFiles::ReleasePages(const Tensor& weight) const {
  for (const auto& [path, bytes] : mappings_) {
    if (weight.owner() == bytes.owner) DropPages(weight.data(), weight.bytes());
  }
}

void ModelFiles::ReleaseAllPages() const {
  for (const auto& [path, bytes] : mappings_) DropPages(bytes.view.data(), bytes.view.size());
}

}  // namespace clusterjit
