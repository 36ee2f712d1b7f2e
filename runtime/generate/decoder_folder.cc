#include "runtime/generate/decoder_folder.h"

#include <cmath>
#include <filesystem>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"
#include "ir/status.h"
#include "runtime/base/files.h"

namespace clusterjit {
namespace {

using Json = google::protobuf::Value;

constexpr const char* kModelFiles[] = {"model.onnx", "decoder_model_merged.onnx", "onnx/model.onnx",
                                       "onnx/decoder_model_merged.onnx"};

// A JSON file. A key is a path such as "model.decoder.filename".
class Config {
 public:
  static absl::StatusOr<Config> Read(const std::string& path) {
    ABSL_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
    Config config;
    config.path_ = path;
    const absl::Status parsed = google::protobuf::json::JsonStringToMessage(text, &config.root_);
    CLUSTERJIT_REQUIRE(parsed.ok() && config.root_.has_struct_value(), path,
                       " is no JSON object: ", parsed.message());
    return config;
  }

  // Null if it is missing, or null.
  const Json* Find(std::string_view key) const {
    const Json* value = &root_;
    for (const std::string_view part : absl::StrSplit(key, '.')) {
      const auto& fields = value->struct_value().fields();
      const auto found = fields.find(part);
      if (found == fields.end()) return nullptr;
      value = &found->second;
    }
    return value->has_null_value() ? nullptr : value;
  }

  // A whole number is a list of one.
  absl::StatusOr<std::vector<int64_t>> Numbers(std::string_view key) const {
    const Json* value = Find(key);
    if (value == nullptr) return std::vector<int64_t>();
    const auto& list = value->list_value().values();
    std::vector<int64_t> numbers;
    for (const Json& item :
         value->has_list_value() ? std::vector(list.begin(), list.end()) : std::vector{*value}) {
      const double number = item.number_value();
      CLUSTERJIT_REQUIRE(item.has_number_value() && number == std::floor(number) && number >= 0 &&
                             number <= INT32_MAX,
                         path_, ": ", key, " must be a whole number from 0 up");
      numbers.push_back(static_cast<int64_t>(number));
    }
    return numbers;
  }

  // That of the first of `keys` that has one, or 0.
  absl::StatusOr<int64_t> Number(std::initializer_list<std::string_view> keys) const {
    for (const std::string_view key : keys) {
      ABSL_ASSIGN_OR_RETURN(const std::vector<int64_t> numbers, Numbers(key));
      if (!numbers.empty()) return numbers[0];
    }
    return 0;
  }

  void ReadText(std::string_view key, std::string& text) const {
    if (const Json* value = Find(key); value != nullptr && value->has_string_value())
      text = value->string_value();
  }

  absl::Status Unsupported(std::string_view what) const {
    return absl::UnimplementedError(absl::StrCat(path_, " is not supported: ", what));
  }

 private:
  std::string path_;
  Json root_;
};

bool Exists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

absl::Status ReadGenaiConfig(const std::string& folder, DecoderFolder& decoder) {
  ABSL_ASSIGN_OR_RETURN(const Config config, Config::Read(folder + "/genai_config.json"));
  for (const char* part : {"encoder", "vision", "speech", "embedding", "decoder.pipeline"}) {
    if (config.Find(absl::StrCat("model.", part)) != nullptr)
      return config.Unsupported(
          absl::StrCat("it has a model.", part, ", where the generator takes one decoder"));
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t beams, config.Number({"search.num_beams"}));
  if (beams > 1) return config.Unsupported("it asks for beam search");
  std::string file = "model.onnx";
  config.ReadText("model.decoder.filename", file);
  decoder.model = absl::StrCat(folder, "/", file);
  ABSL_ASSIGN_OR_RETURN(decoder.context_length, config.Number({"model.context_length"}));
  ABSL_ASSIGN_OR_RETURN(decoder.end_tokens, config.Numbers("model.eos_token_id"));
  ABSL_ASSIGN_OR_RETURN(decoder.key_value_heads,
                        config.Number({"model.decoder.num_key_value_heads"}));
  ABSL_ASSIGN_OR_RETURN(decoder.head_size, config.Number({"model.decoder.head_size"}));
  for (const auto& [key, name] : {std::pair("inputs.input_ids", &decoder.input_ids),
                                  {"inputs.attention_mask", &decoder.attention_mask},
                                  {"inputs.position_ids", &decoder.position_ids},
                                  {"inputs.past_key_names", &decoder.past_key},
                                  {"inputs.past_value_names", &decoder.past_value},
                                  {"outputs.logits", &decoder.logits},
                                  {"outputs.present_key_names", &decoder.present_key},
                                  {"outputs.present_value_names", &decoder.present_value}}) {
    config.ReadText(absl::StrCat("model.decoder.", key), *name);
  }
  CLUSTERJIT_REQUIRE(decoder.context_length > 0, folder,
                     "/genai_config.json gives no model.context_length");
  return absl::OkStatus();
}

absl::Status ReadHuggingFaceConfig(const std::string& folder, DecoderFolder& decoder) {
  ABSL_ASSIGN_OR_RETURN(const Config config, Config::Read(folder + "/config.json"));
  if (const Json* flag = config.Find("is_encoder_decoder"); flag != nullptr && flag->bool_value())
    return config.Unsupported("it has an encoder, where the generator takes one decoder");
  for (const char* file : kModelFiles) {
    if (decoder.model.empty() && Exists(absl::StrCat(folder, "/", file)))
      decoder.model = absl::StrCat(folder, "/", file);
  }
  if (decoder.model.empty())
    return absl::NotFoundError(
        absl::StrCat(folder, " has none of ", absl::StrJoin(kModelFiles, ", ")));
  ABSL_ASSIGN_OR_RETURN(decoder.context_length,
                        config.Number({"max_position_embeddings", "n_positions", "n_ctx",
                                       "max_seq_len", "seq_length"}));
  CLUSTERJIT_REQUIRE(decoder.context_length > 0, folder,
                     "/config.json gives no max_position_embeddings");
  ABSL_ASSIGN_OR_RETURN(decoder.end_tokens, config.Numbers("eos_token_id"));
  ABSL_ASSIGN_OR_RETURN(const int64_t heads, config.Number({"num_attention_heads", "n_head"}));
  ABSL_ASSIGN_OR_RETURN(const int64_t width, config.Number({"hidden_size", "n_embd"}));
  ABSL_ASSIGN_OR_RETURN(decoder.key_value_heads,
                        config.Number({"num_key_value_heads", "num_attention_heads", "n_head"}));
  ABSL_ASSIGN_OR_RETURN(decoder.head_size, config.Number({"head_dim"}));
  if (decoder.head_size == 0 && heads > 0) decoder.head_size = width / heads;
  if (!Exists(folder + "/generation_config.json")) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const Config generation, Config::Read(folder + "/generation_config.json"));
  ABSL_ASSIGN_OR_RETURN(std::vector<int64_t> ends, generation.Numbers("eos_token_id"));
  if (!ends.empty()) decoder.end_tokens = std::move(ends);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DecoderFolder> ReadDecoderFolder(const std::string& folder) {
  DecoderFolder decoder;
  if (Exists(folder + "/genai_config.json")) {
    ABSL_RETURN_IF_ERROR(ReadGenaiConfig(folder, decoder));
  } else if (Exists(folder + "/config.json")) {
    ABSL_RETURN_IF_ERROR(ReadHuggingFaceConfig(folder, decoder));
  } else {
    return absl::NotFoundError(
        absl::StrCat(folder, " is no folder with a genai_config.json or a config.json"));
  }
  return decoder;
}

}  // namespace clusterjit
