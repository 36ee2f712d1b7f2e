// Sessions, and partitions, which are a session's two steps on their own.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "hosts/c/boundary.h"
#include "hosts/c/options.h"
#include "hosts/c/runs.h"
#include "proto/report.pb.h"
#include "runtime/cluster_set.h"
#include "runtime/partition.h"
#include "runtime/session.h"

struct clusterjit_session {
  std::unique_ptr<clusterjit::Session> session;
  clusterjit::c::Signature signature;
};

struct clusterjit_partition {
  struct Step {
    const clusterjit::ClusterSet::Cluster* cluster = nullptr;
    clusterjit::c::Signature signature;
    clusterjit_step view{};
  };

  clusterjit::Partition partition;  // Without the clusters' graphs, which `set` has.
  std::unique_ptr<clusterjit::ClusterSet> set;
  std::vector<Step> steps;
};

namespace clusterjit::c {
namespace {

using SessionResult = absl::StatusOr<std::unique_ptr<clusterjit_session>>;
using PartitionResult = absl::StatusOr<std::unique_ptr<clusterjit_partition>>;

SessionResult Wrap(absl::StatusOr<std::unique_ptr<Session>> opened) {
  ABSL_RETURN_IF_ERROR(opened.status());
  auto wrapped = std::make_unique<clusterjit_session>(*std::move(opened));
  const Session& session = *wrapped->session;
  auto& [inputs, outputs] = wrapped->signature;
  for (const auto& [name, type] : session.inputs()) inputs.Add(name, type, false);
  for (const auto& [name, type] : session.overridable_initializers()) inputs.Add(name, type, true);
  for (const auto& [name, type] : session.outputs()) outputs.Add(name, type, false);
  return wrapped;
}

absl::Status AddCluster(Partition::Cluster& cluster, ClusterSet& set,
                        clusterjit_partition::Step& step) {
  auto& [inputs, outputs] = step.signature;
  for (const ValueId id : cluster.graph.inputs) {
    const ValueInfo& value = cluster.graph.values[id];
    inputs.Add(value.name, value.type, value.constant.present());
  }
  for (const ValueId id : cluster.graph.outputs) {
    outputs.Add(cluster.graph.values[id].name, cluster.graph.values[id].type, false);
  }
  step.view = {.cluster = cluster.name.c_str(),
               .nodes = cluster.nodes.data(),
               .node_count = cluster.nodes.size(),
               .inputs = inputs.all().data(),
               .input_count = inputs.all().size(),
               .outputs = outputs.all().data(),
               .output_count = outputs.all().size()};
  ABSL_ASSIGN_OR_RETURN(step.cluster, set.Add(cluster.name, std::move(cluster.graph)));
  return absl::OkStatus();
}

PartitionResult Wrap(absl::StatusOr<Partition> made, const SessionConfig& config) {
  ABSL_RETURN_IF_ERROR(made.status());
  auto wrapped = std::make_unique<clusterjit_partition>(*std::move(made));
  Partition& partition = wrapped->partition;
  ABSL_ASSIGN_OR_RETURN(wrapped->set, ClusterSet::Create(config, partition.model_fingerprint));
  wrapped->steps.resize(partition.steps.size());
  for (size_t i = 0; i < partition.steps.size(); ++i) {
    const Partition::Step& step = partition.steps[i];
    if (step.is_cluster) {
      ABSL_RETURN_IF_ERROR(
          AddCluster(partition.clusters[step.position], *wrapped->set, wrapped->steps[i]));
    } else {
      wrapped->steps[i].view = {
          .reason = step.reason.c_str(), .nodes = &step.position, .node_count = 1};
    }
  }
  wrapped->set->Announce(*partition.report);
  return wrapped;
}

StringResult Serialize(int32_t kind, const ClusteringReport& report,
                       absl::FunctionRef<SessionStatistics()> statistics) {
  if (kind == CLUSTERJIT_CLUSTERING_REPORT)
    return std::make_unique<OwnedString>(report.SerializeAsString());
  if (kind == CLUSTERJIT_STATISTICS)
    return std::make_unique<OwnedString>(statistics().SerializeAsString());
  return absl::InvalidArgumentError(
      "the kind must be CLUSTERJIT_CLUSTERING_REPORT or CLUSTERJIT_STATISTICS");
}

clusterjit_error* Find(const clusterjit_session* session,
                       absl::StatusOr<int> (Session::*find)(std::string_view) const,
                       const char* name, size_t* index) {
  return Guard([&]() -> absl::Status {
    CLUSTERJIT_REQUIRE_GIVEN(session);
    CLUSTERJIT_REQUIRE_GIVEN(name);
    CLUSTERJIT_REQUIRE_GIVEN(index);
    ABSL_ASSIGN_OR_RETURN(*index, (*session->session.*find)(name));
    return absl::OkStatus();
  });
}

}  // namespace

extern "C" {

clusterjit_error* clusterjit_session_open_file(const char* path, const clusterjit_options* options,
                                               clusterjit_session** session) {
  return GuardMaking(session, [&]() -> SessionResult {
    CLUSTERJIT_REQUIRE_GIVEN(path);
    ABSL_ASSIGN_OR_RETURN(SessionConfig config, ConfigOf(options));
    return Wrap(Session::FromFile(path, std::move(config)));
  });
}

clusterjit_error* clusterjit_session_open_bytes(const void* model, size_t size,
                                                const clusterjit_options* options,
                                                clusterjit_session** session) {
  return GuardMaking(session, [&]() -> SessionResult {
    ABSL_ASSIGN_OR_RETURN(const std::string_view bytes, ReadBytes(model, size, "'model'"));
    ABSL_ASSIGN_OR_RETURN(SessionConfig config, ConfigOf(options));
    return Wrap(Session::FromBytes(std::string(bytes), std::move(config)));
  });
}

void clusterjit_session_free(clusterjit_session* session) { delete session; }

size_t clusterjit_session_input_count(const clusterjit_session* session) {
  return session != nullptr ? session->signature.inputs.all().size() : 0;
}

size_t clusterjit_session_output_count(const clusterjit_session* session) {
  return session != nullptr ? session->signature.outputs.all().size() : 0;
}

const clusterjit_value_info* clusterjit_session_input(const clusterjit_session* session,
                                                      size_t index) {
  return session != nullptr ? session->signature.inputs.at(index) : nullptr;
}

const clusterjit_value_info* clusterjit_session_output(const clusterjit_session* session,
                                                       size_t index) {
  return session != nullptr ? session->signature.outputs.at(index) : nullptr;
}

clusterjit_error* clusterjit_session_find_input(const clusterjit_session* session, const char* name,
                                                size_t* index) {
  return Find(session, &Session::FindInput, name, index);
}

clusterjit_error* clusterjit_session_find_output(const clusterjit_session* session,
                                                 const char* name, size_t* index) {
  return Find(session, &Session::FindOutput, name, index);
}

clusterjit_error* clusterjit_session_run(const clusterjit_session* session,
                                         const clusterjit_value* inputs, size_t input_count,
                                         const clusterjit_run_options* run_options,
                                         clusterjit_results** results) {
  if (results != nullptr) *results = nullptr;
  return Guard([&] {
    CLUSTERJIT_REQUIRE_GIVEN(session);
    const auto run = [&](absl::Span<const Datum> fed, const RunConfig& config) {
      return session->session->RunPositional(fed, config);
    };
    return Run(run, session->signature, inputs, input_count, run_options, results);
  });
}

clusterjit_error* clusterjit_session_wait_for_compiles(
    const clusterjit_session* session, const clusterjit_cancellation* cancellation) {
  return Guard([&] {
    CLUSTERJIT_REQUIRE_GIVEN(session);
    return session->session->WaitForCompiles({.cancellation = cancellation});
  });
}

clusterjit_error* clusterjit_session_message(const clusterjit_session* session, int32_t kind,
                                             clusterjit_string** message) {
  return GuardMaking(message, [&]() -> StringResult {
    CLUSTERJIT_REQUIRE_GIVEN(session);
    return Serialize(kind, session->session->clustering_report(),
                     [&] { return session->session->Statistics(); });
  });
}

clusterjit_error* clusterjit_partition_open_file(const char* path,
                                                 const clusterjit_options* options,
                                                 clusterjit_partition** partition) {
  return GuardMaking(partition, [&]() -> PartitionResult {
    CLUSTERJIT_REQUIRE_GIVEN(path);
    ABSL_ASSIGN_OR_RETURN(const SessionConfig config, ConfigOf(options));
    return Wrap(PartitionFile(path, config), config);
  });
}

clusterjit_error* clusterjit_partition_open_bytes(const void* model, size_t size,
                                                  const clusterjit_options* options,
                                                  clusterjit_partition** partition) {
  return GuardMaking(partition, [&]() -> PartitionResult {
    ABSL_ASSIGN_OR_RETURN(const std::string_view bytes, ReadBytes(model, size, "'model'"));
    ABSL_ASSIGN_OR_RETURN(const SessionConfig config, ConfigOf(options));
    return Wrap(PartitionBytes(std::string(bytes), config), config);
  });
}

void clusterjit_partition_free(clusterjit_partition* partition) { delete partition; }

size_t clusterjit_partition_step_count(const clusterjit_partition* partition) {
  return partition != nullptr ? partition->steps.size() : 0;
}

const clusterjit_step* clusterjit_partition_step(const clusterjit_partition* partition,
                                                 size_t index) {
  return index < clusterjit_partition_step_count(partition) ? &partition->steps[index].view
                                                            : nullptr;
}

clusterjit_error* clusterjit_partition_run(const clusterjit_partition* partition, size_t step,
                                           const clusterjit_value* inputs, size_t input_count,
                                           const clusterjit_run_options* run_options,
                                           clusterjit_results** results) {
  if (results != nullptr) *results = nullptr;
  return Guard([&] {
    CLUSTERJIT_REQUIRE_GIVEN(partition);
    if (step >= partition->steps.size() || partition->steps[step].cluster == nullptr) {
      return absl::InvalidArgumentError(absl::StrCat("step ", step, " is not a cluster"));
    }
    const clusterjit_partition::Step& chosen = partition->steps[step];
    const auto run = [&](absl::Span<const Datum> fed, const RunConfig& config) {
      return partition->set->Run(*chosen.cluster, fed, config);
    };
    return Run(run, chosen.signature, inputs, input_count, run_options, results);
  });
}

clusterjit_error* clusterjit_partition_message(const clusterjit_partition* partition, int32_t kind,
                                               clusterjit_string** message) {
  return GuardMaking(message, [&]() -> StringResult {
    CLUSTERJIT_REQUIRE_GIVEN(partition);
    return Serialize(kind, *partition->partition.report,
                     [&] { return partition->set->Statistics(); });
  });
}

}  // extern "C"
}  // namespace clusterjit::c
