// Dropout passes its input on, unless the node has a `training_mode` input: then it runs eagerly.

#include <mutex>
#include <random>

#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/casts.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

absl::Status LowerDropout(OpContext& c) {
  const Value x = c.input(0);
  c.SetOutput(1, Filled(c.builder(), c.opset() < 10 ? x.dtype() : DType::kBool, x.shape(), 1));
  return c.Return(x);
}

// A node's stream of random numbers, which goes on from run to run. A seed gives the numbers of
// NumPy's RandomState, as in ONNX's reference implementation.
class KeepSampler {
 public:
  explicit KeepSampler(uint32_t seed) : engine_(seed) {}

  void Fill(Tensor& mask, double ratio) {
    const std::scoped_lock lock(mutex_);
    for (int64_t i = 0; i < mask.size(); ++i) {
      const uint64_t high = engine_() >> 5;
      const uint64_t low = engine_() >> 6;
      mask.mutable_data<bool>()[i] = static_cast<double>(high << 26 | low) * 0x1p-53 >= ratio;
    }
  }

 private:
  std::mutex mutex_;
  std::mt19937 engine_;
};

absl::StatusOr<double> ScalarInput(const EagerContext& c, Builder& builder, int position,
                                   std::string_view name, double fallback) {
  if (position >= c.num_inputs() || c.node().inputs[position] == kNoValue) return fallback;
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, c.TensorInput(position));
  ABSL_ASSIGN_OR_RETURN(const Value scalar, ReadScalar(builder.Constant(tensor), name));
  const Value number = CastTo(scalar, DType::kF64);
  ABSL_RETURN_IF_ERROR(builder.status());
  ABSL_ASSIGN_OR_RETURN(tensor, builder.AsTensor(number));
  return tensor.DoubleAt(0);
}

absl::Status RunDropout(EagerContext& c) {
  ShapeEnv env;
  Builder builder(env);
  ABSL_ASSIGN_OR_RETURN(Tensor data, c.TensorInput(0));
  ABSL_ASSIGN_OR_RETURN(const double ratio, ScalarInput(c, builder, 1, "ratio", 0.5));
  ABSL_ASSIGN_OR_RETURN(const double training, ScalarInput(c, builder, 2, "training_mode", 0));
  ABSL_ASSIGN_OR_RETURN(Tensor mask, Tensor::Allocate(DType::kBool, data.shape()));
  if (training == 0) {
    std::fill_n(mask.mutable_data<bool>(), mask.size(), true);
  } else {
    CLUSTERJIT_REQUIRE(ratio >= 0 && ratio < 1, "ratio must lie in [0, 1), but is ", ratio);
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<void> sampler, c.State([&] {
      return std::make_shared<KeepSampler>(c.Has("seed") ? c.Int("seed", 0)
                                                         : std::random_device()());
    }));
    static_cast<KeepSampler*>(sampler.get())->Fill(mask, ratio);
    const Value x = Widen(Decode(builder.Constant(data)));
    const Value y =
        CastTo(Select(builder.Constant(mask), Scaled(x, 1 / (1 - ratio)), 0), data.dtype());
    ABSL_RETURN_IF_ERROR(builder.status());
    ABSL_ASSIGN_OR_RETURN(data, builder.AsTensor(y));
  }
  c.SetOutput(0, std::move(data));
  c.SetOutput(1, std::move(mask));
  return absl::OkStatus();
}

bool MayTrain(const Node& node, const std::vector<ValueType>& /*inputs*/) {
  return node.inputs.size() > 2 && node.inputs[2] != kNoValue;
}

std::vector<ValueType> DropoutTypes(const Node& node, const std::vector<ValueType>& inputs) {
  std::vector<ValueType> types(node.outputs.size(), inputs[0]);
  if (types.size() > 1) types[1].dtype = DType::kBool;
  return types;
}

}  // namespace

void AddDropoutOps(OpTable& table) {
  table.Add({.name = "Dropout",
             .lower = LowerDropout,
             .eager = RunDropout,
             .needs_eager = MayTrain,
             .eager_types = DropoutTypes,
             .keeps_half = true,
             .is_random = true});
}

}  // namespace clusterjit
