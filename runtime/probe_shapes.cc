#include "runtime/probe_shapes.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "runtime/base/names.h"
#include "runtime/graph/feeds.h"
#include "runtime/random_feeds.h"

namespace clusterjit {
namespace {

// The total stride of most convolutional networks.
constexpr int64_t kRoundExtent = 32;
constexpr size_t kMostDegenerateShapes = 96;

// The inputs, with a name for each open extent. Those without one are taken to agree by axis.
std::vector<ValueSpec> WithNamedDims(std::vector<ValueSpec> inputs) {
  for (ValueSpec& input : inputs) {
    for (size_t axis = 0; input.type.shape && axis < input.type.shape->size(); ++axis) {
      DeclaredDim& dim = (*input.type.shape)[axis];
      if (dim.extent < 0 && dim.name.empty()) dim.name = absl::StrCat("(axis ", axis, ")");
    }
  }
  return inputs;
}

// The dimensions that no given input fixes, and whether each leads a shape, as a batch does.
using FreeDims = std::map<std::string, bool>;

FreeDims FindFreeDims(const std::vector<ValueSpec>& inputs, const Feeds& given) {
  FreeDims free;
  std::set<std::string> fixed;
  for (const ValueSpec& input : inputs) {
    for (size_t axis = 0; input.type.shape && axis < input.type.shape->size(); ++axis) {
      const DeclaredDim& dim = (*input.type.shape)[axis];
      if (dim.extent >= 0) continue;
      free[dim.name] |= axis == 0;
      if (given.contains(input.name)) fixed.insert(dim.name);
    }
  }
  for (const std::string& name : fixed) free.erase(name);
  return free;
}

// Shapes that have no extent of 1 or 0, unless they are named so. The likeliest to be valid lead.
std::vector<DimValues> OrdinaryShapes(const FreeDims& free, absl::Span<const DimValues> named) {
  DimValues round, odd, equal_and_round, equal;
  int64_t batches = 0, others = 0;
  for (const auto& [name, leads] : free) {
    round[name] = leads ? 2 + batches++ : kRoundExtent * ++others;
    odd[name] = 2 * std::ssize(odd) + 3;
    equal_and_round[name] = leads ? 2 : kRoundExtent;
    equal[name] = 2;
  }
  std::vector<DimValues> shapes(named.begin(), named.end());
  for (DimValues& shape : shapes) shape.insert(round.begin(), round.end());
  shapes.insert(shapes.end(), {round, equal_and_round, odd, equal});
  return shapes;
}

// `shape` with some extents replaced by 1 or 0, the fewest first. Those with a 0 come last, since
// a cluster has room for only so many executables.
std::vector<DimValues> DegenerateShapes(const FreeDims& free, const DimValues& shape) {
  std::vector<DimValues> shapes = {shape, shape};
  for (const auto& [name, leads] : free) shapes[1][name] = 1;
  std::set<DimValues> seen(shapes.begin(), shapes.end());
  for (size_t next = 0; next < shapes.size() && shapes.size() < kMostDegenerateShapes; ++next) {
    for (const auto& [name, leads] : free) {
      for (const int64_t extent : {1, 0}) {
        DimValues changed = shapes[next];
        changed[name] = extent;
        if (seen.insert(changed).second) shapes.push_back(std::move(changed));
      }
    }
  }
  std::ranges::stable_sort(shapes, {}, [](const DimValues& dims) {
    return std::ranges::count(dims, 0, &DimValues::value_type::second);
  });
  return shapes;
}

class Prober {
 public:
  Prober(const Session& session, const Feeds& given, const RunConfig& config)
      : session_(session),
        given_(given),
        config_(config),
        inputs_(WithNamedDims(session.inputs())) {}

  absl::Status Run(absl::Span<const DimValues> named) {
    const FreeDims free = FindFreeDims(inputs_, given_);
    const std::vector<DimValues> ordinary = OrdinaryShapes(free, named);
    std::optional<DimValues> smallest;  // Of those that are valid, and if possible not degenerate.
    for (const DimValues& shape : ordinary) {
      ABSL_ASSIGN_OR_RETURN(const bool is_valid, Try(shape));
      const auto is_plain = [&](const auto& dim) { return shape.at(dim.first) > 1; };
      if (is_valid && (!smallest || std::ranges::all_of(free, is_plain))) smallest = shape;
    }
    for (const DimValues& shape : DegenerateShapes(free, smallest.value_or(ordinary.front()))) {
      ABSL_RETURN_IF_ERROR(Try(shape).status());
    }
    if (std::ranges::any_of(tried_, [](const auto& shape) { return shape.second; })) return {};
    return WithContext("the model rejects every shape tried, so give its dimensions or inputs",
                       first_rejection_);
  }

 private:
  // Whether the model takes these shapes.
  absl::StatusOr<bool> Try(const DimValues& shape) {
    if (const auto found = tried_.find(shape); found != tried_.end()) return found->second;
    // Each seed may take another branch.
    ABSL_ASSIGN_OR_RETURN(const Feeds feeds, AddRandomFeeds(inputs_, given_, shape, tried_.size()));
    const absl::Status status = session_.Run(feeds, {}, config_).status();
    if (!status.ok() && !absl::IsInvalidArgument(status) && !absl::IsOutOfRange(status)) {
      return status;
    }
    ABSL_RETURN_IF_ERROR(session_.WaitForCompiles(config_));
    first_rejection_.Update(status);
    return tried_[shape] = status.ok();
  }

  const Session& session_;
  const Feeds& given_;
  const RunConfig& config_;
  std::vector<ValueSpec> inputs_;
  std::map<DimValues, bool> tried_;
  absl::Status first_rejection_;
};

}  // namespace

absl::Status RunOnProbeShapes(const Session& session, const Feeds& given,
                              absl::Span<const DimValues> named, const RunConfig& config) {
  return Prober(session, given, config).Run(named);
}

bool LeavesExtentsOpen(const Session& session, const Feeds& given, const DimValues& dims) {
  return std::ranges::any_of(FindFreeDims(WithNamedDims(session.inputs()), given),
                             [&](const auto& dim) { return !dims.contains(dim.first); });
}

}  // namespace clusterjit
