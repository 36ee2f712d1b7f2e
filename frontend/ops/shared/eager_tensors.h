#ifndef CLUSTERJIT_FRONTEND_OPS_SHARED_EAGER_TENSORS_H_
#define CLUSTERJIT_FRONTEND_OPS_SHARED_EAGER_TENSORS_H_

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "frontend/ops/op_context.h"

// What eager kernels share: moving elements of any type, reading inputs, and describing outputs.
namespace clusterjit {

// Copies `count` elements between tensors of one type.
void CopyElements(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset,
                  int64_t count);
// Filled with 0, false or "".
absl::StatusOr<Tensor> ZeroTensor(DType dtype, Extents shape);
// `x` at the given positions of `axis`, which are in range.
absl::StatusOr<Tensor> TakePositions(const Tensor& x, int64_t axis,
                                     absl::Span<const int64_t> positions);
// `x[start:start + size]` along `axis`, which is in range.
absl::StatusOr<Tensor> SliceTensor(const Tensor& x, int64_t axis, int64_t start, int64_t size);
// `x` at one position of `axis`, without that axis.
absl::StatusOr<Tensor> TensorAt(const Tensor& x, int64_t axis, int64_t position);
// Joins one or more tensors along an axis that they have, or along a new one. `axis` may be
// negative.
absl::StatusOr<Tensor> ConcatTensors(const std::vector<Tensor>& parts, int64_t axis);
absl::StatusOr<Tensor> StackTensors(std::vector<Tensor> parts, int64_t axis);

// Whether DoubleAt and IntAt can read it.
constexpr bool IsNumeric(DType t) { return IsFloat(t) || IsInteger(t) || t == DType::kBool; }
// A tensor of a numeric type, filled in order with the values of `next`, which it must hold.
absl::StatusOr<Tensor> TensorFromDoubles(DType dtype, Extents shape,
                                         const std::function<double()>& next);

// `datum` as a tensor of the right kind. `what` names it in errors.
absl::StatusOr<Tensor> ExpectTensor(const Datum& datum, std::string_view what);
absl::StatusOr<Tensor> ExpectNumbers(const Datum& datum, std::string_view what);
absl::StatusOr<Tensor> ExpectOneNumber(const Datum& datum, std::string_view what);
absl::StatusOr<Tensor> ExpectStrings(const Datum& datum, std::string_view what);

inline bool HasInput(const EagerContext& c, int i) {
  return i < c.num_inputs() && !std::holds_alternative<std::monostate>(c.input(i));
}
inline Datum MakeSequence(std::vector<Datum> elements) {
  return std::make_shared<Sequence>(std::move(elements));
}
// Sets output `i`, or passes the error on.
absl::Status SetTensorOutput(EagerContext& c, int i, absl::StatusOr<Tensor> tensor);

// What `make` derives from the node's attributes, built once per session.
template <typename T, typename View>
absl::StatusOr<std::shared_ptr<T>> NodeState(
    EagerContext& c, absl::StatusOr<std::unique_ptr<T>> (*make)(const View&)) {
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<void> state,
                        c.State([&]() -> absl::StatusOr<std::shared_ptr<void>> {
                          ABSL_ASSIGN_OR_RETURN(std::shared_ptr<T> made, make(c));
                          return made;
                        }));
  return std::static_pointer_cast<T>(state);
}

using ValueTypes = std::vector<ValueType>;
// A tensor whose shape is not known, or only its extents other than -1.
ValueType TensorType(DType dtype);
ValueType TensorType(DType dtype, const Extents& shape);
// A tensor of `like`'s shape.
ValueType TensorTypeLike(DType dtype, const ValueType& like);
// A tensor of `like`'s rank.
ValueType TensorTypeOfRank(DType dtype, const ValueType& like);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_SHARED_EAGER_TENSORS_H_
