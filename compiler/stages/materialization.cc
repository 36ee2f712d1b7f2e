#include "compiler/stages/materialization.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "compiler/stages/inliner.h"

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

// Bounds on the size of one stage, and so on recursion and on LLVM's time.
constexpr int kMaxDepth = 48;
constexpr int kMaxEpilogue = 48;
// The atoms in an index. Each reshape between it and its stage may multiply them.
constexpr int64_t kMaxIndexSize = 160;
// A weight is decoded by the product that reads it if it is this large, if that takes so few
// instructions, and if it comes from at most this share of its bytes.
constexpr int64_t kMinDecodedElements = 4096;
constexpr int kMaxDecodingCost = 12;
constexpr double kMaxPackedShare = 0.6;
constexpr int64_t kMostCodesInAByte = 4;
// Of an attention's mask, so many cheap ops are computed again for each score.
constexpr int kMaxMaskOps = 16;
// How many cheap ops in a row several stages may each compute for themselves.
constexpr int kMaxRepeatedOps = 2;

int64_t SizeOf(const Shape& index) {
  int64_t size = 0;
  for (const Dim& dim : index) size += dim.size();
  return size;
}

// The index of a stage that computes all of a value. Its variables are those of no real stage.
Shape OwnIndex(const Shape& shape) {
  Shape index;
  for (const Dim& extent : shape)
    index.push_back(extent == 1 ? 0 : Dim::Bounded(INT32_MAX - std::ssize(index), extent));
  return index;
}

// How a value's users read it.
struct Demand {
  int context = -1;  // Equal for reads by one stage at one index.
  bool several_contexts = false;
  bool rereads = false;  // An element is read many times, or out of order.
  bool at_run_time = false;
  bool from_map = true;  // Only by map stages, whose loops can be cut where a concat's pieces meet.
  bool decodes = true;   // Only by contractions that decode their weights.
  int depth = 0;
  int repeated_ops = 0;
  Shape index;  // The largest at which it is read. Empty stands for OwnIndex().

  void Merge(const Demand& other) {
    several_contexts |= other.several_contexts || (context >= 0 && context != other.context);
    context = other.context;
    rereads |= other.rereads;
    at_run_time |= other.at_run_time;
    from_map &= other.from_map;
    decodes &= other.decodes;
    depth = std::max(depth, other.depth);
    repeated_ops = std::max(repeated_ops, other.repeated_ops);
    if (SizeOf(other.index) > SizeOf(index)) index = other.index;
  }
};

class Materializer {
 public:
  Materializer(const prim::Program& program, Context& context)
      : program_(program),
        context_(context),
        size_(static_cast<Id>(program.instructions.size())),
        placement_(size_),
        loop_(size_, -1),
        is_positional_(size_),
        is_recomputed_(size_),
        demand_(size_) {}

  Materialization Run() {
    Classify();
    for (Attention& attention : FindAttentions(program_, context_))
      Place(std::make_shared<Attention>(std::move(attention)));
    for (Id id = 0; id < size_; ++id) {
      if (IsReduction(program_[id].op) && !placement_[id].attention) ClaimEpilogue(id);
    }
    for (Id result : program_.results)
      demand_[result].Merge({.context = contexts_++, .at_run_time = true, .decodes = false});
    for (Id id = size_ - 1; id >= 0; --id) {
      placement_[id].is_stored = placement_[id].is_stored ||
                                 (!InEpilogue(id) && !placement_[id].attention && ShouldStore(id));
      placement_[id].may_fuse = MayFuse(id);
      PassDemandOn(id);
    }
    return std::move(placement_);
  }

 private:
  bool InEpilogue(Id id) const { return placement_[id].epilogue_of >= 0; }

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

