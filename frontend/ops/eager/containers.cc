// Sequences and optionals.

#include <algorithm>

#include "frontend/ops/eager/bodies.h"
#include "frontend/ops/families.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/eager_tensors.h"

namespace clusterjit {
namespace {

using Elements = std::vector<Datum>;

// Null if `datum` is no sequence.
const Elements* ElementsOf(const Datum& datum) {
  const auto* sequence = std::get_if<std::shared_ptr<const Sequence>>(&datum);
  return sequence == nullptr ? nullptr : &(*sequence)->elements;
}

absl::StatusOr<const Elements*> FirstSequence(const EagerContext& c) {
  const Elements* elements = ElementsOf(c.input(0));
  CLUSTERJIT_REQUIRE(elements != nullptr, "the first input must be a sequence");
  return elements;
}

// The elements of the first input, a sequence: a copy, unless nothing else can see them again.
Elements TakeElements(const EagerContext& c) {
  const auto& sequence = std::get<std::shared_ptr<const Sequence>>(c.input(0));
  if (!c.IsLastUse(0) || sequence.use_count() > 1) return sequence->elements;
  return std::move(std::const_pointer_cast<Sequence>(sequence)->elements);
}

// Input `i` as a position no later than `last` in a sequence of `length`. It defaults to `last`.
absl::StatusOr<int64_t> ReadPosition(const EagerContext& c, int i, int64_t length, int64_t last) {
  int64_t position = last;
  if (HasInput(c, i)) {
    ABSL_ASSIGN_OR_RETURN(const Tensor given, ExpectOneNumber(c.input(i), "the position"));
    position = given.IntAt(0);
  }
  CLUSTERJIT_REQUIRE(position >= -length && position <= last, "position ", position,
                     " is out of range for a sequence of ", length);
  return position < 0 ? position + length : position;
}

absl::Status Insert(Elements& elements, int64_t position, const Datum& element) {
  ABSL_ASSIGN_OR_RETURN(const Tensor tensor, ExpectTensor(element, "each element"));
  const Tensor* first = elements.empty() ? &tensor : std::get_if<Tensor>(elements.data());
  CLUSTERJIT_REQUIRE(first != nullptr && first->dtype() == tensor.dtype(), tensor.TypeString(),
                     " differs in type from the sequence's other elements");
  elements.insert(elements.begin() + position, tensor);
  return absl::OkStatus();
}

absl::Status Return(EagerContext& c, Datum result) {
  c.SetOutput(0, std::move(result));
  return absl::OkStatus();
}

absl::Status RunSequenceConstruct(EagerContext& c) {
  Elements elements;
  for (int i = 0; i < c.num_inputs(); ++i) ABSL_RETURN_IF_ERROR(Insert(elements, i, c.input(i)));
  return Return(c, MakeSequence(std::move(elements)));
}

absl::Status RunSequenceLength(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Elements* elements, FirstSequence(c));
  return Return(c, Tensor::Of<int64_t>({}, {std::ssize(*elements)}));
}

absl::Status RunSequenceAt(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Elements* elements, FirstSequence(c));
  const int64_t length = std::ssize(*elements);
  ABSL_ASSIGN_OR_RETURN(const int64_t position, ReadPosition(c, 1, length, length - 1));
  return Return(c, (*elements)[position]);
}

absl::Status RunSequenceInsert(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Elements* elements, FirstSequence(c));
  const int64_t length = std::ssize(*elements);
  ABSL_ASSIGN_OR_RETURN(const int64_t position, ReadPosition(c, 2, length, length));
  Elements result = TakeElements(c);
  ABSL_RETURN_IF_ERROR(Insert(result, position, c.input(1)));
  return Return(c, MakeSequence(std::move(result)));
}

absl::Status RunSequenceErase(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Elements* elements, FirstSequence(c));
  const int64_t length = std::ssize(*elements);
  ABSL_ASSIGN_OR_RETURN(const int64_t position, ReadPosition(c, 1, length, length - 1));
  Elements result = TakeElements(c);
  result.erase(result.begin() + position);
  return Return(c, MakeSequence(std::move(result)));
}

absl::StatusOr<Extents> PieceSizes(const Tensor& split, int64_t extent) {
  CLUSTERJIT_REQUIRE(split.rank() <= 1, "'split' must be a scalar or a vector");
  Extents sizes;
  int64_t left = extent;
  if (split.rank() == 0) {
    CLUSTERJIT_REQUIRE(split.IntAt(0) > 0, "'split' must be positive");
    for (; left > 0; left -= sizes.back()) sizes.push_back(std::min(left, split.IntAt(0)));
    return sizes;
  }
  for (int64_t i = 0; i < split.size() && left >= 0; ++i) {
    sizes.push_back(split.IntAt(i));
    left = sizes.back() < 0 ? -1 : left - sizes.back();
  }
  CLUSTERJIT_REQUIRE(left == 0, "'split' must hold sizes that add up to ", extent);
  return sizes;
}

absl::Status RunSplitToSequence(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, c.TensorInput(0));
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(c.Int("axis", 0), x.rank()));
  Tensor split = Tensor::Of<int64_t>({}, {1});
  if (HasInput(c, 1)) {
    ABSL_ASSIGN_OR_RETURN(split, ExpectNumbers(c.input(1), "'split'"));
  }
  ABSL_ASSIGN_OR_RETURN(const Extents sizes, PieceSizes(split, x.shape()[axis]));
  const bool drops_axis = !HasInput(c, 1) && c.Int("keepdims", 1) == 0;
  Elements pieces;
  int64_t start = 0;
  for (int64_t size : sizes) {
    ABSL_ASSIGN_OR_RETURN(
        Tensor piece, drops_axis ? TensorAt(x, axis, start) : SliceTensor(x, axis, start, size));
    pieces.emplace_back(std::move(piece));
    start += size;
  }
  return Return(c, MakeSequence(std::move(pieces)));
}

