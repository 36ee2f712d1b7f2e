// Tokenizer, which cuts UTF-8 text into characters, at separators, or into a pattern's matches.

#include <algorithm>
#include <memory>

#include "frontend/ops/converted/families.h"
#include "frontend/ops/shared/eager_tensors.h"
#include "re2/re2.h"

namespace clusterjit {
namespace {

using Tokens = std::vector<std::string_view>;

bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

// Past the end of `text` for `at` at its end.
size_t NextCharacter(std::string_view text, size_t at) {
  do {
    ++at;
  } while (at < text.size() && !StartsCharacter(text[at]));
  return at;
}

class Tokenizer {
 public:
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Read(const NodeView& node) {
    auto tokenizer = std::make_unique<Tokenizer>();
    tokenizer->shortest_ = node.Int("mincharnum", 0);
    CLUSTERJIT_REQUIRE(tokenizer->shortest_ > 0, "mincharnum must be positive, not ",
                       tokenizer->shortest_);
    std::vector<std::string> patterns = node.Strings("separators");
    tokenizer->separates_ = !patterns.empty();
    if (patterns.empty()) {
      patterns = {node.String("tokenexp", "")};
      CLUSTERJIT_REQUIRE(!patterns[0].empty(), "give either separators or tokenexp");
    }
    if (patterns.size() == 1 && patterns[0] == (tokenizer->separates_ ? "" : ".")) {
      CLUSTERJIT_REQUIRE(tokenizer->shortest_ == 1,
                         "mincharnum must be 1 when tokens are characters");
      return tokenizer;
    }
    RE2::Options options(RE2::Quiet);
    options.set_longest_match(true);
    for (const std::string& pattern : patterns) {
      const RE2& compiled =
          *tokenizer->patterns_.emplace_back(std::make_unique<RE2>(pattern, options));
      CLUSTERJIT_REQUIRE(compiled.ok(), "the pattern '", pattern,
                         "' is invalid: ", compiled.error());
    }
    return tokenizer;
  }

  Tokens Cut(std::string_view text) const {
    if (patterns_.empty()) return Characters(text);
    if (!separates_) return Matches(text, *patterns_[0]);
    Tokens tokens = {text};
    for (const std::unique_ptr<RE2>& separator : patterns_) {
      Tokens finer;
      for (const std::string_view token : tokens) Separate(token, *separator, finer);
      tokens = std::move(finer);
    }
    return tokens;
  }

 private:
  static Tokens Characters(std::string_view text) {
    Tokens tokens;
    for (size_t at = 0; at < text.size(); at += tokens.back().size()) {
      tokens.push_back(text.substr(at, NextCharacter(text, at) - at));
    }
    return tokens;
  }

  static bool Find(std::string_view text, size_t from, const RE2& pattern,
                   std::string_view& match) {
    return from < text.size() && pattern.Match(text, from, text.size(), RE2::UNANCHORED, &match, 1);
  }

  bool IsLongEnough(std::string_view token) const {
    return std::ranges::count_if(token, StartsCharacter) >= shortest_;
  }

  // After a match that is too short, the search goes on from its second character.
  Tokens Matches(std::string_view text, const RE2& pattern) const {
    Tokens tokens;
    std::string_view match;
    for (size_t from = 0; Find(text, from, pattern, match);) {
      const size_t at = match.data() - text.data();
      const bool is_token = IsLongEnough(match);
      if (is_token) tokens.push_back(match);
      from = is_token ? at + match.size() : NextCharacter(text, at);
    }
    return tokens;
  }

  // A separator that matches nothing takes the next character with it.
  void Separate(std::string_view text, const RE2& separator, Tokens& tokens) const {
    std::string_view match;
    for (size_t from = 0; from < text.size();) {
      const bool found = Find(text, from, separator, match);
      const size_t at = found ? match.data() - text.data() : text.size();
      if (const std::string_view token = text.substr(from, at - from); IsLongEnough(token)) {
        tokens.push_back(token);
      }
      from = found && !match.empty() ? at + match.size() : NextCharacter(text, at);
    }
  }

  int64_t shortest_ = 1;
  bool separates_ = false;
  std::vector<std::unique_ptr<RE2>> patterns_;  // None if tokens are characters.
};

absl::Status RunTokenizer(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, ExpectStrings(c.input(0), "X"));
  CLUSTERJIT_REQUIRE(x.rank() == 1 || x.rank() == 2, "X must be [C] or [N,C], not ",
                     x.TypeString());
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Tokenizer> tokenizer, NodeState(c, Tokenizer::Read));
  std::vector<Tokens> rows;
  int64_t most = 0;
  for (const std::string& text : absl::MakeSpan(x.data<std::string>(), x.size())) {
    most = std::max<int64_t>(most, std::ssize(rows.emplace_back(tokenizer->Cut(text))));
  }
  // Without any token there are no marks either, and without any text there is no new axis.
  const bool marks = c.Int("mark", 0) != 0 && most > 0;
  const int64_t width = marks ? most + 2 : most;
  Extents shape = x.shape();
  if (rows.empty()) shape.pop_back();
  shape.push_back(width);
  ABSL_ASSIGN_OR_RETURN(Tensor y, Tensor::Allocate(DType::kString, shape));
  const std::string padding = c.String("pad_value", "");
  std::string* next = y.mutable_data<std::string>();
  for (const Tokens& row : rows) {
    if (marks) *next++ = "\x02";
    next = std::ranges::copy(row, next).out;
    if (marks) *next++ = "\x03";
    next = std::fill_n(next, most - std::ssize(row), padding);
  }
  return SetTensorOutput(c, 0, y);
}

}  // namespace

void AddTokenizerOps(OpTable& table) {
  table.Add({.name = "Tokenizer",
             .domain = kMicrosoftDomain,
             .signatures = {{1, "X:string", "Y:string",
                             "mark!:int mincharnum!:int pad_value!:string separators:strings "
                             "tokenexp:string"}},
             .eager = RunTokenizer,
             .eager_types = [](const Node&, const ValueTypes&) -> ValueTypes {
               return {TensorType(DType::kString)};
             }});
}

}  // namespace clusterjit
