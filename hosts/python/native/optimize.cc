#include "hosts/python/native/optimize.h"

#include <string>
#include <vector>

#include "runtime/optimize/optimize.h"

namespace clusterjit::python {
namespace {

std::vector<std::string> Names(nb::handle names) {
  std::vector<std::string> list;
  for (const nb::handle name : names) list.push_back(FromStr(name));
  return list;
}

// `model` is a path as str, or a serialized model as bytes.
nb::tuple Optimize(nb::handle model, const nb::dict& settings) {
  const auto is_set = [&](const char* key) {
    return settings.contains(key) && !settings[key].is_none();
  };
  OptimizeOptions options;
  if (is_set("opset")) options.opset = nb::cast<int>(settings["opset"]);
  if (is_set("only")) options.only = Names(settings["only"]);
  if (is_set("enable")) options.enable = Names(settings["enable"]);
  if (is_set("disable")) options.disable = Names(settings["disable"]);
  if (is_set("trust_dim_names"))
    options.trust_dim_names = nb::cast<bool>(settings["trust_dim_names"]);
  if (is_set("output")) options.output = FromStr(settings["output"]);
  if (is_set("external_data")) options.external_data = nb::cast<bool>(settings["external_data"]);
  if (is_set("report_only")) options.report_only = nb::cast<bool>(settings["report_only"]);
  RaiseIfError(Subject::kOption, CheckOptimizeOptions(options));

  const bool is_path = nb::isinstance<nb::str>(model);
  std::string source = FromStr(model);
  absl::StatusOr<OptimizeResult> result;
  {
    const WithoutGil released;
    result = is_path ? OptimizeFile(source, options) : OptimizeBytes(std::move(source), options);
  }
  if (absl::IsUnavailable(result.status())) Raise("Error", result.status().message());
  RaiseIfError(Subject::kModel, result.status());
  return nb::make_tuple(nb::bytes(result->model.data(), result->model.size()),
                        nb::bytes(result->report.data(), result->report.size()));
}

}  // namespace

void BindOptimize(nb::module_& module) {
  module.def("optimize", &Optimize);
  module.def("optimization_patterns", [] {
    nb::list list;
    for (const PatternInfo& pattern : ListPatterns()) {
      list.append(nb::make_tuple(ToStr(pattern.name), ToStr(pattern.summary), pattern.first_opset,
                                 pattern.is_default));
    }
    return list;
  });
}

}  // namespace clusterjit::python
