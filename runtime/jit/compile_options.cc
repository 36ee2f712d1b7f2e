#include "runtime/jit/compile_options.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "runtime/base/names.h"

namespace clusterjit {

absl::Status CheckOptimizationNames(const Options& options) {
  std::vector<std::string> known;
  for (const auto& [optimization, name] : kOptimizationNames) known.emplace_back(name);
  for (const std::string& name : options.disable) {
    if (std::ranges::count(known, name) > 0) continue;
    return OptionError("disable", UnknownName("optimization", name, known));
  }
  return absl::OkStatus();
}

CodegenOptions ToCodegenOptions(const Options& options, Target target) {
  return {.target = std::move(target),
          .disabled = {options.disable.begin(), options.disable.end()},
          .bfloat16 = options.precision == Options::Precision::kBF16};
}

}  // namespace clusterjit
