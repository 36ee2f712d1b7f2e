// Cast, CastLike and BitCast. Casts to and from strings run on the host.

#include <charconv>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/casts.h"

namespace clusterjit {
namespace {

absl::StatusOr<CastOptions> ReadOptions(const NodeView& node) {
  using Rounding = CastOptions::Rounding;
  CastOptions options{.saturate = node.Int("saturate", 1) != 0};
  const std::string mode = node.String("round_mode", "up");
  CLUSTERJIT_REQUIRE(mode == "up" || mode == "down" || mode == "nearest",
                     "round_mode must be up, down or nearest, not '", mode, "'");
  if (mode != "up") options.power_rounding = mode == "down" ? Rounding::kDown : Rounding::kNearest;
  return options;
}

absl::Status LowerCast(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const DType dtype,
                        c.input(1) ? c.input(1).dtype() : ElementType(c.Int("to", 0), "to"));
  ABSL_ASSIGN_OR_RETURN(const CastOptions options, ReadOptions(c));
  return c.Return(CastTo(c.input(0), dtype, options));
}

absl::StatusOr<Tensor> CastNumbers(const Tensor& x, DType dtype, const CastOptions& options = {}) {
  ShapeEnv env;
  Builder builder(env);
  const Value result = CastTo(builder.Constant(x), dtype, options);
  ABSL_RETURN_IF_ERROR(builder.status());
  return builder.AsTensor(result);
}

// The shortest text that reads back as `value`.
template <typename T>
std::string Spell(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return "NaN";
    if (std::isinf(value)) return value > 0 ? "INF" : "-INF";
  }
  char text[32];
  return {text, std::to_chars(text, std::end(text), value).ptr};
}

template <typename T>
absl::StatusOr<Tensor> SpellAll(const Tensor& x) {
  ABSL_ASSIGN_OR_RETURN(const Tensor numbers, CastNumbers(x, DTypeOf<T>()));
  ABSL_ASSIGN_OR_RETURN(Tensor texts, Tensor::Allocate(DType::kString, x.shape()));
  std::transform(numbers.data<T>(), numbers.data<T>() + x.size(), texts.mutable_data<std::string>(),
                 Spell<T>);
  return texts;
}

absl::StatusOr<Tensor> ToStrings(const Tensor& x) {
  if (x.dtype() == DType::kF64) return SpellAll<double>(x);
  if (x.dtype() == DType::kU64) return SpellAll<uint64_t>(x);
  if (IsAnyInteger(x.dtype()) || x.dtype() == DType::kBool) return SpellAll<int64_t>(x);
  return SpellAll<float>(x);
}

bool Parse(std::string_view text, double& value) { return absl::SimpleAtod(text, &value); }

// Whole numbers are read exactly, those above the signed range as their bits; others truncate.
bool Parse(std::string_view text, int64_t& value) {
  if (absl::SimpleAtoi(text, &value)) return true;
  if (uint64_t large = 0; absl::SimpleAtoi(text, &large)) {
    value = static_cast<int64_t>(large);
    return true;
  }
  double real = 0;
  if (!Parse(text, real) || !(std::abs(real) < 0x1p63)) return false;
  value = static_cast<int64_t>(real);
  return true;
}

template <typename T>
absl::StatusOr<Tensor> ParseAll(const Tensor& x, DType dtype) {
  ABSL_ASSIGN_OR_RETURN(Tensor numbers, Tensor::Allocate(DTypeOf<T>(), x.shape()));
  for (int64_t i = 0; i < x.size(); ++i) {
    const std::string& text = x.data<std::string>()[i];
    CLUSTERJIT_REQUIRE(Parse(text, numbers.mutable_data<T>()[i]), "cannot read '",
                       absl::CHexEscape(text.substr(0, 64)), "' as ", DTypeName(dtype));
  }
  return numbers;
}

absl::StatusOr<Tensor> CastTensor(Tensor x, DType dtype, const CastOptions& options) {
  if (x.dtype() == dtype) return x;
  if (dtype == DType::kString) return ToStrings(x);
  if (x.dtype() == DType::kString) {
    ABSL_ASSIGN_OR_RETURN(
        x, IsAnyInteger(dtype) ? ParseAll<int64_t>(x, dtype) : ParseAll<double>(x, dtype));
  }
  return CastNumbers(x, dtype, options);
}

absl::StatusOr<DType> TargetType(const EagerContext& c) {
  if (c.num_inputs() == 1) return ElementType(c.Int("to", 0), "to");
  ABSL_ASSIGN_OR_RETURN(const Tensor like, c.TensorInput(1));
  return like.dtype();
}

absl::Status RunCast(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, c.TensorInput(0));
  ABSL_ASSIGN_OR_RETURN(const DType dtype, TargetType(c));
  ABSL_ASSIGN_OR_RETURN(const CastOptions options, ReadOptions(c));
  ABSL_ASSIGN_OR_RETURN(Tensor y, CastTensor(x, dtype, options));
  c.SetOutput(0, std::move(y));
  return absl::OkStatus();
}

std::vector<ValueType> CastTypes(const Node& node, const std::vector<ValueType>& inputs) {
  ValueType type = inputs[0];
  type.kind = ValueType::Kind::kTensor;
  type.dtype = inputs.size() > 1
                   ? inputs[1].dtype
                   : DTypeFromOnnx(NodeView(node).Int("to", 0)).value_or(DType::kUnknown);
  return {type};
}

bool CastsStrings(const Node& node, const std::vector<ValueType>& inputs) {
  return inputs[0].dtype == DType::kString || CastTypes(node, inputs)[0].dtype == DType::kString;
}

absl::Status LowerBitCast(OpContext& c) {
  Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(const DType dtype, ElementType(c.Int("to", 0), "to"));
  CLUSTERJIT_REQUIRE(BitWidth(dtype) == BitWidth(x.dtype()) && dtype != DType::kString,
                     "cannot reinterpret ", DTypeName(x.dtype()), " as ", DTypeName(dtype),
                     ": both must be numbers of one width");
  if (x.dtype() == DType::kBool) x = Convert(x, DType::kU8);
  return c.Return(dtype == DType::kBool ? Convert(Bitcast(x, DType::kU8), dtype)
                                        : Bitcast(x, dtype));
}

}  // namespace

void AddCastOps(OpTable& table) {
  OpDefinition cast{.name = "Cast",
                    .lower = LowerCast,
                    .eager = RunCast,
                    .needs_eager = CastsStrings,
                    .eager_types = CastTypes,
                    .keeps_half = true};
  table.Add(cast);
  cast.name = "CastLike";
  cast.shape_only_inputs = {1};
  table.Add(cast);
  table.Add({.name = "BitCast", .lower = LowerBitCast, .keeps_half = true});
}

}  // namespace clusterjit
