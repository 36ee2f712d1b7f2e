#include "compiler/loops/verifier.h"

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace clusterjit::compiler {
namespace {

using ::testing::HasSubstr;

// y[i] = -(sum of x[i, j] over j), which each test then breaks.
class VerifierTest : public testing::Test {
 protected:
  VerifierTest() {
    const ExprId load = stage_.Add(
        {.kind = Expr::Kind::kLoad, .dtype = DType::kF32, .access = {x_, {i_.dim(), j_.dim()}}});
    const ExprId sum = stage_.Add({.kind = Expr::Kind::kReduced, .dtype = DType::kF32});
    const ExprId negated = stage_.Add(
        {.kind = Expr::Kind::kOp, .dtype = DType::kF32, .op = prim::Op::kNeg, .operands = {sum}});
    stage_.reduced_value = load;
    stage_.stores.push_back({{y_, {i_.dim()}}, negated});
  }

  std::string FaultAfter(const std::function<void(Stage&)>& change) const {
    std::vector<Stage> stages = {stage_};
    change(stages[0]);
    return std::string(Verify(stages, context_).message());
  }

  Context context_{prim::Program(), CodegenOptions()};
  const BufferId x_ =
      context_.AddBuffer({.kind = Buffer::Kind::kParameter, .dtype = DType::kF32, .shape = {4, 8}});
  const BufferId y_ = context_.AddBuffer({.dtype = DType::kF32, .shape = {4}});
  const BufferId unwritten_ = context_.AddBuffer({.dtype = DType::kF32, .shape = {4, 8}});
  const Var i_ = context_.NewVar(4);
  const Var j_ = context_.NewVar(8);
  Stage stage_{.parallel = {i_}, .reduced = {j_}};
};

TEST_F(VerifierTest, FindsEachFaultOfAStage) {
  EXPECT_EQ(FaultAfter([](Stage&) {}), "");
  const std::pair<std::function<void(Stage&)>, const char*> faults[] = {
      {[](Stage& s) { s.parallel.clear(); }, "v0 is not bound"},
      {[](Stage& s) { s.parallel.push_back(s.reduced[0]); }, "bound twice"},
      {[](Stage& s) { s.exprs[2].operands = {2}; }, "does not come first"},
      {[](Stage& s) { s.exprs[2].op = prim::Op::kAdd; }, "so many operands"},
      {[](Stage& s) { s.exprs[2].dtype = DType::kF64; }, "types do not agree"},
      {[](Stage& s) { s.exprs[2].may_fuse = true; }, "only a product"},
      {[](Stage& s) { s.exprs[2].operands = {0}; }, "epilogue uses a reduced variable"},
      {[](Stage& s) { s.exprs[0].dtype = DType::kI32; }, "does not hold int32"},
      {[](Stage& s) { s.exprs[0].access.index.pop_back(); }, "wrong rank"},
      {[](Stage& s) { s.exprs[0].access.buffer = 9; }, "there is no b9"},
      {[&](Stage& s) { s.exprs[0].access.buffer = unwritten_; }, "read before it is written"},
      {[&](Stage& s) { s.stores[0].access = {x_, {0, 0}}; }, "read-only"},
      {[](Stage& s) { s.stores[0].merge = prim::Reducer::kSum; }, "only an inner store"},
      {[](Stage& s) { s.stores[0].value = 7; }, "no value"},
      {[](Stage& s) { s.reduced_value = -1; }, "nothing is reduced"},
      {[](Stage& s) { s.is_constant = true; }, "the prologue uses"},
      {[](Stage& s) { s.lanes = 8; }, "vector axis"},
      {[&](Stage& s) { s.jam_var = j_.id; }, "jammed variable"},
      {[](Stage& s) { s.contraction = {.lhs = 0, .rhs = 1}; }, "no load"},
      {[&](Stage& s) { s.contraction = {.lhs = 0, .rhs = 0, .column = i_.id}; }, "other's axis"},
      {[](Stage& s) { s = {.kind = Stage::Kind::kLoopBegin}; }, "does not end"},
      {[](Stage& s) { s = {.kind = Stage::Kind::kLoopEnd}; }, "do not pair up"},
  };
  for (const auto& [change, message] : faults) EXPECT_THAT(FaultAfter(change), HasSubstr(message));
}

TEST_F(VerifierTest, FindsEachFaultOfAKernel) {
  const auto fault = [&](const Phases<Kernel>& kernels) {
    return std::string(Verify(kernels, context_).message());
  };
  const Kernel kernel{{stage_}, {i_}};
  EXPECT_EQ(fault({.steps = {kernel, kernel}}), "");
  EXPECT_THAT(fault({.prologue = {kernel}}), HasSubstr("wrong phase"));
  EXPECT_THAT(fault({.steps = {{{stage_}, {j_}}}}), HasSubstr("lacks a shared variable"));
  context_.buffer(y_).is_local = true;
  EXPECT_THAT(fault({.steps = {kernel, kernel}}), HasSubstr("one local buffer"));
}

TEST_F(VerifierTest, WantsLinearAccessesOnceTiled) {
  Phases<TiledKernel> tiled{
      .steps = {{.code = {.stages = {stage_}, .num_arguments = 2}, .arguments = {x_, y_}}}};
  EXPECT_THAT(Verify(tiled, context_).message(), HasSubstr("wrong rank"));
  tiled.steps[0].code.stages[0].ForEachAccess([&](Access& access, bool) {
    access = {access.buffer, {context_.Offset(access)}, /*is_linear=*/true};
  });
  EXPECT_EQ(Verify(tiled, context_), absl::OkStatus());
}

}  // namespace
}  // namespace clusterjit::compiler
