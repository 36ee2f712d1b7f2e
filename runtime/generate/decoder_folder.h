#ifndef CLUSTERJIT_RUNTIME_GENERATE_DECODER_FOLDER_H_
#define CLUSTERJIT_RUNTIME_GENERATE_DECODER_FOLDER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace clusterjit {

// What the configuration files beside a decoder say.
struct DecoderFolder {
  std::string model;           // Its path.
  int64_t context_length = 0;  // The most tokens, prompt included.
  std::vector<int64_t> end_tokens;
  // Of the cache, for a model that leaves them open. 0 if they are not given.
  int64_t key_value_heads = 0;
  int64_t head_size = 0;

  std::string input_ids = "input_ids";
  std::string attention_mask = "attention_mask";
  std::string position_ids = "position_ids";
  std::string logits = "logits";
  // "%d" stands for the layer.
  std::string past_key = "past_key_values.%d.key";
  std::string past_value = "past_key_values.%d.value";
  std::string present_key = "present.%d.key";
  std::string present_value = "present.%d.value";
};

// Reads onnxruntime-genai's genai_config.json, or else Hugging Face's config.json and
// generation_config.json.
absl::StatusOr<DecoderFolder> ReadDecoderFolder(const std::string& folder);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GENERATE_DECODER_FOLDER_H_
