#include "compiler/machine_code.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "compiler/codegen/object_code.h"
#include "compiler/emit/kernel.h"
#include "ir/status.h"

namespace clusterjit::compiler {
namespace {

// Kernels are compiled in groups, since each group has a fixed cost of a few milliseconds. The
// groups do not depend on the number of threads, so neither does the executable.
constexpr size_t kKernelsPerObject = 6;

struct Object {
  absl::Status status;
  std::string code;
  emit::Listings listings;
};

absl::Status CompileGroup(const ExecutableDraft& draft, size_t group, size_t groups,
                          const CompileOptions& options, Object& object) {
  ABSL_RETURN_IF_ERROR(CheckCancelled(options));
  emit::Emitter emitter(options.codegen.target);
  for (size_t i = group; i < draft.kernels.size(); i += groups) {
    emit::EmitKernel(emitter, draft.kernels[i],
                     draft.executable.kernels(static_cast<int>(i)).symbol());
    ABSL_RETURN_IF_ERROR(CheckCancelled(options));
  }
  ABSL_ASSIGN_OR_RETURN(object.code,
                        emit::CompileToObject(emitter, options.dump ? &object.listings : nullptr));
  return absl::OkStatus();
}

std::vector<Object> CompileGroups(const ExecutableDraft& draft, const CompileOptions& options) {
  std::vector<Object> objects((draft.kernels.size() + kKernelsPerObject - 1) / kKernelsPerObject);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t group = next++; group < objects.size(); group = next++) {
      objects[group].status = CatchingExceptions(
          [&] { return CompileGroup(draft, group, objects.size(), options, objects[group]); });
    }
  };
  std::vector<std::jthread> workers;
  try {
    while (workers.size() + 1 < std::min<size_t>(std::max(options.threads, 1), objects.size()))
      workers.emplace_back(work);
  } catch (const std::system_error&) {
    // The threads that did start take the others' share.
  }
  work();
  workers.clear();
  return objects;
}

}  // namespace

absl::Status CheckCancelled(const CompileOptions& options) {
  if (!options.cancelled || !options.cancelled()) return absl::OkStatus();
  return absl::CancelledError("the compile was cancelled");
}

absl::StatusOr<ExecutableProto> GenerateMachineCode(ExecutableDraft draft,
                                                    const CompileOptions& options) {
  std::vector<Object> objects = CompileGroups(draft, options);
  for (Object& object : objects) {
    ABSL_RETURN_IF_ERROR(object.status);
    draft.executable.add_objects(std::move(object.code));
  }
  if (options.dump) {
    // Each object's text is a module of its own.
    const auto join = [&](std::string emit::Listings::* listing, std::string_view separator) {
      return absl::StrJoin(objects, separator, [&](std::string* out, const Object& object) {
        out->append(object.listings.*listing);
      });
    };
    options.dump("mlir", join(&emit::Listings::mlir, "\n// -----\n"));
    options.dump("llvm", join(&emit::Listings::llvm, "\n; -----\n"));
    options.dump("asm", join(&emit::Listings::assembly, "\n# -----\n"));
  }
  return std::move(draft.executable);
}

}  // namespace clusterjit::compiler
