#include "ir/prim.h"

#include <cstring>
#include <limits>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ir/half.h"

namespace clusterjit::prim {
namespace {

std::string ElementToString(const Tensor& tensor, int64_t i) {
  switch (tensor.dtype()) {
    case DType::kString:
      return absl::StrCat("\"", absl::CEscape(tensor.data<std::string>()[i]), "\"");
    case DType::kF64:
      return absl::StrFormat("%.17g", tensor.DoubleAt(i));
    case DType::kU64:
      return absl::StrCat(static_cast<uint64_t>(tensor.IntAt(i)));
    default:
      return IsFloat(tensor.dtype()) ? absl::StrFormat("%.9g", tensor.DoubleAt(i))
                                     : absl::StrCat(tensor.IntAt(i));
  }
}

std::string LiteralToString(const Tensor& literal) {
  constexpr int64_t kMaxShown = 16;
  std::vector<std::string> elements;
  for (int64_t i = 0; i < std::min(literal.size(), kMaxShown); ++i) {
    elements.push_back(ElementToString(literal, i));
  }
  if (literal.size() > kMaxShown) elements.emplace_back("...");
  return absl::StrCat("{", absl::StrJoin(elements, ", "), "}");
}

void AppendValue(std::string* text, Id id) { absl::StrAppend(text, "%", id); }

std::string InstructionToString(const Instruction& instruction) {
  const Op op = instruction.op;
  std::string text(OpName(op));
  if (!instruction.operands.empty()) {
    absl::StrAppend(&text, " ", absl::StrJoin(instruction.operands, ", ", AppendValue));
  }
  if (op == Op::kConstant) absl::StrAppend(&text, " ", LiteralToString(instruction.literal));
  if (op == Op::kParameter || instruction.number != 0) {
    absl::StrAppend(&text, " number=", instruction.number);
  }
  if (TraitsOf(op).has_reducer) {
    absl::StrAppend(&text, " reducer=", ReducerName(instruction.reducer));
  }
  const auto append_list = [&](const char* name, const auto& list) {
    if (!list.empty()) absl::StrAppend(&text, " ", name, "=[", absl::StrJoin(list, ","), "]");
  };
  append_list("axes", instruction.axes);
  append_list("rhs_axes", instruction.rhs_axes);
  append_list("window", instruction.window);
  append_list("strides", instruction.strides);
  append_list("dilations", instruction.dilations);
  append_list("dims", instruction.dims);
  if (op != Op::kLoopEnd) absl::StrAppend(&text, " : ", instruction.type.ToString());
  return text;
}

// The bits of the lowest or highest value of bool or an integer type.
uint64_t ExtremeBits(DType dtype, bool highest) {
  if (dtype == DType::kBool) return highest ? 1 : 0;
  if (IsUnsigned(dtype)) return highest ? ~uint64_t{0} : 0;
  const uint64_t sign = uint64_t{1} << (8 * ByteSize(dtype) - 1);
  return highest ? sign - 1 : sign;
}

uint64_t FloatBits(DType dtype, float value) {
  if (dtype == DType::kF64) return std::bit_cast<uint64_t>(double{value});
  if (dtype == DType::kF32) return std::bit_cast<uint32_t>(value);
  return dtype == DType::kF16 ? FloatToF16(value) : FloatToBF16(value);
}

}  // namespace

std::string Type::ToString() const {
  return absl::StrCat(DTypeName(dtype), clusterjit::ToString(shape));
}

std::string Program::ToString() const {
  std::string text;
  for (size_t id = 0; id < symbols.size(); ++id) {
    absl::StrAppend(&text, "s", id, " = ", symbols[id].is_element ? "element " : "extent ",
                    symbols[id].position, " of parameter ", symbols[id].parameter, "\n");
  }
  for (const Guard& guard : guards) absl::StrAppend(&text, "guard ", guard.ToString(), "\n");
  for (size_t id = 0; id < instructions.size(); ++id) {
    const Instruction& instruction = instructions[id];
    const bool is_weight =
        instruction.op == Op::kParameter && parameters[instruction.number].is_weight;
    absl::StrAppend(&text, "%", id, " = ", InstructionToString(instruction),
                    is_weight ? " weight\n" : "\n");
  }
  absl::StrAppend(&text, "return ", absl::StrJoin(results, ", ", AppendValue), "\n");
  return text;
}

void RemoveDeadInstructions(Program& program) {
  std::vector<Instruction>& instructions = program.instructions;
  const Id count = static_cast<Id>(instructions.size());
  std::vector<bool> live(count);
  for (Id result : program.results) live[result] = true;
  for (Id id = count - 1; id >= 0; --id) {
    if (!live[id]) continue;
    const Instruction& instruction = instructions[id];
    for (Id operand : instruction.operands) live[operand] = true;
    if (instruction.op == Op::kLoopEnd) {
      // States are matched to their next values by position, so a live loop keeps them all.
      const Id begin = instruction.operands[0];
      for (size_t i = 1; i < instruction.operands.size(); ++i) live[begin + i] = true;
    }
  }

  std::vector<Id> renumbered(count, -1);
  Id kept = 0;
  for (Id id = 0; id < count; ++id) {
    if (!live[id]) continue;
    for (Id& operand : instructions[id].operands) operand = renumbered[operand];
    if (kept != id) instructions[kept] = std::move(instructions[id]);
    renumbered[id] = kept++;
  }
  instructions.resize(kept);
  for (Id& result : program.results) result = renumbered[result];
}

Tensor ReducerIdentity(Reducer reducer, DType dtype) {
  uint64_t bits = 0;
  if (reducer == Reducer::kProduct) {
    bits = IsFloat(dtype) ? FloatBits(dtype, 1) : 1;
  } else if (reducer == Reducer::kMax || reducer == Reducer::kMin) {
    const bool highest = reducer == Reducer::kMin;
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    bits = IsFloat(dtype) ? FloatBits(dtype, highest ? kInfinity : -kInfinity)
                          : ExtremeBits(dtype, highest);
  }
  absl::StatusOr<Tensor> identity = Tensor::Allocate(dtype, {});
  CHECK_OK(identity);
  std::memcpy(identity->mutable_data(), &bits, ByteSize(dtype));
  return *std::move(identity);
}

}  // namespace clusterjit::prim
