#include "compiler/executable/executable_builder.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "compiler/executable/buffer_assignment.h"
#include "compiler/executable/kernel_identity.h"
#include "compiler/executable/prologue_cse.h"
#include "compiler/executable/result_aliases.h"
#include "compiler/loops/printer.h"
#include "ir/dim_proto.h"
#include "ir/remark_proto.h"
#include "xxhash.h"

namespace clusterjit::compiler {
namespace {

using BufferProto = ExecutableProto::Buffer;
using Step = ExecutableProto::Step;

uint64_t Hash(const std::string& text) { return XXH3_64bits(text.data(), text.size()); }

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

class ExecutableBuilder {
 public:
  explicit ExecutableBuilder(Context& context) : context_(context) {}

  ExecutableDraft Run(const prim::Program& program, Phases<TiledKernel> calls) {
    ExecutableProto& executable = draft_.executable;
    DescribeInterface(program, executable);
    for (TiledKernel& call : calls.prologue) AddStep(std::move(call), /*in_prologue=*/true);
    for (TiledKernel& call : calls.steps) AddStep(std::move(call), /*in_prologue=*/false);
    MergeEqualPrologueBuffers(executable);
    // What the prologue makes is kept only if the runs read it.
    for (const Step& step : executable.steps()) {
      for (int buffer : step.buffers()) {
        if (executable.buffers(buffer).kind() == BufferProto::STAGING)
          executable.mutable_buffers(buffer)->set_kind(BufferProto::PREPARED);
      }
    }
    AliasResults(executable, draft_.buffers, copies_alias_, context_);
    AssignBuffers(executable, bytes_, context_);
    for (const NodeRemark& remark : context_.remarks()) *executable.add_notes() = ToProto(remark);
    return std::move(draft_);
  }

 private:
  int BufferNumber(BufferId id) {
    const auto [entry, is_new] = numbers_.try_emplace(id, draft_.executable.buffers_size());
    if (!is_new) return entry->second;
    const Buffer& buffer = context_.buffer(id);
    BufferProto& proto = *draft_.executable.add_buffers();
    draft_.buffers.push_back(id);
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
      absl::StrAppend(&recipe, ",", draft_.executable.buffers(buffer).content_key());
    for (int buffer : step.written()) {
      recipe += '+';
      draft_.executable.mutable_buffers(buffer)->set_content_key(Hash(recipe));
    }
  }

  void AddStep(TiledKernel call, bool in_prologue) {
    Step& step = in_prologue ? *draft_.executable.add_prologue() : *draft_.executable.add_steps();
    if (!in_prologue) copies_alias_.push_back(call.copies_alias);
    KernelCode& code = call.code;
    if (!code.stages.empty() && code.stages[0].is_loop_marker()) {
      const Stage& marker = code.stages[0];
      step.set_kind(marker.kind == Stage::Kind::kLoopBegin ? Step::LOOP_BEGIN : Step::LOOP_END);
      *step.mutable_tasks() = ToProto(marker.trips);
      return;
    }
    for (BufferId buffer : call.arguments) {
      step.add_buffers(BufferNumber(buffer));
      if (call.written.contains(buffer)) step.add_written(BufferNumber(buffer));
    }
    *step.mutable_tasks() = ToProto(Product(ExtentsOf(code.tiles)));
    *step.mutable_scratch_bytes() = ToProto(call.scratch_bytes);
    *step.mutable_cycles() = ToProto(call.cost.cycles);
    *step.mutable_flops() = ToProto(call.cost.flops);
    *step.mutable_bytes_moved() = ToProto(call.cost.bytes_moved);
    step.mutable_checks()->Assign(call.checks.begin(), call.checks.end());
    step.mutable_origins()->Assign(call.origins.begin(), call.origins.end());

    std::string identity = IdentityOf(code);
    if (in_prologue) UpdateContentKeys(step, identity);
    const auto [entry, is_new] =
        kernel_numbers_.try_emplace(std::move(identity), static_cast<int>(draft_.kernels.size()));
    step.set_kernel(entry->second);
    if (!is_new) return;
    draft_.executable.add_kernels()->set_symbol(
        absl::StrCat(NamePrefixOf(code), draft_.kernels.size()));
    draft_.kernels.push_back(std::move(code));
  }

  Context& context_;
  ExecutableDraft draft_;
  std::map<BufferId, int> numbers_;
  std::vector<Dim> bytes_;
  std::vector<bool> copies_alias_;  // Of each step.
  std::map<std::string, int> kernel_numbers_;
};

}  // namespace

std::string Print(const ExecutableDraft& draft, const Context& context) {
  const auto& [executable, kernels, buffers, routines] = draft;
  std::string text;
  for (const bool is_prologue : {true, false}) {
    text += is_prologue ? "prologue:\n" : "steps:\n";
    for (const Step& step : is_prologue ? executable.prologue() : executable.steps()) {
      const std::string name = step.kind() == Step::CALL
                                   ? executable.kernels(step.kernel()).symbol()
                                   : Step::Kind_Name(step.kind());
      absl::StrAppend(&text, "  ", name, "(", absl::StrJoin(step.buffers(), ", "), ") x ",
                      FromProto(step.tasks()),
                      step.has_copies_from() ? " unless in place\n" : "\n");
    }
  }
  text += "\nbuffers:\n";
  for (int i = 0; i < executable.buffers_size(); ++i) {
    const BufferProto& buffer = executable.buffers(i);
    absl::StrAppend(&text, "  ", i, ": ", Print(context.buffer(buffers[i])));
    if (buffer.kind() == BufferProto::ARENA) absl::StrAppend(&text, " slot=", buffer.index());
    absl::StrAppend(&text, buffer.kind() == BufferProto::PREPARED ? " kept\n" : "\n");
  }
  for (size_t i = 0; i < kernels.size(); ++i) {
    absl::StrAppend(&text, "\n", executable.kernels(static_cast<int>(i)).symbol(), ": ",
                    Print(kernels[i]));
  }
  return text;
}

void DropSteps(ExecutableDraft& draft, bool of_prologue) {
  ExecutableProto& executable = draft.executable;
  of_prologue ? executable.clear_prologue() : executable.clear_steps();
  std::vector<KernelCode> codes = std::exchange(draft.kernels, {});
  const auto kernels = std::exchange(*executable.mutable_kernels(), {});
  std::map<int, int> numbers;
  for (Step& step : of_prologue ? *executable.mutable_steps() : *executable.mutable_prologue()) {
    if (step.kind() != Step::CALL) continue;
    const auto [entry, is_new] = numbers.try_emplace(step.kernel(), executable.kernels_size());
    if (is_new) {
      *executable.add_kernels() = kernels[step.kernel()];
      draft.kernels.push_back(std::move(codes[step.kernel()]));
    }
    step.set_kernel(entry->second);
  }
}

ExecutableDraft BuildExecutable(const prim::Program& program, Phases<TiledKernel> calls,
                                Context& context) {
  return ExecutableBuilder(context).Run(program, std::move(calls));
}

}  // namespace clusterjit::compiler
