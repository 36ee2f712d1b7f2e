// Eager kernels on UTF-8 text.

#include <algorithm>
#include <array>
#include <climits>
#include <clocale>
#include <cwchar>
#include <cwctype>
#include <unordered_set>

#include "absl/container/inlined_vector.h"
#include "absl/strings/ascii.h"
#include "frontend/ops/families.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/eager_tensors.h"
#include "re2/re2.h"

namespace clusterjit {
namespace {

using Strings = std::vector<std::string>;

// Unicode's simple case mapping, whatever the process's locale. Invalid bytes are kept.
std::string ChangeCase(const std::string& text, bool upper) {
  static const locale_t kUnicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (kUnicode == nullptr || std::ranges::all_of(text, absl::ascii_isascii)) {
    return upper ? absl::AsciiStrToUpper(text) : absl::AsciiStrToLower(text);
  }
  const locale_t previous = uselocale(kUnicode);
  std::string result;
  for (size_t i = 0; i < text.size();) {
    std::mbstate_t state{};
    wchar_t letter = 0;
    const size_t length = std::mbrtowc(&letter, &text[i], text.size() - i, &state);
    if (length == 0 || length > MB_LEN_MAX) {
      result += text[i++];
      continue;
    }
    const auto changed =
        static_cast<wchar_t>(upper ? std::towupper(letter) : std::towlower(letter));
    std::array<char, MB_LEN_MAX> bytes{};
    const size_t written = std::wcrtomb(bytes.data(), changed, &state);
    if (written <= bytes.size()) result.append(bytes.data(), written);
    i += length;
  }
  uselocale(previous);
  return result;
}

struct StopWords {
  bool ignores_case = false;
  std::unordered_set<std::string> words;

  std::string Key(const std::string& word) const {
    return ignores_case ? ChangeCase(word, false) : word;
  }
};

absl::StatusOr<std::unique_ptr<StopWords>> ReadStopWords(const NodeView& c) {
  auto stops = std::make_unique<StopWords>();
  stops->ignores_case = c.Int("is_case_sensitive", 0) == 0;
  for (const std::string& word : c.Strings("stopwords")) stops->words.insert(stops->Key(word));
  return stops;
}

absl::Status RunStringNormalizer(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, ExpectStrings(c.input(0), "the input"));
  CLUSTERJIT_REQUIRE(x.rank() == 1 || (x.rank() == 2 && x.shape()[0] == 1),
                     "the input must be [C] or [1,C], not ", x.TypeString());
  const std::string action = c.String("case_change_action", "NONE");
  CLUSTERJIT_REQUIRE(action == "NONE" || action == "LOWER" || action == "UPPER",
                     "unknown case_change_action '", action, "'");
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<StopWords> stops, NodeState(c, ReadStopWords));
  Strings kept;
  for (const std::string& word : absl::MakeSpan(x.data<std::string>(), x.size())) {
    if (stops->words.contains(stops->Key(word))) continue;
    kept.push_back(action == "NONE" ? word : ChangeCase(word, action == "UPPER"));
  }
  if (kept.empty()) kept.emplace_back();
  Extents shape = x.shape();
  shape.back() = std::ssize(kept);
  return SetTensorOutput(c, 0, Tensor::Of(shape, kept));
}

// The element of `x` that broadcasting puts at `offset` in a tensor of `shape`.
const std::string& BroadcastElement(const Tensor& x, const Extents& shape, int64_t offset) {
  int64_t source = 0;
  int64_t stride = 1;
  for (int back = 1; back <= x.rank(); ++back) {
    const int64_t extent = x.shape()[x.rank() - back];
    source += offset % extent * stride;
    offset /= shape[shape.size() - back];
    stride *= extent;
  }
  return x.data<std::string>()[source];
}

absl::Status RunStringConcat(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor a, ExpectStrings(c.input(0), "the first input"));
  ABSL_ASSIGN_OR_RETURN(const Tensor b, ExpectStrings(c.input(1), "the second input"));
  Extents shape = (a.rank() >= b.rank() ? a : b).shape();
  for (int back = 1; back <= std::min(a.rank(), b.rank()); ++back) {
    const int64_t left = a.shape()[a.rank() - back];
    const int64_t right = b.shape()[b.rank() - back];
    CLUSTERJIT_REQUIRE(left == right || left == 1 || right == 1, "cannot broadcast ",
                       a.TypeString(), " with ", b.TypeString());
    shape[shape.size() - back] = left == 1 ? right : left;
  }
  ABSL_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(DType::kString, shape));
  for (int64_t i = 0; i < result.size(); ++i) {
    result.mutable_data<std::string>()[i] =
        BroadcastElement(a, shape, i) + BroadcastElement(b, shape, i);
  }
  return SetTensorOutput(c, 0, result);
}

