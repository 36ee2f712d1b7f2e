#include "frontend/ops/ml/binned_trees.h"

#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>

namespace clusterjit::ml {
namespace {

constexpr int64_t kMaxLeaves = 256;
constexpr int64_t kThresholdsPerColumn = 255;
// A shuffle looks up 16 columns, and its indices are signed.
constexpr int64_t kColumnsPerShuffle = 16;
constexpr int64_t kMaxShuffledColumns = 128;

using Bytes [[gnu::vector_size(32), gnu::aligned(1), gnu::may_alias]] = int8_t;

const Bytes& BytesAt(const void* bytes) { return *static_cast<const Bytes*>(bytes); }

// Binary searches without branches, side by side.
template <int kCount>
void FindBins(const std::vector<double>& thresholds, bool nan_fails, const double* x,
              int64_t stride, int8_t* bins) {
  std::array<int64_t, kCount> below{};
  for (int64_t half = (std::ssize(thresholds) + 1) / 2; half > 0; half /= 2) {
    for (int i = 0; i < kCount; ++i)
      below[i] += half & -static_cast<int64_t>(thresholds[below[i] + half - 1] < x[i * stride]);
  }
  for (int i = 0; i < kCount; ++i)
    bins[i] = static_cast<int8_t>(nan_fails && std::isnan(x[i * stride]) ? 127 : below[i] - 128);
}

}  // namespace

class BinnedTrees::Builder {
 public:
  Builder(absl::Span<const TreeStep> steps, BinnedTrees& out) : steps_(steps), out_(out) {}

  bool AddTree(int32_t root) {
    Tree tree{.first_branch = std::ssize(tests_), .first_leaf = std::ssize(out_.leaves_)};
    // Nodes that several branches share are repeated, but only so often.
    if (!AddNode(root, tree) || tests_.size() > steps_.size()) return false;
    tree.end_branch = std::ssize(tests_);
    out_.trees_.push_back(tree);
    return true;
  }

  void AssignColumns() {
    std::map<std::pair<int32_t, bool>, std::vector<int64_t>> by_feature;
    for (int64_t i = 0; i < std::ssize(tests_); ++i)
      by_feature[{tests_[i].feature, tests_[i].nan_fails}].push_back(i);
    for (auto& [kind, positions] : by_feature) {
      std::ranges::sort(positions, {}, [&](int64_t i) { return tests_[i].threshold; });
      out_.columns_.push_back({kind.first, kind.second});
      for (const int64_t i : positions) {
        const std::vector<double>& known = out_.columns_.back().thresholds;
        if (known.empty() || known.back() != tests_[i].threshold) {
          if (known.size() == kThresholdsPerColumn)
            out_.columns_.push_back({kind.first, kind.second});
          out_.columns_.back().thresholds.push_back(tests_[i].threshold);
        }
        out_.branches_[i].column = static_cast<int32_t>(out_.columns_.size() - 1);
        out_.branches_[i].bin =
            static_cast<int8_t>(std::ssize(out_.columns_.back().thresholds) - 129);
      }
    }
    for (Column& column : out_.columns_)
      column.thresholds.resize(std::bit_ceil(column.thresholds.size() + 1) - 1, INFINITY);
  }

  // A tree with fewer branches than its group gets some that move nothing.
  void GroupTrees() {
    if (out_.columns_.size() > kMaxShuffledColumns) return;
    for (size_t t = 0; t < out_.trees_.size(); ++t) {
      const Tree& tree = out_.trees_[t];
      const size_t lane = t % kLanes;
      std::vector<BranchLanes>& group =
          lane == 0 ? out_.groups_.emplace_back() : out_.groups_.back();
      group.resize(std::max(std::ssize(group), tree.end_branch - tree.first_branch));
      for (int64_t i = tree.first_branch; i < tree.end_branch; ++i) {
        const Branch& branch = out_.branches_[i];
        BranchLanes& lanes = group[i - tree.first_branch];
        lanes.column[lane] = static_cast<int8_t>(branch.column);
        lanes.bin[lane] = branch.bin;
        lanes.first_leaf[lane] = branch.first_leaf;
        lanes.left_leaves[lane] = branch.left_leaves;
      }
    }
  }

 private:
  struct Test {
    int32_t feature;
    bool nan_fails;
    double threshold;
  };

  bool AddNode(int32_t node, const Tree& tree) {
    const TreeStep& step = steps_[node];
    auto [left, right, on_nan] = step.next;
    if (left == node) {
      out_.leaves_.push_back(node);
      return true;
    }
    const int64_t position = std::ssize(tests_);
    if (position - tree.first_branch == kMaxLeaves - 1) return false;
    // If all numbers go one way, only a NaN fails.
    tests_.push_back({step.feature, left == right || on_nan == right,
                      left == right ? INFINITY : step.threshold});
    if (left == right) right = on_nan;
    const int64_t first = std::ssize(out_.leaves_);
    out_.branches_.push_back({.first_leaf = static_cast<uint8_t>(first - tree.first_leaf)});
    if (!AddNode(left, tree)) return false;
    out_.branches_[position].left_leaves = static_cast<uint8_t>(std::ssize(out_.leaves_) - first);
    return AddNode(right, tree);
  }

