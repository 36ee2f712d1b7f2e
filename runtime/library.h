#ifndef CLUSTERJIT_RUNTIME_LIBRARY_H_
#define CLUSTERJIT_RUNTIME_LIBRARY_H_

#include <string>
#include <string_view>
#include <vector>

// The library as a whole.
namespace clusterjit {

std::string_view Version();
// A hash of the sources and toolchain pins that decide what code is generated.
std::string_view CompilerIdentity();
// The highest `cpu` level that this machine can run.
std::string HostCpuLevel();
// What `threads=0` stands for.
int DefaultThreads();
// Measures the seconds that a step on two threads takes beyond its work.
double MeasureThreadOverhead();

struct SupportedOp {
  std::string name;
  std::string domain;  // Empty for ONNX's default domain.
  bool compiled = false;
  bool has_host_kernel = false;  // If it is also compiled, for the cases that cannot be.
};

// The op table, ordered by domain and name.
std::vector<SupportedOp> SupportedOps();

// Cancels background compiles, waits for them and flushes the process-wide listeners. Sessions go
// on working, but start no more background work. It runs by itself at exit; a host whose listeners
// die sooner, such as an interpreter, calls it first.
void Shutdown();

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_LIBRARY_H_
