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
#include "absl/strings/str_join.h"
#include "runtime/base/names.h"
#include "runtime/graph/feeds.h"
#include "runtime/random_feeds.h"

namespace clusterjit {
namespace {

// The total stride of most convolutional networks.
constexpr int64_t kRoundExtent = 32;
constexpr size_t kMostDegenerateShapes = 96;

// A dimension that no given input fixes.
struct FreeDim {
  bool leads = false;  // A shape, as a batch does.
  // Those of a group start out equal: one with a name is alone, and the others agree by axis.
  std::string group;
};
using FreeDims = std::map<std::string, FreeDim>;

FreeDims FindFreeDims(const Session& session, const Feeds& given) {
  const std::vector<ValueSpec> inputs = WithNamedDims(session.inputs());
  FreeDims free;
  std::set<std::string> fixed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ValueSpec& input = inputs[i];
    for (size_t axis = 0; input.type.shape && axis < input.type.shape->size(); ++axis) {
      const DeclaredDim& dim = (*input.type.shape)[axis];
      if (dim.extent >= 0) continue;
      const bool has_name = !(*session.inputs()[i].type.shape)[axis].name.empty();
      free[dim.name].leads |= axis == 0;
      free[dim.name].group = has_name ? dim.name : absl::StrCat("(axis ", axis, ")");
      if (given.contains(input.name)) fixed.insert(dim.name);
    }
  }
  for (const std::string& name : fixed) free.erase(name);
  return free;
}

// Shapes that have no extent of 1 or 0, unless they are named so. The likeliest to be valid lead.
std::vector<DimValues> OrdinaryShapes(const FreeDims& free, absl::Span<const DimValues> named) {
  DimValues round, odd, equal_and_round, equal;
  std::map<std::string, std::string> first_of_group;
  int64_t batches = 0, others = 0;
  for (const auto& [name, dim] : free) {
    const auto [first, is_new] = first_of_group.try_emplace(dim.group, name);
    round[name] = !is_new     ? round[first->second]
                  : dim.leads ? 2 + batches++
                              : kRoundExtent * ++others;
    odd[name] = is_new ? 2 * std::ssize(first_of_group) + 1 : odd[first->second];
    equal_and_round[name] = dim.leads ? 2 : kRoundExtent;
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
  for (const auto& [name, dim] : free) shapes[1][name] = 1;
  std::set<DimValues> seen(shapes.begin(), shapes.end());
  for (size_t next = 0; next < shapes.size() && shapes.size() < kMostDegenerateShapes; ++next) {
    for (const auto& [name, dim] : free) {
      for (const int64_t extent : {1, 0}) {
        DimValues changed = shapes[next];
        for (const auto& [other, its] : free) {
          if (its.group == dim.group && shape.at(other) == shape.at(name)) changed[other] = extent;
        }
        if (seen.insert(changed).second) shapes.push_back(std::move(changed));
      }
    }
  }
  std::ranges::stable_sort(shapes, {}, [](const DimValues& dims) {
    return std::ranges::count(dims, 0, &DimValues::value_type::second);
  });
  return shapes;
}

// For example "'x' float32[batch,3]".
std::string DescribeInput(const ValueSpec& input) {
  std::vector<std::string> extents;
  for (const DeclaredDim& dim : input.type.shape.value_or(std::vector<DeclaredDim>())) {
    extents.push_back(dim.extent < 0 ? dim.name : absl::StrCat(dim.extent));
  }
  return absl::StrCat("'", input.name, "' ", DTypeName(input.type.dtype), "[",
                      absl::StrJoin(extents, ","), "]");
}

class Prober {
 public:
  Prober(const Session& session, const Feeds& given, const RunConfig& config)
      : session_(session),
        given_(given),
        config_(config),
        inputs_(WithNamedDims(session.inputs())),
        free_(FindFreeDims(session, given)) {}

  absl::Status RunAll(absl::Span<const DimValues> named) {
    const std::vector<DimValues> ordinary = OrdinaryShapes(free_, named);
    std::optional<DimValues> smallest;  // Of those that are valid, and if possible not degenerate.
    const auto try_each = [&](const std::vector<DimValues>& shapes) -> absl::Status {
      for (const DimValues& shape : shapes) {
        ABSL_ASSIGN_OR_RETURN(const bool is_valid, TryOnce(shape));
        const auto is_plain = [&](const auto& dim) { return shape.at(dim.first) > 1; };
        if (is_valid && (!smallest || std::ranges::all_of(free_, is_plain))) smallest = shape;
      }
      return absl::OkStatus();
    };
    ABSL_RETURN_IF_ERROR(try_each(ordinary));
    if (!smallest) {
      ABSL_ASSIGN_OR_RETURN(
          const std::vector<DimValues> suggested,
          SuggestedShapes(ordinary.front(), named.empty() ? DimValues() : named[0]));
      ABSL_RETURN_IF_ERROR(try_each(suggested));
    }
    for (const DimValues& shape : DegenerateShapes(free_, smallest.value_or(ordinary.front()))) {
      ABSL_RETURN_IF_ERROR(TryOnce(shape).status());
    }
    if (std::ranges::any_of(tried_, [](const auto& shape) { return shape.second; })) return {};
    return AskForInputs();
  }

  absl::Status RunLong() {
    constexpr double kMostElements = 1 << 20;  // In the inputs' open extents.
    for (const int64_t batch : {2, 1}) {
      for (int64_t extent = 48; extent <= 1024; extent += extent < 128 ? 16 : 32) {
        DimValues shape;
        for (const auto& [name, dim] : free_) shape[name] = dim.leads ? batch : extent;
        double total = 0;
        for (const ValueSpec& input : inputs_) {
          double elements = 1;
          for (const DeclaredDim& dim : input.type.shape.value_or(std::vector<DeclaredDim>()))
            elements *= shape.contains(dim.name) ? static_cast<double>(shape[dim.name]) : 1;
          total += elements;
        }
        if (total <= kMostElements) ABSL_RETURN_IF_ERROR(TryOnce(shape).status());
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Feeds> RunFirst(const DimValues& dims, uint64_t seed) {
    DimValues ones = dims, twos = dims;
    for (const auto& [name, dim] : free_) {
      ones.emplace(name, 1);
      twos.emplace(name, 2);  // Inference records no guard on an extent of 1.
    }
    std::vector<DimValues> shapes = {ones};
    for (size_t next = 0; next < shapes.size(); ++next) {
      if (!tried_.emplace(shapes[next], false).second) continue;
      ABSL_ASSIGN_OR_RETURN(std::optional<Feeds> feeds, Try(shapes[next], seed));
      if (feeds) return *std::move(feeds);
      if (next > 0) continue;
      ABSL_ASSIGN_OR_RETURN(const std::optional<DimValues> suggested, Suggest(twos, dims));
      if (suggested) {
        // First with 1 for the extents that the guards had no quarrel with.
        DimValues least = *suggested;
        for (auto& [name, extent] : least) extent = extent == twos[name] ? ones[name] : extent;
        shapes.insert(shapes.end(), {least, *suggested});
      }
      for (DimValues& shape : OrdinaryShapes(free_, {})) {
        for (const auto& [name, extent] : dims) shape[name] = extent;
        shapes.push_back(std::move(shape));
      }
    }
    return AskForInputs();
  }

 private:
  // The inputs that were drawn, if the model takes them.
  absl::StatusOr<std::optional<Feeds>> Try(const DimValues& shape, uint64_t seed) {
    ABSL_ASSIGN_OR_RETURN(Feeds feeds, AddRandomFeeds(inputs_, given_, shape, seed));
    const absl::Status status = session_.Run(feeds, {}, config_).status();
    if (!status.ok() && !IsRejection(status)) return status;
    ABSL_RETURN_IF_ERROR(session_.WaitForCompiles(config_));
    if (status.ok()) return feeds;
    if (first_rejection_.ok()) first_rejected_ = shape;
    first_rejection_.Update(status);
    return std::nullopt;
  }

  // Whether the model takes these shapes.
  absl::StatusOr<bool> TryOnce(const DimValues& shape) {
    if (const auto found = tried_.find(shape); found != tried_.end()) return found->second;
    // Each seed may take another branch.
    ABSL_ASSIGN_OR_RETURN(const std::optional<Feeds> feeds, Try(shape, tried_.size()));
    return tried_[shape] = feeds.has_value();
  }

  // `start`, as the guards would have it. The extents in `kept` stay.
  absl::StatusOr<std::optional<DimValues>> Suggest(const DimValues& start, const DimValues& kept) {
    std::set<std::string> names;
    for (const auto& [name, dim] : free_) {
      if (!kept.contains(name)) names.insert(name);
    }
    if (names.empty()) return std::nullopt;
    ABSL_ASSIGN_OR_RETURN(const DimValues known, KnownExtents(inputs_, given_, start));
    ABSL_ASSIGN_OR_RETURN(std::optional<DimValues> shape,
                          session_.SuggestDims(known, names, config_));
    if (shape) std::erase_if(*shape, [&](const auto& dim) { return !start.contains(dim.first); });
    return shape;
  }

  // The least extents that a model takes leave an extent of 1 somewhere within it, and so get code
  // of their own. A larger shape comes first.
  absl::StatusOr<std::vector<DimValues>> SuggestedShapes(const DimValues& start,
                                                         const DimValues& kept) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<DimValues> least, Suggest(start, kept));
    if (!least) return std::vector<DimValues>();
    DimValues larger = *least;
    for (auto& [name, extent] : larger) extent *= extent > start.at(name) ? 3 : 1;
    ABSL_ASSIGN_OR_RETURN(const std::optional<DimValues> valid, Suggest(larger, kept));
    return std::vector{valid.value_or(*least), *least};
  }

  absl::Status AskForInputs() const {
    for (const auto* specs : {&session_.inputs(), &session_.overridable_initializers()}) {
      for (const ValueSpec& input : *specs) {
        const auto found = given_.find(input.name);
        if (found != given_.end()) ABSL_RETURN_IF_ERROR(CheckInput(input, found->second));
      }
    }
    std::vector<std::string> drawn;
    for (const ValueSpec& input : inputs_) {
      if (given_.contains(input.name) || input.type.is_optional) continue;
      drawn.push_back(DescribeInput(input));
    }
    if (drawn.empty()) return first_rejection_;
    std::string text = absl::StrCat("random values cannot run the model, so give its ",
                                    free_.empty() ? "inputs: " : "dimensions or inputs: ",
                                    absl::StrJoin(drawn, ", "), ". It failed");
    if (!first_rejected_.empty()) {
      absl::StrAppend(&text, " with ",
                      absl::StrJoin(first_rejected_, ", ", absl::PairFormatter("=")));
    }
    return WithContext(text, first_rejection_);
  }

  const Session& session_;
  const Feeds& given_;
  const RunConfig& config_;
  std::vector<ValueSpec> inputs_;
  FreeDims free_;
  std::map<DimValues, bool> tried_;
  DimValues first_rejected_;
  absl::Status first_rejection_;
};

}  // namespace

absl::Status RunOnProbeShapes(const Session& session, const Feeds& given,
                              absl::Span<const DimValues> named, const RunConfig& config) {
  return Prober(session, given, config).RunAll(named);
}

absl::Status RunOnLongShapes(const Session& session, const Feeds& given, const RunConfig& config) {
  return Prober(session, given, config).RunLong();
}

absl::StatusOr<Feeds> RunOnFirstValidShape(const Session& session, const Feeds& given,
                                           const DimValues& dims, uint64_t seed,
                                           const RunConfig& config) {
  return Prober(session, given, config).RunFirst(dims, seed);
}

bool IsRejection(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsOutOfRange(status);
}

bool LeavesExtentsOpen(const Session& session, const Feeds& given, const DimValues& dims) {
  return std::ranges::any_of(FindFreeDims(session, given),
                             [&](const auto& dim) { return !dims.contains(dim.first); });
}

}  // namespace clusterjit
