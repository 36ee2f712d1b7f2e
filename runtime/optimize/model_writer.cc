#include "runtime/optimize/model_writer.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "runtime/base/files.h"

namespace clusterjit {
namespace {

namespace fs = std::filesystem;

absl::Status CannotWrite(const fs::path& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot write '", path.string(), "'"));
}

bool Exists(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

bool IsSameFile(const fs::path& a, const fs::path& b) {
  std::error_code error;
  return fs::equivalent(a, b, error);
}

fs::path Resolved(const fs::path& path) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(path, error);
  return error ? path : resolved;
}

bool IsDataOf(const InputFiles& input, const fs::path& path) {
  return std::ranges::any_of(input.locations, [&](const std::string& location) {
    return IsSameFile(path, fs::path(input.path).parent_path() / location) ||
           IsSameFile(path, Resolved(input.path).parent_path() / location);
  });
}

fs::path DataPath(const fs::path& model, const InputFiles& input) {
  fs::path path = model.string() + ".data";
  if (!IsSameFile(model, input.path) && !IsSameFile(path, input.path) && !IsDataOf(input, path)) {
    return path;
  }
  for (int number = 1; Exists(path); ++number) {
    path = absl::StrCat(model.string(), ".", number, ".data");
  }
  return path;
}

// A file that is written in full under another name, and removed unless it is committed.
class PendingFile {
 public:
  explicit PendingFile(fs::path path) : path_(std::move(path)) {}
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  absl::Status Write(const std::vector<FilePart>& parts) {
    const fs::path temporary =
        path_.parent_path() /
        absl::StrCat(".", absl::Hex(std::random_device()()), kTemporarySuffix);
    const int file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0) return CannotWrite(path_);
    temporary_ = temporary;
    const absl::Cleanup closer = [file] { close(file); };
    if (struct stat old{}; stat(path_.c_str(), &old) == 0) fchmod(file, old.st_mode & 0777);
    for (const FilePart& part : parts) {
      if (lseek(file, part.offset, SEEK_SET) < 0) return CannotWrite(path_);
      ABSL_RETURN_IF_ERROR(WriteAll(file, part.bytes.view, path_));
    }
    return fsync(file) == 0 ? absl::OkStatus() : CannotWrite(path_);
  }

  absl::Status Commit() {
    if (std::rename(temporary_.c_str(), path_.c_str()) != 0) return CannotWrite(path_);
    temporary_.clear();
    return absl::OkStatus();
  }

 private:
  fs::path path_;
  fs::path temporary_;
};

absl::Status Stream(const std::string& path, std::string_view contents) {
  const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return CannotWrite(path);
  const absl::Cleanup closer = [file] { close(file); };
  return WriteAll(file, contents, path);
}

absl::Status ReplaceFiles(const ExportedModel& exported, const fs::path& model_path,
                          const fs::path& data_path) {
  PendingFile model(model_path);
  ABSL_RETURN_IF_ERROR(model.Write(exported.proto));
  if (exported.external.empty()) return model.Commit();
  PendingFile data(data_path);
  ABSL_RETURN_IF_ERROR(data.Write(exported.external));
  // An earlier output would read the new data at its own offsets.
  std::error_code error;
  if (fs::is_regular_file(data_path, error) && unlink(model_path.c_str()) != 0 && errno != ENOENT) {
    return CannotWrite(model_path);
  }
  ABSL_RETURN_IF_ERROR(data.Commit());
  return model.Commit();
}

}  // namespace

absl::StatusOr<WrittenModel> WriteModel(const ExportableModel& model, const std::string& path,
                                        bool external_data, const InputFiles& input) {
  const auto refuse = [&](std::string_view cause) {
    return absl::UnavailableError(absl::StrCat("cannot write '", path, "': ", cause));
  };
  if (path.empty() || path.find('\0') != std::string::npos) return refuse("it is not a file name");
  if (IsDataOf(input, path)) return refuse("it holds the input's external data");
  std::error_code error;
  if (fs::is_directory(path, error)) return refuse("it is a folder");
  const bool is_stream = fs::exists(path, error) && !fs::is_regular_file(path, error);
  if (is_stream && external_data) return refuse("external data needs a regular file to lie beside");

  const fs::path model_path = Resolved(path);
  const fs::path data_path = DataPath(model_path, input);
  WrittenModel written{.data_location = data_path.filename()};
  const absl::Time start = absl::Now();
  ABSL_ASSIGN_OR_RETURN(
      const ExportedModel exported,
      ExportModel(model, external_data ? std::optional(written.data_location) : std::nullopt));
  if (is_stream) written.streamed = exported.JoinProto();
  const absl::Time built = absl::Now();
  const absl::Status status =
      is_stream ? Stream(path, written.streamed) : ReplaceFiles(exported, model_path, data_path);
  if (!status.ok()) return absl::UnavailableError(status.message());

  written.proto_seconds = absl::ToDoubleSeconds(built - start);
  written.write_seconds = absl::ToDoubleSeconds(absl::Now() - built);
  written.external_tensors = std::ssize(exported.external);
  for (const FilePart& tensor : exported.external) {
    written.external_bytes = tensor.offset + std::ssize(tensor.bytes.view);
  }

  return written;
}

}  // namespace clusterjit
