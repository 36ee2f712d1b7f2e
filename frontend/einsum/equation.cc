#include "frontend/einsum/equation.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "ir/status.h"

namespace clusterjit {
namespace {

// A term's letters, with one '.' in place of its ellipsis. `owner` is "operand 1" or "the result".
absl::StatusOr<std::string> ReadTerm(std::string_view text, std::string_view owner) {
  std::string term(text);
  const size_t ellipsis = term.find("...");
  if (ellipsis != std::string::npos) term.erase(ellipsis, 2);
  for (size_t i = 0; i < term.size(); ++i) {
    CLUSTERJIT_REQUIRE(absl::ascii_isalpha(term[i]) || i == ellipsis, "the term '",
                       absl::CHexEscape(text), "' of ", owner, " has '",
                       absl::CHexEscape(term.substr(i, 1)),
                       "', but may hold only letters and one ellipsis");
  }
  return term;
}

// Ellipses of different ranks are aligned at their ends.
Labels LabelTerm(std::string_view term, int ellipsis_rank, std::vector<char>& letters) {
  const int64_t ellipsis_end = std::ranges::count(letters, '.');
  Labels labels;
  for (const char letter : term) {
    if (letter == '.') {
      for (int i = ellipsis_rank; i > 0; --i) labels.push_back(ellipsis_end - i);
      continue;
    }
    labels.push_back(std::ranges::find(letters, letter) - letters.begin());
    if (labels.back() == letters.size()) letters.push_back(letter);
  }
  return labels;
}

// The ellipsis, then the letters that occur once, in ASCII order.
std::string ImplicitResult(std::string_view operands) {
  std::string term = ".";
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::ranges::count(operands, letter) == 1) term += letter;
  }
  return term;
}

}  // namespace

std::string EinsumEquation::Describe(int64_t label) const {
  if (letters[label] == '.') return absl::StrCat("axis ", label, " of the ellipsis");
  return absl::StrCat("index '", std::string(1, letters[label]), "'");
}

absl::StatusOr<EinsumEquation> ParseEinsum(std::string_view equation, absl::Span<const int> ranks) {
  std::string text(equation);
  std::erase(text, ' ');
  const std::vector<std::string> sides = absl::StrSplit(text, absl::MaxSplits("->", 1));
  std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  CLUSTERJIT_REQUIRE(terms.size() == ranks.size(), "the equation '", absl::CHexEscape(equation),
                     "' has ", terms.size(), terms.size() == 1 ? " operand" : " operands", ", but ",
                     ranks.size(), ranks.size() == 1 ? " is" : " are", " given");
  std::vector<int> ellipsis_ranks;
  for (size_t i = 0; i < terms.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(std::string term, ReadTerm(terms[i], absl::StrCat("operand ", i)));
    const int64_t ellipses = std::ranges::count(term, '.');
    const int64_t unnamed = ranks[i] - std::ssize(term) + ellipses;
    CLUSTERJIT_REQUIRE(unnamed >= 0 && unnamed <= ellipses * kMaxEllipsisRank, "the term '",
                       terms[i], "' does not fit operand ", i, ", which has rank ", ranks[i]);
    ellipsis_ranks.push_back(static_cast<int>(unnamed));
    terms[i] = std::move(term);
  }

  const int ellipsis_rank = std::ranges::max(ellipsis_ranks);
  EinsumEquation parsed{.letters = std::vector<char>(ellipsis_rank, '.')};
  for (size_t i = 0; i < terms.size(); ++i) {
    parsed.operands.push_back(LabelTerm(terms[i], ellipsis_ranks[i], parsed.letters));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string result, sides.size() == 2
                                                      ? ReadTerm(sides[1], "the result")
                                                      : ImplicitResult(sides[0]));
  for (const char letter : result) {
    CLUSTERJIT_REQUIRE(letter == '.' || std::ranges::count(parsed.letters, letter) == 1,
                       "the result's index '", std::string(1, letter), "' is in no operand");
    CLUSTERJIT_REQUIRE(std::ranges::count(result, letter) == 1, "the result repeats index '",
                       std::string(1, letter), "'");
  }
  parsed.result = LabelTerm(result, ellipsis_rank, parsed.letters);
  return parsed;
}

absl::StatusOr<std::vector<int64_t>> EinsumExtents(const EinsumEquation& equation,
                                                   absl::Span<const std::vector<int64_t>> shapes) {
  std::vector<int64_t> extents(equation.letters.size(), 1);
  std::vector<size_t> sources(extents.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    const Labels& labels = equation.operands[i];
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      const int64_t label = labels[axis];
      const int64_t extent = shapes[i][axis];
      const int64_t first = shapes[i][PositionOf(labels, label)];
      CLUSTERJIT_REQUIRE(extent == first || extent < 0 || first < 0, "the diagonal of ",
                         equation.Describe(label), " in operand ", i, " is not square: ", first,
                         " by ", extent);
      int64_t& known = extents[label];
      if (extent == 1 || extent == known || (extent < 0 && known != 1)) continue;
      CLUSTERJIT_REQUIRE(known == 1 || known < 0, equation.Describe(label), " has size ", extent,
                         " in operand ", i, ", but ", known, " in operand ", sources[label]);
      known = std::max(extent, kUnknownExtent);
      sources[label] = i;
    }
  }
  return extents;
}

Labels Intersection(const Labels& a, const Labels& b) {
  return LabelsWhere(a, [&](int64_t label) { return HasLabel(b, label); });
}

Labels Difference(const Labels& a, const Labels& b) {
  return LabelsWhere(a, [&](int64_t label) { return !HasLabel(b, label); });
}

Labels Union(const Labels& a, const Labels& b) {
  Labels all;
  for (const Labels* labels : {&a, &b}) {
    for (const int64_t label : *labels) {
      if (!HasLabel(all, label)) all.push_back(label);
    }
  }
  return all;
}

}  // namespace clusterjit
