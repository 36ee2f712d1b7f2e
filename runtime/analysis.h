#ifndef CLUSTERJIT_RUNTIME_ANALYSIS_H_
#define CLUSTERJIT_RUNTIME_ANALYSIS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/options.h"

// Works out what a session would do with a model. Nothing is run, no event is sent and no cache is
// touched, so a model may have open dimensions, unknown ops or invalid nodes.
namespace clusterjit {

class Analysis;  // Defined in proto/analysis.pb.h.
class OpTable;
struct Model;

struct AnalysisRequest {
  // Extents for the model's open dimensions. The others are 1.
  std::map<std::string, int64_t, std::less<>> dims;
  // Whether to compile each cluster, for its kernels and the compiler's remarks.
  bool kernels = true;
  // Of AnalysisStages(), those whose text is wanted. All but "graph" imply `kernels`, and so
  // does the `dump_dir` option.
  std::vector<std::string> stages;
};

std::vector<std::string> AnalysisStages();

// An unknown name in `request.dims` is OutOfRange.
absl::StatusOr<Analysis> AnalyzeFile(const std::string& path, const Options& options,
                                     const AnalysisRequest& request);
absl::StatusOr<Analysis> AnalyzeBytes(std::string bytes, const Options& options,
                                      const AnalysisRequest& request);
absl::StatusOr<Analysis> AnalyzeModel(const Model& model, const OpTable& table,
                                      const Options& options, const AnalysisRequest& request);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_ANALYSIS_H_
