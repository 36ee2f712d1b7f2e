// DequantizePacked, and the layouts of GGUF's quantised blocks.

#include <algorithm>

#include "absl/strings/strip.h"
#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/shared/casts.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace gguf {
namespace {

// Every value here has a row for each block. Integers are int32.

Value Left(Value x, Operand count) { return Binary(prim::Op::kShiftLeft, x, count); }
Value Right(Value x, Operand count) { return Binary(prim::Op::kShiftRight, x, count); }
Value Real(Value x) { return Convert(x, DType::kF32); }

// Multiplies equal runs of `values` by one of `scales` each, and adds one of `offsets` likewise.
Value ScaleRuns(Value values, Value scales, Value offsets = {}) {
  const Dim runs = scales.dim(1);
  Value y = Reshape(Real(values), {values.dim(0), runs, FloorDiv(values.dim(1), runs)}) *
            AlignAt(scales, 0, 3);
  if (offsets) y = y + AlignAt(offsets, 0, 3);
  return Reshape(y, values.shape());
}

Value LookUp(Value codes, const std::vector<float>& levels) {
  return Take(codes.builder().Constant(Tensor::Of({std::ssize(levels)}, levels)), 0, codes);
}

Value NonLinear(Value codes) {
  return LookUp(codes, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
}

// Twice the value of a float4_e2m1.
Value DoubledFloat4(Value codes) {
  return LookUp(codes, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
}

// Reads the same field of every block. `at` and `count` are in bytes.
class Blocks {
 public:
  explicit Blocks(Value bytes) : bytes_(bytes) {}

  Value Bytes(int at, int count = 1) const {
    return Convert(SliceAxis(bytes_, 1, at, count), DType::kI32);
  }
  Value SignedBytes(int at, int count) const {
    return Convert(Bitcast(SliceAxis(bytes_, 1, at, count), DType::kI8), DType::kI32);
  }
  Value Half(int at) const { return Real(Bitcast(Convert(Word(at), DType::kU16), DType::kF16)); }
  Value Float(int at) const { return Bitcast(Or(Word(at), Left(Word(at + 2), 16)), DType::kF32); }

  // Codes of `bits` each. A run of `run` bytes gives the lowest code of each, then the next...
  Value Codes(int at, int count, int bits, int run) const {
    const int planes = 8 / bits;
    const Value runs = Reshape(Bytes(at, count), {bytes_.dim(0), count / run, 1, run});
    const Value shifts = Convert(Positions(bytes_.builder(), planes, 0, 2), DType::kI32) * bits;
    return Reshape(And(Right(runs, shifts), (1 << bits) - 1), {bytes_.dim(0), Dim(count) * planes});
  }

  // Each byte is a fraction of 256. These are its first `digits` in base 3, ordered as in Codes.
  Value Trits(int at, int count, int digits) const {
    const Value powers = SliceAxis(
        bytes_.builder().Constant(Tensor::Of<int32_t>({5, 1}, {1, 3, 9, 27, 81})), 0, 0, digits);
    const Value fractions =
        And(Reshape(Bytes(at, count), {bytes_.dim(0), 1, count}) * powers, 0xFF);
    return Reshape(Right(fractions * 3, 8), {bytes_.dim(0), Dim(count) * digits});
  }

 private:
  Value Word(int at) const { return Or(Bytes(at), Left(Bytes(at + 1), 8)); }

  Value bytes_;
};

// Four bytes of fifth bits, then the nibbles.
Value FiveBits(Blocks b, int at) {
  return Or(b.Codes(at + 4, 16, 4, 16), Left(b.Codes(at, 4, 1, 1), 4));
}

Value DecodeQ2K(Blocks b) {
  const Value pairs = b.Bytes(0, 16);
  return ScaleRuns(b.Codes(16, 64, 2, 32), b.Half(80) * Real(And(pairs, 15)),
                   -(b.Half(82) * Real(Right(pairs, 4))));
}

Value DecodeQ3K(Blocks b) {
  const Value scales = Or(b.Codes(96, 8, 4, 8), Left(b.Codes(104, 4, 2, 4), 4)) - 32;
  const Value codes = Or(b.Codes(32, 64, 2, 32), Left(b.Codes(0, 32, 1, 32), 2)) - 4;
  return ScaleRuns(codes, b.Half(108) * Real(scales));
}

// Q4_K and Q5_K have eight scales and eight minima of six bits. The first four of each have a byte,
// whose spare bits complete the nibbles of the others.
Value ScaleBySixBits(Blocks b, Value codes) {
  const auto eight = [&](int at, Value nibbles) {
    const Value first = b.Bytes(at, 4);
    return Real(Concat({And(first, 63), Or(nibbles, Left(Right(first, 6), 4))}, 1));
  };
  const Value shared = b.Bytes(12, 4);
  return ScaleRuns(codes, b.Half(0) * eight(4, And(shared, 15)),
                   -(b.Half(2) * eight(8, Right(shared, 4))));
}

Value DecodeQ5K(Blocks b) {
  return ScaleBySixBits(b, Or(b.Codes(48, 128, 4, 32), Left(b.Codes(16, 32, 1, 32), 4)));
}

Value DecodeQ6K(Blocks b) {
  const Value codes = Or(b.Codes(0, 128, 4, 64), Left(b.Codes(128, 64, 2, 32), 4)) - 32;
  return ScaleRuns(codes, b.Half(208) * Real(b.SignedBytes(192, 16)));
}

Value DecodeIq4Xs(Blocks b) {
  const Value scales = Or(b.Codes(4, 4, 4, 1), Left(b.Codes(2, 2, 2, 1), 4)) - 32;
  return ScaleRuns(NonLinear(b.Codes(8, 128, 4, 16)), b.Half(0) * Real(scales));
}

Value DecodeTq1(Blocks b) {
  const Value codes = Concat({b.Trits(0, 32, 5), b.Trits(32, 16, 5), b.Trits(48, 4, 4)}, 1);
  return ScaleRuns(codes - 1, b.Half(52));
}

// The scale is 2 to the power of its byte, less 128. The two smallest are subnormal.
Value DecodeMxFloat4(Blocks b) {
  const Value exponent = b.Bytes(0);
  const Value bits = Select(Lt(exponent, 2), Left(exponent + 1, 21), Left(exponent - 1, 23));
  return ScaleRuns(DoubledFloat4(b.Codes(1, 16, 4, 16)), Bitcast(bits, DType::kF32));
}

// The scales are halves of unsigned float8_e4m3, whose NaN counts as 0.
Value DecodeNvFloat4(Blocks b) {
  const Value code = b.Bytes(0, 4);
  const Value exponent = And(Right(code, 3), 15);
  const Value mantissa = And(code, 7);
  const Value units = Select(Eq(exponent, 0), mantissa * 2, Left(mantissa + 8, exponent));
  return ScaleRuns(DoubledFloat4(b.Codes(4, 32, 4, 8)),
                   Real(Select(Eq(code, 0x7F), 0, units)) * 0x1p-11);
}

struct Format {
  std::string_view name;
  int elements;
  int bytes;
  Value (*decode)(Blocks);
};

constexpr Format kFormats[] = {
    {"q1_0", 128, 18, [](Blocks b) { return ScaleRuns(b.Codes(2, 16, 1, 1) * 2 - 1, b.Half(0)); }},
    {"q2_0", 64, 18, [](Blocks b) { return ScaleRuns(b.Codes(2, 16, 2, 1) - 1, b.Half(0)); }},
    {"q4_0", 32, 18, [](Blocks b) { return ScaleRuns(b.Codes(2, 16, 4, 16) - 8, b.Half(0)); }},
    {"q4_1", 32, 20,
     [](Blocks b) { return ScaleRuns(b.Codes(4, 16, 4, 16), b.Half(0), b.Half(2)); }},
    {"q5_0", 32, 22, [](Blocks b) { return ScaleRuns(FiveBits(b, 2) - 16, b.Half(0)); }},
    {"q5_1", 32, 24, [](Blocks b) { return ScaleRuns(FiveBits(b, 4), b.Half(0), b.Half(2)); }},
    {"q8_0", 32, 34, [](Blocks b) { return ScaleRuns(b.SignedBytes(2, 32), b.Half(0)); }},
    {"q8_1", 32, 36, [](Blocks b) { return ScaleRuns(b.SignedBytes(4, 32), b.Half(0)); }},
    {"q2_k", 256, 84, DecodeQ2K},
    {"q3_k", 256, 110, DecodeQ3K},
    {"q4_k", 256, 144, [](Blocks b) { return ScaleBySixBits(b, b.Codes(16, 128, 4, 32)); }},
    {"q5_k", 256, 176, DecodeQ5K},
    {"q6_k", 256, 210, DecodeQ6K},
    {"q8_k", 256, 292, [](Blocks b) { return ScaleRuns(b.SignedBytes(4, 256), b.Float(0)); }},
    {"iq4_nl", 32, 18,
     [](Blocks b) { return ScaleRuns(NonLinear(b.Codes(2, 16, 4, 16)), b.Half(0)); }},
    {"iq4_xs", 256, 136, DecodeIq4Xs},
    {"tq1_0", 256, 54, DecodeTq1},
    {"tq2_0", 256, 66, [](Blocks b) { return ScaleRuns(b.Codes(0, 64, 2, 32) - 1, b.Half(64)); }},
    {"mxfp4", 32, 17, DecodeMxFloat4},
    {"nvfp4", 64, 36, DecodeNvFloat4},
};

constexpr std::string_view kFormatsWithCodebooks[] = {"iq1_s", "iq1_m",   "iq2_xxs", "iq2_xs",
                                                      "iq2_s", "iq3_xxs", "iq3_s"};

absl::StatusOr<Format> FindFormat(std::string_view identifier) {
  std::string_view name = identifier;
  const bool is_gguf = absl::ConsumePrefix(&name, "gguf:");
  CLUSTERJIT_REQUIRE(!is_gguf || std::ranges::count(kFormatsWithCodebooks, name) == 0, "format '",
                     identifier, "' is not supported: clusterjit lacks its codebook");
  const Format* format = std::ranges::find(kFormats, name, &Format::name);
  CLUSTERJIT_REQUIRE(is_gguf && format != std::end(kFormats), "unknown format '", identifier, "'");
  return *format;
}

absl::Status LowerDequantizePacked(OpContext& c) {
  const Value x = c.input(0);
  CLUSTERJIT_REQUIRE(x.dtype() == DType::kU8, "x must be uint8, not ", DTypeName(x.dtype()));
  ABSL_ASSIGN_OR_RETURN(const Format format, FindFormat(c.String("format", "")));
  ABSL_ASSIGN_OR_RETURN(const DType dtype, ElementType(c.Int("output_dtype", 1), "output_dtype"));
  CLUSTERJIT_REQUIRE(IsFloat(dtype), "cannot dequantise to ", DTypeName(dtype));
  const Shape shape = ToShape(c.Ints("shape"));
  ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), shape));
  CLUSTERJIT_REQUIRE(!shape.empty() && Mod(shape.back(), format.elements) == 0, "shape ",
                     ToString(shape), " must end in a multiple of ", format.elements);
  const Dim blocks = FloorDiv(Product(shape), format.elements);
  ABSL_RETURN_IF_ERROR(RequireShape(x, {blocks * format.bytes}, "x"));
  const Value y = format.decode(Blocks(Reshape(x, {blocks, format.bytes})));
  return c.Return(Convert(Reshape(y, shape), dtype));
}

}  // namespace
}  // namespace gguf

void AddBlockFormatOps(OpTable& table) {
  table.Add({.name = "DequantizePacked",
             .signatures = {{29, "x:uint8", "y:T", "format!:string output_dtype:int shape!:ints"}},
             .lower = gguf::LowerDequantizePacked,
             .flops = PerOutputElement(2)});
}

}  // namespace clusterjit
