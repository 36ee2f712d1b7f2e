#ifndef CLUSTERJIT_HOSTS_C_RUNS_H_
#define CLUSTERJIT_HOSTS_C_RUNS_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "hosts/c/include/clusterjit.h"
#include "hosts/c/values.h"
#include "runtime/run_config.h"

struct clusterjit_cancellation : clusterjit::Cancellation {};

namespace clusterjit::c {

// What a session or a cluster takes and gives.
struct Signature {
  ValueInfos inputs, outputs;
};

using Runner = absl::FunctionRef<absl::StatusOr<std::vector<Datum>>(absl::Span<const Datum>,
                                                                    const RunConfig&)>;

// Converts the arguments and results of clusterjit_session_run(). `run` gets every input.
absl::Status Run(Runner run, const Signature& signature, const clusterjit_value* inputs,
                 size_t input_count, const clusterjit_run_options* run_options,
                 clusterjit_results** results);

}  // namespace clusterjit::c

#endif  // CLUSTERJIT_HOSTS_C_RUNS_H_
