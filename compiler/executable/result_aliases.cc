#include "compiler/executable/result_aliases.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"

namespace clusterjit::compiler {

void AliasResults(ExecutableProto& executable, const std::vector<BufferId>& buffers,
                  const std::vector<bool>& copies_alias, Context& context) {
  std::map<int, int> parameters;  // The buffer of each, until a result takes it.
  for (int b = 0; b < executable.buffers_size(); ++b) {
    if (executable.buffers(b).kind() == ExecutableProto::Buffer::PARAMETER)
      parameters[executable.buffers(b).index()] = b;
  }
  for (int result = 0; result < executable.buffers_size(); ++result) {
    Buffer& buffer = context.buffer(buffers[result]);
    const auto parameter = parameters.find(buffer.alias);
    if (buffer.kind != Buffer::Kind::kResult || parameter == parameters.end()) continue;
    std::vector<int> copies;
    bool is_changed = false;
    bool is_read_later = false;
    for (int s = 0; s < executable.steps_size(); ++s) {
      const ExecutableProto::Step& step = executable.steps(s);
      const bool writes = std::ranges::count(step.written(), result) > 0;
      if (writes && copies_alias[s]) {
        copies.push_back(s);
        continue;
      }
      is_changed |= writes;
      is_read_later |= is_changed && std::ranges::count(step.buffers(), parameter->second) > 0;
    }
    if (is_read_later) {
      context.Decline(-1, absl::StrCat("result ", buffer.number, " is never in place: parameter ",
                                       buffer.alias, " is read after it is changed"));
      buffer.alias = -1;
      continue;
    }
    executable.mutable_results(buffer.number)->set_alias(buffer.alias);
    for (const int s : copies) executable.mutable_steps(s)->set_copies_from(parameter->second);
    parameters.erase(parameter);
  }
}

}  // namespace clusterjit::compiler
