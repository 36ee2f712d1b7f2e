#include "compiler/executable/executable_builder.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "compiler/executable/buffer_assignment.h"
#include "compiler/stages/stage_builder.h"
#include "compiler/tiling/kernel_fusion.h"
#include "ir/dim_proto.h"
#include "xxhash.h"

namespace clusterjit::compiler {
namespace {

using BufferProto = ExecutableProto::Buffer;
using Step = ExecutableProto::Step;

uint64_t Hash(const std::string& text) { return XXH3_64bits(text.data(), text.size()); }

// Names a kernel by its stages, for profilers.
std::string KernelName(const TiledKernel& kernel, size_t number) {
  std::string name;
  for (const Stage& stage : kernel.stages) {
    const bool across_lanes = !stage.reduced.empty() && stage.reduced.back().id == stage.vector_var;
    name += stage.contraction                  ? "contraction_"
            : stage.kind == Stage::Kind::kSort ? "sort_"
            : stage.is_ordered                 ? "ordered_"
            : stage.reduced.empty()            ? "map_"
            : across_lanes                     ? "row_"
                                               : "window_";
  }
  return absl::StrCat("clusterjit_", name, number);
}

void DescribeInterface(const prim::Program& program, ExecutableProto& executable) {
  for (const prim::SymbolSource& source : program.symbols) {
    ExecutableProto::Symbol& symbol = *executable.add_symbols();
    symbol.set_parameter(source.parameter);
    symbol.set_position(source.position);
    symbol.set_is_element(source.is_element);
  }
  for (const Guard& guard : program.guards) {
    ExecutableProto::Guard& proto = *executable.add_guards();
    *proto.mutable_expression() = ToProto(guard.expression);
    proto.set_relation(static_cast<ExecutableProto::Guard::Relation>(guard.relation));
  }
  for (prim::Id id : program.results) {
    ExecutableProto::Result& result = *executable.add_results();
    result.set_dtype(static_cast<int>(program[id].type.dtype));
    for (const Dim& dim : program[id].type.shape) *result.add_shape() = ToProto(dim);
  }
}

class Scheduler {
 public:
  explicit Scheduler(Context& context) : context_(context) {}

  Schedule Run(const prim::Program& program) {
    std::vector<Stage> constant;
    std::vector<Stage> varying;
    for (Stage& stage : StageBuilder(program, context_).Build())
      (stage.is_constant ? constant : varying).push_back(std::move(stage));
    std::vector<Kernel> prologue = FuseKernels(std::move(constant), context_);
    std::vector<Kernel> steps = FuseKernels(std::move(varying), context_);
    FindLocalBuffers(prologue, steps);

    ExecutableProto& executable = schedule_.executable;
    DescribeInterface(program, executable);
    for (Kernel& kernel : prologue) AddStep(std::move(kernel), *executable.add_prologue());
    for (Kernel& kernel : steps) AddStep(std::move(kernel), *executable.add_steps());
    for (const Step& step : executable.steps()) {
      for (int buffer : step.buffers()) {
        if (executable.buffers(buffer).kind() == BufferProto::STAGING)
          executable.mutable_buffers(buffer)->set_kind(BufferProto::PREPARED);
      }
    }
    AssignBuffers(executable, bytes_, context_);
    for (const Note& note : context_.notes()) {
      ExecutableProto::Note& proto = *executable.add_notes();
      proto.set_kind(static_cast<ExecutableProto::Note::Kind>(note.kind));
      proto.set_origin(note.origin);
      proto.set_message(note.message);
    }
    return std::move(schedule_);
  }

 private:
  // A temporary is local if one kernel writes it and no other touches it.
  void FindLocalBuffers(const std::vector<Kernel>& prologue, const std::vector<Kernel>& steps) {
    std::vector<const Kernel*> owner(context_.num_buffers());
    is_local_.resize(owner.size());
    for (const std::vector<Kernel>* kernels : {&prologue, &steps}) {
      for (const Kernel& kernel : *kernels) {
        for (const Stage& stage : kernel.stages) {
          stage.ForEachAccess([&](const Access& access, bool is_store) {
            const Buffer& buffer = context_.buffer(access.buffer);
            const Kernel* previous = std::exchange(owner[access.buffer], &kernel);
            if (previous == nullptr) {
              is_local_[access.buffer] =
                  is_store && buffer.kind == Buffer::Kind::kTemporary && !buffer.has_halo();
            } else if (previous != &kernel) {
              is_local_[access.buffer] = false;
            }
          });
        }
      }
    }
  }

