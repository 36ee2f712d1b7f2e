#ifndef CLUSTERJIT_PASSES_PASS_RUNNER_H_
#define CLUSTERJIT_PASSES_PASS_RUNNER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "mlir/Pass/Pass.h"
#include "passes/pipeline.h"
#include "passes/queries.h"

namespace clusterjit::passes {

// Runs passes one at a time, recording what each did.
class PassRunner {
 public:
  // Nothing is dumped if `dump_dir` is empty.
  PassRunner(ModelOp model, std::string dump_dir, std::vector<PassRecord>& records);

  absl::Status Run(std::unique_ptr<mlir::Pass> pass);
  absl::Status Dump(const std::string& step);

 private:
  struct Census {
    explicit Census(ModelOp model);

    int64_t nodes = 0;
    int64_t constants = 0;
  };

  ModelOp model_;
  std::string dump_dir_;
  std::vector<PassRecord>& records_;
  Census census_;
};

}  // namespace clusterjit::passes

#endif  // CLUSTERJIT_PASSES_PASS_RUNNER_H_
