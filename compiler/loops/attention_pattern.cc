#include "compiler/loops/attention_pattern.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;

// With fewer, whole rows of scores stay in cache and are quicker, unless a mask saves work.
constexpr int64_t kMinKeysUnlessHidden = 513;
constexpr int64_t kMinKeys = 32;
// A tile of queries or of results must fit in cache.
constexpr int64_t kMaxHeadSize = 1024;
constexpr size_t kMaxChain = 32;

class AttentionFinder {
 public:
  AttentionFinder(const prim::Program& program, Context& context)
      : program_(program), context_(context), users_(program.instructions.size()) {
    for (Id id = 0; id < std::ssize(users_); ++id) {
      const Instruction& instruction = program[id];
      bool varies = IsLoopOp(instruction.op) || (instruction.op == Op::kParameter &&
                                                 !program.parameters[instruction.number].is_weight);
      for (Id operand : instruction.operands) {
        users_[operand].insert(id);
        varies |= varies_[operand];
      }
      varies_.push_back(varies);
    }
    for (Id result : program.results) users_[result].insert(-1);
  }

  std::optional<Attention> Find(Id output) {
    const Instruction& weighted = program_[output];
    if (weighted.op != Op::kContraction || weighted.type.dtype != DType::kF32) return std::nullopt;
    const Id powers = weighted.operands[0];
    if (program_[powers].op != Op::kExp) return std::nullopt;
    const Id difference = program_[powers].operands[0];
    if (program_[difference].op != Op::kSub) return std::nullopt;
    const Id spread = program_[difference].operands[1];
    if (program_[spread].op != Op::kBroadcast) return std::nullopt;

    Attention attention{.scores = program_[difference].operands[0], .output = output};
    for (attention.maximum = spread;
         attention.maximum == spread || program_[attention.maximum].op == Op::kReshape;) {
      attention.maximum = program_[attention.maximum].operands[0];
    }
    for (Id user : users_[powers]) {
      if (user >= 0 && program_[user].op == Op::kReduce) attention.total = user;
    }
    const std::vector<int64_t> key_axes = SummedAxes(weighted);
    const auto reduces = [&](Id id, prim::Reducer reducer, Id operand) {
      return id >= 0 && program_[id].op == Op::kReduce && program_[id].reducer == reducer &&
             program_[id].operands[0] == operand && program_[id].axes == key_axes;
    };
    if (key_axes.size() != 1 ||
        !reduces(attention.maximum, prim::Reducer::kMax, attention.scores) ||
        !reduces(attention.total, prim::Reducer::kSum, powers) ||
        !SpreadsOverRows(spread, attention.maximum, key_axes[0]) ||
        !FindChain(attention.scores, attention.chain)) {
      return std::nullopt;
    }
    attention.products = attention.chain.back();
    attention.inner = attention.chain;
    attention.inner.insert(attention.inner.end(), {difference, powers});
    for (Id id = spread; id != attention.maximum; id = program_[id].operands[0])
      attention.shows_maximum |= users_[id].size() > 1;
    attention.shows_maximum |= users_[attention.maximum].size() > 1;

    const bool is_private = users_[powers].size() == 2 && users_[difference].size() == 1 &&
                            users_[attention.scores].size() == 2;
    const char* obstacle =
        is_private ? Obstacle(attention, key_axes[0]) : "its scores or weights have other users";
    if (obstacle == nullptr) return attention;
    return context_.Decline(weighted.origin, std::string("attention is not tiled: ") + obstacle);
  }

 private:
  static std::vector<int64_t> SummedAxes(const Instruction& contraction) {
    std::vector<int64_t> axes;
    for (int64_t axis = 0; axis < std::ssize(contraction.axes); ++axis) {
      if (contraction.axes[axis] >= contraction.type.rank()) axes.push_back(axis);
    }
    return axes;
  }

  // Whether each row of the broadcast gets its own element of `maximum`.
  bool SpreadsOverRows(Id spread, Id maximum, int64_t key_axis) const {
    const Instruction& broadcast = program_[spread];
    const Shape& given = program_[broadcast.operands[0]].type.shape;
    const Shape& rows = program_[maximum].type.shape;
    std::vector<std::pair<int64_t, Dim>> taken, expected;
    for (size_t axis = 0; axis < given.size(); ++axis) {
      if (given[axis] != 1) taken.emplace_back(broadcast.axes[axis], given[axis]);
    }
    for (int64_t axis = 0; axis < std::ssize(rows); ++axis) {
      if (rows[axis] != 1) expected.emplace_back(axis + (axis >= key_axis ? 1 : 0), rows[axis]);
    }
    return taken == expected;
  }

