#include "frontend/loading/model_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace clusterjit {
namespace {

namespace fs = std::filesystem;

bool LiesUnder(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

// Reading a page maps the rest of its folio too, so whole folios are dropped. That is safe because
// the pages are read-only copies of a file.
void DropPages(std::string_view mapping, size_t begin, size_t end) {
  constexpr size_t kLargestFolio = size_t{2} << 20;
  begin -= begin % kLargestFolio;
  end = std::min((end + kLargestFolio - 1) / kLargestFolio * kLargestFolio, mapping.size());
  madvise(const_cast<char*>(mapping.data()) + begin, end - begin, MADV_DONTNEED);
}

// The Hugging Face cache links CACHE/models--OWNER--NAME/snapshots/REVISION/... to that
// repository's blobs, and those perhaps to blobs that all repositories share.
bool IsBlobOfSnapshot(const fs::path& path, fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    const fs::path repository = folder.parent_path();
    if (folder.filename() == "snapshots" &&
        absl::StrContains(repository.filename().native(), "--")) {
      return LiesUnder(path, repository / "blobs") ||
             LiesUnder(path, repository.parent_path() / "blobs");
    }
  }
  return false;
}

// Calls `use` with the descriptor and status of a regular file.
absl::StatusOr<SharedBytes> WithFile(
    const fs::path& path,
    absl::FunctionRef<absl::StatusOr<SharedBytes>(int, const struct stat&)> use) {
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
  return status.st_size == 0 ? SharedBytes() : use(file, status);
}

absl::StatusOr<SharedBytes> MapWhole(int file, size_t size) {
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map the file");
  return SharedBytes{{static_cast<const char*>(data), size},
                     std::shared_ptr<void>(data, [size](void* start) { munmap(start, size); })};
}

// A copy on disk lets the system evict the weights that have been packed. It has no name, so it
// ends with the mapping. Null for a small file, and if the disk has no room.
std::optional<SharedBytes> MapCopy(int file, off_t size) {
  constexpr off_t kSmallFile = 1 << 20;
  rlimit limit;  // Writing past it would raise SIGXFSZ.
  if (size <= kSmallFile || getrlimit(RLIMIT_FSIZE, &limit) != 0 ||
      static_cast<rlim_t>(size) > limit.rlim_cur)
    return std::nullopt;
  const char* folder = std::getenv("TMPDIR");
  const int copy =
      open(folder != nullptr ? folder : "/var/tmp", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
  if (copy < 0) return std::nullopt;
  const absl::Cleanup close_copy = [copy] { close(copy); };
  for (off_t done = 0; done < size;) {
    if (sendfile(copy, file, &done, size - done) <= 0) return std::nullopt;
  }
  absl::StatusOr<SharedBytes> bytes = MapWhole(copy, size);
  return bytes.ok() ? std::optional(*std::move(bytes)) : std::nullopt;
}

absl::StatusOr<SharedBytes> ReadWhole(int file, size_t size) {
  const std::shared_ptr<char> data(static_cast<char*>(std::malloc(size)), std::free);
  if (data == nullptr) return absl::ResourceExhaustedError("out of memory");
  for (size_t done = 0; done < size;) {
    const ssize_t count = pread(file, data.get() + done, size - done, static_cast<off_t>(done));
    if (count == 0) return absl::DataLossError("the file shrank while it was read");
    if (count < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "cannot read the file");
    done += std::max<ssize_t>(count, 0);
  }
  return SharedBytes{{data.get(), size}, data};
}

bool IsSameFile(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool HasSameContents(const struct stat& a, const struct stat& b) {
  return a.st_size == b.st_size && a.st_mtim.tv_sec == b.st_mtim.tv_sec &&
         a.st_mtim.tv_nsec == b.st_mtim.tv_nsec;
}

}  // namespace

absl::StatusOr<SharedBytes> ModelFiles::MapInPlace(const fs::path& path) {
  if (const auto found = mappings_.find(path); found != mappings_.end()) return found->second;
  return WithFile(path, [&](int file, const struct stat& status) -> absl::StatusOr<SharedBytes> {
    ABSL_ASSIGN_OR_RETURN(const SharedBytes bytes, MapWhole(file, status.st_size));
    mapped_in_place_[path] = status;
    return mappings_[path] = bytes;
  });
}

absl::StatusOr<SharedBytes> ModelFiles::MapModel(const std::string& path) {
  if (path.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError("the path holds a null character");
  }
  const auto copy = [&](int file, const struct stat& status) -> absl::StatusOr<SharedBytes> {
    const std::optional<SharedBytes> mapped = MapCopy(file, status.st_size);
    if (!mapped) return ReadWhole(file, status.st_size);
    return mappings_[{}] = *mapped;
  };
  ABSL_ASSIGN_OR_RETURN(SharedBytes bytes, WithFile(path, copy));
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
  if (!LiesUnder(path, folder_) && !LiesUnder(path, resolved_folder_) &&
      !IsBlobOfSnapshot(path, folder_)) {
    return absl::InvalidArgumentError("the file lies outside the model's folder");
  }
  ABSL_ASSIGN_OR_RETURN(const SharedBytes bytes, MapInPlace(path));
  return external_data_[location] = bytes;
}

absl::Status ModelFiles::CheckUnchanged() const {
  for (const auto& [path, mapped] : mapped_in_place_) {
    // A file that was removed, or replaced by another, is still mapped as it was.
    struct stat now;
    if (stat(path.c_str(), &now) != 0 || !IsSameFile(now, mapped) || HasSameContents(now, mapped))
      continue;
    return absl::FailedPreconditionError(
        absl::StrCat("the external data '", path.native(),
                     "' has been written to since the model was loaded; create the session again"));
  }
  return absl::OkStatus();
}

void ModelFiles::ReleasePages(const Tensor& weight) const {
  for (const auto& [path, bytes] : mappings_) {
    if (weight.owner() != bytes.owner) continue;
    const size_t begin = static_cast<const char*>(weight.data()) - bytes.view.data();
    DropPages(bytes.view, begin, begin + weight.bytes());
  }
}

void ModelFiles::ReleaseAllPages() const {
  for (const auto& [path, bytes] : mappings_) DropPages(bytes.view, 0, bytes.view.size());
}

}  // namespace clusterjit
