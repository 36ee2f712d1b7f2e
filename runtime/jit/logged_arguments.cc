#include "runtime/jit/logged_arguments.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/status.h"
#include "proto/xla_activity.pb.h"
#include "runtime/base/names.h"

namespace clusterjit {
namespace {

using LoggedArgument = XlaJitCompilationActivity::Argument;

constexpr size_t kMaxLoggedBytes = 64 << 10;

void LogElements(const Tensor& tensor, LoggedArgument& logged) {
  if (tensor.dtype() != DType::kString) {
    if (tensor.bytes() == 0 || tensor.bytes() > kMaxLoggedBytes) return;
    logged.set_elements(std::string(tensor.data<char>(), tensor.bytes()));
    return;
  }
  for (int64_t i = 0; i < tensor.size(); ++i) logged.add_strings(tensor.data<std::string>()[i]);
  if (logged.ByteSizeLong() > kMaxLoggedBytes) logged.clear_strings();
}

absl::StatusOr<Tensor> ReadLoggedTensor(const LoggedArgument& logged, bool needs_elements) {
  const std::optional<DType> dtype = DTypeFromName(logged.dtype());
  CLUSTERJIT_REQUIRE(dtype && dtype != DType::kUnknown, "'", logged.dtype(), "' is not a type");
  const Extents shape(logged.shape().begin(), logged.shape().end());
  ABSL_ASSIGN_OR_RETURN(const int64_t size, CountElements(shape));
  if (!needs_elements) return Tensor::Borrow(*dtype, shape, nullptr);

  const std::string& bytes = logged.elements();
  const bool has_elements =
      dtype == DType::kString
          ? logged.strings_size() == size
          : size <= std::ssize(bytes) && size * ByteSize(*dtype) == std::ssize(bytes);
  CLUSTERJIT_REQUIRE(has_elements, "the log lacks its elements, which decide the code");
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(*dtype, shape));
  if (dtype == DType::kString) {
    std::ranges::copy(logged.strings(), tensor.mutable_data<std::string>());
  } else {
    std::ranges::copy(bytes, tensor.mutable_data<char>());
  }
  return tensor;
}

}  // namespace

void LogArguments(const Signatures& signatures, Arguments arguments,
                  XlaJitCompilationActivity& event) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].is_weight) continue;
    const Signatures::Parameter& parameter = signatures.parameters()[i];
    const Tensor& tensor = *arguments[i].tensor;
    LoggedArgument& logged = *event.add_arguments();
    logged.set_name(AsUtf8(parameter.name));
    logged.set_dtype(DTypeName(tensor.dtype()));
    logged.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
    if (parameter.is_read) LogElements(tensor, logged);
  }
}

absl::StatusOr<SavedArguments> ReadLoggedArguments(const Signatures& signatures,
                                                   absl::Span<const Datum* const> weights,
                                                   const XlaJitCompilationActivity& event) {
  std::vector<Tensor> tensors(weights.size());
  std::vector<Argument> arguments;
  auto logged = event.arguments().begin();
  for (size_t i = 0; i < weights.size(); ++i) {
    const Signatures::Parameter& parameter = signatures.parameters()[i];
    const std::string name = AsUtf8(parameter.name);
    if (parameter.is_fixed || logged == event.arguments().end() || logged->name() != name) {
      const Tensor* weight = std::get_if<Tensor>(weights[i]);
      CLUSTERJIT_REQUIRE(weight != nullptr, "the log does not describe its input '", name, "'");
      arguments.push_back({weight, /*is_weight=*/true});
      continue;
    }
    absl::StatusOr<Tensor> tensor = ReadLoggedTensor(*logged++, parameter.is_read);
    if (!tensor.ok()) return WithContext(absl::StrCat("input '", name, "'"), tensor.status());
    tensors[i] = *std::move(tensor);
    arguments.push_back({&tensors[i], /*is_weight=*/false});
  }
  CLUSTERJIT_REQUIRE(logged == event.arguments().end(), "it has no input '", logged->name(), "'");
  return signatures.Save(arguments);
}

}  // namespace clusterjit
