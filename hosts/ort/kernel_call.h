#ifndef CLUSTERJIT_HOSTS_ORT_KERNEL_CALL_H_
#define CLUSTERJIT_HOSTS_ORT_KERNEL_CALL_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "hosts/ort/api.h"
#include "runtime/cluster_set.h"
#include "runtime/host_thread_pool.h"

namespace clusterjit::ort {

// ONNX Runtime's intra-op threads. It does not say how many it has, so work is cut for `threads`,
// or for the usable cores if that is 0. Outside CallCluster() they are not to be had.
std::shared_ptr<HostThreadPool> LentThreads(int64_t threads);

// Runs a cluster on the inputs, outputs and threads of one call of a kernel.
absl::Status CallCluster(const ClusterSet& set, const ClusterSet::Cluster& cluster,
                         OrtKernelContext* context);

}  // namespace clusterjit::ort

#endif  // CLUSTERJIT_HOSTS_ORT_KERNEL_CALL_H_