absl::Status RunConcatFromSequence(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Elements* elements, FirstSequence(c));
  CLUSTERJIT_REQUIRE(!elements->empty(), "the sequence is empty");
  std::vector<Tensor> parts;
  for (const Datum& element : *elements) {
    ABSL_ASSIGN_OR_RETURN(parts.emplace_back(), ExpectTensor(element, "each element"));
  }
  const int64_t axis = c.Int("axis", 0);
  return SetTensorOutput(
      c, 0, c.Int("new_axis", 0) != 0 ? StackTensors(parts, axis) : ConcatTensors(parts, axis));
}

absl::Status RunSequenceMap(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Elements* first, FirstSequence(c));
  for (int i = 1; i < c.num_inputs(); ++i) {
    const Elements* other = ElementsOf(c.input(i));
    CLUSTERJIT_REQUIRE(other == nullptr || other->size() == first->size(), "input ", i, " has ",
                       other->size(), " elements, but the first has ", first->size());
  }
  std::vector<Elements> outputs(c.num_outputs());
  for (size_t position = 0; position < first->size(); ++position) {
    Elements arguments;
    for (int i = 0; i < c.num_inputs(); ++i) {
      const Elements* sequence = ElementsOf(c.input(i));
      arguments.push_back(sequence == nullptr ? c.input(i) : (*sequence)[position]);
    }
    ABSL_ASSIGN_OR_RETURN(Elements results,
                          RunBody(c, "body", std::move(arguments), c.num_outputs()));
    for (int i = 0; i < c.num_outputs(); ++i) outputs[i].push_back(std::move(results[i]));
  }
  for (int i = 0; i < c.num_outputs(); ++i) c.SetOutput(i, MakeSequence(std::move(outputs[i])));
  return absl::OkStatus();
}

ValueType SequenceType(DType dtype) { return {.kind = ValueType::Kind::kSequence, .dtype = dtype}; }

ValueTypes SequenceOfFirst(const Node&, const ValueTypes& in) {
  return {SequenceType(in[0].dtype)};
}

ValueTypes TensorOfFirst(const Node&, const ValueTypes& in) { return {TensorType(in[0].dtype)}; }

ValueTypes MappedTypes(const Node& node, const ValueTypes&) {
  ValueTypes types;
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    types.push_back(SequenceType(BodyOutputType(node, "body", i).dtype));
  }
  return types;
}

ValueTypes OptionalOf(const Node& node, const ValueTypes& in) {
  ValueType type = in.empty() ? ValueType() : in[0];
  if (const auto found = node.attributes.find("type"); found != node.attributes.end()) {
    if (const auto* declared = std::get_if<ValueType>(&found->second)) type = *declared;
  }
  type.is_optional = true;
  return {type};
}

void AddOptionalOps(OpTable& table) {
  table.Add(
      {.name = "Optional",
       .eager = [](EagerContext& c) { return Return(c, HasInput(c, 0) ? c.input(0) : Datum()); },
       .eager_types = OptionalOf});
  table.Add(
      {.name = "OptionalHasElement",
       .eager = [](EagerContext& c) { return Return(c, Tensor::Of<bool>({}, {HasInput(c, 0)})); },
       .eager_types = [](const Node&, const ValueTypes&) -> ValueTypes {
         return {TensorType(DType::kBool, {})};
       }});
  table.Add({.name = "OptionalGetElement",
             .eager = [](EagerContext& c) -> absl::Status {
               CLUSTERJIT_REQUIRE(HasInput(c, 0), "the optional is empty");
               return Return(c, c.input(0));
             },
             .eager_types =
                 [](const Node&, ValueTypes types) {
                   types[0].is_optional = false;
                   return types;
                 }});
}

}  // namespace

void AddContainerOps(OpTable& table) {
  table.Add({.name = "SequenceEmpty",
             .eager = [](EagerContext& c) { return Return(c, MakeSequence({})); },
             .eager_types = [](const Node& node, const ValueTypes&) -> ValueTypes {
               return {SequenceType(
                   DTypeFromOnnx(NodeView(node).Int("dtype", 1)).value_or(DType::kUnknown))};
             }});
  table.Add(
      {.name = "SequenceConstruct", .eager = RunSequenceConstruct, .eager_types = SequenceOfFirst});
  table.Add({.name = "SequenceLength",
             .eager = RunSequenceLength,
             .eager_types = [](const Node&, const ValueTypes&) -> ValueTypes {
               return {TensorType(DType::kI64, {})};
             }});
  table.Add({.name = "SequenceAt", .eager = RunSequenceAt, .eager_types = TensorOfFirst});
  table.Add({.name = "SequenceInsert", .eager = RunSequenceInsert, .eager_types = SequenceOfFirst});
  table.Add({.name = "SequenceErase", .eager = RunSequenceErase, .eager_types = SequenceOfFirst});
  table.Add(
      {.name = "SplitToSequence", .eager = RunSplitToSequence, .eager_types = SequenceOfFirst});
  table.Add(
      {.name = "ConcatFromSequence", .eager = RunConcatFromSequence, .eager_types = TensorOfFirst});
  table.Add({.name = "SequenceMap", .eager = RunSequenceMap, .eager_types = MappedTypes});
  AddOptionalOps(table);
}

}  // namespace clusterjit
