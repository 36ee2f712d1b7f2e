#include "runtime/standalone/caller_memory.h"

#include <algorithm>
#include <cinttypes>
#include <cstdlib>

namespace clusterjit::standalone {
namespace {

bool Overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes) {
  const uintptr_t distance = reinterpret_cast<uintptr_t>(b) - reinterpret_cast<uintptr_t>(a);
  return a != nullptr && b != nullptr && a_bytes > 0 && b_bytes > 0 &&
         (distance < a_bytes || -distance < b_bytes);
}

bool Mismatch(clusterjit_aot_status status, const ModelImage::Port& port, const Value& value,
              Message& message) {
  message.Append("input '%s' is ", ReadText(port.name));
  AppendType(value.dtype, value.shape(), message);
  message.Append(", but the model takes %s", ReadText(Read(kModel.type_names)[port.dtype]));
  for (int axis = 0; axis < port.rank; ++axis) {
    const char* name = ReadText(Read(port.dim_names)[axis]);
    message.Append(axis == 0 ? "[" : ",");
    if (const int64_t extent = Read(port.shape)[axis]; extent >= 0) {
      message.Append("%" PRId64, extent);
    } else {
      message.Append("%s", *name != 0 ? name : "?");
    }
  }
  return message.Fail(status, "%s", port.rank > 0 ? "]" : port.rank == 0 ? "[]" : "");
}

bool TakeInput(const ModelImage::Port& port, const clusterjit_aot_tensor& tensor, Value& value,
               Message& message) {
  const char* name = ReadText(port.name);
  if (tensor.rank < 0 || tensor.rank > ModelImage::kMaxRank)
    return message.Fail(CLUSTERJIT_AOT_BAD_SHAPE, "input '%s' has rank %d", name, tensor.rank);
  value.SetType(tensor.type, {tensor.shape, static_cast<size_t>(tensor.rank)});
  if (tensor.type != port.dtype) return Mismatch(CLUSTERJIT_AOT_BAD_TYPE, port, value, message);
  const auto agree = [](int64_t given, int64_t declared) {
    return declared < 0 || given == declared;
  };
  if (std::ranges::any_of(value.shape(), [](int64_t extent) { return extent < 0; }) ||
      (port.rank >= 0 && !std::ranges::equal(value.shape(), Read(port.shape), agree)))
    return Mismatch(CLUSTERJIT_AOT_BAD_SHAPE, port, value, message);
  value.bytes = std::ranges::count(value.shape(), 0) > 0 ? 0 : port.element_bytes;
  for (const int64_t extent : value.shape()) {
    if (__builtin_mul_overflow(value.bytes, extent, &value.bytes))
      return message.Fail(CLUSTERJIT_AOT_BAD_SHAPE, "input '%s' is too large to address", name);
  }
  value.data = tensor.data;
  if (value.bytes > 0 && tensor.data == nullptr)
    return message.Fail(CLUSTERJIT_AOT_BAD_ARGUMENT, "input '%s' has no data", name);
  return tensor.bytes >= static_cast<size_t>(value.bytes) ||
         message.Fail(CLUSTERJIT_AOT_BAD_SHAPE,
                      "input '%s' has %zu bytes, but its shape needs %" PRId64, name, tensor.bytes,
                      value.bytes);
}

const char* OutputName(size_t position) { return ReadText(Read(kModel.outputs)[position].name); }

}  // namespace

CallerMemory::~CallerMemory() {
  for (const Destination& destination : destinations_) std::free(destination.allocated);
}

bool CallerMemory::Take(core::Array<Value>& values, Message& message) {
  if (inputs_.size() != kModel.inputs.size || outputs_.size() != kModel.outputs.size) {
    return message.Fail(CLUSTERJIT_AOT_BAD_ARGUMENT,
                        "the model has %u inputs and %u outputs, not %zu and %zu",
                        kModel.inputs.size, kModel.outputs.size, inputs_.size(), outputs_.size());
  }
  if (!values.Reset(inputs_.size()) || !destinations_.Reset(outputs_.size()))
    return message.OutOfMemory();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!TakeInput(Read(kModel.inputs)[i], inputs_[i], values[i], message)) return false;
  }
  return wants_only_shapes_ || CheckOverlaps(values, message);
}

bool CallerMemory::CheckOverlaps(std::span<const Value> inputs, Message& message) {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const clusterjit_aot_tensor& output = outputs_[i];
    for (const Value& input : inputs)
      destinations_[i].overlapped_inputs +=
          Overlap(output.data, output.bytes, input.data, input.bytes);
    for (size_t j = 0; j < i; ++j) {
      if (!Overlap(output.data, output.bytes, outputs_[j].data, outputs_[j].bytes)) continue;
      return message.Fail(CLUSTERJIT_AOT_BAD_ARGUMENT, "outputs '%s' and '%s' overlap",
                          OutputName(j), OutputName(i));
    }
  }
  return true;
}

void* CallerMemory::Place(int output, int64_t bytes, const void* expendable) {
  if (wants_only_shapes_) return nullptr;
  const clusterjit_aot_tensor& tensor = outputs_[output];
  Destination& destination = destinations_[output];
  if (tensor.data == nullptr)
    return destination.allocated = std::malloc(std::max<int64_t>(bytes, 1));
  const bool is_free = destination.overlapped_inputs == (tensor.data == expendable ? 1 : 0);
  return is_free && tensor.bytes >= static_cast<size_t>(bytes) ? tensor.data : nullptr;
}

bool CallerMemory::Deliver(std::span<Value> values, core::WorkspacePool& pool, Message& message) {
  for (size_t i = 0; i < values.size(); ++i) {
    outputs_[i].type = values[i].dtype;
    outputs_[i].rank = values[i].rank;
    std::ranges::copy(values[i].shape(), outputs_[i].shape);
    if (wants_only_shapes_) outputs_[i].bytes = values[i].bytes;
  }
  if (wants_only_shapes_) return true;
  const bool writes_inputs = std::ranges::any_of(
      destinations_, [](const Destination& place) { return place.overlapped_inputs > 0; });
  for (size_t i = 0; i < values.size(); ++i) {
    Value& value = values[i];
    if (outputs_[i].data == nullptr) {
      if (destinations_[i].allocated == nullptr && Place(i, value.bytes, nullptr) == nullptr)
        return message.OutOfMemory();
    } else if (outputs_[i].bytes < static_cast<size_t>(value.bytes)) {
      return message.Fail(CLUSTERJIT_AOT_BUFFER_TOO_SMALL,
                          "output '%s' needs %" PRId64 " bytes, but has %zu", OutputName(i),
                          value.bytes, outputs_[i].bytes);
    }
    // It may be an input, which another output is about to replace.
    if (!writes_inputs || value.block || value.data == outputs_[i].data ||
        value.data == destinations_[i].allocated)
      continue;
    const auto* source = static_cast<const std::byte*>(value.data);
    if (!value.Allocate(pool, value.bytes)) return message.OutOfMemory();
    std::copy_n(source, value.bytes, value.block.data());
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (outputs_[i].data == nullptr) {
      outputs_[i].data = std::exchange(destinations_[i].allocated, nullptr);
      outputs_[i].bytes = values[i].bytes;
    }
    if (outputs_[i].data != values[i].data && values[i].bytes > 0)
      std::memcpy(outputs_[i].data, values[i].data, values[i].bytes);
  }
  return true;
}

}  // namespace clusterjit::standalone
