#include "compiler/stages/materialization.h"

#include <algorithm>
#include <set>

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

// Bounds on the size of one stage, and so on recursion and on LLVM's time.
constexpr int kMaxDepth = 48;
constexpr int kMaxEpilogue = 48;
// How many cheap ops in a row several stages may each compute for themselves.
constexpr int kMaxRepeatedOps = 2;

// How a value's users read it.
struct Demand {
  int context = -1;  // Equal for reads by one stage at one index.
  bool several_contexts = false;
  bool rereads = false;  // An element is read many times, or out of order.
  bool at_run_time = false;
  bool from_map = true;  // Only by map stages, whose loops can be cut where a concat's pieces meet.
  int depth = 0;
  int repeated_ops = 0;

  void Merge(const Demand& other) {
    several_contexts |= other.several_contexts || (context >= 0 && context != other.context);
    context = other.context;
    rereads |= other.rereads;
    at_run_time |= other.at_run_time;
    from_map &= other.from_map;
    depth = std::max(depth, other.depth);
    repeated_ops = std::max(repeated_ops, other.repeated_ops);
  }
};

class Materializer {
 public:
  Materializer(const prim::Program& program, const Context& context)
      : program_(program),
        context_(context),
        size_(static_cast<Id>(program.instructions.size())),
        placement_(size_),
        loop_(size_, -1),
        is_positional_(size_),
        in_epilogue_(size_),
        demand_(size_) {}

  Materialization Run() {
    Classify();
    for (Id id = 0; id < size_; ++id) {
      if (IsReduction(program_[id].op)) ClaimEpilogue(id);
    }
    for (Id result : program_.results)
      demand_[result].Merge({.context = contexts_++, .at_run_time = true});
    for (Id id = size_ - 1; id >= 0; --id) {
      placement_[id].is_stored = placement_[id].is_stored || (!in_epilogue_[id] && ShouldStore(id));
      placement_[id].may_fuse = MayFuse(id);
      PassDemandOn(id);
    }
    return std::move(placement_);
  }

 private:
  void Classify() {
    Id loop = -1;
    for (Id id = 0; id < size_; ++id) {
      const Instruction& instruction = program_[id];
      const Op op = instruction.op;
      if (op == Op::kLoopBegin) loop = id;
      loop_[id] = loop;
      if (op == Op::kLoopEnd) loop = -1;
      bool constant = !IsLoopOp(op) && IsStatic(instruction.type.shape) &&
                      IsStatic(instruction.dims) &&
                      (op != Op::kParameter || program_.parameters[instruction.number].is_weight);
      bool positional =
          instruction.type.dtype == DType::kI64 &&
          (op == Op::kIota || op == Op::kDimValue || op == Op::kLoopBegin || IsView(op) ||
           op == Op::kAdd || op == Op::kSub || op == Op::kMul || op == Op::kNeg ||
           (op == Op::kConstant && instruction.literal.size() == 1));
      for (Id operand : instruction.operands) {
        placement_[operand].users.push_back(id);
        constant &= placement_[operand].is_constant;
        positional &= is_positional_[operand];
      }
      placement_[id].is_constant = constant;
      is_positional_[id] = positional;
    }
    for (Id result : program_.results) placement_[result].is_result = true;
  }

  // A view in an epilogue must leave the reduction's stores regular.
  bool ViewFitsEpilogue(Id view, Id reduction) const {
    if (program_[view].op == Op::kTranspose) return true;
    if (program_[view].op != Op::kReshape) return false;
    Shape from = program_[program_[view].operands[0]].type.shape;
    Shape to = program_[view].type.shape;
    std::erase(from, 1);
    std::erase(to, 1);
    if (from == to) return true;
    if (program_[reduction].op != Op::kContraction) return false;
    size_t next = 0;
    for (const Dim& merged : to) {
      Dim product = 1;
      while (next < from.size() && product != merged) product *= from[next++];
      if (product != merged) return false;
    }
    return next == from.size();
  }

