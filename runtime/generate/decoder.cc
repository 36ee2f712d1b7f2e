#include "runtime/generate/decoder.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <string>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "ir/status.h"

namespace clusterjit {
namespace {

// Each capacity of a cache in place has code of its own, so there are few.
constexpr int64_t kFirstCapacity = 2048;
constexpr int64_t kCapacityGrowth = 4;

// Its pages take memory only once they are written.
absl::StatusOr<Tensor> AllocateSparse(DType dtype, const Extents& shape) {
  ABSL_ASSIGN_OR_RETURN(const int64_t count, CountElements(shape));
  const size_t bytes = count * ByteSize(dtype);
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED)
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate a cache of ", bytes, " bytes"));
  madvise(data, bytes, MADV_NOHUGEPAGE);
  return Tensor::Borrow(dtype, shape, data, std::shared_ptr<void>(data, [bytes](void* memory) {
                          munmap(memory, bytes);
                        }));
}

template <typename Number>
Tensor TensorOf(const Extents& shape, const std::vector<int64_t>& numbers) {
  return Tensor::Of<Number>(shape, std::vector<Number>(numbers.begin(), numbers.end()));
}

absl::StatusOr<Tensor> TensorFor(const ValueSpec& input, const Extents& shape,
                                 const std::vector<int64_t>& numbers) {
  switch (input.type.dtype) {
    case DType::kI64:
      return TensorOf<int64_t>(shape, numbers);
    case DType::kI32:
      return TensorOf<int32_t>(shape, numbers);
    case DType::kF32:
      return TensorOf<float>(shape, numbers);
    case DType::kBool:
      return TensorOf<bool>(shape, numbers);
    default:
      return absl::UnimplementedError(absl::StrCat("the generator cannot feed '", input.name,
                                                   "' with ", DTypeName(input.type.dtype)));
  }
}

size_t RankOf(const ValueSpec& value) { return value.type.shape ? value.type.shape->size() : 0; }

}  // namespace

absl::StatusOr<std::unique_ptr<Decoder>> Decoder::Create(std::shared_ptr<const Session> session,
                                                         const DecoderFolder& folder) {
  auto decoder = absl::WrapUnique(new Decoder(std::move(session), folder.context_length));
  ABSL_RETURN_IF_ERROR(WithContext(folder.model, decoder->FindCaches(folder)));
  ABSL_RETURN_IF_ERROR(WithContext(folder.model, decoder->FindOtherInputs(folder)));
  return decoder;
}

absl::Status Decoder::FindCaches(const DecoderFolder& folder) {
  std::map<std::string_view, std::string_view> producers;
  bool has_branches = false;
  for (const NodeSpec& node : session_->nodes()) {
    has_branches |= node.op == "If";
    for (const std::string& output : node.outputs) producers[output] = node.op;
  }
  is_in_place_ = true;
  for (int i = 0;; ++i) {
    const auto name = [&](const std::string& of_key, const std::string& of_value) {
      return absl::StrReplaceAll(i % 2 == 0 ? of_key : of_value, {{"%d", absl::StrCat(i / 2)}});
    };
    const absl::StatusOr<int> input = session_->FindInput(name(folder.past_key, folder.past_value));
    if (!input.ok() || *input >= std::ssize(session_->inputs()) ||
        std::ranges::count(caches_, *input, &Cache::input) > 0)
      break;
    const std::string present = name(folder.present_key, folder.present_value);
    ABSL_ASSIGN_OR_RETURN(const int output, session_->FindOutput(present));
    const ValueSpec& past = session_->inputs()[*input];
    const auto extent = [&](int axis, int64_t given) {
      return (*past.type.shape)[axis].extent > 0 ? (*past.type.shape)[axis].extent : given;
    };
    if (RankOf(past) != 4 || extent(2, 0) != 0 || extent(1, folder.key_value_heads) == 0 ||
        extent(3, folder.head_size) == 0) {
      return absl::UnimplementedError(absl::StrCat(
          "'", past.name,
          "' is not declared as [batch, heads, positions, size], with any number of positions"));
    }
    ABSL_ASSIGN_OR_RETURN(
        Tensor empty, Tensor::Allocate(past.type.dtype, {1, extent(1, folder.key_value_heads), 0,
                                                         extent(3, folder.head_size)}));
    caches_.push_back({*input, output, std::move(empty)});
    is_in_place_ &= producers[present] == "GroupQueryAttention";
  }
  if (caches_.empty()) {
    return absl::UnimplementedError(
        absl::StrCat("it has no key-value cache: no input is named as '", folder.past_key, "'"));
  }
  // A branch may choose the rotary tables by the mask's length.
  pads_mask_ = is_in_place_ && !has_branches;
  return absl::OkStatus();
}

absl::Status Decoder::FindOtherInputs(const DecoderFolder& folder) {
  const std::map<std::string_view, int*> roles = {
      {folder.input_ids, &input_ids_},       {folder.attention_mask, &attention_mask_},
      {folder.position_ids, &position_ids_}, {"use_cache_branch", &use_cache_},
      {"logits_to_keep", &logits_to_keep_},  {"num_logits_to_keep", &logits_to_keep_}};
  for (int i = 0; i < std::ssize(session_->inputs()); ++i) {
    const std::string& name = session_->inputs()[i].name;
    if (const auto role = roles.find(name); role != roles.end()) {
      *role->second = i;
    } else if (std::ranges::count(caches_, i, &Cache::input) == 0) {
      return absl::UnimplementedError(
          absl::StrCat("the generator does not know how to feed '", name, "'"));
    }
  }
  if (input_ids_ < 0)
    return absl::UnimplementedError(absl::StrCat("it has no input '", folder.input_ids, "'"));
  ABSL_ASSIGN_OR_RETURN(logits_, session_->FindOutput(folder.logits));
  const ValueSpec& logits = session_->outputs()[logits_];
  if (RankOf(logits) > 0) vocabulary_ = std::max<int64_t>(logits.type.shape->back().extent, 0);
  return absl::OkStatus();
}

