#include "passes/rewrite/opset_changes.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <string>

#include "absl/status/status_macros.h"
#include "ir/status.h"
#include "passes/rewrite/node_writer.h"

namespace clusterjit::rewrite {
namespace {

using Floats = std::vector<float>;

Variable* InputOf(const Conversion& c, size_t i) {
  return i < c.form.inputs.size() ? c.form.inputs[i] : nullptr;
}

void SetInput(Conversion& c, size_t i, Variable* input) {
  c.form.inputs.resize(std::max(c.form.inputs.size(), i + 1));
  c.form.inputs[i] = input;
}

void SetConstant(Conversion& c, size_t i, Tensor elements) {
  SetInput(c, i, c.r.Constant(c.op.node.name + "/constant", std::move(elements)));
}

// Removes the attribute.
template <typename T>
std::optional<T> TakeAttribute(Conversion& c, const std::string& name) {
  const auto entry = c.form.attributes.extract(name);
  const T* value = entry ? std::get_if<T>(&entry.mapped()) : nullptr;
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

// Removes the input, which must be a constant of numbers. Empty if it is omitted.
template <typename T>
absl::StatusOr<std::vector<T>> TakeInput(Conversion& c, size_t i) {
  const Variable* input = InputOf(c, i);
  std::vector<T> values;
  if (input == nullptr) return values;
  c.form.inputs[i] = nullptr;
  const std::optional<Shape>& proved = input->facts.elements;
  if (proved && IsStatic(*proved)) {
    for (const Dim& element : *proved) values.push_back(static_cast<T>(element.constant()));
    return values;
  }
  const Tensor& tensor = input->constant;
  CLUSTERJIT_REQUIRE(IsInteger(tensor.dtype()) || IsFloat(tensor.dtype()), "its input ", i,
                     " would have to be a constant");
  for (int64_t k = 0; k < tensor.size(); ++k) {
    values.push_back(std::is_integral_v<T> ? static_cast<T>(tensor.IntAt(k))
                                           : static_cast<T>(tensor.DoubleAt(k)));
    CLUSTERJIT_REQUIRE(std::is_integral_v<T> || !(values.back() < tensor.DoubleAt(k) ||
                                                  values.back() > tensor.DoubleAt(k)),
                       "its input ", i, " does not fit in a float32");
  }
  return values;
}

bool IsEmptyConstant(const Variable* input) {
  return input != nullptr && input->is_constant() && input->constant.size() == 0;
}

// An empty list is one that is not given, unless it `is_required`.
absl::Status ListToInput(Conversion& c, const std::string& name, size_t i, bool is_required) {
  const Ints list = TakeAttribute<Ints>(c, name).value_or(Ints());
  if (is_required || !list.empty()) SetInput(c, i, c.r.IntsConstant(list));
  return absl::OkStatus();
}

absl::Status InputToList(Conversion& c, size_t i, const std::string& name, bool is_required) {
  ABSL_ASSIGN_OR_RETURN(const Ints list, TakeInput<int64_t>(c, i));
  if (is_required || !list.empty()) c.form.attributes[name] = list;
  return absl::OkStatus();
}

// As a scalar of the first input's type.
absl::Status NumberToInput(Conversion& c, const std::string& name, size_t i) {
  const std::optional<float> value = TakeAttribute<float>(c, name);
  if (!value) return absl::OkStatus();
  const DType dtype = c.op.in(0)->dtype();
  CLUSTERJIT_REQUIRE(dtype != DType::kUnknown, "the type of its input is not known");
  SetConstant(c, i, ScalarTensor(dtype, *value));
  return absl::OkStatus();
}

template <typename T>
absl::Status InputToNumber(Conversion& c, size_t i, const std::string& name, T fallback) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<T> values, TakeInput<T>(c, i));
  CLUSTERJIT_REQUIRE(values.size() <= 1, "its input ", i, " is not one number");
  c.form.attributes[name] = values.empty() ? fallback : values[0];
  return absl::OkStatus();
}

absl::Status KeepDefault(Conversion& c, const std::string& name, Attribute value) {
  c.form.attributes.try_emplace(name, std::move(value));
  return absl::OkStatus();
}

absl::Status Drop(Conversion& c, const std::string& name) {
  c.form.attributes.erase(name);
  return absl::OkStatus();
}

absl::Status ForbidValues(const Conversion& c, std::string_view name,
                          std::initializer_list<std::string_view> values) {
  const std::string value = c.op.String(name, "");
  CLUSTERJIT_REQUIRE(std::ranges::count(values, value) == 0, "opset ", c.r.opset(), " has no ",
                     name, " '", value, "'");
  return absl::OkStatus();
}

absl::Status ChangesMeaning(Conversion& c) {
  return absl::UnimplementedError("it would change its meaning");
}

Variable* ExtentOf(Rewriter& r, Variable* x, int64_t axis) {
  return r.Add({"Gather", {r.Add({"Shape", {x}}), r.IntsConstant({axis})}});
}

// Before opset 7, the second input lined up with the first at `axis`, and not at the end.
absl::Status LineUpAt(Conversion& c, int64_t axis) {
  const int rank = c.op.in(0)->rank(), own = c.op.in(1)->rank();
  CLUSTERJIT_REQUIRE(rank >= 0 && own >= 0, "the ranks of its inputs are not known");
  Ints axes(std::max<int64_t>(rank - own - (axis < 0 ? axis + rank : axis), 0));
  std::iota(axes.begin(), axes.end(), own);
  if (axes.empty() || own == 0) return absl::OkStatus();
  c.form.inputs[1] =
      c.r.Add(c.r.WithInts({"Unsqueeze", {c.op.in(1)}}, kFirstOpsetWithAxesInputs, "axes", axes));
  return absl::OkStatus();
}

absl::Status BroadcastAsNumpy(Conversion& c) {
  const bool broadcasts = TakeAttribute<int64_t>(c, "broadcast").value_or(0) != 0;
  const std::optional<int64_t> axis = TakeAttribute<int64_t>(c, "axis");
  return broadcasts && axis ? LineUpAt(c, *axis) : absl::OkStatus();
}

absl::Status SlopeAsNumpy(Conversion& c) {
  return c.op.in(1)->rank() > 1 ? absl::OkStatus() : LineUpAt(c, 1);
}

absl::Status ForbidBroadcast(Conversion& c) {
  for (const Variable* input : c.op.inputs) {
    CLUSTERJIT_REQUIRE(input == c.op.in(0) || HaveSameShape(input, c.op.in(0)),
                       "its inputs may differ in shape");
  }
  return absl::OkStatus();
}

absl::Status CountAxesFromStart(Conversion& c) {
  const int rank = (c.op.Is("Unsqueeze") ? c.op.out() : c.op.in(0))->rank();
  Ints axes = TakeAttribute<Ints>(c, "axes").value_or(Ints());
  const std::optional<int64_t> axis = TakeAttribute<int64_t>(c, "axis");
  for (int64_t& each : axes) {
    CLUSTERJIT_REQUIRE(each >= 0 || rank >= 0, "the rank of its input is not known");
    if (each < 0) each += rank;
  }
  if (!axes.empty() || c.op.Is("Unsqueeze")) c.form.attributes["axes"] = axes;
  if (!axis) return absl::OkStatus();
  // Runtimes take a negative axis in all opsets, except in Flatten's shape inference.
  CLUSTERJIT_REQUIRE(*axis >= 0 || rank >= 0 || !c.op.Is("Flatten"), "its rank is not known");
  c.form.attributes["axis"] = *axis < 0 ? *axis + std::max(rank, 0) : *axis;
  return absl::OkStatus();
}

absl::Status SliceToInputs(Conversion& c) {
  ABSL_RETURN_IF_ERROR(ListToInput(c, "starts", 1, true));
  ABSL_RETURN_IF_ERROR(ListToInput(c, "ends", 2, true));
  return ListToInput(c, "axes", 3, false);
}

absl::Status SliceToAttributes(Conversion& c) {
  ABSL_ASSIGN_OR_RETURN(const Ints steps, TakeInput<int64_t>(c, 4));
  CLUSTERJIT_REQUIRE(steps == Ints(steps.size(), 1), "it has steps");
  ABSL_RETURN_IF_ERROR(InputToList(c, 1, "starts", true));
  ABSL_RETURN_IF_ERROR(InputToList(c, 2, "ends", true));
  ABSL_RETURN_IF_ERROR(InputToList(c, 3, "axes", false));
  return CountAxesFromStart(c);
}

absl::Status UpsampleToList(Conversion& c) {
  const std::optional<float> height = TakeAttribute<float>(c, "height_scale");
  const std::optional<float> width = TakeAttribute<float>(c, "width_scale");
  if (c.op.String("mode", "") == "bilinear") c.form.attributes["mode"] = std::string("linear");
  return KeepDefault(c, "scales", Floats{1, 1, height.value_or(1), width.value_or(1)});
}

absl::Status ScalesToInput(Conversion& c) {
  const Floats scales = TakeAttribute<Floats>(c, "scales").value_or(Floats());
  SetConstant(c, 1, Tensor::Of<float>({std::ssize(scales)}, scales));
  return absl::OkStatus();
}

absl::Status ScalesToAttribute(Conversion& c) {
  ABSL_ASSIGN_OR_RETURN(c.form.attributes["scales"], TakeInput<float>(c, 1));
  return absl::OkStatus();
}

absl::Status UpsampleToResize(Conversion& c) {
  c.form.type = "Resize";
  return absl::OkStatus();
}

// Runtimes round an older Resize's positions up along an axis that shrinks, and else down.
absl::Status KeepOldResizeModes(Conversion& c) {
  c.form.type = "Resize";
  Variable* scales = InputOf(c, 1);
  bool grows = c.op.Is("Upsample"), shrinks = false;
  if (c.op.Is("Resize") && c.op.String("mode", "nearest") == "nearest") {
    ABSL_ASSIGN_OR_RETURN(const Floats factors, TakeInput<float>(c, 1));
    grows = std::ranges::any_of(factors, [](float factor) { return factor > 1; });
    shrinks = std::ranges::any_of(factors, [](float factor) { return factor < 1; });
  }
  if (grows && shrinks) return ChangesMeaning(c);
  SetConstant(c, 1, Tensor::Of<float>({0}, {}));
  SetInput(c, 2, scales);
  c.form.attributes["coordinate_transformation_mode"] = std::string("asymmetric");
  return KeepDefault(c, "nearest_mode", std::string(shrinks ? "ceil" : "floor"));
}

absl::Status OmitEmptyResizeInputs(Conversion& c) {
  for (const size_t i : {1, 2, 3}) {
    if (IsEmptyConstant(InputOf(c, i))) c.form.inputs[i] = nullptr;
  }
  return ForbidValues(c, "coordinate_transformation_mode", {"tf_half_pixel_for_nn"});
}

absl::Status GiveEmptyResizeInputs(Conversion& c) {
  for (const size_t i : {1, 2}) {
    if (InputOf(c, i) == nullptr) SetConstant(c, i, Tensor::Of<float>({0}, {}));
  }
  return absl::OkStatus();
}

absl::Status ClipToInputs(Conversion& c) {
  ABSL_RETURN_IF_ERROR(NumberToInput(c, "min", 1));
  return NumberToInput(c, "max", 2);
}

// The attributes default to the ends of float32, which would cut off a float64.
absl::Status ClipToAttributes(Conversion& c) {
  constexpr float kUnbounded = std::numeric_limits<float>::infinity();
  ABSL_RETURN_IF_ERROR(InputToNumber(c, 1, "min", -kUnbounded));
  return InputToNumber(c, 2, "max", kUnbounded);
}

absl::Status PadToInputs(Conversion& c) {
  ABSL_RETURN_IF_ERROR(ListToInput(c, "pads", 1, true));
  if (c.op.String("mode", "constant") != "constant" || c.op.Float("value", 0) == 0) {
    return Drop(c, "value");
  }
  return NumberToInput(c, "value", 2);
}

absl::Status PadToAttributes(Conversion& c) {
  ABSL_RETURN_IF_ERROR(InputToList(c, 1, "pads", true));
  return InputToNumber(c, 2, "value", 0.0F);
}

// A negative index used to be out of range.
absl::Status KeepNegativeIndicesCold(Conversion& c) {
  Rewriter& r = c.r;
  const auto scalar = [&](int64_t value) {
    return r.Constant(c.op.node.name + "/constant", Tensor::Of<int64_t>({}, {value}));
  };
  const DType dtype = c.op.in(0)->dtype();
  Variable* indices = r.Add({"Cast", {c.op.in(0)}, {{"to", static_cast<int64_t>(DType::kI64)}}});
  indices = r.Add({"Where", {r.Add({"Less", {indices, scalar(0)}}), scalar(1 << 30), indices}});
  // Runtimes have kernels for only some mixes of types.
  const bool fits = dtype == DType::kI32 || dtype == DType::kF32;
  c.form.inputs[0] =
      fits ? r.Add({"Cast", {indices}, {{"to", static_cast<int64_t>(dtype)}}}) : indices;
  return absl::OkStatus();
}

absl::Status DropoutWithoutTraining(Conversion& c) {
  CLUSTERJIT_REQUIRE(!InputOf(c, 2) || ScalarOf(InputOf(c, 2)) == 0, "it may train");
  c.form.inputs.resize(1);
  return Drop(c, "seed");
}

// Whether the axes after `axis` hold one element, so that it is no matter if Softmax takes them in.
bool IsLastLongAxis(const Variable* x, int64_t axis) {
  const std::optional<int64_t> position = AxisIn(axis, x->rank());
  return axis == -1 ||
         (position && Product(absl::MakeSpan(x->shape()).subspan(*position + 1)) == 1);
}

absl::Status FlattenForSoftmax(Conversion& c) {
  const int64_t axis = c.op.Int("axis", 1);
  if (IsLastLongAxis(c.op.in(0), axis)) {
    c.form.attributes["axis"] = axis == c.op.in(0)->rank() - 1 ? int64_t{-1} : axis;
    return absl::OkStatus();
  }
  NodeWriter w(c.r.table(), c.r.opset());
  const Ref x = w.Input(c.op.in(0)->dtype());
  const Ref rows = w.Add("Flatten", {x}, {{"axis", axis}});
  const Ref y = w.Add(c.op.node.op, {rows}, {{"axis", int64_t{-1}}});
  ABSL_ASSIGN_OR_RETURN(Graph graph, w.Finish({w.Reshape(y, w.Add("Shape", {x}))}));
  c.r.Inline(c.op, std::move(graph));
  return absl::OkStatus();
}

absl::Status RequireLastAxis(Conversion& c) {
  const int64_t axis = c.op.Int("axis", -1);
  return IsLastLongAxis(c.op.in(0), axis) ? KeepDefault(c, "axis", axis) : ChangesMeaning(c);
}

absl::Status AxesToInput(Conversion& c) { return ListToInput(c, "axes", 1, c.op.Is("Unsqueeze")); }

absl::Status AxesToAttribute(Conversion& c) {
  const bool is_given = InputOf(c, 1) != nullptr;
  ABSL_RETURN_IF_ERROR(InputToList(c, 1, "axes", c.op.Is("Unsqueeze")));
  if (c.form.attributes.contains("axes")) return Drop(c, "noop_with_empty_axes");
  return is_given && c.op.Is("Squeeze") ? ChangesMeaning(c) : absl::OkStatus();
}

absl::Status RequireOneScale(Conversion& c) {
  const Variable* scale = c.op.in(1);
  CLUSTERJIT_REQUIRE(scale->rank() >= 0 && Product(scale->shape()) == 1, "it may have many scales");
  return Drop(c, "axis");
}

absl::Status DropImpliedOutputType(Conversion& c) {
  const Variable* like = c.op.in(c.op.Is("QuantizeLinear") ? 2 : 1);
  const DType implied = like != nullptr ? like->dtype() : DType::kU8;
  const bool is_implied = c.op.Int("output_dtype", 0) == static_cast<int64_t>(implied);
  return is_implied ? Drop(c, "output_dtype") : absl::OkStatus();
}

// Before opset 14, asking for statistics is what made it train.
absl::Status RequireOneOutput(Conversion& c) {
  return c.op.outputs.size() == 1 ? absl::OkStatus() : ChangesMeaning(c);
}

absl::Status ReshapeWithoutAllowZero(Conversion& c) {
  const std::optional<Ints> target = IntsOperand(c.op, 1, "shape");
  if (c.op.Int("allowzero", 0) == 0 || (target && std::ranges::count(*target, 0) == 0)) {
    return Drop(c, "allowzero");
  }
  NodeWriter w(c.r.table(), c.r.opset());
  const Ref x = w.Input(c.op.in(0)->dtype());
  ABSL_ASSIGN_OR_RETURN(Graph graph, w.Finish({w.Reshape(x, w.Input(DType::kI64))}));
  c.r.Inline(c.op, std::move(graph));
  return absl::OkStatus();
}

absl::Status RequireOldRoiMode(Conversion& c) {
  const std::string name = "coordinate_transformation_mode";
  return c.op.String(name, "") == "output_half_pixel" ? Drop(c, name) : ChangesMeaning(c);
}

// Runtimes refuse `num_outputs` for an empty axis, which an older Split divides.
absl::Status GiveSplitItsParts(Conversion& c) {
  if (InputOf(c, 1) != nullptr && !IsEmptyConstant(InputOf(c, 1))) return absl::OkStatus();
  Variable* x = c.op.in(0);
  const int64_t parts = std::ssize(c.op.outputs);
  const std::optional<int64_t> axis = AxisIn(c.op.Int("axis", 0), x->rank());
  if (axis && ProvablyAtMost(1, x->dim(*axis))) {
    SetInput(c, 1, nullptr);
    return KeepDefault(c, "num_outputs", parts);
  }
  Variable* divisors = c.r.IntsConstant(Ints(parts, parts));
  SetInput(c, 1, c.r.Add({"Div", {ExtentOf(c.r, x, c.op.Int("axis", 0)), divisors}}));
  return absl::OkStatus();
}

// With `num_outputs`, the last part may be shorter.
absl::Status GiveSplitItsSizes(Conversion& c) {
  if (!TakeAttribute<int64_t>(c, "num_outputs")) return absl::OkStatus();
  Variable* x = c.op.in(0);
  const int64_t parts = std::ssize(c.op.outputs);
  const std::optional<int64_t> axis = AxisIn(c.op.Int("axis", 0), x->rank());
  if (axis && Mod(x->dim(*axis), parts) == 0) return absl::OkStatus();
  Rewriter& r = c.r;
  Variable* extent = ExtentOf(r, x, c.op.Int("axis", 0));
  Variable* size = r.Add(
      {"Div", {r.Add({"Add", {extent, r.IntsConstant({parts - 1})}}), r.IntsConstant({parts})}});
  NewOp sizes{"Concat", std::vector(parts - 1, size), {{"axis", int64_t{0}}}};
  sizes.inputs.push_back(
      r.Add({"Sub", {extent, r.Add({"Mul", {size, r.IntsConstant({parts - 1})}})}}));
  SetInput(c, 1, r.Add(std::move(sizes)));
  return absl::OkStatus();
}

absl::Status DftAxisToInput(Conversion& c) {
  SetConstant(c, 2, Tensor::Of<int64_t>({}, {TakeAttribute<int64_t>(c, "axis").value_or(1)}));
  return absl::OkStatus();
}

absl::Status RenameGridModes(Conversion& c) {
  const std::string mode = c.op.String("mode", "");
  if (c.op.node.opset < c.r.opset()) {
    if (mode.starts_with("bi")) c.form.attributes["mode"] = mode.substr(2);
    return absl::OkStatus();
  }
  CLUSTERJIT_REQUIRE(c.op.in(0)->rank() == 4, "its input may not be an image");
  if (mode == "linear" || mode == "cubic") c.form.attributes["mode"] = "bi" + mode;
  return absl::OkStatus();
}

// The scale and bias were for each group, and are now for each channel.
absl::Status RepeatForChannels(Conversion& c) {
  Rewriter& r = c.r;
  const int64_t groups = c.op.Int("num_groups", 0);
  CLUSTERJIT_REQUIRE(groups > 0, "it has no groups");
  Variable* repeats = r.Add({"Div", {ExtentOf(r, c.op.in(0), 1), r.IntsConstant({groups})}});
  for (const size_t i : {1, 2}) {
    Variable* column = r.Add({"Unsqueeze", {c.op.in(i), r.IntsConstant({1})}});
    c.form.inputs[i] =
        r.Add({"Reshape", {r.Add({"Expand", {column, repeats}}), r.IntsConstant({-1})}});
  }
  if (c.op.in(0)->dtype() != DType::kF64) return absl::OkStatus();
  return KeepDefault(c, "stash_type", static_cast<int64_t>(DType::kF64));
}

// A mask that is shorter than the keys is broadcast in opset 23, and padded from 24 on.
absl::Status WidenMask(Conversion& c) {
  Rewriter& r = c.r;
  Variable *mask = c.op.in(3), *keys = c.op.in(1), *past = c.op.in(4);
  if (mask == nullptr || mask->rank() == 0) return absl::OkStatus();
  const bool goes_up = c.op.node.opset < r.opset();
  if (mask->rank() > 0 && keys->rank() > 1 && (past == nullptr || past->rank() > 1) &&
      mask->dim(-1) == keys->dim(-2) + (past != nullptr ? past->dim(-2) : 0)) {
    return absl::OkStatus();
  }
  Variable* count = ExtentOf(r, keys, -2);
  if (past != nullptr) count = r.Add({"Add", {count, ExtentOf(r, past, -2)}});
  if (goes_up) {
    c.form.inputs[3] = r.Add({"Expand", {mask, count}});
    return absl::OkStatus();
  }
  CLUSTERJIT_REQUIRE(IsFloat(mask->dtype()) || mask->dtype() == DType::kBool,
                     "its mask may be shorter than the keys");
  const double hidden = IsFloat(mask->dtype()) ? -std::numeric_limits<double>::infinity() : 0;
  Variable* missing = r.Add({"Sub", {count, ExtentOf(r, mask, -1)}});
  c.form.inputs[3] =
      r.Add({"Pad",
             {mask, r.Add({"Concat", {r.IntsConstant({0}), missing}, {{"axis", int64_t{0}}}}),
              r.Constant(c.op.node.name + "/constant", ScalarTensor(mask->dtype(), hidden)),
              r.IntsConstant({-1})}});
  return absl::OkStatus();
}

absl::Status RequireFloats(Conversion& c) {
  CLUSTERJIT_REQUIRE(!IsInteger(c.op.in(0)->dtype()), "it no longer takes integers");
  return absl::OkStatus();
}

absl::Status ForbidFlooredFloats(Conversion& c) {
  const bool is_old = c.op.Int("fmod", 0) != 0 || IsInteger(c.op.in(0)->dtype());
  return is_old ? absl::OkStatus() : ChangesMeaning(c);
}

absl::Status RequireMatrix(Conversion& c) {
  CLUSTERJIT_REQUIRE(c.op.in(0)->rank() == 2, "its first input may not be a matrix");
  return absl::OkStatus();
}

absl::Status KeepOldSelu(Conversion& c) {
  ABSL_RETURN_IF_ERROR(KeepDefault(c, "alpha", 1.6732F));
  return KeepDefault(c, "gamma", 1.0507F);
}

absl::Status KeepOldHamming(Conversion& c) {
  ABSL_RETURN_IF_ERROR(KeepDefault(c, "alpha", 25.0F / 46));
  return KeepDefault(c, "beta", 21.0F / 46);
}

}  // namespace

