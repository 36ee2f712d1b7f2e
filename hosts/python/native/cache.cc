#include "hosts/python/native/cache.h"

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "hosts/python/native/ops.h"
#include "hosts/python/native/values.h"
#include "runtime/cache/cache_upkeep.h"
#include "runtime/deploy/precompile.h"
#include "runtime/export/export.h"

namespace clusterjit::python {
namespace {

using nb::literals::operator""_a;

template <typename Work>
auto Unlocked(Work work) {
  const WithoutGil released;
  return work();
}

nb::tuple Describe(const absl::StatusOr<CacheListing>& listing) {
  constexpr const char* kKinds[] = {"entry", "plan", "lock", "temporary"};
  constexpr const char* kStates[] = {"usable",       "other_cpu", "other_build",
                                     "other_format", "damaged",   "untrusted",
                                     "unreadable",   "in_use",    "abandoned"};
  if (!listing.ok()) Raise("RunError", listing.status().message());
  nb::list files;
  for (const CacheItem& item : listing->items) {
    nb::dict file;
    file["name"] = ToStr(item.file.name);
    file["kind"] = kKinds[static_cast<int>(item.file.kind)];
    file["state"] = kStates[static_cast<int>(item.state)];
    file["detail"] = ToStr(item.detail);
    file["bytes"] = item.file.bytes;
    file["last_used"] = absl::ToDoubleSeconds(item.file.last_used - absl::UnixEpoch());
    file["format_version"] = item.format_version;
    file["prefix"] = ToStr(item.prefix);
    file["compiler"] = ToStr(item.key.compiler);
    file["target"] = ToStr(item.key.target);
    file["options"] = ToStr(item.key.options);
    file["signature"] = ToStr(item.key.signature);
    file["summary"] = ToStr(item.summary);
    files.append(file);
  }
  return nb::make_tuple(ToStr(listing->folder), files);
}

nb::list Describe(const std::vector<ClusterProblem>& problems) {
  nb::list list;
  for (const auto& [cluster, signature, reason] : problems) {
    list.append(nb::make_tuple(ToStr(cluster), ToStr(signature), ToStr(reason)));
  }
  return list;
}

// `model` is a path as str, or a serialized model as bytes. `logged` is None, or serialized compile
// events.
Deployment ReadDeployment(nb::handle model, const Options& options, const nb::list& shapes,
                          const nb::list& ops, nb::handle on_compile, nb::handle logged) {
  Deployment deployment{.config = {.options = options},
                        .run = {.should_stop = SignalHandlerRaised}};
  deployment.config.ops =
      ReadOps(ops, [](nb::handle function) { return std::make_shared<Callback>(function); });
  deployment.config.on_compile =
      [callback = std::make_shared<Callback>(on_compile)](const CompileProgress& progress) {
        callback->Call("(sLi)", progress.cluster.c_str(), static_cast<long long>(progress.nodes),
                       int{progress.finished});
      };
  deployment.open = [is_path = PyUnicode_Check(model.ptr()),
                     source = FromStr(model)](SessionConfig config) {
    return is_path ? Session::FromFile(source, std::move(config))
                   : Session::FromBytes(source, std::move(config));
  };
  for (const nb::handle shape : shapes) {
    DimValues& dims = deployment.shapes.emplace_back();
    for (const auto [name, extent] : nb::cast<nb::dict>(shape)) {
      dims[FromStr(name)] = nb::cast<int64_t>(extent);
    }
  }
  if (logged.is_none()) return deployment;
  deployment.logged.emplace();
  for (const nb::handle event : nb::cast<nb::list>(logged)) {
    if (!deployment.logged->emplace_back().ParseFromString(FromStr(event))) {
      Raise("InputError", "a logged event is damaged");
    }
  }
  return deployment;
}

// `given` has dicts. `reader` must outlive the result.
std::vector<Feeds> ReadFeeds(const Deployment& deployment, nb::handle given, InputReader& reader) {
  // A session that does not run says whether the model is at fault, and what its inputs are.
  const std::unique_ptr<Session> session = ValueOrRaise(
      Subject::kModel, Unlocked([&] { return deployment.open({.ops = deployment.config.ops}); }));
  std::vector<Feeds> all;
  for (const nb::handle one : given) {
    Feeds& feeds = all.emplace_back();
    for (const auto [name, value] : nb::cast<nb::dict>(one)) {
      const size_t position = ValueOrRaise(Subject::kInput, session->FindInput(FromStr(name)));
      const size_t required = session->inputs().size();
      const ValueSpec& input = position < required
                                   ? session->inputs()[position]
                                   : session->overridable_initializers()[position - required];
      feeds[input.name] = reader.Read(value, input);
    }
  }
  return all;
}

nb::tuple PrecompileModel(nb::handle model, const Options& options, const nb::dict& given,
                          const nb::list& shapes, const nb::list& ops, nb::handle on_compile,
                          nb::handle logged, const nb::list& cpu_names) {
  InputReader reader;
  Deployment deployment = ReadDeployment(model, options, shapes, ops, on_compile, logged);
  deployment.feeds = ReadFeeds(deployment, nb::make_tuple(given), reader)[0];
  std::vector<std::string> cpus;
  for (const nb::handle cpu : cpu_names) cpus.push_back(FromStr(cpu));
  const PrecompileReport report =
      ValueOrRaise(Subject::kInput, Unlocked([&] { return Precompile(deployment, cpus); }));
  nb::list entries;
  for (const PrecompileReport::Entry& entry : report.entries) {
    entries.append(nb::make_tuple(ToStr(entry.cluster), ToStr(entry.cpu), ToStr(entry.signature),
                                  ToStr(entry.path), entry.symbolic, entry.compiled));
  }
  return nb::make_tuple(entries, Describe(report.gaps));
}

nb::tuple CheckModel(nb::handle model, const Options& options, const nb::dict& given,
                     const nb::list& shapes, const nb::list& ops, nb::handle on_compile,
                     nb::handle logged) {
  InputReader reader;
  Deployment deployment = ReadDeployment(model, options, shapes, ops, on_compile, logged);
  deployment.feeds = ReadFeeds(deployment, nb::make_tuple(given), reader)[0];
  const DeployCheck check =
      ValueOrRaise(Subject::kInput, Unlocked([&] { return CheckDeployment(deployment); }));
  return nb::make_tuple(check.hits, Describe(check.misses), Describe(check.unchecked));
}

nb::tuple ExportObjects(nb::handle model, const Options& options, const nb::list& samples,
                        const nb::list& shapes, const nb::list& ops, nb::handle on_compile,
                        const nb::list& cpus, bool probes, nb::handle weights_name,
                        bool embeds_weights, nb::handle folder) {
  InputReader reader;
  ExportRequest request{
      .deployment = ReadDeployment(model, options, shapes, ops, on_compile, nb::none()),
      .probes = probes,
      .weights_name = FromStr(weights_name),
      .embeds_weights = embeds_weights,
      .folder = FromStr(folder)};
  request.samples = ReadFeeds(request.deployment, samples, reader);
  for (const nb::handle cpu : cpus) request.cpus.push_back(FromStr(cpu));
  const ExportReport report =
      ValueOrRaise(Subject::kInput, Unlocked([&] { return ExportModel(request); }));
  nb::list levels, entries, inputs;
  for (const std::string& cpu : report.cpus) levels.append(ToStr(cpu));
  for (const auto& [cluster, cpu, signature, symbolic] : report.entries)
    entries.append(nb::make_tuple(ToStr(cluster), ToStr(cpu), ToStr(signature), symbolic));
  for (const Extents& shape : report.sample_shapes) {
    nb::list extents;
    for (const int64_t extent : shape) extents.append(extent);
    inputs.append(extents);
  }
  return nb::make_tuple(ToStr(report.architecture), levels, entries, Describe(report.gaps), inputs,
                        report.objects);
}

nb::tuple Prune(const Options& options, bool keep_other_builds, nb::handle unused_seconds,
                bool dry_run) {
  PruneRules rules{.keep_other_builds = keep_other_builds, .dry_run = dry_run};
  if (!unused_seconds.is_none()) rules.unused_for = absl::Seconds(nb::cast<double>(unused_seconds));
  return Describe(Unlocked([&] { return PruneCache(options, rules); }));
}

}  // namespace

void BindCache(nb::module_& module) {
  module.def("list_cache", [](const Options& options) {
    return Describe(Unlocked([&] { return ListCache(options); }));
  });
  module.def("prune_cache", &Prune, "options"_a, "keep_other_builds"_a, "unused_seconds"_a.none(),
             "dry_run"_a);
  module.def("clear_cache", [](const Options& options, bool dry_run) {
    return Describe(Unlocked([&] { return ClearCache(options, dry_run); }));
  });
  module.def("precompile", &PrecompileModel, "model"_a, "options"_a, "inputs"_a, "shapes"_a,
             "ops"_a, "on_compile"_a, "logged"_a.none(), "cpus"_a);
  module.def("export_objects", &ExportObjects);
  module.def("check_deployment", &CheckModel, "model"_a, "options"_a, "inputs"_a, "shapes"_a,
             "ops"_a, "on_compile"_a, "logged"_a.none());
}

}  // namespace clusterjit::python
