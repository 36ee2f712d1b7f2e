#include "frontend/lower.h"

#include <algorithm>
#include <string>
#include <utility>

#include "gtest/gtest.h"
#include "ir/evaluator.h"

namespace clusterjit {
namespace {

class LowerTest : public testing::Test {
 protected:
  ValueId NewValue() {
    graph_.values.emplace_back();
    return static_cast<ValueId>(graph_.values.size() - 1);
  }
  ValueId Input(LoweringInput input) {
    inputs_.push_back(std::move(input));
    return graph_.inputs.emplace_back(NewValue());
  }
  ValueId DynamicInput(const Extents& shape, DType dtype = DType::kF32) {
    return Input({.example = Tensor::Allocate(dtype, shape).value(),
                  .symbolic_axes = std::vector<bool>(shape.size(), true)});
  }
  // The last node gives the graph's output.
  ValueId Apply(const std::string& op, std::vector<ValueId> inputs) {
    graph_.outputs = {NewValue()};
    graph_.nodes.push_back({.op = op,
                            .opset = 21,
                            .name = "n" + std::to_string(graph_.nodes.size()),
                            .inputs = std::move(inputs),
                            .outputs = graph_.outputs});
    return graph_.outputs[0];
  }
  absl::StatusOr<LoweredGraph> Lower() { return LowerGraph(graph_, table_, inputs_); }
  static std::string ResultType(const prim::Program& program) {
    return program[program.results[0]].type.ToString();
  }
  static bool Serves(const prim::Program& program, const std::vector<int64_t>& symbols) {
    return std::ranges::all_of(program.guards, [&](const Guard& g) { return g.Holds(symbols); });
  }

  OpTable table_ = OpTable::Builtin();
  Graph graph_;
  std::vector<LoweringInput> inputs_;
};

TEST_F(LowerTest, EqualSymbolsBecomeOneAndStayGuarded) {
  Apply("Add", {DynamicInput({1, 5}), DynamicInput({1, 5})});
  const prim::Program program = Lower().value().program;
  EXPECT_EQ(program.parameters[1].type.ToString(), "float32[s0,s1]");
  EXPECT_EQ(program.symbols.size(), 4);
  EXPECT_TRUE(Serves(program, {4, 0, 4, 0}));
  EXPECT_FALSE(Serves(program, {4, 3, 1, 3}));
}

TEST_F(LowerTest, ASumOfExtentsIsPreferredToADifference) {
  const ValueId total = DynamicInput({5});
  const ValueId joined = Apply("Concat", {DynamicInput({2}), DynamicInput({3})});
  graph_.nodes.back().attributes["axis"] = int64_t{0};
  Apply("Add", {joined, total});
  EXPECT_EQ(Lower().value().program.parameters[0].type.ToString(), "float32[s1 + s2]");
}

TEST_F(LowerTest, ReadInputsBecomeConstantsOrSymbols) {
  const ValueId x = DynamicInput({1});
  const ValueId length = Input({.example = Tensor::Of<int64_t>({1}, {6})});
  Apply("Expand", {x, Apply("Mul", {Apply("Shape", {x}), length})});
  EXPECT_EQ(InputsReadByLowering(graph_, table_), (std::vector{false, true}));
  EXPECT_EQ(ResultType(Lower().value().program), "float32[6]");

  inputs_[1].symbolic_elements = true;
  const prim::Program program = Lower().value().program;
  EXPECT_EQ(ResultType(program), "float32[s1]");
  EXPECT_FALSE(Serves(program, {1, -2}));
  ASSERT_TRUE(Serves(program, {1, 9}));
  const std::vector<Tensor> arguments = {Tensor::Of<float>({1}, {2}),
                                         Tensor::Of<int64_t>({1}, {9})};
  EXPECT_EQ(Evaluate(program, arguments).value()[0].TypeString(), "float32[9]");
}

TEST_F(LowerTest, HalvesAreWidenedUnlessTheOpKeepsThem) {
  DType seen = DType::kUnknown;
  const auto lower = [&](OpContext& c) {
    seen = c.input(0).dtype();
    return c.Return(c.input(0));
  };
  table_.Add({.name = "Widens", .lower = lower});
  table_.Add({.name = "Keeps", .lower = lower, .keeps_half = true});
  const ValueId x = DynamicInput({2}, DType::kBF16);
  Apply("Widens", {x});
  EXPECT_EQ(ResultType(Lower().value().program), "bfloat16[s0]");
  EXPECT_EQ(seen, DType::kF32);
  Apply("Keeps", {x});
  ASSERT_TRUE(Lower().ok());
  EXPECT_EQ(seen, DType::kBF16);
}

TEST_F(LowerTest, ErrorsNameTheNodeUnlessItIsNotNeeded) {
  table_.Add({.name = "Forgets", .lower = [](OpContext&) { return absl::OkStatus(); }});
  const ValueId x = Input({.example = Tensor::Of<float>({2}, {1, 2})});
  Apply("Add", {x, Input({.example = Tensor::Of<float>({3}, {1, 2, 3})})});
  EXPECT_EQ(Lower().status().message(), "node 'n0' (Add): shapes [2] and [3] do not broadcast");
  Apply("Forgets", {x});
  EXPECT_EQ(Lower().status().message(), "node 'n1' (Forgets): it has no output 0");
}

TEST_F(LowerTest, DeepGraphsNeedNoDeepStack) {
  const ValueId x = DynamicInput({3});
  ValueId shape = Apply("Shape", {x});
  for (int i = 0; i < 50'000; ++i) shape = Apply("Neg", {shape});
  Apply("Reshape", {x, shape});
  EXPECT_EQ(ResultType(Lower().value().program), "float32[s0]");
}

}  // namespace
}  // namespace clusterjit
