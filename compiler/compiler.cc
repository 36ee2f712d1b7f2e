#include "compiler/compiler.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "compiler/codegen/object_code.h"
#include "compiler/emit/kernel.h"
#include "compiler/executable/executable_builder.h"
#include "compiler/loops/context.h"
#include "compiler/simplify/simplify.h"
#include "ir/prim_dialect/text.h"

namespace clusterjit {
namespace {

// Kernels are compiled in groups, since each group has a fixed cost of a few milliseconds. The
// groups do not depend on the number of threads, so neither does the executable.
constexpr size_t kKernelsPerObject = 6;

struct Object {
  absl::StatusOr<std::string> code;
  emit::Listings listings;
};

absl::Status CheckCancelled(const CompileOptions& options) {
  if (!options.cancelled || !options.cancelled()) return absl::OkStatus();
  return absl::CancelledError("the compile was cancelled");
}

absl::StatusOr<std::string> CompileGroup(const compiler::Schedule& schedule, size_t group,
                                         size_t groups, const CompileOptions& options,
                                         emit::Listings& listings) {
  ABSL_RETURN_IF_ERROR(CheckCancelled(options));
  emit::Emitter emitter(options.target);
  for (size_t i = group; i < schedule.kernels.size(); i += groups) {
    emit::EmitKernel(emitter, schedule.kernels[i],
                     schedule.executable.kernels(static_cast<int>(i)).symbol());
    ABSL_RETURN_IF_ERROR(CheckCancelled(options));
  }
  return emit::CompileToObject(emitter, options.dump ? &listings : nullptr);
}

std::vector<Object> CompileKernels(const compiler::Schedule& schedule,
                                   const CompileOptions& options) {
  std::vector<Object> objects((schedule.kernels.size() + kKernelsPerObject - 1) /
                              kKernelsPerObject);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t group = next++; group < objects.size(); group = next++) {
      objects[group].code =
          CompileGroup(schedule, group, objects.size(), options, objects[group].listings);
    }
  };
  std::vector<std::jthread> workers;
  for (size_t i = 1; i < std::min<size_t>(std::max(options.threads, 1), objects.size()); ++i)
    workers.emplace_back(work);
  work();
  workers.clear();
  return objects;
}

}  // namespace

std::vector<std::string_view> OptimizationNames() {
  return {std::begin(compiler::kOptimizationNames), std::end(compiler::kOptimizationNames)};
}

absl::StatusOr<ExecutableProto> Compile(const prim::Program& program,
                                        const CompileOptions& options) {
  if (std::ranges::any_of(program.instructions, [](const prim::Instruction& i) {
        return i.type.dtype == DType::kString;
      })) {
    return absl::UnimplementedError("generated code cannot handle strings");
  }
  compiler::Context context(program, options.target, options.disabled, options.bfloat16);
  if (options.dump) options.dump("prim", prim_dialect::ToText(program));
  compiler::Schedule schedule =
      compiler::BuildSchedule(compiler::Simplify(program, context), context);
  if (options.dump) options.dump("kernels", schedule.ToString());

  emit::Listings all;
  for (Object& object : CompileKernels(schedule, options)) {
    ABSL_ASSIGN_OR_RETURN(*schedule.executable.add_objects(), std::move(object.code));
    if (schedule.executable.objects_size() > 1) {  // Each object's text is a module of its own.
      all.mlir += "\n// -----\n";
      all.llvm += "\n; -----\n";
      all.assembly += "\n# -----\n";
    }
    all.mlir += object.listings.mlir;
    all.llvm += object.listings.llvm;
    all.assembly += object.listings.assembly;
  }
  if (options.dump) {
    options.dump("mlir", all.mlir);
    options.dump("llvm", all.llvm);
    options.dump("asm", all.assembly);
  }
  return std::move(schedule.executable);
}

}  // namespace clusterjit
