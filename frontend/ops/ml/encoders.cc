// The ops of ai.onnx.ml that look up categories, or convert between tensors and maps.

#include <algorithm>
#include <array>
#include <numeric>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "frontend/ops/families.h"
#include "frontend/ops/ml/model.h"
#include "frontend/ops/shared/choice.h"
#include "frontend/ops/shared/key_index.h"

namespace clusterjit {
namespace {

// Replaces keys by values.
struct Translation {
  KeyIndex keys;
  Tensor values;  // One for each key, then the default.
};

absl::StatusOr<Tensor> DefaultValue(const NodeView& c, DType dtype) {
  if (c.Has("default_tensor")) return ListAttribute(c, {"default_tensor"});
  if (dtype == DType::kString)
    return Tensor::Of<std::string>({1}, {c.String("default_string", "_Unused")});
  if (dtype == DType::kI64) return Tensor::Of<int64_t>({1}, {c.Int("default_int64", -1)});
  return TensorFromDoubles(dtype, {1}, [&] {
    return IsFloat(dtype) ? c.Float("default_float", -0.0F)
                          : static_cast<double>(c.Int("default_int64", -1));
  });
}

// The keys and values of a LabelEncoder or CategoryMapper. The older ops translate in whichever
// direction their input asks for.
std::pair<Tensor, Tensor> ReadPairs(const NodeView& c, DType input) {
  if (c.node().op == "LabelEncoder" && c.opset() >= 2) {
    return {
        ListAttribute(c, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"}),
        ListAttribute(c, {"values_tensor", "values_strings", "values_int64s", "values_floats"})};
  }
  const Tensor strings = ListAttribute(c, {"cats_strings", "classes_strings"});
  Extents numbers(strings.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  numbers = c.Ints("cats_int64s", numbers);
  const Tensor integers = Tensor::Of({std::ssize(numbers)}, numbers);
  return input == DType::kString ? std::pair(strings, integers) : std::pair(integers, strings);
}

absl::StatusOr<std::unique_ptr<Translation>> ReadTranslation(const EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, c.TensorInput(0));
  const auto [keys, values] = ReadPairs(c, x.dtype());
  CLUSTERJIT_REQUIRE(values.present() && values.size() == keys.size(), "each key needs one value");
  ABSL_ASSIGN_OR_RETURN(const Tensor fallback, DefaultValue(c, values.dtype()));
  CLUSTERJIT_REQUIRE(fallback.size() == 1, "default_tensor must have one element");
  auto translation = std::make_unique<Translation>();
  ABSL_ASSIGN_OR_RETURN(translation->keys, KeyIndex::Of(keys));
  ABSL_ASSIGN_OR_RETURN(translation->values, ConcatTensors({values, fallback}, 0));
  return translation;
}

absl::Status RunTranslation(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, c.TensorInput(0));
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Translation> translation,
                        NodeState(c, ReadTranslation));
  ABSL_ASSIGN_OR_RETURN(Extents positions, translation->keys.Find(x));
  std::ranges::replace(positions, -1, translation->keys.size());
  ABSL_ASSIGN_OR_RETURN(const Tensor result, TakePositions(translation->values, 0, positions));
  return SetTensorOutput(c, 0, result.Reshaped(x.shape()));
}

absl::StatusOr<std::unique_ptr<KeyIndex>> ReadVocabulary(const NodeView& c) {
  ABSL_ASSIGN_OR_RETURN(KeyIndex index,
                        KeyIndex::Of(ListAttribute(c, {"cats_strings", "cats_int64s",
                                                       "string_vocabulary", "int64_vocabulary"})));
  return std::make_unique<KeyIndex>(std::move(index));
}

absl::Status RunOneHotEncoder(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, c.TensorInput(0));
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<KeyIndex> categories, NodeState(c, ReadVocabulary));
  ABSL_ASSIGN_OR_RETURN(const Extents positions, categories->Find(x));
  Extents shape = x.shape();
  shape.push_back(categories->size());
  ABSL_ASSIGN_OR_RETURN(Tensor result, ZeroTensor(DType::kF32, shape));
  for (int64_t i = 0; i < x.size(); ++i) {
    CLUSTERJIT_REQUIRE(positions[i] >= 0 || c.Int("zeros", 1) != 0, "element ", i,
                       " is of an unknown category");
    if (positions[i] >= 0) result.mutable_data<float>()[i * shape.back() + positions[i]] = 1;
  }
  return SetTensorOutput(c, 0, result);
}

ValueTypes OneHotType(const Node& node, const ValueTypes& in) {
  ValueType type = TensorTypeLike(DType::kF32, in[0]);
  if (type.shape)
    type.shape->push_back({ListAttribute(NodeView(node), {"cats_strings", "cats_int64s"}).size()});
  return {type};
}

absl::StatusOr<Map> MapInput(const EagerContext& c) {
  const Map* map = std::get_if<Map>(&c.input(0));
  CLUSTERJIT_REQUIRE(map != nullptr && map->keys.size() == map->values.size(),
                     "the input must be a map");
  return *map;
}

absl::Status RunDictVectorizer(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Map map, MapInput(c));
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<KeyIndex> vocabulary, NodeState(c, ReadVocabulary));
  ABSL_ASSIGN_OR_RETURN(const Extents positions, vocabulary->Find(map.keys));
  ABSL_ASSIGN_OR_RETURN(Tensor result, ZeroTensor(map.values.dtype(), {1, vocabulary->size()}));
  for (int64_t i = 0; i < map.keys.size(); ++i) {
    if (positions[i] >= 0) CopyElements(map.values, i, result, positions[i], 1);
  }
  return SetTensorOutput(c, 0, result);
}

