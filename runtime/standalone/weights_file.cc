#include "runtime/standalone/weights_file.h"

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <climits>
#include <span>

#include "runtime/standalone/weights_format.h"

namespace clusterjit::standalone {
namespace {

// The library or program that this code is in.
const char* OwnFile() {
  const auto visit = [](dl_phdr_info* object, size_t, void* found) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(&OwnFile) - object->dlpi_addr;
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_memsz)
        *static_cast<const char**>(found) = object->dlpi_name;
    }
    return 0;
  };
  const char* name = "";
  dl_iterate_phdr(visit, static_cast<void*>(&name));
  return *name != 0 ? name : "/proc/self/exe";
}

}  // namespace

WeightsFile::~WeightsFile() {
  if (mapping_ != nullptr) munmap(mapping_, bytes_);
}

bool WeightsFile::Open(const char* path, const char* name, const ModelImage& model,
                       Message& message) {
  char beside[PATH_MAX + NAME_MAX + 1];
  if (path == nullptr) {
    char* end = realpath(OwnFile(), beside) != nullptr ? std::strrchr(beside, '/') + 1 : beside;
    std::snprintf(end, NAME_MAX + 1, "%s", name);
    path = beside;
  }
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    return message.Fail(CLUSTERJIT_AOT_BAD_WEIGHTS, "cannot open the weights '%s': %s", path,
                        std::strerror(errno));
  }
  const bool is_mapped = Map(descriptor, path, model, message);
  close(descriptor);
  return is_mapped;
}

bool WeightsFile::Map(int descriptor, const char* path, const ModelImage& model, Message& message) {
  constexpr clusterjit_aot_status kBad = CLUSTERJIT_AOT_BAD_WEIGHTS;
  WeightsHeader header;
  const ssize_t read = pread(descriptor, &header, sizeof(header), 0);
  if (read < 0)
    return message.Fail(kBad, "cannot read the weights '%s': %s", path, std::strerror(errno));
  if (header.magic != WeightsHeader::kMagic)
    return message.Fail(kBad, "'%s' is not a file of clusterjit's weights", path);
  if (read == sizeof(header) && header.version != WeightsHeader::kVersion) {
    return message.Fail(kBad,
                        "'%s' has format version %" PRIu64 ", and this library reads %" PRIu64,
                        path, header.version, WeightsHeader::kVersion);
  }
  if (read == sizeof(header) && header.fingerprint != model.weights_fingerprint)
    return message.Fail(kBad, "'%s' has the weights of another model, or another export", path);
  const uint64_t bytes = lseek(descriptor, 0, SEEK_END);
  if (bytes != model.weights_bytes) {
    return message.Fail(kBad, "'%s' is %s: it has %" PRIu64 " bytes, not %" PRIu64, path,
                        bytes < model.weights_bytes ? "truncated" : "too long", bytes,
                        model.weights_bytes);
  }
  void* mapping = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (mapping == MAP_FAILED)
    return message.Fail(kBad, "cannot map the weights '%s': %s", path, std::strerror(errno));
  mapping_ = mapping;
  bytes_ = bytes;
  return true;
}

}  // namespace clusterjit::standalone
