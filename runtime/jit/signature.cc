#include "runtime/jit/signature.h"

#include <cstring>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/cache/fingerprint.h"

namespace clusterjit {
namespace {

// Enough for the pads of any tensor. A longer input is data, and not a list of sizes.
constexpr int64_t kMaxSymbolicElements = 64;

std::string ReadableElements(const Tensor& tensor) {
  if (!IsFloat(tensor.dtype()) || tensor.size() > kMaxLiteralElements) {
    return absl::StrCat("{", CanonicalElements(tensor), "}");
  }
  std::vector<double> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = tensor.DoubleAt(i);
  return absl::StrCat("{", absl::StrJoin(values, ","), "}");
}

}  // namespace

SavedArguments::SavedArguments(std::vector<Tensor> tensors, Arguments originals)
    : tensors_(std::move(tensors)) {
  for (size_t i = 0; i < tensors_.size(); ++i) {
    arguments_.push_back({&tensors_[i], originals[i].is_weight});
  }
}

Signatures::Signatures(std::vector<Parameter> parameters) : parameters_(std::move(parameters)) {
  for (int i = 0; i < parameters_.size(); ++i) {
    if (!parameters_[i].is_fixed) varying_.push_back(i);
  }
}

bool Signatures::IsSymbolicAxis(int i, const Argument& argument, int axis, Form form) const {
  const Parameter& parameter = parameters_[i];
  if (form == Form::kSpecialized || argument.is_weight || parameter.is_read) return false;
  return !parameter.shape || parameter.shape->size() != argument.tensor->rank() ||
         (*parameter.shape)[axis].extent != argument.tensor->shape()[axis];
}

bool Signatures::HasSymbolicElements(int i, const Argument& argument, Form form) const {
  const Tensor& tensor = *argument.tensor;
  return form == Form::kSymbolic && parameters_[i].is_read && !argument.is_weight &&
         IsSigned(tensor.dtype()) && tensor.size() > 0 && tensor.size() <= kMaxSymbolicElements;
}

bool Signatures::HasFixedElements(int i, const Argument& argument, Form form) const {
  return parameters_[i].is_read && !HasSymbolicElements(i, argument, form);
}

SignatureKey Signatures::Key(Arguments arguments, Form form) const {
  SignatureKey key;
  auto& words = key.words_;
  const auto append_bytes = [&](const void* data, size_t bytes) {
    const size_t start = words.size();
    words.resize(start + (bytes + sizeof(int64_t) - 1) / sizeof(int64_t));
    if (bytes > 0) std::memcpy(&words[start], data, bytes);
  };
  words.push_back(static_cast<int64_t>(form));
  for (const int i : varying_) {
    const Argument& argument = arguments[i];
    if (argument.is_weight) {
      words.push_back(-1);
      continue;
    }
    const Tensor& tensor = *argument.tensor;
    words.push_back(int64_t{tensor.rank()} << 8 | static_cast<int64_t>(tensor.dtype()));
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      words.push_back(IsSymbolicAxis(i, argument, axis, form) ? -1 : tensor.shape()[axis]);
    }
    if (!HasFixedElements(i, argument, form)) continue;
    if (tensor.dtype() == DType::kString) {
      const std::string text = CanonicalElements(tensor);
      append_bytes(text.c_str(), text.size() + 1);
    } else {
      append_bytes(tensor.data(), tensor.bytes());
    }
  }
  return key;
}

bool Signatures::HasSymbols(Arguments arguments) const {
  for (const int i : varying_) {
    if (HasSymbolicElements(i, arguments[i], Form::kSymbolic)) return true;
    for (int axis = 0; axis < arguments[i].tensor->rank(); ++axis) {
      if (IsSymbolicAxis(i, arguments[i], axis, Form::kSymbolic)) return true;
    }
  }
  return false;
}

