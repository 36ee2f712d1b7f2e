#include "runtime/jit/compile_options.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "runtime/base/names.h"

namespace clusterjit {
namespace {

// In milliseconds. A layer's kernel and the packing of its weight serve others of the same shape.
constexpr int64_t kCompileTimePerNode = 2;
constexpr int64_t kCompileTimePerLayerShape = 40;
// In a model that was fused, each large weight stands for many nodes.
constexpr int64_t kCompileTimePerLargeWeight = 10;
constexpr int64_t kLargeWeight = 1 << 16;
constexpr int64_t kMomentaryCompile = 500;

}  // namespace

absl::Status CheckOptimizationNames(const Options& options) {
  std::vector<std::string> known;
  for (const auto& [optimization, name] : kOptimizationNames) known.emplace_back(name);
  for (const std::string& name : options.disable) {
    if (std::ranges::count(known, name) > 0) continue;
    return OptionError("disable", UnknownName("optimization", name, known));
  }
  return absl::OkStatus();
}

CodegenOptions ToCodegenOptions(const Options& options, Target target) {
  return {.target = std::move(target),
          .disabled = {options.disable.begin(), options.disable.end()},
          .bfloat16 = options.precision == Options::Precision::kBF16,
          .int8 = options.precision == Options::Precision::kInt8};
}

int64_t EstimateCompileTime(const Graph& graph, const Node& cluster) {
  std::set<Extents> layer_shapes;
  int64_t large_weights = 0;
  for (const ValueId id : cluster.inputs) {
    const Tensor& weight = graph.values[id].constant;
    large_weights += weight.present() && weight.size() >= kLargeWeight ? 1 : 0;
    const auto is_long = [](int64_t extent) { return extent > 1; };
    if (weight.present() && std::ranges::count_if(weight.shape(), is_long) > 1)
      layer_shapes.insert(weight.shape());
  }
  return kCompileTimePerNode * std::ssize(cluster.bodies.front().graph->nodes) +
         kCompileTimePerLayerShape * std::ssize(layer_shapes) +
         kCompileTimePerLargeWeight * large_weights;
}

bool UsesGeneralCode(const Options& options, int64_t compile_time) {
  return options.general_code == Options::GeneralCode::kAuto
             ? compile_time > kMomentaryCompile
             : options.general_code == Options::GeneralCode::kAlways;
}

}  // namespace clusterjit
