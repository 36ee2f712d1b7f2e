#include "runtime/generate/generator.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "ir/status.h"
#include "runtime/generate/decoder.h"

namespace clusterjit {
namespace {

// A prompt goes through the model so many tokens at a time, which bounds its memory and repeats its
// shapes.
constexpr int64_t kPromptChunk = 128;

}  // namespace

Generator::Generator(std::unique_ptr<Decoder> decoder, const DecoderFolder& folder)
    : decoder_(std::move(decoder)), folder_(folder) {}

Generator::~Generator() = default;

absl::StatusOr<std::unique_ptr<Generator>> Generator::Open(const std::string& folder,
                                                           SessionConfig config) {
  ABSL_ASSIGN_OR_RETURN(const DecoderFolder decoder, ReadDecoderFolder(folder));
  config.options.last_position.push_back(decoder.logits);
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<const Session> session,
                        Session::FromFile(decoder.model, std::move(config)));
  return Create(std::move(session), decoder);
}

absl::StatusOr<std::unique_ptr<Generator>> Generator::Create(std::shared_ptr<const Session> session,
                                                             const DecoderFolder& folder) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Decoder> decoder,
                        Decoder::Create(std::move(session), folder));
  return absl::WrapUnique(new Generator(std::move(decoder), folder));
}

absl::Status Generator::Start(Request request) {
  const int64_t length = std::ssize(request.prompt);
  CLUSTERJIT_REQUIRE(length > 0, "the prompt has no tokens");
  CLUSTERJIT_REQUIRE(length <= folder_.context_length, "the prompt has ", length,
                     " tokens, past the model's context length of ", folder_.context_length);
  const int64_t vocabulary = decoder_->vocabulary() > 0 ? decoder_->vocabulary() : INT32_MAX;
  for (const int64_t token : request.prompt)
    CLUSTERJIT_REQUIRE(token >= 0 && token < vocabulary, "the prompt has the token ", token,
                       ", but the model's are from 0 to ", vocabulary - 1);
  CLUSTERJIT_REQUIRE(request.max_new_tokens.value_or(0) >= 0, "max_new_tokens cannot be negative");
  ABSL_RETURN_IF_ERROR(request.sampling.Validate());

  // The last token is always run, for its logits.
  const int64_t shared =
      std::ranges::mismatch(request.prompt, decoder_->tokens()).in1 - request.prompt.begin();
  ABSL_RETURN_IF_ERROR(decoder_->Truncate(std::min(shared, length - 1)));
  reused_tokens_ = std::ssize(decoder_->tokens());
  tokens_ = std::move(request.prompt);
  stop_ = std::move(request.stop).value_or(folder_.end_tokens);
  tokens_left_ =
      std::min(request.max_new_tokens.value_or(INT64_MAX), folder_.context_length - length);
  sampler_ = Sampler(request.sampling);
  return absl::OkStatus();
}

absl::StatusOr<std::optional<int64_t>> Generator::Next(const RunConfig& config) {
  if (tokens_left_ == 0) return std::nullopt;
  ABSL_RETURN_IF_ERROR(
      decoder_->Truncate(std::min(std::ssize(decoder_->tokens()), std::ssize(tokens_) - 1)));
  Tensor logits;
  while (decoder_->tokens().size() < tokens_.size()) {
    ABSL_ASSIGN_OR_RETURN(logits, decoder_->Append(absl::MakeConstSpan(tokens_).subspan(
                                                       decoder_->tokens().size(), kPromptChunk),
                                                   config));
    // A short run does not ask.
    if (decoder_->tokens().size() < tokens_.size() && config.should_stop && config.should_stop())
      return absl::CancelledError("the generation was stopped");
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t token,
                        sampler_.Draw(absl::MakeConstSpan(logits.data<float>(), logits.size())));
  if (std::ranges::count(stop_, token) > 0) {
    tokens_left_ = 0;
    return std::nullopt;
  }
  --tokens_left_;
  tokens_.push_back(token);
  return token;
}

}  // namespace clusterjit
