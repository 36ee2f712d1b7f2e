#include "compiler/machine_code.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "compiler/codegen/object_code.h"
#include "compiler/emit/kernel.h"
#include "compiler/executable/kernel_identity.h"
#include "ir/status.h"
#include "xxhash.h"

namespace clusterjit::compiler {
namespace {

// Kernels are compiled in groups, since each group has a fixed cost. The groups do not depend on
// the number of threads, so neither does the executable.
constexpr size_t kKernelsPerObject = 6;

using Part = CompileOptions::Part;

struct Function {
  const KernelCode* code;
  std::string symbol;
  decltype(&emit::EmitKernel) write = emit::EmitKernel;
};

struct Object {
  std::vector<Function> functions;
  absl::Status status;
  std::string code;
  emit::Listings listings;
};

// Each routine has an object of its own, which other executables can use too.
std::vector<Object> GroupFunctions(const ExecutableDraft& draft, size_t kernels_per_object) {
  std::vector<Function> kernels;
  for (int i = 0; i < draft.executable.kernels_size(); ++i) {
    const ExecutableProto::Kernel& kernel = draft.executable.kernels(i);
    if (kernel.driver().empty()) kernels.push_back({&draft.kernels[i], kernel.symbol()});
  }
  std::vector<Object> objects((kernels.size() + kernels_per_object - 1) / kernels_per_object);
  for (size_t i = 0; i < kernels.size(); ++i)
    objects[i % objects.size()].functions.push_back(kernels[i]);
  for (int i = 0; i < draft.executable.routines_size(); ++i)
    objects.push_back({{{&draft.routines[i], draft.executable.routines(i), emit::EmitRoutine}}});
  return objects;
}

uint64_t KeyOf(const Object& object, const Target& target) {
  std::string text = target.Description();
  for (const auto& [code, symbol, write] : object.functions)
    absl::StrAppend(&text, ";", symbol, ";", code->first_variable, ";", IdentityOf(*code));
  return XXH3_64bits(text.data(), text.size());
}

// Lets the functions of many executables and targets be linked together, and each be kept once.
void NameByContents(ExecutableDraft& draft, const Target& target) {
  const auto name = [&](const KernelCode& code, std::string_view kind) {
    const uint64_t key = KeyOf({{{&code, std::string(kind)}}}, target);
    return absl::StrCat(NamePrefixOf(code), absl::Hex(key, absl::kZeroPad16));
  };
  for (int i = 0; i < draft.executable.kernels_size(); ++i)
    draft.executable.mutable_kernels(i)->set_symbol(name(draft.kernels[i], "kernel"));
  for (int i = 0; i < draft.executable.routines_size(); ++i)
    draft.executable.set_routines(i, name(draft.routines[i], "routine"));
}

// One thread's share of the objects.
class ObjectCompiler {
 public:
  explicit ObjectCompiler(const CompileOptions& options)
      : options_(options),
        target_(options.part == Part::kPrologue ? RunnableHere(options.codegen.target)
                                                : options.codegen.target) {}

  absl::Status Compile(Object& object) {
    if (IsCancelled()) return CompileCancelled();
    const uint64_t key = options_.objects != nullptr ? KeyOf(object, target_) : 0;
    if (options_.objects != nullptr && !options_.dump) {
      if (std::optional<std::string> found = options_.objects->Find(key)) {
        object.code = *std::move(found);
        return absl::OkStatus();
      }
    }
    if (!emitter_) {
      emitter_.emplace(target_);
      backend_.emplace(target_, [this] { return IsCancelled(); });
    }
    emitter_->StartModule();
    for (const auto& [code, symbol, write] : object.functions) {
      write(*emitter_, *code, symbol);
      if (IsCancelled()) return CompileCancelled();
    }
    ABSL_ASSIGN_OR_RETURN(object.code,
                          backend_->Compile(emitter_->module(), options_.verify,
                                            options_.dump ? &object.listings : nullptr));
    if (is_cancelled_) return CompileCancelled();
    if (options_.objects != nullptr) options_.objects->Keep(key, object.code);
    return absl::OkStatus();
  }

 private:
  bool IsCancelled() {
    is_cancelled_ = is_cancelled_ || (options_.cancelled && options_.cancelled());
    return is_cancelled_;
  }

  const CompileOptions& options_;
  const Target target_;
  bool is_cancelled_ = false;
  std::optional<emit::Emitter> emitter_;
  std::optional<emit::Backend> backend_;
};

std::vector<Object> CompileObjects(const ExecutableDraft& draft, const CompileOptions& options) {
  std::vector<Object> objects =
      GroupFunctions(draft, options.part == Part::kSteps ? 1 : kKernelsPerObject);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    ObjectCompiler compiler(options);
    for (size_t i = next++; i < objects.size(); i = next++) {
      objects[i].status = CatchingExceptions([&] { return compiler.Compile(objects[i]); });
      if (!objects[i].status.ok()) return;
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

absl::Status CompileCancelled() { return absl::CancelledError("the compile was cancelled"); }

absl::StatusOr<ExecutableProto> GenerateMachineCode(ExecutableDraft draft,
                                                    const CompileOptions& options) {
  if (options.part == Part::kSteps) NameByContents(draft, options.codegen.target);
  std::vector<Object> objects = CompileObjects(draft, options);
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
