// The words of CLUSTERJIT_FLAGS. Whatever they set must survive being printed and read again.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "runtime/options.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto& table = *new auto(clusterjit::DescribeOptions());
  clusterjit::Options options, copy;
  if (!options.SetFromFlags(std::string(data, data + size)).ok()) return 0;
  if (!options.Validate().ok()) return 0;
  for (const clusterjit::OptionInfo& option : table) {
    const std::string text = options.Get(option.name).value();
    CHECK_OK(copy.Set(option.name, text));
    CHECK_EQ(copy.Get(option.name).value(), text) << option.name;
  }
  return 0;
}