using Pieces = absl::InlinedVector<std::string_view, 4>;

// An empty delimiter splits at runs of white space, and drops those at the ends.
Pieces Split(std::string_view text, const std::string& delimiter, int limit) {
  Pieces pieces;
  if (!delimiter.empty()) {
    for (size_t at = 0;
         std::ssize(pieces) < limit && (at = text.find(delimiter)) != std::string_view::npos;) {
      pieces.push_back(text.substr(0, at));
      text.remove_prefix(at + delimiter.size());
    }
    pieces.push_back(text);
    return pieces;
  }
  for (text = absl::StripAsciiWhitespace(text); !text.empty();) {
    const size_t length = std::ssize(pieces) == limit
                              ? text.size()
                              : std::ranges::find_if(text, absl::ascii_isspace) - text.begin();
    pieces.emplace_back(text.substr(0, length));
    text = absl::StripLeadingAsciiWhitespace(text.substr(length));
  }
  return pieces;
}

absl::Status RunStringSplit(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, ExpectStrings(c.input(0), "the input"));
  const std::string delimiter = c.String("delimiter", "");
  const int64_t requested = c.Int("maxsplit", -1);
  const int limit = requested < 0 || requested > INT_MAX ? INT_MAX : static_cast<int>(requested);
  std::vector<Pieces> rows;
  rows.reserve(x.size());
  Extents counts;
  for (const std::string& text : absl::MakeSpan(x.data<std::string>(), x.size())) {
    counts.push_back(std::ssize(rows.emplace_back(Split(text, delimiter, limit))));
  }
  Extents shape = x.shape();
  shape.push_back(counts.empty() ? 0 : std::ranges::max(counts));
  ABSL_ASSIGN_OR_RETURN(Tensor pieces, Tensor::Allocate(DType::kString, shape));
  for (int64_t i = 0; i < x.size(); ++i) {
    std::ranges::copy(rows[i], pieces.mutable_data<std::string>() + i * shape.back());
  }
  c.SetOutput(1, Tensor::Of(x.shape(), counts));
  return SetTensorOutput(c, 0, pieces);
}

absl::StatusOr<std::unique_ptr<RE2>> CompilePattern(const NodeView& c) {
  auto pattern = std::make_unique<RE2>(c.String("pattern", ""), RE2::Quiet);
  CLUSTERJIT_REQUIRE(pattern->ok(), "the pattern is invalid: ", pattern->error());
  return pattern;
}

absl::Status RunRegexFullMatch(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, ExpectStrings(c.input(0), "the input"));
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<RE2> pattern, NodeState(c, CompilePattern));
  ABSL_ASSIGN_OR_RETURN(Tensor matches, Tensor::Allocate(DType::kBool, x.shape()));
  for (int64_t i = 0; i < x.size(); ++i) {
    matches.mutable_data<bool>()[i] = RE2::FullMatch(x.data<std::string>()[i], *pattern);
  }
  return SetTensorOutput(c, 0, matches);
}

}  // namespace

void AddStringOps(OpTable& table) {
  table.Add({.name = "StringNormalizer",
             .eager = RunStringNormalizer,
             .eager_types = [](const Node&, const ValueTypes& in) -> ValueTypes {
               return {TensorTypeOfRank(DType::kString, in[0])};
             }});
  table.Add({.name = "StringConcat",
             .eager = RunStringConcat,
             .eager_types = [](const Node&, const ValueTypes&) -> ValueTypes {
               return {TensorType(DType::kString)};
             }});
  table.Add({.name = "StringSplit",
             .eager = RunStringSplit,
             .eager_types = [](const Node&, const ValueTypes& in) -> ValueTypes {
               return {TensorType(DType::kString), TensorTypeLike(DType::kI64, in[0])};
             }});
  table.Add({.name = "RegexFullMatch",
             .eager = RunRegexFullMatch,
             .eager_types = [](const Node&, const ValueTypes& in) -> ValueTypes {
               return {TensorTypeLike(DType::kBool, in[0])};
             }});
}

}  // namespace clusterjit
