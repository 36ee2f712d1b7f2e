#include "runtime/library.h"

#include "compiler/target/target.h"
#include "frontend/ops/op_table.h"
#include "runtime/base/background.h"
#include "runtime/base/cores.h"
#include "runtime/exec/thread_pool.h"
#include "runtime/listener.h"

// The build generates CompilerIdentity(): see compiler_identity.bzl.
namespace clusterjit {

std::string HostCpuLevel() {
  const std::vector<Target> levels = CpuLevels();
  return levels.empty() ? "x86-64" : levels.front().level;
}

int DefaultThreads() { return UsableCores(); }

double MeasureThreadOverhead() {
  return std::chrono::duration<double>(ThreadPool::MeasureOverhead()).count();
}

std::vector<SupportedOp> SupportedOps() {
  std::vector<SupportedOp> ops;
  for (const OpDefinition* op : OpTable::Builtin().All()) {
    ops.push_back({op->name, op->domain, op->lower != nullptr, op->eager != nullptr});
  }
  return ops;
}

void Shutdown() {
  Background::StopAll();
  FlushListeners();
}

}  // namespace clusterjit
