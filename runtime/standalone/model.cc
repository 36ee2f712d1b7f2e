#include "runtime/standalone/model.h"

#include <sched.h>

#include <algorithm>
#include <cinttypes>

#include "compiler/target/this_cpu.h"
#include "runtime/core/core_count.h"

namespace clusterjit::standalone {
namespace {

// `wanted` may be null.
const ModelImage::Level* ChooseLevel(const char* wanted, Message& message) {
  const ThisCpu cpu;
  const auto first_missing = [&](const ModelImage::Level& level) -> const char* {
    for (const Text feature : Read(level.features)) {
      if (!cpu.Has(ReadText(feature))) return ReadText(feature);
    }
    return nullptr;
  };
  const ModelImage::Level* least = nullptr;
  for (const ModelImage::Level& level : Read(kModel.levels)) {
    if (wanted != nullptr && std::strcmp(wanted, ReadText(level.name)) != 0) continue;
    if (first_missing(level) == nullptr) return &level;
    least = &level;
  }
  if (least != nullptr) {
    message.Fail(CLUSTERJIT_AOT_UNSUPPORTED_CPU, "this CPU lacks %s, which code for %s needs",
                 first_missing(*least), ReadText(least->name));
    return nullptr;
  }
  message.Fail(CLUSTERJIT_AOT_BAD_ARGUMENT, "the library has no code for '%s', but for:", wanted);
  for (const ModelImage::Level& level : Read(kModel.levels))
    message.Append(" %s", ReadText(level.name));
  return nullptr;
}

int UsableCores() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof(cpus), &cpus) != 0) return 1;
  const int cores = core::CountPhysicalCores(cpus);
  return std::clamp(core::CoreQuota().value_or(cores), 1, cores);
}

}  // namespace

void AppendType(int32_t dtype, std::span<const int64_t> shape, Message& message) {
  const std::span names = Read(kModel.type_names);
  message.Append("%s[", ReadText(names[dtype >= 0 && dtype < std::ssize(names) ? dtype : 0]));
  for (const int64_t& extent : shape)
    message.Append("%s%" PRId64, &extent == shape.data() ? "" : ",", extent);
  message.Append("]");
}

bool Model::Open(const clusterjit_aot_options& options, Message& message) {
  constexpr int kMost = core::ThreadPool::kMaxThreads;
  const int least = options.parallel_for != nullptr ? 1 : 0;
  if (options.threads < least || options.threads > kMost) {
    return message.Fail(CLUSTERJIT_AOT_BAD_ARGUMENT, "threads must be from %d to %d, not %d", least,
                        kMost, options.threads);
  }
  if (options.guard_pages < 0 || options.guard_pages > 2)
    return message.Fail(CLUSTERJIT_AOT_BAD_ARGUMENT, "guard_pages must be 0, 1 or 2");
  guard_pages = options.guard_pages == 0   ? core::GuardPages::kOff
                : options.guard_pages == 1 ? core::GuardPages::kAfter
                                           : core::GuardPages::kBefore;
  if ((level = ChooseLevel(options.cpu, message)) == nullptr) return false;
  if (!kModel.has_embedded_weights &&
      !file.Open(options.weights_path, ReadText(kModel.weights_name), kModel, message))
    return false;
  weights = kModel.has_embedded_weights ? kEmbeddedWeights : file.data();
  const int cores = options.threads == 1 || options.parallel_for != nullptr ? 1 : UsableCores();
  pool = core::Create<core::ThreadPool>(
      core::ThreadPool::Config{.threads = options.threads > 0 ? options.threads : cores,
                               .allow_spinning = options.no_spinning == 0,
                               .cores = cores,
                               .host_for = options.parallel_for,
                               .host = options.pool});
  return pool || message.OutOfMemory();
}

}  // namespace clusterjit::standalone
