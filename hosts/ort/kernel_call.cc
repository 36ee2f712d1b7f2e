#include "hosts/ort/kernel_call.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status_macros.h"
#include "hosts/ort/graph_reader.h"
#include "runtime/base/cores.h"

namespace clusterjit::ort {
namespace {

thread_local OrtKernelContext* current_call = nullptr;

class IntraOpThreads final : public HostThreadPool {
 public:
  explicit IntraOpThreads(int threads) : threads_(threads) {}

  int threads() const override { return threads_; }

  void ParallelFor(int count, absl::FunctionRef<void(int)> work) override {
    if (current_call == nullptr) {
      for (int index = 0; index < count; ++index) work(index);
      return;
    }
    const auto call = [](void* function, size_t index) {
      (*static_cast<decltype(work)*>(function))(static_cast<int>(index));
    };
    Ort::KernelContext(current_call).ParallelFor(call, count, /*num_batch=*/0, &work);
  }

 private:
  const int threads_;
};

}  // namespace

std::shared_ptr<HostThreadPool> LentThreads(int64_t threads) {
  return std::make_shared<IntraOpThreads>(threads > 0 ? static_cast<int>(threads) : UsableCores());
}

absl::Status CallCluster(const ClusterSet& set, const ClusterSet::Cluster& cluster,
                         OrtKernelContext* context) {
  const Ort::KernelContext call(context);
  absl::InlinedVector<Datum, 8> inputs(call.GetInputCount());
  for (size_t i = 0; i < inputs.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(inputs[i], BorrowTensor(call.GetInput(i)).Aligned());
  }
  const auto allocate = [&](int position, DType, const Extents& shape) -> absl::StatusOr<void*> {
    return call.GetOutput(position, shape).GetTensorMutableRawData();
  };
  const absl::Cleanup restore = [outer = std::exchange(current_call, context)] {
    current_call = outer;
  };
  return set.Run(cluster, inputs, {.allocate_output = allocate}).status();
}

}  // namespace clusterjit::ort
