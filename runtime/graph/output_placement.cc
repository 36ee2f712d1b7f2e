#include "runtime/graph/output_placement.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "runtime/graph/feeds.h"

namespace clusterjit {
namespace {

bool Overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& t) { return reinterpret_cast<uintptr_t>(t.data()); };
  return std::max(start(a), start(b)) < std::min(start(a) + a.bytes(), start(b) + b.bytes());
}

bool OverlapsPartOf(const Tensor& tensor, const Datum& value) {
  if (const auto* other = std::get_if<Tensor>(&value)) return Overlap(tensor, *other);
  if (const auto* map = std::get_if<Map>(&value)) {
    return Overlap(tensor, map->keys) || Overlap(tensor, map->values);
  }
  const auto* sequence = std::get_if<std::shared_ptr<const Sequence>>(&value);
  return sequence != nullptr && *sequence &&
         std::ranges::any_of((*sequence)->elements,
                             [&](const Datum& element) { return OverlapsPartOf(tensor, element); });
}

}  // namespace

absl::StatusOr<Tensor> OutputPlacement::Place(const Graph& graph, ValueId value, DType dtype,
                                              const Extents& shape, const Datum* expendable) {
  if (&graph != &graph_) return Tensor();
  const auto output = std::ranges::find(graph_.outputs, value);
  if (output == graph_.outputs.end()) return Tensor();
  ABSL_ASSIGN_OR_RETURN(
      Tensor destination,
      Destination(static_cast<int>(output - graph_.outputs.begin()), dtype, shape));
  // Later nodes may read both the input and this value.
  const Tensor* input = expendable != nullptr ? std::get_if<Tensor>(expendable) : nullptr;
  const bool takes_over = input != nullptr && input->data() == destination.data() &&
                          input->bytes() == destination.bytes();
  if (OverlapsAnInput(destination, takes_over ? expendable : nullptr) || !IsAligned(destination))
    return Tensor();
  return destination;
}

absl::Status OutputPlacement::Finish(absl::Span<Datum> outputs) {
  const int count = static_cast<int>(outputs.size());
  std::vector<Tensor> destinations(count);
  bool overwrites_input = false;
  for (int i = 0; i < count; ++i) {
    const Tensor* tensor = std::get_if<Tensor>(&outputs[i]);
    if (tensor != nullptr && tensor->dtype() != DType::kString) {
      ABSL_ASSIGN_OR_RETURN(destinations[i], Destination(i, tensor->dtype(), tensor->shape()));
      overwrites_input |= OverlapsAnInput(destinations[i]);
    } else if (i < std::ssize(config_.outputs) && config_.outputs[i].present()) {
      return Refuse(i, "cannot be written to a buffer, since it is not a tensor of numbers");
    }
  }
  const auto is_in_place = [&](int i) {
    return destinations[i].present() &&
           destinations[i].data() == std::get<Tensor>(outputs[i]).data();
  };
  // An output may be a view of an input that a copy is about to overwrite.
  for (int i = 0; i < count; ++i) {
    if (destinations[i].present() && (!overwrites_input || is_in_place(i))) continue;
    ABSL_RETURN_IF_ERROR(MakeUnshared(outputs[i]));
  }
  for (int i = 0; i < count; ++i) {
    Tensor& destination = destinations[i];
    if (!destination.present()) continue;
    if (!is_in_place(i) && destination.bytes() > 0) {
      std::memcpy(destination.mutable_data(), std::get<Tensor>(outputs[i]).data(),
                  destination.bytes());
    }
    outputs[i] = std::move(destination);
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> OutputPlacement::Destination(int position, DType dtype,
                                                    const Extents& shape) {
  std::optional<Tensor>& known = destinations_[position];
  if (known) return *known;
  Tensor destination;
  if (position < std::ssize(config_.outputs) && config_.outputs[position].present()) {
    destination = config_.outputs[position];
    if (destination.dtype() != dtype || destination.shape() != shape) {
      return Refuse(position,
                    absl::StrCat("is ", Tensor::Borrow(dtype, shape, nullptr).TypeString(),
                                 ", but its buffer is ", destination.TypeString()));
    }
  } else if (config_.allocate_output) {
    ABSL_ASSIGN_OR_RETURN(const void* data, config_.allocate_output(position, dtype, shape));
    if (data != nullptr) destination = Tensor::Borrow(dtype, shape, data);
  }
  for (const std::optional<Tensor>& other : destinations_) {
    if (other && Overlap(*other, destination)) {
      return Refuse(position, "has a buffer that overlaps another output's");
    }
  }
  known = destination;
  return destination;
}

bool OutputPlacement::OverlapsAnInput(const Tensor& tensor, const Datum* except) const {
  return std::ranges::any_of(inputs_, [&](const Datum* input) {
    return input != nullptr && input != except && OverlapsPartOf(tensor, *input);
  });
}

absl::Status OutputPlacement::Refuse(int position, std::string_view why) const {
  return absl::InvalidArgumentError(
      absl::StrCat("output '", graph_.values[graph_.outputs[position]].name, "' ", why));
}

}  // namespace clusterjit