  absl::Span<const TreeStep> steps_;
  BinnedTrees& out_;
  std::vector<Test> tests_;  // By branch.
};

std::optional<BinnedTrees> BinnedTrees::Build(absl::Span<const TreeStep> steps,
                                              absl::Span<const int32_t> roots) {
  if (!__builtin_cpu_supports("avx2")) return std::nullopt;
  BinnedTrees trees;
  Builder builder(steps, trees);
  for (const int32_t root : roots) {
    if (!builder.AddTree(root)) return std::nullopt;
  }
  builder.AssignColumns();
  builder.GroupTrees();
  return trees;
}

[[gnu::target("avx2")]] void BinnedTrees::Sweep(absl::Span<const Branch> branches,
                                                const int8_t* bins, uint8_t* leaves) {
  __m256i walks[kRows / kLanes] = {};
  for (const Branch& branch : branches) {
    const Bytes bin = _mm256_set1_epi8(branch.bin);
    const Bytes first = _mm256_set1_epi8(static_cast<char>(branch.first_leaf));
    const Bytes skipped = _mm256_set1_epi8(static_cast<char>(branch.left_leaves));
    for (int64_t i = 0; i < kRows / kLanes; ++i) {
      const Bytes fails = BytesAt(bins + branch.column * kRows + i * kLanes) > bin;
      walks[i] = _mm256_add_epi8(walks[i], (Bytes(walks[i]) == first) & fails & skipped);
    }
  }
  std::memcpy(leaves, walks, kRows);
}

// `bins` are in blocks of 16, each XORed with the one before. A column's bin is then the XOR of its
// place in all blocks up to its own, and a shuffle gives 0 for the later ones.
[[gnu::target("avx2")]] void BinnedTrees::Sweep(absl::Span<const BranchLanes> branches,
                                                absl::Span<const int8_t> bins, uint8_t* leaves) {
  __m256i walks = {};
  for (const BranchLanes& branch : branches) {
    Bytes column = BytesAt(branch.column.data());
    Bytes found = {};
#pragma clang loop unroll(disable)
    for (size_t i = 0; i < bins.size();
         i += kColumnsPerShuffle, column -= int8_t{kColumnsPerShuffle}) {
      const __m128i block = _mm_loadu_si128(reinterpret_cast<const __m128i*>(&bins[i]));
      found ^= Bytes(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(block), column));
    }
    const Bytes skipped = (found > BytesAt(branch.bin.data())) & BytesAt(branch.left_leaves.data());
    walks = _mm256_add_epi8(walks, (Bytes(walks) == BytesAt(branch.first_leaf.data())) & skipped);
  }
  std::memcpy(leaves, &walks, kLanes);
}

void BinnedTrees::WalkRows(const Rows& features,
                           absl::FunctionRef<void(int64_t, const uint8_t*)> visit) const {
  constexpr int kSearches = 8;
  std::vector<int8_t> bins(columns_.size() * kRows);
  for (size_t c = 0; c < columns_.size(); ++c) {
    const auto& [feature, nan_fails, thresholds] = columns_[c];
    for (int64_t row = 0; row < features.count;) {
      const bool has_many = row + kSearches <= features.count;
      (has_many ? FindBins<kSearches> : FindBins<1>)(thresholds, nan_fails, &features[row][feature],
                                                     features.width, &bins[c * kRows + row]);
      row += has_many ? kSearches : 1;
    }
  }
  std::array<uint8_t, kRows> leaves{};
  for (int64_t t = 0; t < std::ssize(trees_); ++t) {
    const Tree& tree = trees_[t];
    Sweep(absl::MakeSpan(branches_).subspan(tree.first_branch, tree.end_branch - tree.first_branch),
          bins.data(), leaves.data());
    visit(t, leaves.data());
  }
}

std::vector<uint8_t> BinnedTrees::WalkTrees(absl::Span<const double> row) const {
  std::array<int8_t, kMaxShuffledColumns> bins{};
  const int64_t count = std::ssize(columns_);
  for (int64_t c = 0; c < count; ++c) {
    const auto& [feature, nan_fails, thresholds] = columns_[c];
    FindBins<1>(thresholds, nan_fails, &row[feature], 0, &bins[c]);
  }
  for (int64_t c = count - 1; c >= kColumnsPerShuffle; --c)
    bins[c] = static_cast<int8_t>(bins[c] ^ bins[c - kColumnsPerShuffle]);
  std::vector<uint8_t> leaves(groups_.size() * kLanes);
  for (size_t g = 0; g < groups_.size(); ++g)
    Sweep(groups_[g], absl::MakeSpan(bins).first(count), &leaves[g * kLanes]);
  return leaves;
}

}  // namespace clusterjit::ml
