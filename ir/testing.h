#ifndef CLUSTERJIT_IR_TESTING_H_
#define CLUSTERJIT_IR_TESTING_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "gtest/gtest.h"
#include "ir/builder.h"
#include "ir/evaluator.h"

namespace clusterjit {

template <typename T>
std::vector<T> ElementsOf(const Tensor& tensor) {
  CHECK(tensor.dtype() == DTypeOf<T>()) << tensor.TypeString();
  std::vector<T> elements(tensor.data<T>(), tensor.data<T>() + tensor.size());
  return elements;
}

// Builds a program from parameters, so that nothing folds, and evaluates it.
class ProgramTest : public testing::Test {
 protected:
  Value Input(const Tensor& tensor) {
    arguments_.push_back(tensor);
    return builder_.Parameter({{tensor.dtype(), ToShape(tensor.shape())}});
  }
  template <typename T>
  Value Input(Extents shape, const std::vector<T>& values) {
    return Input(Tensor::Of<T>(std::move(shape), values));
  }
  template <typename T>
  Value Vector(const std::vector<T>& values) {
    return Input<T>({std::ssize(values)}, values);
  }

  absl::StatusOr<std::vector<Tensor>> TryRun(Value result, int32_t* failed_origin = nullptr) {
    return Evaluate(builder_.Finish({result}).value(), arguments_, failed_origin);
  }
  template <typename T>
  std::vector<T> Run(Value result) {
    return ElementsOf<T>(TryRun(result).value()[0]);
  }

  std::string Guards() const {
    std::string text;
    for (const Guard& guard : env_.guards()) text += (text.empty() ? "" : "; ") + guard.ToString();
    return text;
  }

  ShapeEnv env_;
  Builder builder_{env_};
  std::vector<Tensor> arguments_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_TESTING_H_
