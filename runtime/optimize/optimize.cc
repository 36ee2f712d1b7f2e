#include "runtime/optimize/optimize.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "frontend/export/exporter.h"
#include "ir/float_mode.h"
#include "ir/status.h"
#include "passes/rewrite/opset_conversion.h"
#include "proto/optimization.pb.h"
#include "runtime/base/names.h"
#include "runtime/library.h"
#include "runtime/optimize/model_writer.h"
#include "runtime/warnings.h"

namespace clusterjit {
namespace {

using Entries = google::protobuf::RepeatedPtrField<OptimizationReport::Entry>;

constexpr int kOldestTargetOpset = 7;

class Stopwatch {
 public:
  // Since the last call.
  double Lap() {
    const absl::Time now = absl::Now();
    return absl::ToDoubleSeconds(now - std::exchange(last_, now));
  }

 private:
  absl::Time last_ = absl::Now();
};

OptimizationReport::Entry& AddEntry(Entries& entries, const char* key) {
  OptimizationReport::Entry& entry = *entries.Add();
  entry.set_key(key);
  return entry;
}

std::set<std::string> ChosenPatterns(const OptimizeOptions& options) {
  std::set<std::string> chosen(options.enable.begin(), options.enable.end());
  for (const PatternInfo& pattern : ListPatterns()) {
    if (options.only ? std::ranges::count(*options.only, pattern.name) > 0 : pattern.is_default) {
      chosen.insert(pattern.name);
    }
  }
  for (const std::string& name : options.disable) chosen.erase(name);
  return chosen;
}

int64_t CountNodes(const Graph& graph) {
  int64_t count = std::ssize(graph.nodes);
  for (const Node& node : graph.nodes) {
    for (const Body& body : node.bodies) count += CountNodes(*body.graph);
  }
  return count;
}

bool UsesDomain(const Graph& graph, std::string_view domain) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.domain == domain || std::ranges::any_of(node.bodies, [&](const Body& body) {
             return UsesDomain(*body.graph, domain);
           });
  });
}

class Optimization {
 public:
  explicit Optimization(const OptimizeOptions& options) : options_(options) {}

  // `path` is empty for a model given as bytes.
  absl::StatusOr<OptimizeResult> Run(const Model& loaded, const std::string& path) {
    const FloatModeScope standard;
    for (const std::string& warning : loaded.warnings) Warn(warning);
    const std::string task =
        path.empty() ? "cannot optimise the model" : absl::StrCat("cannot optimise '", path, "'");
    ABSL_RETURN_IF_ERROR(WithContext(task, Import(loaded)));
    Rewrite();
    const ExportSize size = MeasureExport(model_);
    if (size.identities > 0) Record({"name-outputs", rounds_, size.identities, size.identities});
    report_.set_nodes_after(size.nodes);
    Summarize();

    OptimizeResult result;
    if (!options_.report_only) {
      ABSL_ASSIGN_OR_RETURN(result.model, Export(loaded, path, size));
      Extra("time_export").set_number(stopwatch_.Lap());
    }
    Extra("time_total").set_number(total_.Lap());
    DescribeSettings(loaded);
    result.report = report_.SerializeAsString();
    return result;
  }

 private:
  OptimizationReport::Entry& Extra(const char* key) {
    return AddEntry(*report_.mutable_extra(), key);
  }

  void Record(const Application& step) {
    nodes_ += step.added - step.removed;
    OptimizationReport::Application& row = *report_.add_stats();
    row.set_pattern(step.pattern);
    row.set_added(step.added);
    row.set_removed(step.removed);
    row.set_time_in(step.seconds);
    row.set_iteration(step.round);
    row.set_instances(step.instances);
    row.set_match_index(report_.stats_size() - 1);
    row.set_n_nodes(nodes_);
    for (const std::string& name : step.nodes) row.add_nodes(AsUtf8(name));
  }

  // For a step of which only the net change, and the least that it removed, are known.
  void RecordChange(const char* name, int64_t instances, int64_t removed, double seconds) {
    const int64_t change = CountNodes(model_.graph) - nodes_;
    removed = std::max(removed, -change);
    if (instances > 0 || change != 0)
      Record({name, 0, instances, change + removed, removed, seconds});
  }