  bool FindChain(Id id, std::vector<Id>& chain) const {
    const Instruction& instruction = program_[id];
    if (chain.size() >= kMaxChain || (!chain.empty() && users_[id].size() > 1)) return false;
    chain.push_back(id);
    if (instruction.op == Op::kContraction) return true;
    if (IsElementwise(instruction.op) || instruction.op == Op::kReshape ||
        instruction.op == Op::kTranspose) {
      for (Id operand : instruction.operands) {
        if (FindChain(operand, chain)) return true;
      }
    }
    chain.pop_back();
    return false;
  }

  // Whether the scores' key axis is a whole axis of the products, and only of one of their
  // operands.
  bool KeepsKeyAxis(const Attention& attention, int64_t axis) const {
    for (size_t i = 0; i + 1 < attention.chain.size(); ++i) {
      const Instruction& step = program_[attention.chain[i]];
      const Shape& from = program_[attention.chain[i + 1]].type.shape;
      if (step.op == Op::kTranspose) axis = step.axes[axis];
      if (step.op != Op::kReshape) continue;
      if (axis + 1 != step.type.rank() || from.empty() || from.back() != step.type.shape.back())
        return false;
      axis = std::ssize(from) - 1;
    }
    const Instruction& products = program_[attention.products];
    return std::ranges::count(products.axes, axis) + std::ranges::count(products.rhs_axes, axis) ==
           1;
  }

  bool Needs(Id value, const Attention& attention) const {
    for (std::set<Id> pending = {value}; !pending.empty();) {
      const Id id = pending.extract(std::prev(pending.end())).value();
      if (id == attention.maximum || id == attention.total) return true;
      if (id > attention.maximum)
        pending.insert(program_[id].operands.begin(), program_[id].operands.end());
    }
    return false;
  }

  const char* Obstacle(const Attention& attention, int64_t key_axis) const {
    const Instruction& products = program_[attention.products];
    const Instruction& output = program_[attention.output];
    const Shape& scores = program_[attention.scores].type.shape;
    const auto is_head_size = [](const Dim& size) {
      return size.is_constant() && size.constant() > 1 && size.constant() <= kMaxHeadSize;
    };
    if (!varies_[attention.products] && IsStatic(scores)) return "its queries and keys are weights";
    if (program_[products.operands[0]].type.dtype != DType::kF32)
      return "its first product is not of float32";
    const auto selects = [&](Id id) { return program_[id].op == Op::kSelect; };
    const int64_t fewest =
        std::ranges::any_of(attention.chain, selects) ? kMinKeys : kMinKeysUnlessHidden;
    if (ProvablyAtMost(scores[key_axis], fewest - 1) || Product(scores) == 0)
      return "it has few keys";
    const std::vector<int64_t> depth = SummedAxes(products);
    Shape width;
    for (int64_t label = 0; label < output.type.rank(); ++label) {
      if (std::ranges::count(output.axes, label) == 0 && output.type.shape[label] != 1)
        width.push_back(output.type.shape[label]);
    }
    if (depth.size() != 1 || !is_head_size(program_[products.operands[0]].type.shape[depth[0]]) ||
        width.size() != 1 || !is_head_size(width[0])) {
      return "its heads have no one fixed size";
    }
    if (!KeepsKeyAxis(attention, key_axis)) return "its keys are not one axis of one operand";
    for (Id id = attention.products; id < attention.output; ++id) {
      if (IsLoopOp(program_[id].op)) return "the edge of a loop lies within it";
    }
    return Needs(output.operands[1], attention) ? "its values depend on its weights" : nullptr;
  }

  const prim::Program& program_;
  Context& context_;
  std::vector<std::set<Id>> users_;  // -1 stands for the results.
  std::vector<bool> varies_;         // From run to run.
};

}  // namespace

std::vector<Attention> FindAttentions(const prim::Program& program, Context& context) {
  std::vector<Attention> attentions;
  if (!context.Enabled(Optimization::kTiledAttention)) return attentions;
  AttentionFinder finder(program, context);
  std::set<Id> outputs;
  for (Id id = 0; id < std::ssize(program.instructions); ++id) {
    std::optional<Attention> found = finder.Find(id);
    if (!found || outputs.contains(found->products)) continue;
    outputs.insert(id);
    attentions.push_back(*std::move(found));
  }
  return attentions;
}

}  // namespace clusterjit::compiler