absl::StatusOr<DType> CastMapType(const NodeView& c) {
  ABSL_ASSIGN_OR_RETURN(const int choice, FindChoice("cast_to", c.String("cast_to", "TO_FLOAT"),
                                                     {"TO_FLOAT", "TO_INT64", "TO_STRING"}));
  return std::array{DType::kF32, DType::kI64, DType::kString}[choice];
}

// Converts element `i` of `values`, strings or floats, into element `at` of `result`.
absl::Status CastElement(const Tensor& values, int64_t i, Tensor& result, int64_t at) {
  if (values.dtype() == result.dtype()) {
    CopyElements(values, i, result, at, 1);
  } else if (values.dtype() == DType::kString) {
    const std::string& text = values.data<std::string>()[i];
    CLUSTERJIT_REQUIRE(result.dtype() == DType::kF32
                           ? absl::SimpleAtof(text, result.mutable_data<float>() + at)
                           : absl::SimpleAtoi(text, result.mutable_data<int64_t>() + at),
                       "'", text, "' is not a number");
  } else if (result.dtype() == DType::kString) {
    result.mutable_data<std::string>()[at] = absl::StrFormat("%f", values.DoubleAt(i));
  } else if (result.dtype() == DType::kF32) {
    result.mutable_data<float>()[at] = static_cast<float>(values.DoubleAt(i));
  } else {
    result.mutable_data<int64_t>()[at] = values.IntAt(i);
  }
  return absl::OkStatus();
}

absl::Status RunCastMap(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Map map, MapInput(c));
  CLUSTERJIT_REQUIRE(IsInteger(map.keys.dtype()), "the keys must be integers");
  ABSL_ASSIGN_OR_RETURN(const DType dtype, CastMapType(c));
  const std::string form = c.String("map_form", "DENSE");
  ABSL_RETURN_IF_ERROR(CheckChoice("map_form", form, {"DENSE", "SPARSE"}));
  const bool by_key = form == "SPARSE";
  const int64_t width = by_key ? c.Int("max_map", 1) : map.keys.size();
  ABSL_ASSIGN_OR_RETURN(Tensor result, ZeroTensor(dtype, {1, width}));
  if (dtype == DType::kString) std::fill_n(result.mutable_data<std::string>(), width, "0.f");
  Extents order(map.keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return map.keys.IntAt(i); });
  for (int64_t rank = 0; rank < std::ssize(order); ++rank) {
    const int64_t at = by_key ? map.keys.IntAt(order[rank]) : rank;
    CLUSTERJIT_REQUIRE(at >= 0 && at < width, "key ", at, " is outside [0, ", width, ")");
    ABSL_RETURN_IF_ERROR(CastElement(map.values, order[rank], result, at));
  }
  return SetTensorOutput(c, 0, result);
}

absl::Status RunZipMap(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, c.TensorInput(0));
  const Tensor labels = ml::ClassLabels(c);
  CLUSTERJIT_REQUIRE(
      labels.present() && (x.rank() == 1 || x.rank() == 2) && x.shape().back() == labels.size(),
      x.TypeString(), " does not have a column for each of the ", labels.size(), " labels");
  std::vector<Datum> maps;
  maps.reserve(x.size() / labels.size());
  for (int64_t first = 0; first < x.size(); first += labels.size()) {
    ABSL_ASSIGN_OR_RETURN(Tensor values, Tensor::Allocate(x.dtype(), labels.shape()));
    CopyElements(x, first, values, 0, labels.size());
    maps.emplace_back(Map{labels, std::move(values)});
  }
  c.SetOutput(0, MakeSequence(std::move(maps)));
  return absl::OkStatus();
}

}  // namespace

void AddEncoderOps(OpTable& table) {
  using ml::kDomain;
  for (const char* name : {"LabelEncoder", "CategoryMapper"}) {
    table.Add({.name = name,
               .domain = kDomain,
               .eager = RunTranslation,
               .eager_types = [](const Node& node, const ValueTypes& in) -> ValueTypes {
                 return {
                     TensorTypeLike(ReadPairs(NodeView(node), in[0].dtype).second.dtype(), in[0])};
               }});
  }
  table.Add({.name = "OneHotEncoder",
             .domain = kDomain,
             .eager = RunOneHotEncoder,
             .eager_types = OneHotType});
  table.Add({.name = "DictVectorizer",
             .domain = kDomain,
             .eager = RunDictVectorizer,
             .eager_types = [](const Node&, const ValueTypes& in) -> ValueTypes {
               return {TensorType(in[0].dtype, {1, -1})};
             }});
  table.Add({.name = "CastMap",
             .domain = kDomain,
             .eager = RunCastMap,
             .eager_types = [](const Node& node, const ValueTypes&) -> ValueTypes {
               return {TensorType(CastMapType(NodeView(node)).value_or(DType::kUnknown), {1, -1})};
             }});
  table.Add({.name = "ZipMap",
             .domain = kDomain,
             .eager = RunZipMap,
             .eager_types = [](const Node& node, const ValueTypes&) -> ValueTypes {
               return {{.kind = ValueType::Kind::kSequence,
                        .dtype = DType::kF32,
                        .key_dtype = ml::ClassLabels(NodeView(node)).dtype()}};
             }});
}

}  // namespace clusterjit