std::string Signatures::TypeText(int i, const Argument& argument, Form form) const {
  const Tensor& tensor = *argument.tensor;
  std::vector<std::string> extents(tensor.rank(), "?");
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (!IsSymbolicAxis(i, argument, axis, form))
      extents[axis] = absl::StrCat(tensor.shape()[axis]);
  }
  return absl::StrCat(DTypeName(tensor.dtype()), "[", absl::StrJoin(extents, ","), "]",
                      HasSymbolicElements(i, argument, form) ? "{?}" : "");
}

std::string Signatures::Canonical(Arguments arguments, Form form) const {
  std::string text;
  for (int i = 0; i < arguments.size(); ++i) {
    absl::StrAppend(&text, i > 0 ? ", " : "", arguments[i].is_weight ? "weight " : "",
                    TypeText(i, arguments[i], form));
    if (HasFixedElements(i, arguments[i], form)) {
      absl::StrAppend(&text, "{", CanonicalElements(*arguments[i].tensor), "}");
    }
  }
  return text;
}

std::string Signatures::Readable(Arguments arguments, Form form) const {
  std::vector<std::string> parts;
  for (const int i : varying_) {
    const Argument& argument = arguments[i];
    if (argument.is_weight) continue;
    parts.push_back(absl::StrCat(
        parameters_[i].name, ": ", TypeText(i, argument, form),
        HasFixedElements(i, argument, form) ? ReadableElements(*argument.tensor) : ""));
  }
  return absl::StrJoin(parts, ", ");
}

std::vector<Signatures::Change> Signatures::Changes(Arguments before, Arguments after) const {
  std::vector<Change> changes;
  for (const int i : varying_) {
    const Tensor& old = *before[i].tensor;
    const Tensor& now = *after[i].tensor;
    const std::string input = absl::StrCat("input '", parameters_[i].name, "'");
    if (before[i].is_weight != after[i].is_weight) {
      const auto source = [](const Argument& argument) {
        return argument.is_weight ? "its default" : "a fed value";
      };
      changes.push_back({input, source(before[i]), source(after[i])});
    } else if (old.dtype() != now.dtype() || old.rank() != now.rank()) {
      changes.push_back({input + " type", old.TypeString(), now.TypeString()});
    } else if (old.shape() != now.shape()) {
      for (int axis = 0; axis < now.rank(); ++axis) {
        if (old.shape()[axis] == now.shape()[axis]) continue;
        changes.push_back({absl::StrCat(input, " dimension ", axis),
                           absl::StrCat(old.shape()[axis]), absl::StrCat(now.shape()[axis])});
      }
    } else if (parameters_[i].is_read && CanonicalElements(old) != CanonicalElements(now)) {
      changes.push_back({input + " value", ReadableElements(old), ReadableElements(now)});
    }
  }
  return changes;
}

absl::StatusOr<SavedArguments> Signatures::Save(Arguments arguments) const {
  std::vector<Tensor> tensors(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Tensor& tensor = *arguments[i].tensor;
    if (parameters_[i].is_read) {
      ABSL_ASSIGN_OR_RETURN(tensors[i], arguments[i].is_weight ? tensor.Aligned() : tensor.Clone());
    } else {
      tensors[i] =
          arguments[i].is_weight ? tensor : Tensor::Borrow(tensor.dtype(), tensor.shape(), nullptr);
    }
  }
  return SavedArguments(std::move(tensors), arguments);
}

std::vector<LoweringInput> Signatures::LoweringInputs(const SavedArguments& saved,
                                                      Form form) const {
  std::vector<LoweringInput> inputs;
  for (int i = 0; i < parameters_.size(); ++i) {
    const Argument& argument = saved.arguments()[i];
    LoweringInput input{.example = *argument.tensor,
                        .is_weight = argument.is_weight,
                        .symbolic_elements = HasSymbolicElements(i, argument, form)};
    for (int axis = 0; axis < argument.tensor->rank(); ++axis) {
      input.symbolic_axes.push_back(IsSymbolicAxis(i, argument, axis, form));
    }
    inputs.push_back(std::move(input));
  }
  return inputs;
}

}  // namespace clusterjit
