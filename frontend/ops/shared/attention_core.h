#ifndef CLUSTERJIT_FRONTEND_OPS_SHARED_ATTENTION_CORE_H_
#define CLUSTERJIT_FRONTEND_OPS_SHARED_ATTENTION_CORE_H_

#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/ops/op_context.h"

// Scaled dot-product attention, which ONNX's Attention and ONNX Runtime's several ops all are.
// A value "by heads" is [batch, heads, time, size].
namespace clusterjit {

// [batch, time, heads * size] as [batch, time, heads, size]. `attribute` gives the heads.
absl::StatusOr<Value> SplitHeads(const OpContext& c, Value x, std::string_view attribute);
// That by heads. A value of rank 4 is taken to be so already.
absl::StatusOr<Value> HeadsFirst(const OpContext& c, Value x, std::string_view name,
                                 std::string_view attribute);
// Undoes HeadsFirst for an input of `rank`.
Value RestoreRank(Value y, int rank);
// How many query heads share each key head.
absl::StatusOr<Dim> GroupSize(ShapeEnv& env, const Dim& query_heads, const Dim& key_heads);

// Checks that `past`, if there is one, differs from `x` only in its time. Both are by heads.
absl::Status CheckPast(Value past, Value x, std::string_view name);
absl::StatusOr<Value> AppendToPast(Value past, Value x, std::string_view name);

struct AttentionOperands {
  // By heads.
  Value query;
  Value key;
  Value value;
  std::optional<double> scale;  // By default one over the root of a head's size.
  double softcap = 0;           // Applies if it is positive.
  // These are optional, and broadcast to [batch, query heads, queries, keys].
  Value bias;
  std::vector<Value> conditions;  // A query sees the keys for which all hold.
  // Whether they may hide every key from a query, which then gets zeros in place of NaN.
  bool may_hide_all = false;
  // For each query head, or for all, the score of one more key whose value is zero. Optional.
  Value sink;
  bool softmax_in_double = false;
};

// Each is at least as wide as float32. All but the last are [batch, query heads, queries, keys].
struct AttentionSteps {
  Value scaled;
  Value capped;
  Value masked;
  Value weights;
  Value output;  // By heads.
};
absl::StatusOr<AttentionSteps> Attend(const AttentionOperands& operands);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_SHARED_ATTENTION_CORE_H_