  // Extends the reduction over its users, up to the last value through which all of them pass.
  void ClaimEpilogue(Id reduction) {
    std::vector<Id> members = {reduction};
    size_t claimed = 1;
    std::multiset<Id> pending(placement_[reduction].users.begin(),
                              placement_[reduction].users.end());
    while (context_.Enabled(Optimization::kEpilogues) && !pending.empty() &&
           !placement_[members.back()].is_result && members.size() < kMaxEpilogue) {
      const Id next = *pending.begin();
      const bool fits =
          prim::IsElementwise(program_[next].op) ||
          (pending.size() == 1 && claimed == members.size() && ViewFitsEpilogue(next, reduction));
      if (!fits || in_epilogue_[next] || loop_[next] != loop_[reduction] ||
          placement_[next].is_constant != placement_[reduction].is_constant) {
        break;
      }
      pending.erase(next);
      members.push_back(next);
      if (pending.empty()) claimed = members.size();
      pending.insert(placement_[next].users.begin(), placement_[next].users.end());
    }
    members.resize(claimed);
    ValuePlacement& exit = placement_[members.back()];
    exit.is_stored = true;
    exit.reduction = reduction;
    for (Id member : members) {
      in_epilogue_[member] = true;
      if (IsView(program_[member].op)) exit.epilogue_views.push_back(member);
    }
  }

  // Repeating it costs one instruction and no more memory traffic than reading its result would.
  // A select must also widen its condition.
  bool IsCheapToRepeat(const Instruction& instruction) const {
    std::set<Id> full_size;
    for (Id operand : instruction.operands) {
      if (program_[operand].op != Op::kBroadcast) full_size.insert(operand);
    }
    return prim::IsElementwise(instruction.op) && TraitsOf(instruction.op).cost == 1 &&
           full_size.size() <= 1 && instruction.op != Op::kSelect;
  }

  // Through any other user, such as a view, the product could reach both a sum and a maximum.
  bool MayFuse(Id id) const {
    if (program_[id].op != Op::kMul || placement_[id].is_stored || placement_[id].users.size() != 1)
      return false;
    const Op user = program_[placement_[id].users[0]].op;
    return user == Op::kAdd || user == Op::kSub || user == Op::kReduce;
  }

  bool ShouldStore(Id id) const {
    const Instruction& instruction = program_[id];
    const Demand& demand = demand_[id];
    const Op op = instruction.op;
    if (IsSource(op) || op == Op::kLoopBegin || op == Op::kLoopEnd) return false;
    if (!IsPointwise(op) || demand.depth > kMaxDepth) return true;
    if (IsView(op) || is_positional_[id]) return false;
    if (placement_[id].is_result || demand.rereads ||
        (placement_[id].is_constant && demand.at_run_time) ||
        !context_.Enabled(Optimization::kInlining)) {
      return true;
    }
    if ((op == Op::kConcat || op == Op::kPad) && !demand.from_map) return true;
    return demand.several_contexts &&
           !(IsCheapToRepeat(instruction) && demand.repeated_ops < kMaxRepeatedOps);
  }

  void PassDemandOn(Id id) {
    const Instruction& instruction = program_[id];
    const Op op = instruction.op;
    Demand demand = demand_[id];
    if (placement_[id].is_stored || IsReduction(op)) {
      demand = {.context = contexts_++,
                .at_run_time = !placement_[id].is_constant,
                .from_map = !in_epilogue_[id] && IsPointwise(op)};
    }
    ++demand.depth;
    if (demand.several_contexts && prim::IsElementwise(op)) ++demand.repeated_ops;
    if (!prim::IsElementwise(op)) demand.context = contexts_++;
    if (op == Op::kReshape) demand.from_map = false;
    for (size_t position = 0; position < instruction.operands.size(); ++position) {
      const Id operand = instruction.operands[position];
      Demand passed = demand;
      passed.rereads |= op == Op::kContraction || IsWindowed(op) || op == Op::kArgSort ||
                        op == Op::kLoopEnd || op == Op::kLoopStack ||
                        (op == Op::kGather && position == 0) || loop_[operand] != loop_[id] ||
                        (op == Op::kBroadcast &&
                         Product(instruction.type.shape) != Product(program_[operand].type.shape));
      demand_[operand].Merge(passed);
    }
  }

  const prim::Program& program_;
  const Context& context_;
  const Id size_;
  Materialization placement_;
  std::vector<Id> loop_;
  // An index computed from positions and extents alone, which folds into an address.
  std::vector<bool> is_positional_;
  std::vector<bool> in_epilogue_;
  std::vector<Demand> demand_;
  int contexts_ = 0;
};

}  // namespace

Materialization Materialize(const prim::Program& program, const Context& context) {
  return Materializer(program, context).Run();
}

}  // namespace clusterjit::compiler
