// TfIdfVectorizer: counts the n-grams of a pool in each row of tokens.

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "frontend/ops/families.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/eager_tensors.h"
#include "frontend/ops/shared/key_index.h"

namespace clusterjit {
namespace {

struct Pool {
  KeyIndex tokens;
  // A trie, whose root is node 0: the child of a node for a token, and the n-gram that ends at
  // each node, or -1. Node 1 + t is the root's child for token t.
  absl::flat_hash_map<std::pair<int64_t, int64_t>, int64_t> children;
  Extents ngrams;
  Extents columns;  // By n-gram.
  std::vector<float> weights;
  int64_t width = 0;
  int64_t min_length = 0;
  int64_t max_length = 0;
  int64_t max_skip = 0;

  void Add(absl::Span<const int64_t> ngram, int64_t number) {
    int64_t node = 1 + ngram[0];
    for (int64_t token : ngram.subspan(1)) {
      const auto [child, is_new] = children.try_emplace({node, token}, std::ssize(ngrams));
      if (is_new) ngrams.push_back(-1);
      node = child->second;
    }
    ngrams[node] = number;
  }

  // Calls `found` for each occurrence in `row` of an n-gram whose tokens are `step` apart.
  template <typename Found>
  void Match(absl::Span<const int64_t> row, int64_t step, Found found) const {
    const int64_t shortest = std::max<int64_t>(min_length, step > 1 ? 2 : 1);
    for (int64_t start = 0; start < std::ssize(row); ++start) {
      int64_t node = 1 + row[start];
      for (int64_t length = 1, at = start + step; node > 0; ++length, at += step) {
        if (length >= shortest && ngrams[node] >= 0) found(ngrams[node]);
        if (length == max_length || at >= std::ssize(row)) break;
        const auto child = children.find({node, row[at]});
        node = child == children.end() ? 0 : child->second;
      }
    }
  }
};

absl::StatusOr<std::unique_ptr<Pool>> ReadPool(const NodeView& c) {
  auto pool = std::make_unique<Pool>();
  pool->min_length = c.Int("min_gram_length", 0);
  pool->max_length = c.Int("max_gram_length", 0);
  pool->max_skip = c.Int("max_skip_count", 0);
  CLUSTERJIT_REQUIRE(
      pool->min_length >= 1 && pool->max_length >= pool->min_length && pool->max_skip >= 0,
      "min_gram_length, max_gram_length or max_skip_count is out of range");
  const Tensor items = ListAttribute(c, {"pool_strings", "pool_int64s"});
  ABSL_ASSIGN_OR_RETURN(pool->tokens, KeyIndex::Of(items));
  ABSL_ASSIGN_OR_RETURN(const Extents tokens, pool->tokens.Find(items));
  pool->ngrams.assign(1 + items.size(), -1);
  Extents starts = c.Ints("ngram_counts");
  starts.push_back(items.size());
  CLUSTERJIT_REQUIRE(starts[0] >= 0 && std::ranges::is_sorted(starts),
                     "ngram_counts must ascend within the pool");
  int64_t count = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    CLUSTERJIT_REQUIRE((starts[length] - starts[length - 1]) % length == 0,
                       "the pool holds part of a ", length, "-gram");
    for (int64_t at = starts[length - 1]; at < starts[length]; at += length) {
      pool->Add({&tokens[at], static_cast<size_t>(length)}, count++);
    }
  }
  pool->columns = c.Ints("ngram_indexes");
  pool->weights = c.Floats("weights", std::vector<float>(pool->columns.size(), 1));
  CLUSTERJIT_REQUIRE(
      count > 0 && std::ssize(pool->columns) >= count && std::ssize(pool->weights) >= count,
      "ngram_indexes and weights must cover the pool's ", count, " n-grams");
  const auto [first, last] = std::ranges::minmax(pool->columns);
  CLUSTERJIT_REQUIRE(first >= 0 && last < INT32_MAX, "ngram_indexes are out of range");
  pool->width = last + 1;
  return pool;
}

absl::Status RunTfIdfVectorizer(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, c.TensorInput(0));
  CLUSTERJIT_REQUIRE(x.rank() == 1 || x.rank() == 2, "the input must be [C] or [N,C], not ",
                     x.TypeString());
  const std::string mode = c.String("mode", "");
  CLUSTERJIT_REQUIRE(mode == "TF" || mode == "IDF" || mode == "TFIDF", "unknown mode '", mode, "'");
  const bool weighs = mode != "TF";
  const bool counts = mode != "IDF";
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Pool> pool, NodeState(c, ReadPool));
  ABSL_ASSIGN_OR_RETURN(const Extents tokens, pool->tokens.Find(x));
  Extents shape = x.shape();
  const int64_t length = std::exchange(shape.back(), pool->width);
  ABSL_ASSIGN_OR_RETURN(Tensor result, ZeroTensor(DType::kF32, shape));
  for (int64_t row = 0; row * length < x.size(); ++row) {
    float* totals = result.mutable_data<float>() + row * pool->width;
    for (int64_t skip = 0; skip <= std::min(pool->max_skip, length); ++skip) {
      pool->Match({&tokens[row * length], static_cast<size_t>(length)}, skip + 1,
                  [&](int64_t ngram) {
                    float& total = totals[pool->columns[ngram]];
                    total = (counts ? total : 0) + (weighs ? pool->weights[ngram] : 1);
                  });
    }
  }
  return SetTensorOutput(c, 0, result);
}

}  // namespace

void AddNgramOps(OpTable& table) {
  table.Add({.name = "TfIdfVectorizer",
             .eager = RunTfIdfVectorizer,
             .eager_types = [](const Node&, const ValueTypes& in) -> ValueTypes {
               return {TensorTypeOfRank(DType::kF32, in[0])};
             }});
}

}  // namespace clusterjit
