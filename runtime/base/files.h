#ifndef CLUSTERJIT_RUNTIME_BASE_FILES_H_
#define CLUSTERJIT_RUNTIME_BASE_FILES_H_

#include <sys/stat.h>
#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

// Errors name the path and the cause.
namespace clusterjit {

// Ends the names of files that WriteFileAtomically() has not finished.
inline constexpr std::string_view kTemporarySuffix = ".clusterjit-tmp";

// Reads a regular file, or its first `most_bytes`. NotFound if there is none. `info`, if given,
// describes the very file that was read.
absl::StatusOr<std::string> ReadFile(const std::string& path, struct stat* info = nullptr,
                                     size_t most_bytes = SIZE_MAX);

// Readers see the old contents or the new, never a part.
absl::Status WriteFileAtomically(const std::string& path, std::string_view contents);

// Writes all of `contents` to `descriptor`, in one call unless the system cuts it short.
absl::Status WriteAll(int descriptor, std::string_view contents, const std::string& path);

// Makes the folder and its missing parents, with `mode`.
absl::Status MakeFolders(const std::string& path, mode_t mode = 0755);

// Whether this user can read the folder at `path`, or create it.
bool CanReadOrMakeFolder(const std::string& path);

// Names this user's own folder within one that all users share.
std::string PrivateFolderName();

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_BASE_FILES_H_