  void Place(const std::shared_ptr<const Attention>& attention) {
    for (Id id : attention->inner) placement_[id].attention = attention;
    for (Id id : {attention->maximum, attention->total, attention->output}) {
      placement_[id].attention = attention;
      placement_[id].is_stored = id != attention->maximum || attention->shows_maximum;
    }
    for (Id product : {attention->products, attention->output}) {
      for (Id id : program_[product].operands) {
        while (IsView(program_[id].op)) id = program_[id].operands[0];
        if (program_[id].op == Op::kConvert &&
            IsHalf(program_[program_[id].operands[0]].type.dtype))
          is_recomputed_[id] = true;
      }
    }
    const Dim& keys = program_[attention->scores].type.shape[program_[attention->maximum].axes[0]];
    std::set<Id> pending(attention->chain.begin(), attention->chain.end() - 1);
    for (int ops = 0; !pending.empty() && ops < kMaxMaskOps;) {
      const Id id = pending.extract(std::prev(pending.end())).value();
      const Instruction& instruction = program_[id];
      const bool is_cheap = IsElementwise(instruction.op) && TraitsOf(instruction.op).cost == 1 &&
                            std::ranges::count(instruction.type.shape, keys) > 0;
      const bool is_link = placement_[id].attention == attention && id != attention->products;
      if (!is_link && (placement_[id].attention || (!is_cheap && !IsView(instruction.op))))
        continue;
      if (!is_link && is_cheap) {
        is_recomputed_[id] = true;
        ++ops;
      }
      pending.insert(instruction.operands.begin(), instruction.operands.end());
    }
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

  // Null if `next` can follow `members`, the first of which is the reduction.
  const char* WhyEpilogueEnds(const std::vector<Id>& members, Id next, bool is_sole_user) const {
    const Id reduction = members.front();
    if (placement_[members.back()].is_result) return "its operand is a result";
    if (members.size() >= kMaxEpilogue) return "the epilogue is full";
    if (IsView(program_[next].op)) {
      if (!is_sole_user) return "it is a view of a value with other users";
      if (!ViewFitsEpilogue(next, reduction)) return "the view would make the stores irregular";
    } else if (!IsElementwise(program_[next].op)) {
      return "it is not elementwise";
    }
    if (placement_[next].attention || is_recomputed_[next]) return "it is a part of attention";
    if (InEpilogue(next)) return "it is in another epilogue";
    if (loop_[next] != loop_[reduction]) return "the edge of a loop lies between them";
    if (placement_[next].is_constant != placement_[reduction].is_constant)
      return "the reduction is in the prologue";
    return nullptr;
  }

  // Extends the reduction over its users, up to the last value through which all of them pass.
  void ClaimEpilogue(Id reduction) {
    std::vector<Id> members = {reduction};
    size_t claimed = 1;
    std::multiset<Id> pending(placement_[reduction].users.begin(),
                              placement_[reduction].users.end());
    while (context_.Enabled(Optimization::kEpilogues) && !pending.empty()) {
      const Id next = *pending.begin();
      const bool is_sole_user = pending.size() == 1 && claimed == members.size();
      if (const char* obstacle = WhyEpilogueEnds(members, next, is_sole_user)) {
        context_.Decline(
            program_[next].origin,
            absl::StrCat("%", next, " is not in the epilogue of %", reduction, ": ", obstacle));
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
      placement_[member].epilogue_of = reduction;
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

  bool ShouldStore(Id id) {
    const Op op = program_[id].op;
    if (IsSource(op) || op == Op::kLoopBegin || op == Op::kLoopEnd) return false;
    if (!IsPointwise(op)) return true;
    const char* obstacle = WhyNotInlined(id);
    if (obstacle != nullptr)
      context_.Decline(program_[id].origin, absl::StrCat("%", id, " is not inlined: ", obstacle));
    return obstacle != nullptr;
  }

  bool IsScatteredLater(Id value, Id reader) const {
    return std::ranges::any_of(placement_[value].users, [&](Id user) {
      return user > reader && program_[user].op == Op::kScatter &&
             program_[user].operands[0] == value;
    });
  }

  // Null if each of a pointwise op's users can compute it for itself.
  const char* WhyNotInlined(Id id) const {
    const Instruction& instruction = program_[id];
    const Demand& demand = demand_[id];
    const Op op = instruction.op;
    if (demand.depth > kMaxDepth) return "its user's expression is too deep";
    if (SizeOf(demand.index) > kMaxIndexSize) return "its user's index is too large";
    if (IsView(op) || is_positional_[id]) return nullptr;
    if (op == Op::kGather && IsScatteredLater(instruction.operands[0], id))
      return "what it reads is overwritten later";
    if (placement_[id].is_result) return "it is a result";
    if (is_recomputed_[id]) return nullptr;
    if (demand.rereads) return "each element is read many times, or out of order";
    if (placement_[id].is_constant && demand.at_run_time) return "the prologue computes it once";
    if (!context_.Enabled(Optimization::kInlining)) return "inlining is disabled";
    if ((op == Op::kConcat || op == Op::kPad) && !demand.from_map)
      return "its user's loops cannot be cut where its pieces meet";
    const bool may_repeat = IsCheapToRepeat(instruction) && demand.repeated_ops < kMaxRepeatedOps;
    return demand.several_contexts && !may_repeat ? "several stages would each compute it"
                                                  : nullptr;
  }

  // Whether `id` is a broadcast that may make more than `times` copies of each element.
  bool Repeats(Id id, int64_t times) const {
    const Instruction& instruction = program_[id];
    if (instruction.op != Op::kBroadcast) return false;
    const Dim count = Product(instruction.type.shape);
    const Dim given = Product(program_[instruction.operands[0]].type.shape);
    return times == 1 ? count != given : !ProvablyAtMost(count, given * times);
  }

  // Whether `id` is signed bytes times scales, both of which a product can take as they are.
  bool IsScaledBytes(Id id) const {
    while (program_[id].op == Op::kReshape || program_[id].op == Op::kSlice)
      id = program_[id].operands[0];
    if (program_[id].op != Op::kMul || placement_[id].is_constant) return false;
    const Instruction& widened = program_[program_[id].operands[0]];
    return widened.op == Op::kConvert && program_[widened.operands[0]].type.dtype == DType::kI8;
  }

  // Whether a product's weight is so much wider than what it is made of that it should stay packed.
  bool DecodesWeight(Id product) {
    const Id weight = program_[product].operands[1];
    const prim::Type& type = program_[weight].type;
    if (!context_.Enabled(Optimization::kPackedWeights) || type.dtype != DType::kF32 ||
        !placement_[weight].is_constant || placement_[product].is_constant ||
        loop_[product] != -1 || !ProvablyAtMost(kMinDecodedElements, Product(type.shape))) {
      return false;
    }
    const auto bytes_of = [&](Id id) {
      const prim::Type& its = program_[id].type;
      return static_cast<double>(Product(its.shape).constant()) * ByteSize(its.dtype);
    };
    int cost = 0;
    double bytes = 0;
    bool gathers = false;
    for (std::set<Id> pending = {weight}; !pending.empty() && cost <= kMaxDecodingCost;) {
      const Id id = pending.extract(std::prev(pending.end())).value();
      const Instruction& instruction = program_[id];
      gathers |= instruction.op == Op::kGather;
      if (Repeats(id, kMostCodesInAByte)) {
        bytes += bytes_of(instruction.operands[0]);
      } else if (IsView(instruction.op) || IsElementwise(instruction.op)) {
        cost += IsView(instruction.op) ? 0 : TraitsOf(instruction.op).cost;
        pending.insert(instruction.operands.begin(), instruction.operands.end());
      } else {
        bytes += bytes_of(id);
      }
    }
    const char* obstacle = gathers                   ? "it is gathered"
                           : cost > kMaxDecodingCost ? "decoding it takes too long"
                                                     : nullptr;
    if (obstacle != nullptr)
      context_.Decline(program_[product].origin,
                       absl::StrCat("the weight is not kept packed: ", obstacle));
    return obstacle == nullptr && cost > 0 && bytes <= kMaxPackedShare * bytes_of(weight);
  }

  void PassDemandOn(Id id) {
    const Instruction& instruction = program_[id];
    const Op op = instruction.op;
    Demand demand = demand_[id];
    if (placement_[id].is_stored || IsReduction(op)) {
      demand = {.context = contexts_++,
                .at_run_time = !placement_[id].is_constant,
                .from_map = !InEpilogue(id) && IsPointwise(op),
                .decodes = false};
    }
    ++demand.depth;
    if (demand.several_contexts && prim::IsElementwise(op)) ++demand.repeated_ops;
    if (!prim::IsElementwise(op)) demand.context = contexts_++;
    if (op == Op::kReshape) demand.from_map = false;
    if (IsView(op) && !InEpilogue(id) && Product(instruction.type.shape) != 0) {
      demand.index = OperandIndexOfView(
          instruction, program_[instruction.operands[0]].type.shape,
          demand.index.empty() ? OwnIndex(instruction.type.shape) : demand.index);
    }
    for (size_t position = 0; position < instruction.operands.size(); ++position) {
      const Id operand = instruction.operands[position];
      Demand passed = demand;
      if (std::ssize(passed.index) != program_[operand].type.rank()) passed.index.clear();
      const bool may_decode = op == Op::kContraction && !placement_[id].attention;
      if (may_decode && position == 1 && DecodesWeight(id)) {
        placement_[id].decodes_weight = passed.decodes = true;
        passed.at_run_time = false;
      } else if (may_decode && IsScaledBytes(operand) && DecodesWeight(id)) {
        passed.decodes = true;
      } else {
        passed.rereads |= demand.decodes && program_[operand].type.dtype == DType::kI8 &&
                          !placement_[operand].is_constant;
        passed.rereads |= op == Op::kContraction || IsWindowed(op) || op == Op::kArgSort ||
                          op == Op::kLoopEnd || op == Op::kLoopStack ||
                          (op == Op::kGather && position == 0) || loop_[operand] != loop_[id] ||
                          Repeats(id, demand.decodes ? kMostCodesInAByte : 1);
      }
      demand_[operand].Merge(passed);
    }
  }

  const prim::Program& program_;
  Context& context_;
  const Id size_;
  Materialization placement_;
  std::vector<Id> loop_;
  // An index computed from positions and extents alone, which folds into an address.
  std::vector<bool> is_positional_;
  // A cheap mask of attention's, or its widened keys or values.
  std::vector<bool> is_recomputed_;
  std::vector<Demand> demand_;
  int contexts_ = 0;
};

}  // namespace

Materialization Materialize(const prim::Program& program, Context& context) {
  return Materializer(program, context).Run();
}

std::string Print(const prim::Program& program, const Materialization& placement, const Context&) {
  std::string text;
  for (Id id = 0; id < std::ssize(placement); ++id) {
    const Instruction& instruction = program[id];
    const ValuePlacement& value = placement[id];
    absl::StrAppend(&text, "%", id, " = ", OpName(instruction.op));
    for (Id operand : instruction.operands) absl::StrAppend(&text, " %", operand);
    absl::StrAppend(&text, " : ", instruction.type.ToString());
    if (value.attention) {
      absl::StrAppend(&text, " attention=%", value.attention->output);
    } else if (value.epilogue_of >= 0 && value.epilogue_of != id) {
      absl::StrAppend(&text, " epilogue=%", value.epilogue_of);
    } else if (!value.is_stored && IsPointwise(instruction.op)) {
      text += " inlined";
    }
    absl::StrAppend(&text, value.is_stored ? " stored" : "", value.may_fuse ? " unrounded" : "",
                    value.is_constant ? " constant" : "", "\n");
  }
  return text;
}

}  // namespace clusterjit::compiler
