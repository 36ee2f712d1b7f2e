#include "runtime/export/library_code.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "frontend/lower.h"
#include "runtime/base/interruption.h"
#include "runtime/base/names.h"
#include "runtime/exec/flatten.h"
#include "runtime/exec/prepared_weights.h"
#include "runtime/jit/compile_options.h"
#include "runtime/jit/environment.h"
#include "runtime/session_config.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

using standalone::ModelImage;

// Of each form, for one cluster and level. Named shapes do not count.
constexpr size_t kMostVariants = 32;

bool HasEmptyArgument(Arguments arguments) {
  return std::ranges::any_of(arguments, [](const Argument& argument) {
    return !argument.is_weight && argument.tensor->size() == 0;
  });
}

}  // namespace

void LibraryParts::AddGap(ClusterProblem gap) {
  if (std::ranges::count(report.gaps, gap) == 0) report.gaps.push_back(std::move(gap));
}

std::optional<std::string> ClusterExporter::Objects::Find(uint64_t key) {
  const std::scoped_lock lock(mutex_);
  const auto found = objects_.find(key);
  return found == objects_.end() ? std::nullopt : std::optional(found->second);
}

void ClusterExporter::Objects::Keep(uint64_t key, const std::string& object) {
  const std::scoped_lock lock(mutex_);
  objects_[key] = object;
}

ClusterExporter::ClusterExporter(const Node& node, const Recorder& recorder,
                                 Options::GeneralCode general_code, LibraryParts& parts)
    : node_(node),
      body_(*node.bodies.front().graph),
      recording_(recorder[node]),
      signatures_(*recording_.signatures),
      environment_(recorder.environment()),
      general_code_(general_code),
      parts_(parts) {}

absl::StatusOr<std::vector<ClusterExporter::Variant>> ClusterExporter::Export(const Target& target,
                                                                              bool is_strict) {
  const auto report = [&](bool finished) {
    if (!environment_.on_compile) return;
    WarnIfThrown("on_compile", [&] {
      environment_.on_compile({node_.name, std::ssize(body_.nodes), finished, false});
    });
  };
  report(false);
  const absl::Cleanup report_end = [&] { report(true); };

  std::vector<Made> specialized, symbolic;
  for (const auto& [saved, is_named] : recording_.examples) {
    const Arguments arguments = saved->arguments();
    const auto add_gap = [&](std::string_view reason) {
      parts_.AddGap(
          {node_.name, signatures_.Readable(arguments, Form::kSymbolic), std::string(reason)});
    };
    const SignatureKey key = signatures_.Key(arguments, Form::kSymbolic);
    bool is_served = std::ranges::any_of(symbolic, [&](const Made& made) {
      return made.key == key.view() && GuardsHold(made.guards, arguments);
    });
    const bool may_be_symbolic = !is_strict && (signatures_.HasSymbols(arguments) ||
                                                general_code_ == Options::GeneralCode::kAlways);
    if (!is_served && may_be_symbolic && symbolic.size() < kMostVariants) {
      absl::StatusOr<Made> made = Make(*saved, Form::kSymbolic, target);
      if (made.ok()) {
        symbolic.push_back(*std::move(made));
        is_served = true;
      } else if (absl::IsUnimplemented(made.status()) || absl::IsInvalidArgument(made.status())) {
        add_gap(absl::StrCat("it has code only for the shapes that were tried: ",
                             made.status().message()));
      } else {
        return made.status();
      }
    }
    if (!is_named && (is_served || specialized.size() >= kMostVariants)) {
      if (!is_served) add_gap("it has as many executables as it may, and some shapes fit none");
      continue;
    }
    absl::StatusOr<Made> made = Make(*saved, Form::kSpecialized, target);
    if (!made.ok()) return WithContext(clusterjit::Describe(node_), made.status());
    specialized.push_back(*std::move(made));
  }
  std::vector<Variant> variants;
  for (const auto* all : {&specialized, &symbolic}) {
    for (const Made& made : *all) variants.push_back(made.variant);
  }
  return variants;
}

