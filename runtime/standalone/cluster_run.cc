// The part of GraphRun that finds a cluster's code for its arguments, and calls the core.

#include <algorithm>

#include "runtime/core/steps.h"
#include "runtime/standalone/graph_run.h"

namespace clusterjit::standalone {
namespace {

using Variant = ModelImage::Variant;

core::LinkedExecutable Link(const Variant& variant) {
  return {core::Image(&kModel), &variant.flat, kFunctions + variant.first_function};
}

bool Fits(const Variant::Parameter& parameter, const Value& value) {
  const auto agree = [](int64_t given, int64_t fixed) { return fixed < 0 || given == fixed; };
  const std::span elements = Read(parameter.elements);
  return value.dtype == parameter.dtype &&
         std::ranges::equal(value.shape(), Read(parameter.shape), agree) &&
         (elements.empty() || std::memcmp(value.data, elements.data(), elements.size()) == 0);
}

// Fills `symbols`, if the variant serves the node's arguments.
bool Serves(const Variant& variant, const ModelImage::Node& node, const Value* values,
            int64_t* symbols) {
  const auto argument = [&](int position) -> const Value& {
    return values[Read(node.inputs)[position].value];
  };
  for (const Variant::Parameter& parameter : Read(variant.parameters)) {
    if (!Fits(parameter, argument(parameter.position))) return false;
  }
  int64_t* next = symbols;
  for (const auto& [parameter, position, is_element] : Read(variant.flat.symbols))
    *next++ =
        is_element ? argument(parameter).IntAt(position) : argument(parameter).extents[position];
  return core::GuardsHold(Link(variant), symbols);
}

bool ReportNoCode(const ModelImage::Node& node, const Value* values, Message& message) {
  message.Append("the model rejects these shapes, or was not exported for them: %s has no code for",
                 ReadText(node.description));
  const char* separator = " ";
  for (const auto& [value, use, name] : Read(node.inputs)) {
    if (value == ModelImage::kNone) continue;
    message.Append("%s%s: ", std::exchange(separator, ", "), ReadText(name));
    AppendType(values[value].dtype, values[value].shape(), message);
  }
  return message.Fail(CLUSTERJIT_AOT_BAD_SHAPE, "%s", "");
}

bool Report(core::Failure failure, const ModelImage::Node& node, Message& message) {
  if (!failure) return true;
  if (failure.kind == core::Failure::Kind::kOutOfMemory) return message.OutOfMemory();
  const char* cluster = ReadText(node.description);
  if (failure.kind == core::Failure::Kind::kTooLarge) {
    return message.Fail(CLUSTERJIT_AOT_BAD_SHAPE,
                        "%s: its tensors are too large to address at these shapes", cluster);
  }
  const bool has_origin = failure.detail >= 0 && failure.detail < node.origins.size;
  return message.Fail(CLUSTERJIT_AOT_BAD_VALUE, "%s: an index is out of range",
                      has_origin ? ReadText(Read(node.origins)[failure.detail]) : cluster);
}

}  // namespace

bool GraphRun::PlaceResult(const Node& node, const Value* values, int position, int alias,
                           Value& result) {
  Node::Use use = Node::Use::kShared;
  const Value* argument = nullptr;
  if (alias >= 0 && Read(node.inputs)[alias].value != ModelImage::kNone) {
    argument = &values[Read(node.inputs)[alias].value];
    if (argument->bytes == result.bytes) use = Read(node.inputs)[alias].use;
  }
  if (const int output = Read(node.outputs)[position].model_output; output != ModelImage::kNone) {
    const void* expendable = use == Node::Use::kOnlyOfInput ? argument->data : nullptr;
    if ((result.data = caller_.Place(output, result.bytes, expendable)) != nullptr) return true;
  }
  if (use != Node::Use::kLast || !argument->block.has_one_holder())
    return result.Allocate(model_.values, result.bytes) || message_.OutOfMemory();
  result.block = argument->block;
  result.data = argument->data;
  return true;
}

bool GraphRun::RunCluster(const Node& node, const Value* values, std::span<Value> results,
                          bool is_skipped) {
  const std::span variants = Read(Read(model_.level->clusters)[node.cluster]);
  uint32_t most_symbols = 0;
  for (const Variant& variant : variants)
    most_symbols = std::max(most_symbols, variant.flat.symbols.size);
  auto* symbols = static_cast<int64_t*>(__builtin_alloca(most_symbols * sizeof(int64_t)));
  const auto variant = std::ranges::find_if(
      variants, [&](const Variant& candidate) { return Serves(candidate, node, values, symbols); });
  if (variant == variants.end()) return ReportNoCode(node, values, message_);

  core::Binding binding;
  if (!Report(core::Bind(Link(*variant), symbols, model_.pool->threads(), binding), node, message_))
    return false;
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [dtype, alias, shape, bytes] = binding.results[i];
    results[i].SetType(dtype, shape);
    results[i].bytes = bytes;
    if (!is_skipped && !PlaceResult(node, values, i, alias, results[i])) return false;
  }
  if (is_skipped) return true;

  core::Array<void*> constants, places;
  core::Array<core::Operands::Argument> arguments;
  if (!constants.Reset(variant->constants.size) || !places.Reset(results.size()) ||
      !arguments.Reset(node.inputs.size))
    return message_.OutOfMemory();
  std::ranges::transform(Read(variant->constants), constants.data(), [&](int64_t offset) {
    return offset < 0 ? nullptr : const_cast<std::byte*>(model_.weights + offset);
  });
  std::ranges::transform(results, places.data(), &Value::data);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (const int32_t value = Read(node.inputs)[i].value; value != ModelImage::kNone)
      arguments[i] = {values[value].data, values[value].bytes};
  }
  core::StepCaller caller(*model_.pool);
  return Report(core::Run(Link(*variant), binding, {constants, arguments, places},
                          model_.workspaces, model_.guard_pages, caller),
                node, message_);
}

}  // namespace clusterjit::standalone