std::vector<OpsetChange> OpsetChanges() {
  using C = Conversion;
  const std::vector<std::string_view> softmaxes = {"Softmax", "LogSoftmax", "Hardmax"};
  const std::vector<std::string_view> reductions = {
      "ReduceL1",   "ReduceL2",  "ReduceLogSum", "ReduceLogSumExp", "ReduceMax",
      "ReduceMean", "ReduceMin", "ReduceProd",   "ReduceSumSquare"};
  const std::vector<std::string_view> quantizers = {"QuantizeLinear", "DequantizeLinear"};
  const std::vector<std::string_view> scatters = {"ScatterElements", "ScatterND"};
  return {
      {4, {"Concat"}, [](C& c) { return KeepDefault(c, "axis", int64_t{1}); }},
      {5, {"Reshape"}, [](C& c) { return ListToInput(c, "shape", 1, true); }},
      {6, {"Selu"}, KeepOldSelu},
      {7,
       {"Add", "And", "Div", "Equal", "Gemm", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"},
       BroadcastAsNumpy},
      {7, {"PRelu"}, SlopeAsNumpy},
      {7, {"BatchNormalization", "Dropout"}, [](C& c) { return Drop(c, "is_test"); }},
      {7, {"GRU", "LSTM", "RNN"}, [](C& c) { return Drop(c, "output_sequence"); }},
      {7, {"Upsample"}, UpsampleToList},
      {8, {"Max", "Mean", "Min", "Sum"}, nullptr, ForbidBroadcast},
      {8, {"MaxPool"}, nullptr, [](C& c) { return Drop(c, "storage_order"); }},
      {9, {"Scan"}, ChangesMeaning, ChangesMeaning},
      {9, {"Upsample"}, ScalesToInput, ScalesToAttribute},
      {10, {"Slice"}, SliceToInputs, SliceToAttributes},
      {10,
       {"TopK"},
       [](C& c) {
         SetInput(c, 1, c.r.IntsConstant({c.op.Int("k", 0)}));
         return Drop(c, "k");
       },
       [](C& c) { return InputToNumber(c, 1, "k", int64_t{0}); }},
      {10, {"Upsample"}, UpsampleToResize},
      {11, {"Clip"}, ClipToInputs, ClipToAttributes},
      {11, {"OneHot"}, KeepNegativeIndicesCold, ChangesMeaning},
      {11, {"Pad"}, PadToInputs, PadToAttributes},
      {11, {"Resize", "Upsample"}, KeepOldResizeModes, ChangesMeaning},
      {11,
       {"Scatter"},
       [](C& c) {
         c.form.type = "ScatterElements";
         return absl::OkStatus();
       }},
      {11,
       {"ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Gather", "ReduceSum", "Split",
        "Squeeze", "Unsqueeze"},
       nullptr,
       CountAxesFromStart},
      {11, reductions, nullptr, CountAxesFromStart},
      {11, softmaxes, nullptr, CountAxesFromStart},
      {12, {"Dropout"}, [](C& c) { return Drop(c, "ratio"); }, DropoutWithoutTraining},
      {13, softmaxes, FlattenForSoftmax, RequireLastAxis},
      {13, {"ReduceSum", "Squeeze", "Unsqueeze"}, AxesToInput, AxesToAttribute},
      {13,
       {"Split"},
       [](C& c) { return ListToInput(c, "split", 1, false); },
       [](C& c) { return InputToList(c, 1, "split", false); }},
      {13, {"Resize", "Upsample"}, OmitEmptyResizeInputs, GiveEmptyResizeInputs},
      {13, quantizers, nullptr, RequireOneScale},
      {14, {"BatchNormalization"}, RequireOneOutput, RequireOneOutput},
      {14, {"Reshape"}, nullptr, ReshapeWithoutAllowZero},
      {16,
       {"RoiAlign"},
       [](C& c) {
         return KeepDefault(c, "coordinate_transformation_mode", std::string("output_half_pixel"));
       },
       RequireOldRoiMode},
      {18, reductions, AxesToInput, AxesToAttribute},
      {18, scatters, nullptr, [](C& c) { return ForbidValues(c, "reduction", {"max", "min"}); }},
      {18, {"Split"}, GiveSplitItsParts, GiveSplitItsSizes},
      {19,
       {"Cast", "CastLike", "QuantizeLinear"},
       nullptr,
       [](C& c) { return Drop(c, "saturate"); }},
      {19, {"Pad"}, nullptr, [](C& c) { return ForbidValues(c, "mode", {"wrap"}); }},
      {19,
       {"Resize"},
       nullptr,
       [](C& c) {
         return ForbidValues(c, "coordinate_transformation_mode", {"half_pixel_symmetric"});
       }},
      {20, {"DFT"}, DftAxisToInput, [](C& c) { return InputToNumber(c, 2, "axis", int64_t{-2}); }},
      {20, {"GridSample"}, RenameGridModes, RenameGridModes},
      {21, {"GroupNormalization"}, RepeatForChannels, ChangesMeaning},
      {21, {"QuantizeLinear"}, nullptr, DropImpliedOutputType},
      {23, {"DequantizeLinear"}, nullptr, DropImpliedOutputType},
      {24, {"Attention"}, WidenMask, WidenMask},
      {24, {"Cast", "CastLike"}, nullptr, [](C& c) { return Drop(c, "round_mode"); }},
      {27, {"Range"}, nullptr, [](C& c) { return Drop(c, "stash_type"); }},
      {28, {"BitShift"}, nullptr, ChangesMeaning},
      {28, {"Mod"}, nullptr, ForbidFlooredFloats},
      {28, {"ReduceLogSum", "ReduceLogSumExp"}, RequireFloats},
      {29, {"Gemm"}, nullptr, RequireMatrix},
      {29, {"HammingWindow"}, KeepOldHamming, ChangesMeaning},
      {29, scatters, nullptr, [](C& c) { return ForbidValues(c, "reduction", {"mean"}); }},
  };
}

}  // namespace clusterjit::rewrite
