#include "frontend/loading/model_formats.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "frontend/errors.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/text_format.h"
#include "onnx/defs/parser.h"
#include "onnx/onnx_pb.h"

namespace clusterjit {
namespace {

using std::string_view_literals::operator""sv;

constexpr size_t kSniffedBytes = 4096;
constexpr size_t kMaxQuotedBytes = 300;
constexpr int kMaxNesting = 100;  // As protobuf's binary parser has it.

constexpr std::string_view kPyTorch =
    "a PyTorch checkpoint, not an ONNX model: export the model with torch.onnx.export";

// A kind of file that has `magic` at `offset`, and `hint` near its start.
struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view hint;
  std::string_view description;
};

constexpr Signature kForeignFiles[] = {
    {0, "version https://git-lfs", "",
     "a Git LFS pointer, not the model itself: fetch that with 'git lfs pull'"},
    {0, "PK\3\4", ".pkl", kPyTorch},
    {0, "PK\3\4", "/data/", kPyTorch},
    {0, "PK\3\4", ".npy", "a NumPy archive, not an ONNX model"},
    {0, "PK\3\4", "", "a zip archive, not an ONNX model"},
    {0, "\x80", "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", kPyTorch},
    {0, "\x80\x02", "", "a Python pickle, not an ONNX model"},
    {0, "\x80\x03", "", "a Python pickle, not an ONNX model"},
    {0, "\x80\x04", "", "a Python pickle, not an ONNX model"},
    {0, "\x80\x05", "", "a Python pickle, not an ONNX model"},
    {0, "\x93NUMPY", "", "a NumPy array, not an ONNX model"},
    {0, "\x89HDF", "", "an HDF5 file, such as Keras saves, not an ONNX model"},
    {0, "GGUF", "", "a GGUF file, not an ONNX model"},
    {0, "\x1f\x8b", "", "compressed with gzip: unpack it first"},
    {0, "\x28\xb5\x2f\xfd", "", "compressed with zstd: unpack it first"},
    {0, "\xff\xfe", "", "UTF-16 text: save it as UTF-8"},
    {4, "TFL3", "", "a TensorFlow Lite model, not an ONNX model"},
    {4, "ORTM", "", "in ONNX Runtime's own format: use the .onnx file that it was made from"},
    {257, "ustar\0"sv, "", "a tar archive: unpack it first"},
    {257, "ustar  \0"sv, "", "a tar archive: unpack it first"},
};

absl::Status RefuseForeignFile(std::string_view head) {
  // Its first bytes are a length, and so may look like anything.
  if (head.size() > 4 && head.substr(4).starts_with("\0\0\0\0{\""sv)) {
    return InvalidModel("it is a safetensors file, which holds weights but no graph");
  }
  // The tag of ir_version, after which any name may pass for a signature.
  if (head.starts_with('\x08')) return absl::OkStatus();
  for (const auto& [offset, magic, hint, description] : kForeignFiles) {
    if (head.size() > offset && head.substr(offset).starts_with(magic) &&
        absl::StrContains(head, hint)) {
      return InvalidModel("it is ", description);
    }
  }
  return absl::OkStatus();
}

// A binary model has control characters among its first tags and lengths.
bool IsText(std::string_view head) {
  return std::ranges::none_of(
      head, [](unsigned char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); });
}

std::string_view SkipComments(std::string_view text) {
  while ((text = absl::StripLeadingAsciiWhitespace(text)).starts_with('#')) {
    text.remove_prefix(std::min(text.find('\n'), text.size()));
  }
  return text;
}

// Removes the identifier that `text` starts with, and the space after it.
std::string_view TakeWord(std::string_view& text) {
  const auto end = std::ranges::find_if(
      text, [](unsigned char c) { return !absl::ascii_isalnum(c) && c != '_'; });
  const std::string_view word(text.begin(), end);
  text = SkipComments(text.substr(word.size()));
  return word;
}

// One short line, since a parser may quote a whole line of weights.
std::string Abridged(std::string_view message) {
  std::string line = absl::StrReplaceAll(message.substr(0, kMaxQuotedBytes), {{"\n", " "}});
  return message.size() > kMaxQuotedBytes ? line + "..." : line;
}

