#ifndef CLUSTERJIT_RUNTIME_GENERATE_DECODER_H_
#define CLUSTERJIT_RUNTIME_GENERATE_DECODER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/generate/decoder_folder.h"
#include "runtime/session.h"

namespace clusterjit {

// A decoder's session and its key-value cache, for one sequence.
//
// If GroupQueryAttention keeps the cache, it has room for more tokens than it holds, and changes in
// place. The mask is padded to match, so that one step has the shapes of the last. Otherwise each
// run's present is the next one's past.
class Decoder {
 public:
  // Fails if the session's inputs and outputs are not those of a decoder.
  static absl::StatusOr<std::unique_ptr<Decoder>> Create(std::shared_ptr<const Session> session,
                                                         const DecoderFolder& folder);

  // The tokens that the cache holds.
  const std::vector<int64_t>& tokens() const { return tokens_; }
  // 0 if the model does not declare it.
  int64_t vocabulary() const { return vocabulary_; }

  // Keeps only the first `count`.
  absl::Status Truncate(int64_t count);
  // Adds them to the cache, and returns the float32 logits of the token after them. A failure adds
  // none.
  absl::StatusOr<Tensor> Append(absl::Span<const int64_t> tokens, const RunConfig& config);

 private:
  // The keys or the values of one layer.
  struct Cache {
    int input, output;
    Tensor tensor;  // [1, heads, positions, size].
  };

  Decoder(std::shared_ptr<const Session> session, int64_t context_length)
      : session_(std::move(session)), context_length_(context_length) {}

  absl::Status FindCaches(const DecoderFolder& folder);
  absl::Status FindOtherInputs(const DecoderFolder& folder);
  absl::Status Resize(int64_t positions);
  absl::StatusOr<std::vector<Datum>> MakeInputs(absl::Span<const int64_t> tokens) const;

  const std::shared_ptr<const Session> session_;
  const int64_t context_length_;
  int64_t vocabulary_ = 0;
  // Positions among the session's inputs, or -1.
  int input_ids_ = -1, attention_mask_ = -1, position_ids_ = -1, use_cache_ = -1,
      logits_to_keep_ = -1;
  int logits_ = -1;
  std::vector<Cache> caches_;
  bool is_in_place_ = false;
  bool pads_mask_ = false;
  std::vector<int64_t> tokens_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GENERATE_DECODER_H_
