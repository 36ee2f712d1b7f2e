#include "runtime/export/weights_writer.h"

#include <cerrno>
#include <cstring>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "runtime/cache/fingerprint.h"
#include "runtime/exec/memory.h"

namespace clusterjit {

WeightsWriter::WeightsWriter(std::string path)
    : path_(std::move(path)), file_(path_, std::ios::binary) {
  if (!file_.seekp(sizeof(header_))) error_ = errno;
}

int64_t WeightsWriter::Add(const void* data, int64_t bytes) {
  const std::string_view contents(static_cast<const char*>(data), bytes);
  const uint64_t fingerprint = Fingerprint(contents, header_.fingerprint);
  const auto [entry, is_new] =
      offsets_.try_emplace({Fingerprint(contents, 1), Fingerprint(contents, 2)}, header_.bytes);
  if (!is_new) return entry->second;
  file_ << contents << std::string(core::AlignUp(bytes) - bytes, '\0');
  if (!file_ && error_ == 0) error_ = errno;
  header_.bytes += core::AlignUp(bytes);
  header_.fingerprint = fingerprint;
  return entry->second;
}

absl::StatusOr<standalone::WeightsHeader> WeightsWriter::Finish() {
  file_.seekp(0).write(reinterpret_cast<const char*>(&header_), sizeof(header_));
  file_.close();
  if (file_) return header_;
  return absl::FailedPreconditionError(
      absl::StrCat("cannot write '", path_, "': ", std::strerror(error_ != 0 ? error_ : errno)));
}

}  // namespace clusterjit
