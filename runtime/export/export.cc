#include "runtime/export/export.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "compiler/codegen/object_code.h"
#include "ir/float_mode.h"
#include "runtime/base/files.h"
#include "runtime/base/interruption.h"
#include "runtime/export/exercise.h"
#include "runtime/export/graph_image.h"
#include "runtime/graph/run.h"
#include "runtime/jit/environment.h"

namespace clusterjit {
namespace {

using standalone::ModelImage;

// Code reaches its constants by offsets of 32 bits.
constexpr uint64_t kMostEmbeddedBytes = 1'500'000'000;

// Best first. The machine's own gets the name of its level and extensions.
absl::StatusOr<std::vector<Target>> ResolveLevels(const std::vector<std::string>& cpus) {
  std::vector<Target> targets;
  for (const std::string& cpu : cpus) {
    ABSL_ASSIGN_OR_RETURN(Target target, ResolveTarget(cpu));
    target.name = target.level;
    for (const std::string& feature : target.features) absl::StrAppend(&target.name, "+", feature);
    if (!targets.empty() && target.architecture() != targets[0].architecture()) {
      return OptionError("cpu",
                         absl::InvalidArgumentError(absl::StrCat("one library cannot have both ",
                                                                 targets[0].level, " and ", cpu)));
    }
    if (std::ranges::count(targets, target.name, &Target::name) == 0) targets.push_back(target);
  }
  if (targets.empty()) return OptionError("cpu", absl::InvalidArgumentError("it names no level"));
  std::ranges::stable_sort(targets, std::greater(),
                           [](const Target& target) { return target.RequiredFeatures().size(); });
  return targets;
}

// The session only has to show the clusters' arguments, so it takes the code that is soonest ready.
SessionConfig RecordingConfig(SessionConfig config, Recorder& recorder) {
  config.watcher = &recorder;
  Options& options = config.options;
  options.cpu = "native";
  options.compile_mode = Options::CompileMode::kAuto;
  options.general_code = Options::GeneralCode::kAlways;
  options.max_hot_shapes = 0;
  options.check_numerics = options.profile = false;
  options.cache_dir.clear();
  options.activity_log.clear();
  options.dump_dir.clear();
  return config;
}

void ListClusters(const Graph& graph, std::vector<const Node*>& clusters) {
  for (const Node& node : graph.nodes) {
    if (node.domain == kClusterDomain) {
      clusters.push_back(&node);
    } else {
      for (const Body& body : node.bodies) ListClusters(*body.graph, clusters);
    }
  }
}

class Exporter {
 public:
  Exporter(const ExportRequest& request, std::vector<Target> targets)
      : request_(request),
        targets_(std::move(targets)),
        weights_path_(absl::StrCat(request.folder, "/", request.weights_name)),
        parts_{.weights = WeightsWriter(weights_path_)},
        image_(parts_.image) {}

  absl::StatusOr<ExportReport> Run() {
    const Deployment& deployment = request_.deployment;
    ABSL_ASSIGN_OR_RETURN(session_, deployment.open(RecordingConfig(deployment.config, recorder_)));
    ABSL_RETURN_IF_ERROR(ChooseInputs());
    data_inputs_ = FindDataInputs(recorder_.graph(), inputs_);
    ABSL_ASSIGN_OR_RETURN(const Feeds sample,
                          Exercise(*session_, request_, data_inputs_, recorder_));

    const InterruptionScope interruption(deployment.run, /*owner=*/nullptr);
    const FloatModeScope standard;
    ABSL_RETURN_IF_ERROR(WritePorts(sample));
    ABSL_RETURN_IF_ERROR(WriteCode());
    ABSL_RETURN_IF_ERROR(session_->CheckFilesUnchanged());
    ABSL_RETURN_IF_ERROR(WriteFiles());
    parts_.report.architecture = NameOf(targets_[0].architecture());
    return std::move(parts_.report);
  }

 private:
  // An input with a default is a constant, unless the samples give it.
  absl::Status ChooseInputs() {
    const Graph& graph = recorder_.graph();
    for (const ValueId id : graph.inputs) {
      const ValueInfo& input = graph.values[id];
      const auto given = std::ranges::count_if(
          request_.samples, [&](const Feeds& sample) { return sample.contains(input.name); });
      if (input.constant.present() && given == 0) continue;
      CLUSTERJIT_REQUIRE(!input.constant.present() || given == std::ssize(request_.samples),
                         "input '", input.name,
                         "' has a default, so all of the samples must give it, or none");
      inputs_.push_back(id);
    }
    return absl::OkStatus();
  }

  absl::Status WritePorts(const Feeds& sample) {
    std::vector<ModelImage::Port> inputs, outputs;
    for (const ValueId id : inputs_) {
      const std::string& name = recorder_.graph().values[id].name;
      ValueType type = recorder_.graph().values[id].type;
      const Tensor& tensor = std::get<Tensor>(sample.at(name));
      type.dtype = tensor.dtype();
      ABSL_ASSIGN_OR_RETURN(inputs.emplace_back(), WritePort(name, type, image_));
      parts_.report.sample_shapes.push_back(tensor.shape());
    }
    for (const auto& [name, type] : session_->outputs()) {
      ABSL_ASSIGN_OR_RETURN(outputs.emplace_back(), WritePort(name, type, image_));
    }
    model_.inputs = image_.Add(inputs);
    model_.outputs = image_.Add(outputs);
    std::vector<standalone::Text> type_names;
    for (const DTypeTraits& traits : kDTypes) {
      const auto number = static_cast<size_t>(traits.type);
      if (number >= type_names.size()) type_names.resize(number + 1, image_.AddText("unknown"));
      type_names[number] = image_.AddText(std::string(traits.name));
    }
    model_.type_names = image_.Add(type_names);
    return absl::OkStatus();
  }