// Keeps as many of the tokens' rows as fit.
absl::Status Decoder::Resize(int64_t positions) {
  std::vector<Tensor> resized;
  for (const Cache& cache : caches_) {
    const Tensor& old = cache.tensor;
    Extents shape = old.shape();
    shape[2] = positions;
    ABSL_ASSIGN_OR_RETURN(resized.emplace_back(), is_in_place_
                                                      ? AllocateSparse(old.dtype(), shape)
                                                      : Tensor::Allocate(old.dtype(), shape));
    const int64_t row = shape[3] * ByteSize(old.dtype());
    for (int64_t head = 0; head < shape[1]; ++head) {
      std::copy_n(old.data<std::byte>() + head * old.shape()[2] * row,
                  std::min(positions, std::ssize(tokens_)) * row,
                  resized.back().mutable_data<std::byte>() + head * positions * row);
    }
  }
  for (size_t i = 0; i < caches_.size(); ++i) caches_[i].tensor = std::move(resized[i]);
  return absl::OkStatus();
}

absl::Status Decoder::Truncate(int64_t count) {
  if (count < std::ssize(tokens_) && !is_in_place_) ABSL_RETURN_IF_ERROR(Resize(count));
  tokens_.resize(count);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Datum>> Decoder::MakeInputs(absl::Span<const int64_t> tokens) const {
  const int64_t count = std::ssize(tokens);
  const int64_t total = std::ssize(tokens_) + count;
  std::vector<Datum> inputs(session_->inputs().size());
  const auto feed = [&](int position, const Extents& shape,
                        const std::vector<int64_t>& numbers) -> absl::Status {
    if (position < 0) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(inputs[position],
                          TensorFor(session_->inputs()[position], shape, numbers));
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(feed(input_ids_, {1, count}, {tokens.begin(), tokens.end()}));
  std::vector<int64_t> mask(pads_mask_ ? caches_[0].tensor.shape()[2] : total);
  std::fill_n(mask.begin(), total, 1);
  ABSL_RETURN_IF_ERROR(feed(attention_mask_, {1, std::ssize(mask)}, mask));
  std::vector<int64_t> positions(count);
  std::iota(positions.begin(), positions.end(), std::ssize(tokens_));
  ABSL_RETURN_IF_ERROR(feed(position_ids_, {1, count}, positions));
  for (const auto& [position, number] :
       {std::pair(use_cache_, tokens_.empty() ? 0 : 1), {logits_to_keep_, 1}}) {
    if (position >= 0)
      ABSL_RETURN_IF_ERROR(
          feed(position, Extents(RankOf(session_->inputs()[position]), 1), {number}));
  }
  for (const Cache& cache : caches_) inputs[cache.input] = cache.tensor;
  return inputs;
}

absl::StatusOr<Tensor> Decoder::Append(absl::Span<const int64_t> tokens, const RunConfig& config) {
  const int64_t total = std::ssize(tokens_) + std::ssize(tokens);
  if (is_in_place_ && total > caches_[0].tensor.shape()[2]) {
    int64_t capacity = kFirstCapacity;
    while (capacity < total) capacity *= kCapacityGrowth;
    ABSL_RETURN_IF_ERROR(Resize(std::min(capacity, context_length_)));
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<Datum> inputs, MakeInputs(tokens));
  std::vector<Tensor> places(is_in_place_ ? session_->outputs().size() : 0);
  for (const Cache& cache : caches_) {
    if (is_in_place_) places[cache.output] = cache.tensor;
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Datum> outputs,
                        session_->RunPositional(inputs, {.cancellation = config.cancellation,
                                                         .should_stop = config.should_stop,
                                                         .outputs = places}));
  const Tensor* logits = std::get_if<Tensor>(&outputs[logits_]);
  CLUSTERJIT_REQUIRE(
      logits != nullptr && logits->rank() > 0 && logits->size() > 0 && IsFloat(logits->dtype()),
      "the model's logits are no tensor of floats");
  for (const Cache& cache : caches_) {
    const Tensor* present = std::get_if<Tensor>(&outputs[cache.output]);
    Extents shape = cache.tensor.shape();
    shape[2] = std::max(shape[2], total);
    CLUSTERJIT_REQUIRE(
        present != nullptr && present->shape() == shape && present->dtype() == cache.tensor.dtype(),
        "'", session_->outputs()[cache.output].name, "' is not its past and the new tokens");
  }
  for (Cache& cache : caches_) {
    if (!is_in_place_) cache.tensor = std::get<Tensor>(std::move(outputs[cache.output]));
  }
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());

  const int64_t size = logits->shape().back();
  if (logits->dtype() == DType::kF32 && logits->size() == size) return *logits;
  std::vector<float> last(size);
  for (int64_t i = 0; i < size; ++i)
    last[i] = static_cast<float>(logits->DoubleAt(logits->size() - size + i));
  return Tensor::Of<float>({size}, last);
}

}  // namespace clusterjit
