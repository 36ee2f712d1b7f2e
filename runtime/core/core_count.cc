#include "runtime/core/core_count.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace clusterjit::core {
namespace {

// Those that start the file, and 0 for any that it lacks.
struct Numbers {
  int64_t first = 0;
  int64_t second = 0;
  bool is_read = false;
};

template <typename... Parts>
Numbers ReadNumbers(const char* path_format, Parts... parts) {
  char text[PATH_MAX];
  std::snprintf(text, sizeof(text), path_format, parts...);
  Numbers numbers;
  std::FILE* file = std::fopen(text, "re");
  if (file == nullptr) return numbers;
  numbers.is_read = std::fgets(text, sizeof(text), file) != nullptr;
  std::fclose(file);
  char* rest = text;
  if (numbers.is_read) numbers.first = std::strtol(text, &rest, 10);
  if (numbers.is_read) numbers.second = std::strtol(rest, nullptr, 10);
  return numbers;
}

// Version 2 writes "max" for no quota, and version 1 writes -1.
std::optional<int> QuotaOf(const char* root, const char* path, bool is_version_1) {
  auto [quota, period, is_read] = ReadNumbers("%s%s/cpu.max", root, path);
  if (is_version_1) {
    quota = ReadNumbers("%s/cpu%s/cpu.cfs_quota_us", root, path).first;
    period = ReadNumbers("%s/cpu%s/cpu.cfs_period_us", root, path).first;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>((quota + period - 1) / period);
}

bool ListsCpu(char* controllers) {
  while (const char* name = strsep(&controllers, ",")) {
    if (std::strcmp(name, "cpu") == 0) return true;
  }
  return false;
}

}  // namespace

std::optional<int> CoreQuota(const char* groups, const char* root) {
  std::optional<int> tightest;
  std::FILE* lines = std::fopen(groups, "re");
  if (lines == nullptr) return tightest;
  for (char line[PATH_MAX]; std::fgets(line, sizeof(line), lines) != nullptr;) {
    // "id:controllers:path", with no controllers in version 2.
    char* rest = line;
    strsep(&rest, ":");
    char* controllers = strsep(&rest, ":");
    char* path = strsep(&rest, "\n");
    if (path == nullptr || *path != '/') continue;
    const bool is_version_1 = *controllers != 0;
    if (is_version_1 && !ListsCpu(controllers)) continue;
    for (;; *std::strrchr(path, '/') = 0) {
      if (const std::optional<int> quota = QuotaOf(root, path, is_version_1))
        tightest = std::min(*quota, tightest.value_or(*quota));
      if (*path == 0) break;
    }
  }
  std::fclose(lines);
  return tightest;
}

int CountPhysicalCores(const cpu_set_t& cpus, const char* root) {
  cpu_set_t cores;  // Each by its first sibling.
  CPU_ZERO(&cores);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &cpus)) continue;
    const Numbers siblings = ReadNumbers("%s/cpu%d/topology/thread_siblings_list", root, cpu);
    CPU_SET(siblings.is_read ? siblings.first : cpu, &cores);
  }
  return CPU_COUNT(&cores);
}

}  // namespace clusterjit::core
