#include "frontend/ops/einsum_plan.h"

#include <string>

#include "gtest/gtest.h"

namespace clusterjit {
namespace {

EinsumPlan Plan(std::string_view equation, const std::vector<int>& ranks,
                const std::vector<double>& extents) {
  return PlanEinsum(ParseEinsum(equation, ranks).value(), extents);
}

TEST(EinsumPlan, AlignsEllipsesAtTheirEnds) {
  const EinsumEquation equation = ParseEinsum("...b, a...", {3, 2}).value();
  EXPECT_EQ(equation.operands, (std::vector<Labels>{{0, 1, 2}, {3, 1}}));
  EXPECT_EQ(equation.result, (Labels{0, 1, 3, 2}));
}

TEST(EinsumPlan, SumsPrivateLabelsAndTakesDiagonalsFirst) {
  const EinsumPlan plan = Plan("iij,jk->k", {3, 2}, {100, 3, 5});
  EXPECT_EQ(plan.operands, (std::vector<Labels>{{1}, {1, 2}}));
  EXPECT_EQ(plan.multiplications, 3 * 5);
}

TEST(EinsumPlan, FindsTheCheapestOrderOfAChain) {
  // (ab (bc cd)) de costs 6000 + 8000 + 12000; left to right costs 48000.
  const EinsumPlan plan = Plan("ab,bc,cd,de->ea", {2, 2, 2, 2}, {40, 20, 30, 10, 30});
  EXPECT_EQ(plan.multiplications, 26000);
  EXPECT_EQ(plan.steps.back().result, (Labels{4, 0}));
}

TEST(EinsumPlan, PushesAVectorThroughALongChain) {
  constexpr int kMatrices = kMaxOptimalOperands + 5;
  std::string equation;
  for (char label = 'a'; label < 'a' + kMatrices; ++label) {
    equation += {label, static_cast<char>(label + 1), ','};
  }
  equation += 'a';
  std::vector<int> ranks(kMatrices, 2);
  ranks.push_back(1);
  const EinsumPlan plan = Plan(equation, ranks, std::vector<double>(kMatrices + 1, 10));
  EXPECT_EQ(plan.multiplications, kMatrices * 100);
}

}  // namespace
}  // namespace clusterjit