  absl::Status Import(const Model& loaded) {
    ABSL_ASSIGN_OR_RETURN(model_, ImportForExport(loaded, OpTable::Builtin()));
    Extra("time_load").set_number(stopwatch_.Lap());
    report_.set_nodes_before(nodes_ = loaded.file_node_count);
    if (const int64_t count = model_.constant_nodes; count > 0) {
      Record({"constants-to-initializers", 0, count, 0, count});
    }
    RecordChange("inline-functions", model_.function_calls, model_.function_calls, 0);
    if (options_.opset && options_.opset != model_.opsets.at("")) {
      ABSL_RETURN_IF_ERROR(Convert(*options_.opset));
      RecordChange("convert-opset", 1, 0, stopwatch_.Lap());
    }
    return absl::OkStatus();
  }

  absl::Status Convert(int opset) {
    int& current = model_.opsets.at("");
    absl::StatusOr<Graph> graph =
        ConvertOpset(model_.graph, OpTable::Builtin(), opset, options_.trust_dim_names);
    ABSL_RETURN_IF_ERROR(WithContext(
        absl::StrCat("cannot convert from opset ", current, " to ", opset), graph.status()));
    model_.graph = *std::move(graph);
    current = opset;
    // The newest IR version only adds types for the newest opsets, and older runtimes refuse it.
    model_.ir_version =
        std::max(std::min(model_.ir_version, IrVersionFor(kNewestOpset) - 1), IrVersionFor(opset));
    return absl::OkStatus();
  }

  // One warning for each op and reason.
  void ReportKept(const std::vector<KeptNode>& kept) {
    std::map<std::pair<std::string, std::string>, std::vector<std::string>> groups;
    for (const KeptNode& node : kept) groups[{node.op, node.reason}].push_back(node.name);
    for (const auto& [cause, names] : groups) {
      Warn(AsUtf8(absl::StrCat(
          "node '", names[0], "' (", cause.first, ")",
          names.size() > 1 ? absl::StrCat(" and ", names.size() - 1, " more like it") : "",
          " could not be rewritten as standard ONNX: ", cause.second)));
    }
    if (!kept.empty()) Extra("nodes_not_decomposed").set_integer(std::ssize(kept));
  }

  void Rewrite() {
    const std::set<std::string> patterns = ChosenPatterns(options_);
    const bool drops_contrib =
        patterns.contains("decompose-contrib") || UsesDomain(model_.graph, kMicrosoftDomain);
    RewriteResult result = RewriteGraph(model_.graph, OpTable::Builtin(),
                                        {model_.opsets.at(""), patterns, options_.trust_dim_names});
    model_.graph = std::move(result.graph);
    if (drops_contrib && !UsesDomain(model_.graph, kMicrosoftDomain)) {
      model_.opsets.erase(kMicrosoftDomain);
    }
    ReportKept(result.kept);
    for (const Application& step : result.applications) Record(step);
    seconds_by_pattern_ = std::move(result.seconds);
    rounds_ = result.rounds;
    Extra("time_optimize").set_number(stopwatch_.Lap());
    Extra("time_inference").set_number(result.inference_seconds);
  }

  void Summarize() {
    std::map<std::string, OptimizationReport::Total> totals;
    for (const OptimizationReport::Application& row : report_.stats()) {
      OptimizationReport::Total& total = totals[row.pattern()];
      const auto seconds = seconds_by_pattern_.find(row.pattern());
      total.set_pattern(row.pattern());
      total.set_added(total.added() + row.added());
      total.set_removed(total.removed() + row.removed());
      total.set_instances(total.instances() + row.instances());
      total.set_time_in(seconds != seconds_by_pattern_.end() ? seconds->second : row.time_in());
    }
    for (const auto& [name, total] : totals) *report_.add_stats_agg() = total;
    std::stable_sort(report_.mutable_stats_agg()->begin(), report_.mutable_stats_agg()->end(),
                     [](const auto& a, const auto& b) { return a.removed() > b.removed(); });
  }

