#ifndef CLUSTERJIT_RUNTIME_GENERATE_GENERATOR_H_
#define CLUSTERJIT_RUNTIME_GENERATE_GENERATOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/generate/decoder_folder.h"
#include "runtime/generate/sampler.h"
#include "runtime/session.h"

namespace clusterjit {

class Decoder;

// Generates tokens from a language model, for one sequence and one thread at a time.
class Generator {
 public:
  struct Request {
    std::vector<int64_t> prompt;
    std::optional<int64_t> max_new_tokens;  // Whatever it says, a full context ends the reply.
    std::optional<std::vector<int64_t>>
        stop;  // Tokens that end it, and are not given. By default the model's own.
    Sampling sampling;
  };

  static absl::StatusOr<std::unique_ptr<Generator>> Open(const std::string& folder,
                                                         SessionConfig config = {});
  // `session` is of the folder's model, best with the logits in its `last_position` option.
  static absl::StatusOr<std::unique_ptr<Generator>> Create(std::shared_ptr<const Session> session,
                                                           const DecoderFolder& folder);
  ~Generator();

  // Begins a new reply. What its prompt shares with the start of the last prompt and reply stays in
  // the cache.
  absl::Status Start(Request request);
  // The reply's next token, or null at its end. The first call processes the prompt. After a
  // failure, such as being stopped by `config`, it may be called again, or a new reply started.
  absl::StatusOr<std::optional<int64_t>> Next(const RunConfig& config = {});

  // How much of the latest prompt was in the cache.
  int64_t reused_tokens() const { return reused_tokens_; }

 private:
  Generator(std::unique_ptr<Decoder> decoder, const DecoderFolder& folder);

  const std::unique_ptr<Decoder> decoder_;
  const DecoderFolder folder_;
  std::vector<int64_t> tokens_;  // The prompt, and the reply so far.
  std::vector<int64_t> stop_;
  int64_t tokens_left_ = 0;
  int64_t reused_tokens_ = 0;
  Sampler sampler_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GENERATE_GENERATOR_H_
