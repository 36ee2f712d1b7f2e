#include "frontend/signatures.h"

#include <atomic>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace clusterjit {
namespace {

using NameAndType = std::pair<std::string_view, std::string_view>;

std::vector<NameAndType> EntriesOf(std::string_view list) {
  std::vector<NameAndType> entries;
  for (const std::string_view entry : absl::StrSplit(list, ' ', absl::SkipEmpty())) {
    entries.push_back(absl::StrSplit(entry, ':'));
    CHECK(!entries.back().second.empty()) << entry;
  }
  return entries;
}

// As libonnx spells it, such as "tensor(float)".
std::string TensorTypeName(DType dtype) {
  return "tensor(" +
         absl::AsciiStrToLower(onnx::TensorProto::DataType_Name(static_cast<int>(dtype))) + ")";
}

onnx::OpSchema BuildSchema(const OpSignature& signature) {
  onnx::OpSchema schema;
  std::set<std::string> variables;
  for (const bool is_input : {true, false}) {
    int position = 0;
    for (auto [name, word] : EntriesOf(is_input ? signature.inputs : signature.outputs)) {
      const auto option = absl::ConsumeSuffix(&name, "?")   ? onnx::OpSchema::Optional
                          : absl::ConsumeSuffix(&name, "*") ? onnx::OpSchema::Variadic
                                                            : onnx::OpSchema::Single;
      const std::optional<DType> dtype = DTypeFromName(word);
      const std::string type = dtype ? TensorTypeName(*dtype) : *variables.emplace(word).first;
      onnx::OpSchema::FormalParameter formal(std::string(name), "", type, option);
      if (is_input) {
        schema.Input(position++, std::move(formal));
      } else {
        schema.Output(position++, std::move(formal));
      }
    }
  }
  // The op checks its inputs' types itself. Two are enough to leave an output's open.
  for (const std::string& variable : variables) {
    schema.TypeConstraint(variable, {TensorTypeName(DType::kF32), TensorTypeName(DType::kI32)}, "");
  }
  for (auto [name, word] : EntriesOf(signature.attributes)) {
    const bool is_required = absl::ConsumeSuffix(&name, "!");
    onnx::AttributeProto::AttributeType type;
    CHECK(onnx::AttributeProto::AttributeType_Parse(absl::AsciiStrToUpper(word), &type)) << word;
    schema.Attr(std::string(name), "", type, is_required);
  }
  schema.Finalize();
  return schema;
}

struct KnownSchema {
  OpSignature signature;
  onnx::OpSchema schema;
  KnownSchema* next;
};

}  // namespace

const onnx::OpSchema& SchemaOf(const OpSignature& signature) {
  // A list that only grows needs no lock, which a fork could leave held.
  static std::atomic<KnownSchema*> first = nullptr;
  for (const KnownSchema* known = first; known != nullptr; known = known->next) {
    if (known->signature == signature) return known->schema;
  }
  auto* added = new KnownSchema{signature, BuildSchema(signature), first};
  while (!first.compare_exchange_weak(added->next, added)) {
  }
  return added->schema;
}

}  // namespace clusterjit
