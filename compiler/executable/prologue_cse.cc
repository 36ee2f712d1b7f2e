#include "compiler/executable/prologue_cse.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

namespace clusterjit::compiler {

void MergeEqualPrologueBuffers(ExecutableProto& executable) {
  using Step = ExecutableProto::Step;
  // A buffer that shares a step with another stays, since that one may be needed.
  std::vector<int> last_write(executable.buffers_size(), -1);
  std::vector<bool> must_stay(executable.buffers_size());
  for (int s = 0; s < executable.prologue_size(); ++s) {
    for (const int b : executable.prologue(s).written()) {
      last_write[b] = s;
      must_stay[b] = must_stay[b] || executable.prologue(s).written_size() > 1;
    }
  }
  // The first to be complete stands for the others.
  std::vector<int> replacement(executable.buffers_size());
  std::iota(replacement.begin(), replacement.end(), 0);
  std::map<uint64_t, int> by_content;
  for (int s = 0; s < executable.prologue_size(); ++s) {
    for (const int b : executable.prologue(s).written()) {
      if (last_write[b] != s) continue;
      const int first =
          by_content.try_emplace(executable.buffers(b).content_key(), b).first->second;
      if (!must_stay[b]) replacement[b] = first;
    }
  }
  const auto is_redundant = [&](const Step& step) {
    return step.written_size() == 1 && replacement[step.written(0)] != step.written(0);
  };
  auto& prologue = *executable.mutable_prologue();
  prologue.erase(std::remove_if(prologue.begin(), prologue.end(), is_redundant), prologue.end());
  for (auto* steps : {&prologue, executable.mutable_steps()}) {
    for (Step& step : *steps) {
      for (auto& b : *step.mutable_buffers()) b = replacement[b];
    }
  }
}

}  // namespace clusterjit::compiler
