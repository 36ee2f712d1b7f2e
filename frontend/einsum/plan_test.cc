#include "frontend/einsum/plan.h"

#include <string>

#include "gtest/gtest.h"

namespace clusterjit {
namespace {

// `extents` are by label.
EinsumProblem Problem(std::string_view text, const std::vector<int>& ranks,
                      const std::vector<double>& extents) {
  const EinsumEquation equation = ParseEinsum(text, ranks).value();
  return {equation.operands, equation.result, extents};
}

std::string Chain(int matrices) {
  std::string equation;
  for (char label = 'a'; label < 'a' + matrices; ++label) {
    equation += {label, static_cast<char>(label + 1), ','};
  }
  equation.pop_back();
  return equation;
}

TEST(EinsumEquation, AlignsEllipsesAtTheirEnds) {
  const EinsumEquation equation = ParseEinsum("...b, a...", {3, 2}).value();
  EXPECT_EQ(equation.operands, (std::vector<Labels>{{0, 1, 2}, {3, 1}}));
  EXPECT_EQ(equation.result, (Labels{0, 1, 3, 2}));
}

TEST(EinsumEquation, KnownExtentsWinOverUnknownOnesAndOnes) {
  const EinsumEquation equation = ParseEinsum("abcd,abcd", {4, 4}).value();
  EXPECT_EQ(EinsumExtents(equation, {{-1, 1, 5, 1}, {3, -1, -1, 0}}).value(),
            (std::vector<int64_t>{3, -1, 5, 0}));
  EXPECT_EQ(EinsumExtents(equation, {{2, 1, 1, 1}, {3, 1, 1, 1}}).status().message(),
            "index 'a' has size 3 in operand 1, but 2 in operand 0");
}

TEST(EinsumPlan, SumsPrivateLabelsAndTakesDiagonalsFirst) {
  const EinsumPlan plan = PlanEinsum(Problem("iij,jk->k", {3, 2}, {100, 3, 5}));
  EXPECT_EQ(plan.steps, (std::vector<EinsumStep>{{0, -1, {1}, 300}, {2, 1, {2}, 2 * 3 * 5}}));
}

TEST(EinsumPlan, FindsTheCheapestOrderOfAChain) {
  // (ab (bc cd)) de multiplies 6000 + 8000 + 12000 times; left to right, 48000.
  const EinsumProblem problem = Problem("ab,bc,cd,de->ea", {2, 2, 2, 2}, {40, 20, 30, 10, 30});
  EXPECT_EQ(PlanEinsum(problem).flops, 2 * 26000);
  EXPECT_EQ(PlanEinsum(problem).steps.back().result, (Labels{4, 0}));
  EXPECT_EQ(PlanEinsum(problem, {LeftToRight(4)}, 1)[0].flops, 2 * 48000);
}

TEST(EinsumPlan, PushesAVectorThroughALongChain) {
  constexpr int kMatrices = kMaxOptimalOperands + 5;
  std::vector<int> ranks(kMatrices, 2);
  ranks.push_back(1);
  const std::vector<double> extents(kMatrices + 1, 10);
  EXPECT_EQ(PlanEinsum(Problem(Chain(kMatrices) + ",a", ranks, extents)).flops, kMatrices * 200);
}

TEST(EinsumPlan, LaysAnIntermediateOutAlongItsLongAxis) {
  // With j last, a vector of the first product would have two useful lanes.
  const EinsumPlan plan = PlanEinsum(Problem("ki,kj,jl->li", {2, 2, 2}, {64, 4096, 2, 64}));
  EXPECT_EQ(plan.steps[0].result, (Labels{2, 1}));
}

TEST(EinsumOrder, ReadsNumpysPaths) {
  EXPECT_EQ(OrderFromPath({{1, 2}, {0}, {0, 1, 2}}, 4).value(),
            (EinsumOrder{{1, 2}, {3, 4}, {5, 0}}));
  EXPECT_FALSE(OrderFromPath({{0, 1}}, 3).ok());
  EXPECT_FALSE(OrderFromPath({{0, 0}}, 2).ok());
  EXPECT_FALSE(OrderFromPath({{0, 1}, {0, 2}}, 3).ok());
}

}  // namespace
}  // namespace clusterjit
