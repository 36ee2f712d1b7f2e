#include "frontend/loading/model.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "frontend/loading/text_model.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "onnx/onnx_pb.h"

// What only C++ can see of a model. tests/loading/test_model_loading.py has encodings and bad
// files.
namespace clusterjit {
namespace {

using testing::ElementsAre;

Model Load(const std::string& text, const OpTable& table = OpTable::Builtin()) {
  absl::StatusOr<Model> model = LoadModelText(text, table);
  EXPECT_TRUE(model.ok()) << model.status();
  return model.value_or(Model());
}

std::vector<std::string> Names(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<std::string> names;
  names.reserve(ids.size());
  for (const ValueId id : ids) names.push_back(graph.values[id].name);
  return names;
}

// A model whose only output is a weight, of `size` bytes that all hold `fill`.
std::string ModelWithWeight(size_t size, char fill) {
  onnx::ModelProto proto;
  proto.set_ir_version(10);
  proto.add_opset_import()->set_version(20);
  proto.mutable_graph()->add_output()->set_name("w");
  onnx::TensorProto& weight = *proto.mutable_graph()->add_initializer();
  weight.set_name("w");
  weight.set_data_type(onnx::TensorProto::UINT8);
  weight.add_dims(static_cast<int64_t>(size));
  weight.set_raw_data(std::string(size, fill));
  return proto.SerializeAsString();
}

int64_t ResidentBytes() {
  int64_t total = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * getpagesize();
}

TEST(Model, WeightsTakeMemoryOnlyFromBeingReadToBeingReleased) {
  constexpr int64_t kSize = 64 << 20;
  const std::string path = testing::TempDir() + "/weight.onnx";
  std::ofstream(path) << ModelWithWeight(kSize, 7);
  const int64_t before = ResidentBytes();
  const absl::StatusOr<Model> model = LoadModelFile(path, OpTable::Builtin());
  ASSERT_TRUE(model.ok()) << model.status();
  EXPECT_LT(ResidentBytes() - before, kSize / 4);

  const Tensor& weight = model->graph.values[model->graph.outputs[0]].constant;
  EXPECT_EQ(std::memchr(weight.data(), 0, kSize), nullptr);
  EXPECT_GT(ResidentBytes() - before, kSize / 2);
  model->weights->ReleasePages(weight);
  EXPECT_LT(ResidentBytes() - before, kSize / 4);
  EXPECT_EQ(weight.IntAt(kSize - 1), 7);
}

TEST(Model, FingerprintCoversLiteralsButNotWeights) {
  const auto fingerprint = [](size_t size, char fill) {
    return LoadModelBytes(ModelWithWeight(size, fill), OpTable::Builtin())->fingerprint;
  };
  EXPECT_NE(fingerprint(16, 1), fingerprint(16, 2));
  EXPECT_EQ(fingerprint(17, 1), fingerprint(17, 2));
  EXPECT_NE(fingerprint(17, 1), fingerprint(18, 1));
}

TEST(Model, BodiesAreClosedOverTheSameCaptures) {
  const Model model = Load(R"(g (bool c, float a, float b) => (y) <float k = {2}> {
    y = If(c) <then_branch = t () => (r) { r = Mul(late, k) }, else_branch = e () => (r) { r = Neg(a) }>
    late = Exp(b)
  })");
  ASSERT_EQ(model.graph.nodes.size(), 2);
  const Node& branch = model.graph.nodes[1];
  EXPECT_THAT(Names(model.graph, branch.captures), ElementsAre("a", "late"));
  for (const Body& body : branch.bodies) {
    EXPECT_THAT(Names(*body.graph, body.graph->inputs), ElementsAre("a", "late"));
  }
  EXPECT_EQ(model.file_node_count, 4);
}

TEST(Model, InlinesStandardFunctionsThatTheTableLacks) {
  OpTable table;
  for (const OpDefinition* op : OpTable::Builtin().All()) {
    if (op->name != "LayerNormalization" && op->name != "LeakyRelu") table.Add(*op);
  }
  // The first body uses an attribute's default, and the second needs its input's type.
  const Model model = Load(R"(g (float[2,3] x, float[3] s) => (y) {
    r = LeakyRelu(x)  e = Exp(r)  y = LayerNormalization(e, s)
  })",
                           table);
  EXPECT_TRUE(CheckOpsSupported(model.graph, table).ok());
  EXPECT_THAT(Names(model.graph, model.graph.outputs), ElementsAre("y"));
  EXPECT_TRUE(std::ranges::any_of(model.graph.values, [](const ValueInfo& value) {
    return value.constant.dtype() == DType::kF32 && value.constant.DoubleAt(0) == 0.01F;
  }));
}

TEST(TensorProto, SurvivesARoundTrip) {
  const std::vector<uint8_t> bytes = {1, 0, 3, 2, 1, 3, 0, 2, 1, 1};
  for (const DType dtype : {DType::kI2, DType::kU4, DType::kI8, DType::kBF16}) {
    const Tensor tensor = Tensor::Borrow(dtype, {5, 1}, bytes.data());
    std::string name;
    const absl::StatusOr<Tensor> back = ParseTensorProto(SerializeTensorProto(tensor, "t"), &name);
    ASSERT_TRUE(back.ok()) << back.status();
    EXPECT_EQ(name, "t");
    ASSERT_EQ(back->TypeString(), tensor.TypeString());
    EXPECT_EQ(std::memcmp(back->data(), bytes.data(), tensor.bytes()), 0);
  }
  const Tensor strings = Tensor::Of<std::string>({2}, {"", "b"});
  EXPECT_EQ(ParseTensorProto(SerializeTensorProto(strings, ""))->data<std::string>()[1], "b");
  EXPECT_FALSE(ParseTensorProto("").ok());
}

}  // namespace
}  // namespace clusterjit
