#ifndef CLUSTERJIT_RUNTIME_ANALYSIS_ANALYSIS_KERNELS_H_
#define CLUSTERJIT_RUNTIME_ANALYSIS_ANALYSIS_KERNELS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "compiler/target/target.h"
#include "frontend/ops/op_table.h"
#include "passes/trace.h"
#include "proto/analysis.pb.h"
#include "runtime/options.h"

namespace clusterjit {

// Compiles each of `analysis`'s clusters as a first run at the example extents would, and adds its
// kernels, the text of `listings`, and the compiler's notes. Fails only if `dump_dir` cannot be
// written.
absl::Status AddKernels(const Trace& trace, const OpTable& table, const Options& options,
                        const Target& target, const std::vector<std::string>& listings,
                        Analysis& analysis);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_ANALYSIS_ANALYSIS_KERNELS_H_
