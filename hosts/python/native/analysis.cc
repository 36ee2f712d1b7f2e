#include "hosts/python/native/analysis.h"

#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "proto/analysis.pb.h"
#include "runtime/analysis.h"
#include "runtime/session.h"

namespace clusterjit::python {
namespace {

nb::bytes Serialized(absl::FunctionRef<absl::StatusOr<Analysis>()> analyze) {
  const absl::StatusOr<std::string> bytes = [&]() -> absl::StatusOr<std::string> {
    const WithoutGil released;
    ABSL_ASSIGN_OR_RETURN(const Analysis analysis, analyze());
    std::string serialized;
    if (analysis.SerializeToString(&serialized)) return serialized;
    return absl::ResourceExhaustedError("the analysis is larger than 2 GB");
  }();
  RaiseIfError(absl::IsOutOfRange(bytes.status()) ? Subject::kInput : Subject::kModel,
               bytes.status());
  return nb::bytes(bytes->data(), bytes->size());
}

void MakeRequest(AnalysisRequest* self, const nb::dict& dims, bool kernels,
                 const nb::list& stages) {
  AnalysisRequest request{.kernels = kernels};
  for (const auto [name, extent] : dims) request.dims[FromStr(name)] = nb::cast<int64_t>(extent);
  for (const nb::handle stage : stages) request.stages.push_back(FromStr(stage));
  new (self) AnalysisRequest(std::move(request));
}

// `model` is a path as str, or a serialized model as bytes.
nb::bytes Analyze(nb::handle model, const Options& options, const AnalysisRequest& request) {
  const bool is_path = PyUnicode_Check(model.ptr());
  std::string source = FromStr(model);
  return Serialized([&] {
    return is_path ? AnalyzeFile(source, options, request)
                   : AnalyzeBytes(std::move(source), options, request);
  });
}

}  // namespace

nb::bytes AnalyzeSession(const Session& session, nb::handle request) {
  const auto& native = nb::cast<const AnalysisRequest&>(request);
  return Serialized([&] { return session.Analyze(native); });
}

void BindAnalysis(nb::module_& module) {
  nb::class_<AnalysisRequest>(module, "AnalysisRequest").def("__init__", MakeRequest);
  module.def("analyze", Analyze);
  module.def("analysis_stages", [] {
    nb::list stages;
    for (const std::string& stage : AnalysisStages()) stages.append(ToStr(stage));
    return stages;
  });
}

}  // namespace clusterjit::python