  int BufferNumber(BufferId id) {
    const auto [entry, is_new] = numbers_.try_emplace(id, schedule_.executable.buffers_size());
    if (!is_new) return entry->second;
    const Buffer& buffer = context_.buffer(id);
    BufferProto& proto = *schedule_.executable.add_buffers();
    bytes_.push_back(buffer.Bytes());
    proto.set_index(buffer.number);
    switch (buffer.kind) {
      case Buffer::Kind::kParameter:
        proto.set_kind(BufferProto::PARAMETER);
        break;
      case Buffer::Kind::kResult:
        proto.set_kind(BufferProto::RESULT);
        break;
      case Buffer::Kind::kLiteral:
        proto.set_kind(BufferProto::LITERAL);
        proto.set_data(std::string_view(buffer.literal.data<char>(), buffer.literal.bytes()));
        break;
      case Buffer::Kind::kTemporary:
        proto.set_kind(buffer.is_constant ? BufferProto::STAGING : BufferProto::ARENA);
    }
    if (buffer.is_constant) {
      proto.set_bytes(bytes_.back().constant());
      proto.set_content_key(Hash(
          absl::StrCat(proto.kind(), ",", proto.index(), ",", proto.bytes(), ",", proto.data())));
    }
    return entry->second;
  }

  // What a prologue step writes follows from its code and from what its buffers held before.
  void UpdateContentKeys(const Step& step, std::string recipe) {
    for (int buffer : step.buffers())
      absl::StrAppend(&recipe, ",", schedule_.executable.buffers(buffer).content_key());
    for (int buffer : step.written()) {
      recipe += '+';
      schedule_.executable.mutable_buffers(buffer)->set_content_key(Hash(recipe));
    }
  }

  void AddStep(Kernel kernel, Step& step) {
    const Stage& first = kernel.stages[0];
    if (first.is_loop_marker()) {
      step.set_kind(first.kind == Stage::Kind::kLoopBegin ? Step::LOOP_BEGIN : Step::LOOP_END);
      *step.mutable_tasks() = ToProto(first.trips);
      return;
    }
    const bool is_constant = first.is_constant;
    TiledKernel tiled = TileKernel(std::move(kernel), is_local_, context_);
    for (BufferId buffer : tiled.buffers) {
      step.add_buffers(BufferNumber(buffer));
      if (tiled.written.contains(buffer)) step.add_written(BufferNumber(buffer));
    }
    *step.mutable_tasks() = ToProto(Product(ExtentsOf(tiled.tiles)));
    *step.mutable_scratch_bytes() = ToProto(tiled.scratch_bytes);
    *step.mutable_cycles() = ToProto(tiled.cycles);
    *step.mutable_flops() = ToProto(tiled.flops);
    *step.mutable_bytes_moved() = ToProto(tiled.bytes_moved);
    step.mutable_checks()->Assign(tiled.checks.begin(), tiled.checks.end());
    std::set<int32_t> origins;
    for (const Stage& stage : tiled.stages)
      origins.insert(stage.origins.begin(), stage.origins.end());
    step.mutable_origins()->Assign(origins.begin(), origins.end());

    const std::string text = tiled.ToString();
    if (is_constant) UpdateContentKeys(step, text);
    const auto [entry, is_new] =
        kernel_numbers_.try_emplace(text, static_cast<int>(schedule_.kernels.size()));
    step.set_kernel(entry->second);
    if (!is_new) return;
    schedule_.executable.add_kernels()->set_symbol(KernelName(tiled, schedule_.kernels.size()));
    schedule_.kernels.push_back(std::move(tiled));
  }

  Context& context_;
  Schedule schedule_;
  std::vector<bool> is_local_;
  std::map<BufferId, int> numbers_;
  std::vector<Dim> bytes_;
  std::map<std::string, int> kernel_numbers_;
};

}  // namespace

std::string Schedule::ToString() const {
  std::string text;
  for (const bool is_prologue : {true, false}) {
    text += is_prologue ? "prologue:\n" : "steps:\n";
    for (const Step& step : is_prologue ? executable.prologue() : executable.steps()) {
      const std::string name = step.kind() == Step::CALL
                                   ? executable.kernels(step.kernel()).symbol()
                                   : Step::Kind_Name(step.kind());
      absl::StrAppend(&text, "  ", name, "(", absl::StrJoin(step.buffers(), ", "), ") x ",
                      FromProto(step.tasks()), "\n");
    }
  }
  for (size_t i = 0; i < kernels.size(); ++i) {
    absl::StrAppend(&text, "\n", executable.kernels(static_cast<int>(i)).symbol(), ": ",
                    kernels[i].ToString());
  }
  return text;
}

Schedule BuildSchedule(const prim::Program& program, Context& context) {
  return Scheduler(context).Run(program);
}

}  // namespace clusterjit::compiler