  absl::StatusOr<std::string> Export(const Model& loaded, const std::string& path,
                                     const ExportSize& size) {
    const bool is_too_large = size.bytes > kMaxInlineModelBytes;
    const bool is_external =
        options_.output &&
        options_.external_data.value_or(is_too_large || !loaded.source.external_data.empty());

    if (!options_.output) {
      ABSL_ASSIGN_OR_RETURN(const ExportedModel exported, ExportModel(model_, std::nullopt));
      return exported.JoinProto();
    }
    InputFiles input{path};
    for (const auto& [location, bytes] : loaded.source.external_data)
      input.locations.push_back(location);
    ABSL_ASSIGN_OR_RETURN(WrittenModel written,
                          WriteModel(model_, *options_.output, is_external, input));
    if (written.external_tensors > 0) {
      Entries& stats = *report_.mutable_build_stats();
      AddEntry(stats, "external_data_file").set_text(AsUtf8(written.data_location));
      AddEntry(stats, "external_tensors").set_integer(written.external_tensors);
      AddEntry(stats, "external_bytes").set_integer(written.external_bytes);
      AddEntry(stats, "time_export_proto").set_number(written.proto_seconds);
      AddEntry(stats, "time_export_write").set_number(written.write_seconds);
    }
    return std::move(written.streamed);
  }

  void DescribeSettings(const Model& loaded) {
    const std::set<std::string> chosen = ChosenPatterns(options_);
    std::vector<std::string> disabled;
    for (const PatternInfo& pattern : ListPatterns()) {
      if (!chosen.contains(pattern.name)) disabled.push_back(pattern.name);
    }
    const auto old_opset = loaded.opsets.find("");
    Extra("nodes_before").set_integer(report_.nodes_before());
    Extra("nodes_after").set_integer(report_.nodes_after());
    Extra("iterations").set_integer(rounds_);
    if (old_opset != loaded.opsets.end()) Extra("opset_before").set_integer(old_opset->second);
    Extra("opset_after").set_integer(model_.opsets.at(""));
    Extra("disabled_patterns").set_text(absl::StrJoin(disabled, ","));
    Extra("trust_dim_names").set_text(options_.trust_dim_names ? "true" : "false");
    Extra("clusterjit_version").set_text(Version());
  }

  const OptimizeOptions& options_;
  Stopwatch total_;
  Stopwatch stopwatch_;
  ExportableModel model_;
  OptimizationReport report_;
  std::map<std::string, double> seconds_by_pattern_;
  int64_t nodes_ = 0;
  int64_t rounds_ = 0;
};

}  // namespace

absl::Status CheckOptimizeOptions(const OptimizeOptions& options) {
  if (options.opset && (*options.opset < kOldestTargetOpset || *options.opset > kNewestOpset)) {
    return absl::InvalidArgumentError(
        absl::StrCat("opset must be from ", kOldestTargetOpset, " to ", kNewestOpset));
  }
  if (options.external_data == true && !options.output) {
    return absl::InvalidArgumentError("external_data needs an output file");
  }
  std::vector<std::string> known;
  for (const PatternInfo& pattern : ListPatterns()) known.push_back(pattern.name);
  for (const auto& names :
       {options.only.value_or(std::vector<std::string>()), options.enable, options.disable}) {
    for (const std::string& name : names) {
      if (std::ranges::count(known, name) == 0) return UnknownName("pattern", name, known);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<OptimizeResult> OptimizeFile(const std::string& path,
                                            const OptimizeOptions& options) {
  ABSL_RETURN_IF_ERROR(CheckOptimizeOptions(options));
  Optimization optimization(options);
  ABSL_ASSIGN_OR_RETURN(const Model model, LoadModelFile(path, OpTable::Builtin()));
  return optimization.Run(model, path);
}

absl::StatusOr<OptimizeResult> OptimizeBytes(std::string bytes, const OptimizeOptions& options) {
  ABSL_RETURN_IF_ERROR(CheckOptimizeOptions(options));
  Optimization optimization(options);
  ABSL_ASSIGN_OR_RETURN(const Model model, LoadModelBytes(std::move(bytes), OpTable::Builtin()));
  return optimization.Run(model, "");
}

}  // namespace clusterjit
