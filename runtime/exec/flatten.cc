#include "runtime/exec/flatten.h"

#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "proto/executable.pb.h"
#include "runtime/core/binding.h"

namespace clusterjit {
namespace {

using Flat = core::FlatExecutable;

class FormulaWriter {
 public:
  const std::vector<Flat::Formula>& formulas() const { return formulas_; }

  int32_t Add(const DimProto& dim) {
    int32_t sum = Add(Op::kConstant, 0, dim.constant());
    for (const DimProto::Term& term : dim.terms()) {
      int32_t product = Add(Op::kConstant, 0, term.coefficient());
      for (const DimProto::Atom& atom : term.atoms()) product = Apply(Op::kMul, product, Add(atom));
      sum = Apply(Op::kAdd, sum, product);
    }
    return sum;
  }

  std::vector<int32_t> Add(const google::protobuf::RepeatedPtrField<DimProto>& dims) {
    std::vector<int32_t> positions;
    for (const DimProto& dim : dims) positions.push_back(Add(dim));
    return positions;
  }

 private:
  using Op = Flat::Formula::Op;

  int32_t Add(const DimProto::Atom& atom) {
    if (atom.kind() == DimProto::Atom::SYMBOL) return Add(Op::kSymbol, 0, atom.symbol());
    const int32_t left = Add(atom.left());
    return Add(atom.kind() == DimProto::Atom::MIN   ? Op::kMin
               : atom.kind() == DimProto::Atom::MAX ? Op::kMax
                                                    : Op::kFloorDiv,
               left, Add(atom.right()));
  }

  int32_t Apply(Op op, int32_t left, int32_t right) {
    const bool is_identity =
        formulas_[left].op == Op::kConstant && formulas_[left].right == (op == Op::kMul ? 1 : 0);
    return is_identity ? right : Add(op, left, right);
  }

  int32_t Add(Op op, int32_t left, int64_t right) {
    const auto [entry, is_new] = positions_.try_emplace({op, left, right}, formulas_.size());
    if (is_new) formulas_.push_back({op, left, right});
    return entry->second;
  }

  std::vector<Flat::Formula> formulas_;
  absl::flat_hash_map<std::tuple<Op, int32_t, int64_t>, int32_t> positions_;
};

std::vector<Flat::Step> FlattenSteps(const ExecutableProto& executable, FlatPart part,
                                     FormulaWriter& formulas, ImageWriter& image) {
  using Step = ExecutableProto::Step;
  const auto list = [&](const auto& field) {
    return image.Add(std::vector(field.begin(), field.end()));
  };
  std::vector<Flat::Step> steps;
  std::vector<core::List<int64_t>> drivers(executable.kernels_size());
  int loop = 0;
  for (const Step& step :
       part == FlatPart::kPrologue ? executable.prologue() : executable.steps()) {
    const int position = static_cast<int>(steps.size());
    const int kernel = step.kind() == Step::CALL ? step.kernel() : -1;
    if (kernel >= 0 && drivers[kernel].size == 0)
      drivers[kernel] = list(executable.kernels(kernel).driver());
    steps.push_back({.kernel = kernel,
                     .next = position + 1,
                     .tasks = formulas.Add(step.tasks()),
                     .scratch_bytes = formulas.Add(step.scratch_bytes()),
                     .cycles = formulas.Add(step.cycles()),
                     .flops = formulas.Add(step.flops()),
                     .bytes_moved = formulas.Add(step.bytes_moved()),
                     .copies_from = step.has_copies_from() ? step.copies_from() : -1,
                     .copies_to = step.has_copies_from() ? step.written(0) : -1,
                     .buffers = list(step.buffers()),
                     .checks = list(step.checks()),
                     .driver = kernel >= 0 ? drivers[kernel] : core::List<int64_t>()});
    if (step.kind() == Step::LOOP_BEGIN) loop = position;
    if (step.kind() == Step::LOOP_END) steps[loop].next = position + 1;
  }
  return steps;
}

void FlattenMemory(const ExecutableProto& executable, const std::vector<bool>& is_constant,
                   FormulaWriter& formulas, ImageWriter& image, Flat& flat) {
  using Buffer = ExecutableProto::Buffer;
  std::vector<Flat::Result> results;
  for (const ExecutableProto::Result& result : executable.results()) {
    results.push_back({result.dtype(), ByteSize(static_cast<DType>(result.dtype())),
                       result.has_alias() ? result.alias() : -1,
                       image.Add(formulas.Add(result.shape()))});
  }
  flat.results = image.Add(results);
  std::vector<core::List<int32_t>> slots;
  for (const ExecutableProto::Slot& slot : executable.slots())
    slots.push_back(image.Add(formulas.Add(slot.bytes())));
  flat.slots = image.Add(slots);
  const auto places = [&](Buffer::Kind kind) {
    std::vector<Flat::Place> found;
    for (int b = 0; b < executable.buffers_size(); ++b) {
      const Buffer& buffer = executable.buffers(b);
      if (buffer.kind() != kind) continue;
      if (kind != Buffer::PARAMETER || is_constant.empty() || !is_constant[buffer.index()])
        found.push_back({b, buffer.index()});
    }
    return image.Add(found);
  };
  flat.parameter_places = places(Buffer::PARAMETER);
  flat.result_places = places(Buffer::RESULT);
  flat.slot_places = places(Buffer::ARENA);
}

}  // namespace

Flat Flatten(const ExecutableProto& executable, FlatPart part, ImageWriter& image,
             const std::vector<bool>& is_constant) {
  Flat flat{.buffers = executable.buffers_size(), .kernels = executable.kernels_size()};
  std::vector<Flat::Symbol> symbols;
  for (const ExecutableProto::Symbol& symbol : executable.symbols())
    symbols.push_back({symbol.parameter(), symbol.position(), symbol.is_element()});
  flat.symbols = image.Add(symbols);
  FormulaWriter formulas;
  if (part != FlatPart::kPrologue) {
    std::vector<Flat::Guard> guards;
    for (const ExecutableProto::Guard& guard : executable.guards()) {
      guards.push_back(
          {formulas.Add(guard.expression()), static_cast<Flat::Guard::Relation>(guard.relation())});
    }
    flat.guards = image.Add(guards);
    flat.formulas_of_guards = static_cast<int32_t>(formulas.formulas().size());
  }
  if (part != FlatPart::kGuards)
    flat.steps = image.Add(FlattenSteps(executable, part, formulas, image));
  if (part == FlatPart::kMain) FlattenMemory(executable, is_constant, formulas, image, flat);
  flat.formulas = image.Add(formulas.formulas());
  return flat;
}

FlatCode::FlatCode(const ExecutableProto& executable, FlatPart part,
                   const KernelFunction* functions)
    : functions_(functions) {
  ImageWriter image;
  flat_ = Flatten(executable, part, image);
  image_.assign(image.bytes().begin(), image.bytes().end());
}

std::vector<int64_t> FlatCode::ReadSymbols(Arguments arguments) const {
  std::vector<int64_t> values;
  values.reserve(flat_.symbols.size);
  for (const auto& [parameter, position, is_element] : linked().image[flat_.symbols]) {
    const Tensor& source = *arguments[parameter].tensor;
    values.push_back(is_element ? source.IntAt(position) : source.shape()[position]);
  }
  return values;
}

bool FlatCode::GuardsHold(Arguments arguments) const {
  return core::GuardsHold(linked(), ReadSymbols(arguments).data());
}

}  // namespace clusterjit
