#ifndef CLUSTERJIT_IR_GRAPH_UTILITIES_TOPOLOGICAL_ORDER_H_
#define CLUSTERJIT_IR_GRAPH_UTILITIES_TOPOLOGICAL_ORDER_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace clusterjit {

struct TopologicalOrder {
  std::vector<int> order;
  std::optional<int> on_cycle;  // A vertex on a cycle, in which case `order` is incomplete.
};

// Orders vertices so that each follows its `producers`. Sorted vertices keep their order.
inline TopologicalOrder SortTopologically(const std::vector<std::vector<int>>& producers) {
  enum class State : uint8_t { kNew, kOpen, kDone };
  std::vector<State> states(producers.size(), State::kNew);
  std::vector<std::pair<int, size_t>> stack;  // A vertex, and how many producers it has visited.
  TopologicalOrder result;
  for (int root = 0; root < static_cast<int>(producers.size()); ++root) {
    if (states[root] == State::kNew) stack.emplace_back(root, 0);
    while (!stack.empty()) {
      auto& [vertex, visited] = stack.back();
      states[vertex] = State::kOpen;
      if (visited == producers[vertex].size()) {
        states[vertex] = State::kDone;
        result.order.push_back(vertex);
        stack.pop_back();
        continue;
      }
      const int producer = producers[vertex][visited++];
      if (states[producer] == State::kOpen) return {.on_cycle = producer};
      if (states[producer] == State::kNew) stack.emplace_back(producer, 0);
    }
  }
  return result;
}

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_GRAPH_UTILITIES_TOPOLOGICAL_ORDER_H_
