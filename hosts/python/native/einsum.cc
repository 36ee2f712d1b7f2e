#include "hosts/python/native/einsum.h"

#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "hosts/python/native/einsum_cache.h"
#include "hosts/python/native/einsum_runner.h"
#include "hosts/python/native/session.h"
#include "runtime/einsum/einsum.h"
#include "runtime/einsum/timing.h"

namespace clusterjit::python {
namespace {

template <typename T>
std::vector<T> ToVector(nb::handle sequence) {
  std::vector<T> values;
  for (const nb::handle value : sequence) values.push_back(nb::cast<T>(value));
  return values;
}

template <typename T>
nb::tuple ToTuple(const std::vector<T>& values) {
  nb::list list;
  for (const T& value : values) list.append(value);
  return nb::tuple(list);
}

nb::bytes ToBytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

// From the name of a NumPy type.
EinsumElement ReadElement(nb::handle name) {
  const std::string text = FromStr(name);
  if (text == "complex64") return {DType::kF32, true};
  if (text == "complex128") return {DType::kF64, true};
  return {DTypeFromName(text).value_or(DType::kUnknown)};
}

// Each operand is the name of its type, its shape and the order of its axes in memory.
Einsum PlanCall(nb::handle equation, const nb::list& operands, nb::handle dtype,
                bool is_column_major, nb::handle path) {
  EinsumCall call{.equation = FromStr(equation),
                  .result = ReadElement(dtype),
                  .is_column_major = is_column_major};
  for (const nb::handle operand : operands) {
    call.operands.push_back(
        {ReadElement(operand[0]), ToVector<int64_t>(operand[1]), ToVector<int64_t>(operand[2])});
  }
  if (!path.is_none()) {
    auto& entries = call.path.emplace();
    for (const nb::handle entry : path) entries.push_back(ToVector<int64_t>(entry));
  }
  return ValueOrRaise(Subject::kInput, [&] {
    const WithoutGil released;
    return Einsum::Plan(std::move(call));
  }());
}

// Each is its steps, path, FLOPs, largest intermediate and estimated cycles.
nb::list DescribeCandidates(const Einsum& einsum) {
  nb::list candidates;
  for (const EinsumPlan& plan : einsum.candidates()) {
    const std::vector<std::string> equations = einsum.SpellSteps(plan);
    nb::list steps;
    for (size_t i = 0; i < equations.size(); ++i) {
      const auto& [lhs, rhs, result, flops] = plan.steps[i];
      steps.append(nb::make_tuple(ToStr(equations[i]),
                                  rhs < 0 ? ToTuple<int>({lhs}) : ToTuple<int>({lhs, rhs}),
                                  ToTuple(einsum.ShapeOf(result)), flops));
    }
    nb::list path;
    for (const std::vector<int64_t>& entry : einsum.PathOf(plan)) path.append(ToTuple(entry));
    candidates.append(
        nb::make_tuple(steps, path, plan.flops, plan.largest_intermediate, plan.cycles));
  }
  return candidates;
}

// An exception in `progress`, such as that of Ctrl-C, ends the search.
nb::tuple Time(const Einsum& einsum, const Options& options, const nb::callable& progress) {
  std::exception_ptr error;
  const auto report = [&](double done) {
    const nb::gil_scoped_acquire held;
    try {
      progress(done);
    } catch (const nb::python_error&) {
      error = std::current_exception();
    }
    return error == nullptr;
  };
  absl::StatusOr<std::vector<double>> seconds = [&] {
    const WithoutGil released;
    return TimeCandidates(einsum, options, report);
  }();
  if (error != nullptr) std::rethrow_exception(error);
  return ToTuple(ValueOrRaise(Subject::kInput, std::move(seconds)));
}

void BindPlanner(nb::module_& module) {
  module.def("plan_einsum", &PlanCall, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none());
  nb::class_<Einsum>(module, "Einsum")
      .def("candidates", &DescribeCandidates)
      .def("shape", [](const Einsum& e) { return ToTuple(e.ShapeOf(e.equation().result)); })
      .def("naive_flops", [](const Einsum& e) { return NaiveFlops(e.problem()); })
      .def("is_empty", &Einsum::IsEmpty)
      .def("is_view", &Einsum::IsView)
      .def("peak_bytes", [](const Einsum& e,
                            size_t candidate) { return e.PeakBytes(e.candidates().at(candidate)); })
      .def("keep_those_that_fit",
           [](Einsum& e, const Options& options, double other_bytes) {
             RaiseIfError(Subject::kInput, e.KeepThoseThatFit(options, other_bytes));
           })
      .def("model",
           [](const Einsum& e, size_t candidate) {
             return ToBytes(ValueOrRaise(Subject::kInput, e.Model(candidate)));
           })
      .def("export",
           [](const Einsum& e, size_t candidate, int opset) {
             return ToBytes(ValueOrRaise(Subject::kInput, e.Export(candidate, opset)));
           })
      .def("time", &Time)
      .def_static("fastest",
                  [](nb::handle seconds) { return FastestCandidate(ToVector<double>(seconds)); });
}

void BindRunner(nb::module_& module) {
  nb::class_<EinsumRunner>(module, "EinsumRunner")
      .def(
          "__init__",
          [](EinsumRunner* self, const Einsum& einsum, nb::handle session, const nb::list& dtypes,
             bool is_view) {
            new (self) EinsumRunner(einsum, session.is_none() ? nullptr : SessionOf(session),
                                    dtypes, is_view);
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def(
          "run",
          [](const EinsumRunner& runner, const nb::tuple& operands, nb::handle out) {
            return runner.Run({PySequence_Fast_ITEMS(operands.ptr()), operands.size()}, out.ptr());
          },
          nb::arg(), nb::arg().none());
}

}  // namespace

void BindEinsum(nb::module_& module) {
  ImportNumpyForEinsum();
  BindPlanner(module);
  BindRunner(module);
  BindEinsumCache(module);
}

}  // namespace clusterjit::python
