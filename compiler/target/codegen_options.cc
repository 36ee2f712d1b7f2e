#include "compiler/target/codegen_options.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace clusterjit {

bool CodegenOptions::Enabled(Optimization optimization) const {
  return std::ranges::none_of(kOptimizationNames, [&](const auto& entry) {
    return entry.first == optimization && disabled.contains(entry.second);
  });
}

CodegenOptions::Key CodegenOptions::ToKey() const {
  // This stops compiling when a field is added, until the key has it too.
  const auto& [cpu, switched_off, rounds, is_general, quantizes] = *this;
  return {cpu.Description(),
          absl::StrCat("disable=", absl::StrJoin(switched_off, ","),
                       rounds ? " precision=bf16" : "", quantizes ? " precision=int8" : ""),
          is_general ? "; general" : ""};
}

}  // namespace clusterjit
