#ifndef CLUSTERJIT_RUNTIME_OPTIMIZE_OPTIMIZE_H_
#define CLUSTERJIT_RUNTIME_OPTIMIZE_OPTIMIZE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "passes/rewrite/optimizer.h"

// Simplifies a model into standard ONNX.
namespace clusterjit {

struct OptimizeOptions {
  std::optional<int> opset;
  // Names from ListPatterns(). Those that run are `only`, or else the default ones, with `enable`
  // and without `disable`.
  std::optional<std::vector<std::string>> only;
  std::vector<std::string> enable;
  std::vector<std::string> disable;
  bool trust_dim_names = true;

  std::optional<std::string> output;
  // Unset, the output has external data if the input has, or if it is too large without.
  std::optional<bool> external_data;
  bool report_only = false;
};

struct OptimizeResult {
  std::string model;   // A serialized ModelProto. Empty if it can be read from the output file.
  std::string report;  // A serialized OptimizationReport.
};

absl::Status CheckOptimizeOptions(const OptimizeOptions& options);

// The output may be the input. If it cannot be written, the status is Unavailable.
absl::StatusOr<OptimizeResult> OptimizeFile(const std::string& path,
                                            const OptimizeOptions& options);
absl::StatusOr<OptimizeResult> OptimizeBytes(std::string bytes, const OptimizeOptions& options);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_OPTIMIZE_OPTIMIZE_H_
