#ifndef CLUSTERJIT_TOOLS_RUN_COMMAND_H_
#define CLUSTERJIT_TOOLS_RUN_COMMAND_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "runtime/session.h"

namespace clusterjit {

// What clusterjit-run was asked to do.
struct RunCommand {
  std::string model;
  Options options;
  std::vector<std::string> inputs;  // Each "NAME=FILE" or "FILE".
  std::string data_set;
  DimValues dims;
  uint64_t seed = 0;
  int runs = 1;
  std::string output_dir;
  double relative_tolerance = 1e-3;
  double absolute_tolerance = 1e-7;
  bool json = false;
};

// Prints the activity and the outputs. Fails too if an output differs from the data set's.
absl::Status Execute(const RunCommand& command);

}  // namespace clusterjit

#endif  // CLUSTERJIT_TOOLS_RUN_COMMAND_H_