  void ReportGaps(const Node& cluster) {
    const Recording& recording = recorder_[cluster];
    if (recording.examples.empty())
      return parts_.AddGap({cluster.name, "", "no run reached it; give inputs that do"});
    const std::vector<Signatures::Parameter>& parameters = recording.signatures->parameters();
    for (int i = 0; i < std::ssize(parameters); ++i) {
      if (!parameters[i].is_read || !data_inputs_.contains({&cluster, i})) continue;
      parts_.AddGap({cluster.name, "",
                     absl::StrCat("its code depends on the values in '", parameters[i].name,
                                  "', and may serve only those that were tried")});
    }
  }

  absl::Status WriteCode() {
    const Options& options = request_.deployment.config.options;
    std::vector<const Node*> clusters;
    ListClusters(recorder_.graph(), clusters);
    std::map<const Node*, ExportedCluster> exported;
    std::vector<std::vector<core::List<ModelImage::Variant>>> variants(targets_.size());
    for (const Node* cluster : clusters) {
      ReportGaps(*cluster);
      ClusterExporter exporter(*cluster, recorder_, options.general_code, parts_);
      for (size_t level = 0; level < targets_.size(); ++level) {
        ABSL_ASSIGN_OR_RETURN(const std::vector<ModelImage::Variant> made,
                              exporter.Export(targets_[level], options.compile_mode ==
                                                                   Options::CompileMode::kStrict));
        variants[level].push_back(image_.Add(made));
      }
      exported.try_emplace(cluster, static_cast<int>(exported.size()), exporter.checked_nodes());
    }
    std::vector<ModelImage::Level> levels;
    for (const Target& target : targets_) {
      std::vector<standalone::Text> features;
      for (const std::string& name : target.RequiredFeatures())
        features.push_back(image_.AddText(name));
      levels.push_back(
          {image_.AddText(target.name), image_.Add(features), image_.Add(variants[levels.size()])});
      parts_.report.cpus.push_back(target.name);
    }
    model_.levels = image_.Add(levels);
    ABSL_ASSIGN_OR_RETURN(const std::vector<ModelImage::Graph> graphs,
                          WriteGraphs(recorder_, inputs_, exported, parts_));
    model_.graphs = image_.Add(graphs);
    model_.flushes_denormals = options.flush_denormals;
    return absl::OkStatus();
  }

  absl::Status WriteFiles() {
    ABSL_ASSIGN_OR_RETURN(const standalone::WeightsHeader header, parts_.weights.Finish());
    std::string embedded;
    if (request_.embeds_weights) {
      if (header.bytes > kMostEmbeddedBytes) {
        return absl::UnimplementedError(absl::StrCat("the weights take ", header.bytes,
                                                     " bytes, and at most ", kMostEmbeddedBytes,
                                                     " can be embedded"));
      }
      ABSL_ASSIGN_OR_RETURN(embedded, ReadFile(weights_path_));
      std::remove(weights_path_.c_str());
    }
    model_.weights_bytes = header.bytes;
    model_.weights_fingerprint = header.fingerprint;
    model_.weights_name = image_.AddText(request_.weights_name);
    model_.has_embedded_weights = request_.embeds_weights;
    std::string image = image_.bytes();
    static_assert(std::has_unique_object_representations_v<ModelImage>);
    std::memcpy(image.data(), &model_, sizeof(model_));
    parts_.objects.insert(
        emit::Backend(targets_.back(), [] { return false; })
            .Define({{{CLUSTERJIT_IMAGE_SYMBOL, image}, {CLUSTERJIT_WEIGHTS_SYMBOL, embedded}},
                     {{CLUSTERJIT_FUNCTIONS_SYMBOL, parts_.functions}}}));
    for (const std::string& object : parts_.objects) {
      const std::string path = absl::StrCat(request_.folder, "/", parts_.report.objects++, ".o");
      if (!(std::ofstream(path, std::ios::binary) << object << std::flush)) {
        return absl::FailedPreconditionError(
            absl::StrCat("cannot write '", path, "': ", std::strerror(errno)));
      }
    }
    return absl::OkStatus();
  }

  const ExportRequest& request_;
  const std::vector<Target> targets_;
  const std::string weights_path_;
  Recorder recorder_;
  std::unique_ptr<Session> session_;
  std::vector<ValueId> inputs_;
  DataInputs data_inputs_;
  LibraryParts parts_;
  ImageWriter& image_;
  ModelImage model_{};
};

}  // namespace

absl::StatusOr<ExportReport> ExportModel(const ExportRequest& request) {
  ABSL_ASSIGN_OR_RETURN(std::vector<Target> targets, ResolveLevels(request.cpus));
  return CatchingOutOfMemory([&] { return Exporter(request, std::move(targets)).Run(); });
}

}  // namespace clusterjit
