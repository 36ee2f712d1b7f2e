#ifndef CLUSTERJIT_COMPILER_STAGES_STAGE_BUILDER_H_
#define CLUSTERJIT_COMPILER_STAGES_STAGE_BUILDER_H_

#include <optional>
#include <vector>

#include "compiler/loops/context.h"
#include "compiler/loops/loop_ir.h"
#include "compiler/stages/inliner.h"
#include "compiler/stages/materialization.h"
#include "ir/prim.h"

namespace clusterjit::compiler {

// BuildStages() at work.
class StageBuilder : private ValueBuffers {
 public:
  StageBuilder(const prim::Program& program, const Materialization& placement, Context& context);

  std::vector<Stage> Build();

 private:
  // A box of a value, and where it goes: `prefix` leads the index, and `shift` is added to the
  // rest.
  struct Copy {
    prim::Id value = -1;
    Shape begin, size;
    Shape prefix, shift;
    bool is_fill = false;  // `value` is a scalar, to be repeated.
  };
  struct Halo {
    Shape before, after;
    Tensor fill;
  };

  std::optional<BufferId> Find(prim::Id value) override;
  BufferId Store(prim::Id value) override;

  // stage_builder.cc: maps, layouts, loops and results.
  Shape AddVars(std::vector<Var>& vars, const Shape& extents);
  Stage NewStage(prim::Id value) const;
  void Append(Stage stage);
  Copy Whole(prim::Id value) const;
  std::vector<Stage> CopyStages(const Copy& copy, bool is_constant);
  void WriteTo(BufferId buffer, std::vector<Stage> stages);
  BufferId NewBuffer(prim::Id value, std::vector<int64_t> order, const std::optional<Halo>& halo);
  BufferId NewBuffer(prim::Id value, const Shape& shape, std::vector<int64_t> order,
                     const std::optional<Halo>& halo);
  BufferId NewBufferFor(prim::Id value, std::vector<int64_t> order);
  BufferId StoreMap(prim::Id value);
  BufferId StoreAlongAxis(prim::Id value);
  void BeginLoop(prim::Id begin);
  void EndLoop(prim::Id end);
  void WriteResult(int number);

  // reduction_stages.cc: reductions, windows and contractions, with their epilogues.
  struct Reduction;
  BufferId StoreReduction(prim::Id exit);
  void DescribeReduce(Reduction& reduction);
  void DescribeContraction(Reduction& reduction);
  void DescribeWindow(Reduction& reduction);
  ExprId LoadOf(Reduction& reduction, prim::Id value, const Shape& index);
  std::optional<Halo> HaloFor(const prim::Instruction& window) const;
  std::optional<Halo> HaloForUsers(prim::Id value) const;
  std::optional<BufferId> PoolColumns(const prim::Instruction& window);
  BufferId WindowInput(const prim::Instruction& window);

  // scatter_stages.cc.
  BufferId StoreScatter(prim::Id value);
  bool MayOverwriteOperand(prim::Id scatter) const;
  void AllowAlias(prim::Id scatter, BufferId buffer);

  // attention_point.cc.
  void StoreAttention(const Attention& attention);
  // Stores now what `value` needs of the values from `after` on, itself included.
  void StoreOperandsOf(prim::Id value, prim::Id after);
  ExprId LoadBeforeWidening(Inliner& inliner, Stage& stage, prim::Id value, const Shape& index);

  // winograd.cc. A tile of 0 means that the reduction is better computed directly.
  int64_t WinogradTile(prim::Id exit);
  BufferId StoreWinograd(prim::Id exit, int64_t tile);

  const prim::Program& program_;
  Context& context_;
  const Materialization& placement_;
  std::vector<std::optional<BufferId>> buffers_;
  std::vector<Stage> stages_;
  bool in_loop_ = false;
  prim::Id loop_begin_ = -1;  // Of the latest loop.
};

// The order of [N, C, spatial...] with the channels innermost.
std::vector<int64_t> ChannelsLast(int rank);

}  // namespace clusterjit::compiler

#endif  // CLUSTERJIT_COMPILER_STAGES_STAGE_BUILDER_H_
