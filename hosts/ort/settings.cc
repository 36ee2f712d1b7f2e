#include "hosts/ort/settings.h"

#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "ir/status.h"
#include "runtime/partition.h"

namespace clusterjit::ort {
namespace {

absl::Status Set(std::string_view name, const std::string& value, Settings& settings) {
  if (name == "session_tag") {
    settings.session_tag = value;
    return absl::OkStatus();
  }
  if (name != "claim_all") return settings.options.Set(name, value);
  if (absl::SimpleAtob(value, &settings.claim_all)) return absl::OkStatus();
  return BlameOption(name, absl::InvalidArgumentError(absl::StrCat(
                               "option 'claim_all' must be true or false, not '", value, "'")));
}

}  // namespace

absl::StatusOr<Settings> ReadSettings(const OrtSessionOptions* session_options) {
  // ONNX Runtime files a provider's options among the session's, under this prefix.
  const std::string prefix = absl::StrCat("ep.", absl::AsciiStrToLower(kProviderName), ".");
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session_options, &entries));
  Settings settings;
  ABSL_ASSIGN_OR_RETURN(settings.options, Options::FromEnvironment());
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key == "ep.context_enable" && value == "1") {
      return absl::InvalidArgumentError(
          "the provider writes no EPContext models; compiled code is kept in cache_dir");
    }
    if (key == "session.set_denormal_as_zero" && value == "1")
      settings.options.flush_denormals = true;
    if (std::string_view name = key; absl::ConsumePrefix(&name, prefix)) {
      ABSL_RETURN_IF_ERROR(Set(name, value, settings));
    }
  }
  // ONNX Runtime only logs the errors of clustering, so a misspelt op must be found now.
  ABSL_RETURN_IF_ERROR(PartitionGraph({}, {.options = settings.options}).status());
  return settings;
}

}  // namespace clusterjit::ort
