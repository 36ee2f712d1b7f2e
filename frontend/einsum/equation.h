#ifndef CLUSTERJIT_FRONTEND_EINSUM_EQUATION_H_
#define CLUSTERJIT_FRONTEND_EINSUM_EQUATION_H_

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

// Reads einsum equations, and checks them against shapes.
namespace clusterjit {

// One label for each axis of a tensor.
using Labels = std::vector<int64_t>;

inline constexpr int kMaxEllipsisRank = 64;
inline constexpr int kMaxLabels = kMaxEllipsisRank + 2 * 26;

// Labels are numbered from 0: first the axes under the ellipsis, then the letters as they appear.
struct EinsumEquation {
  std::vector<Labels> operands;
  Labels result;
  std::vector<char> letters;  // By label; '.' for an axis under the ellipsis.

  // For messages: "index 'j'", or "axis 1 of the ellipsis".
  std::string Describe(int64_t label) const;
};

// Takes NumPy's grammar, and also sums an ellipsis that the result lacks. `ranks` are those of the
// operands.
absl::StatusOr<EinsumEquation> ParseEinsum(std::string_view equation, absl::Span<const int> ranks);

inline constexpr int64_t kUnknownExtent = -1;

// The extent of each label. An axis of extent 1 broadcasts, except along a diagonal. `shapes` have
// the ranks that the equation was parsed for, and may hold kUnknownExtent, as may the result.
absl::StatusOr<std::vector<int64_t>> EinsumExtents(const EinsumEquation& equation,
                                                   absl::Span<const std::vector<int64_t>> shapes);

// The size of `labels` if it lacks `label`.
inline int64_t PositionOf(const Labels& labels, int64_t label) {
  return std::ranges::find(labels, label) - labels.begin();
}

inline bool HasLabel(const Labels& labels, int64_t label) {
  return PositionOf(labels, label) < std::ssize(labels);
}

template <typename Predicate>
Labels LabelsWhere(const Labels& labels, Predicate is_wanted) {
  Labels wanted;
  std::ranges::copy_if(labels, std::back_inserter(wanted), is_wanted);
  return wanted;
}

// These keep the order of `a`.
Labels Intersection(const Labels& a, const Labels& b);
Labels Difference(const Labels& a, const Labels& b);
// Each label of `a` and then of `b`, once.
Labels Union(const Labels& a, const Labels& b = {});

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_EINSUM_EQUATION_H_