absl::StatusOr<ClusterExporter::Made> ClusterExporter::Make(const SavedArguments& saved, Form form,
                                                            const Target& target) {
  const Arguments arguments = saved.arguments();
  CompileOptions options{.codegen = ToCodegenOptions(environment_.options, target),
                         .part = CompileOptions::Part::kSteps,
                         .threads = environment_.machine.pool.threads(),
                         .verify = environment_.options.guard_pages != Options::GuardPages::kOff,
                         .objects = &objects_};
  // General code is small, and most runs on empty tensors have little to do.
  options.codegen.general =
      form == Form::kSymbolic && (general_code_ == Options::GeneralCode::kAuto
                                      ? HasEmptyArgument(arguments)
                                      : general_code_ == Options::GeneralCode::kAlways);
  options.cancelled = [caller = std::this_thread::get_id(), interrupted = InterruptionCheck()] {
    return std::this_thread::get_id() == caller ? !CheckInterruption().ok() : interrupted();
  };
  const std::vector<LoweringInput> inputs = signatures_.LoweringInputs(saved, form);
  ABSL_ASSIGN_OR_RETURN(const LoweredGraph lowered,
                        LowerGraph(body_, environment_.table, inputs, options.cancelled));
  ABSL_ASSIGN_OR_RETURN(ExecutableProto executable, Compile(lowered.program, options));
  if (!GuardsHold(executable, arguments))
    return absl::UnimplementedError("the arithmetic on its sizes overflows");
  if (std::ranges::any_of(executable.results(), [](const ExecutableProto::Result& result) {
        return result.shape_size() > ModelImage::kMaxRank;
      })) {
    return absl::UnimplementedError(
        absl::StrCat("a result has over ", ModelImage::kMaxRank, " axes"));
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> constants,
                        StoreConstants(executable, lowered.program, options, arguments));
  Made made{std::string(signatures_.Key(arguments, form).view()), {}, Describe(executable, inputs)};
  made.variant.constants = parts_.image.Add(constants);
  *made.guards.mutable_symbols() = executable.symbols();
  *made.guards.mutable_guards() = executable.guards();
  parts_.objects.insert(executable.objects().begin(), executable.objects().end());
  parts_.report.entries.push_back(
      {node_.name, target.name, signatures_.Readable(arguments, form), form == Form::kSymbolic});
  return made;
}

absl::StatusOr<std::vector<int64_t>> ClusterExporter::StoreConstants(
    const ExecutableProto& executable, const prim::Program& program, CompileOptions options,
    Arguments arguments) {
  using Buffer = ExecutableProto::Buffer;
  std::set<int> used;
  for (const ExecutableProto::Step& step : executable.steps())
    used.insert(step.buffers().begin(), step.buffers().end());
  Machine machine{.pool = environment_.machine.pool, .clears_padding = true};
  PreparedWeights weights(body_, environment_.weights.get(), machine);
  std::unique_ptr<Executable> prologue;

  std::vector<int64_t> offsets(executable.buffers_size(), ModelImage::kNone);
  for (const int b : used) {
    const Buffer& buffer = executable.buffers(b);
    const auto known = offsets_.find(buffer.content_key());
    if (buffer.content_key() != 0 && known != offsets_.end()) {
      offsets[b] = known->second;
    } else if (buffer.kind() == Buffer::LITERAL) {
      offsets[b] = parts_.weights.Add(buffer.data().data(), std::ssize(buffer.data()));
    } else if (buffer.kind() == Buffer::PARAMETER && arguments[buffer.index()].is_weight) {
      const Tensor& weight = *arguments[buffer.index()].tensor;
      offsets[b] = parts_.weights.Add(weight.data(), weight.bytes());
    } else if (buffer.kind() == Buffer::PREPARED) {
      if (!prologue) {
        options.part = CompileOptions::Part::kPrologue;
        ABSL_ASSIGN_OR_RETURN(ExecutableProto code, Compile(program, options));
        ABSL_ASSIGN_OR_RETURN(prologue, Executable::Load(std::move(code), body_));
        ABSL_RETURN_IF_ERROR(prologue->Prepare(arguments, weights));
      }
      offsets[b] = parts_.weights.Add(prologue->constants()[b], buffer.bytes());
    }
    if (offsets[b] != ModelImage::kNone) offsets_[buffer.content_key()] = offsets[b];
  }
  return offsets;
}

ClusterExporter::Variant ClusterExporter::Describe(const ExecutableProto& executable,
                                                   absl::Span<const LoweringInput> inputs) {
  ImageWriter& image = parts_.image;
  std::vector<Variant::Parameter> parameters;
  std::vector<bool> is_weight;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const LoweringInput& input = inputs[i];
    is_weight.push_back(input.is_weight);
    if (input.is_weight) continue;
    Extents shape = input.example.shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (input.symbolic_axes[axis]) shape[axis] = ModelImage::kNone;
    }
    std::vector<char> elements;
    if (signatures_.parameters()[i].is_read && !input.symbolic_elements)
      elements.assign(input.example.data<char>(),
                      input.example.data<char>() + input.example.bytes());
    parameters.push_back(
        {i, static_cast<int32_t>(input.example.dtype()), image.Add(shape), image.Add(elements)});
  }
  const auto first_function = static_cast<int32_t>(parts_.functions.size());
  for (const ExecutableProto::Kernel& kernel : executable.kernels())
    parts_.functions.push_back(kernel.driver().empty() ? kernel.symbol() : "");
  parts_.functions.insert(parts_.functions.end(), executable.routines().begin(),
                          executable.routines().end());
  for (const ExecutableProto::Step& step : executable.steps())
    checked_nodes_.insert(step.checks().begin(), step.checks().end());
  return {.parameters = image.Add(parameters),
          .first_function = first_function,
          .flat = Flatten(executable, FlatPart::kMain, image, is_weight)};
}

}  // namespace clusterjit