absl::Status DescribeMarkup(std::string_view text) {
  const std::string head = absl::AsciiStrToLower(text.substr(0, kSniffedBytes));
  const bool is_html = std::ranges::any_of(
      std::initializer_list<std::string_view>{"<!doctype html", "<html", "<head", "<body"},
      [&](std::string_view tag) { return absl::StrContains(head, tag); });
  return InvalidModel("it is ", is_html ? "an HTML page" : "an XML document",
                      ", not an ONNX model: a download may have failed");
}

absl::Status ParseJson(std::string_view text, onnx::ModelProto& proto) {
  const absl::Status status = google::protobuf::json::JsonStringToMessage(text, &proto);
  if (status.ok()) return status;
  return InvalidModel("it is JSON, but not an ONNX model: ", Abridged(status.message()));
}

absl::Status ParseTextProto(std::string_view text, onnx::ModelProto& proto) {
  struct FirstError : google::protobuf::io::ErrorCollector {
    void RecordError(int line, int column, std::string_view message) override {
      if (text.empty()) text = absl::StrCat("line ", line + 1, ": ", Abridged(message));
    }
    std::string text;
  } error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(kMaxNesting);
  if (parser.ParseFromString(text, &proto)) return absl::OkStatus();
  return InvalidModel("it is not a valid model in protobuf's text format: ", error.text);
}

// ONNX's parser recurses without a limit.
bool NestsTooDeeply(std::string_view text) {
  int depth = 0;
  for (size_t i = 0; i < text.size() && depth <= kMaxNesting; ++i) {
    if (text[i] == '#') {
      i = std::min(text.find('\n', i), text.size());
    } else if (text[i] == '"') {
      while (++i < text.size() && text[i] != '"') i += text[i] == '\\';
    } else if (absl::StrContains("([{", text[i])) {
      ++depth;
    } else if (absl::StrContains(")]}", text[i])) {
      depth = std::max(depth - 1, 0);
    }
  }
  return depth > kMaxNesting;
}

absl::Status ParseOnnxSyntax(std::string_view text, onnx::ModelProto& proto) {
  const auto invalid = [](std::string_view cause) {
    return InvalidModel("it is not a valid model in ONNX's text syntax: ", Abridged(cause));
  };
  if (NestsTooDeeply(text)) return invalid("its brackets nest too deeply");
  try {
    const auto status = onnx::OnnxParser::Parse(proto, std::string(text).c_str());
    return status.IsOK() ? absl::OkStatus() : invalid(status.ErrorMessage());
  } catch (const std::logic_error&) {  // From std::stoll and its kin.
    return invalid("a number is malformed or out of range");
  } catch (const std::runtime_error& error) {
    return invalid(error.what());
  }
}

absl::Status ParseText(std::string_view text, onnx::ModelProto& proto) {
  if (text.size() > std::numeric_limits<int>::max()) {
    return InvalidModel("it is text of more than 2 GiB: save it as a binary file");
  }
  std::string_view rest = SkipComments(text);
  if (rest.starts_with('{')) return ParseJson(text, proto);
  if (absl::ConsumePrefix(&rest, "<")) {
    rest = SkipComments(rest);
    const bool is_header = !TakeWord(rest).empty() && rest.starts_with(':');
    return is_header ? ParseOnnxSyntax(text, proto) : DescribeMarkup(text);
  }
  if (onnx::ModelProto::descriptor()->FindFieldByName(TakeWord(rest)) != nullptr) {
    return ParseTextProto(text, proto);
  }
  return InvalidModel("it is text, not an ONNX model: it starts with '",
                      Abridged(text.substr(0, std::min<size_t>(text.find('\n'), 60))), "'");
}

}  // namespace

absl::StatusOr<SharedBytes> AsBinaryModel(const SharedBytes& bytes) {
  if (bytes.view.empty()) return InvalidModel("it is empty");
  const std::string_view head = bytes.view.substr(0, kSniffedBytes);
  ABSL_RETURN_IF_ERROR(RefuseForeignFile(head));
  if (!IsText(head)) return bytes;

  onnx::ModelProto proto;
  ABSL_RETURN_IF_ERROR(ParseText(absl::StripPrefix(bytes.view, "\xef\xbb\xbf"), proto));
  const auto binary = std::make_shared<std::string>();
  if (!proto.SerializeToString(binary.get())) {
    return InvalidModel("it is over 2 GiB in binary form: save it with external data");
  }
  return SharedBytes{*binary, binary};
}

}  // namespace clusterjit
