#include "runtime/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace clusterjit {
namespace {

absl::Status LastError(std::string_view verb, const std::string& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot ", verb, " '", path, "'"));
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path, struct stat* info,
                                     size_t most_bytes) {
  // Opening a pipe would otherwise wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return LastError("read", path);
  const absl::Cleanup closer = [&] { close(descriptor); };
  struct stat file{};
  if (fstat(descriptor, &file) != 0) return LastError("read", path);
  if (info != nullptr) *info = file;
  // Protobuf parses nothing larger.
  if (!S_ISREG(file.st_mode) || file.st_size > INT32_MAX) {
    return absl::InvalidArgumentError(absl::StrCat("'", path, "' is not a file of under 2 GiB"));
  }
  std::string contents(std::min<size_t>(file.st_size, most_bytes), '\0');
  size_t done = 0;
  while (done < contents.size()) {
    const ssize_t count = read(descriptor, contents.data() + done, contents.size() - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return LastError("read", path);
    if (count > 0) done += count;
  }
  contents.resize(done);
  return contents;
}

absl::Status WriteAll(int descriptor, std::string_view contents, const std::string& path) {
  while (!contents.empty()) {
    const ssize_t count = write(descriptor, contents.data(), contents.size());
    if (count < 0 && errno != EINTR) return LastError("write", path);
    if (count > 0) contents.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status WriteFileAtomically(const std::string& path, std::string_view contents) {
  // Process ids repeat among containers that share a folder.
  const std::string temporary =
      absl::StrCat(path, ".", absl::Hex(std::random_device()()), kTemporarySuffix);
  const int descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
  if (descriptor < 0) return LastError("write", path);
  absl::Status status = WriteAll(descriptor, contents, path);
  if (close(descriptor) != 0 && status.ok()) status = LastError("write", path);
  if (status.ok() && std::rename(temporary.c_str(), path.c_str()) != 0) {
    status = LastError("write", path);
  }
  if (!status.ok()) unlink(temporary.c_str());
  return status;
}

absl::Status MakeFolders(const std::string& path, mode_t mode) {
  std::filesystem::path folder;
  for (const std::filesystem::path& part : std::filesystem::path(path)) {
    folder /= part;
    if (access(folder.c_str(), F_OK) == 0) continue;
    if (mkdir(folder.c_str(), mode) != 0 && errno != EEXIST) return LastError("create", folder);
  }
  return absl::OkStatus();
}

bool CanReadOrMakeFolder(const std::string& path) {
  int wanted = R_OK | X_OK;
  for (std::filesystem::path folder = path; !folder.empty(); folder = folder.parent_path()) {
    if (faccessat(AT_FDCWD, folder.c_str(), wanted, AT_EACCESS) == 0) return true;
    if (errno != ENOENT || folder == folder.parent_path()) break;
    wanted = W_OK | X_OK;
  }
  return false;
}

std::string PrivateFolderName() { return absl::StrCat("clusterjit-", geteuid()); }

}  // namespace clusterjit
