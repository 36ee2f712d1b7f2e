#include "runtime/graph/eager_runner.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/inlined_vector.h"
#include "absl/memory/memory.h"
#include "frontend/ops/op_context.h"
#include "runtime/base/names.h"
#include "runtime/exec/thread_pool.h"

namespace clusterjit {

class EagerRunner::Context final : public EagerContext {
 public:
  Context(EagerRunner& runner, absl::Span<const Datum* const> inputs, absl::Span<Datum> outputs,
          const RunControl& control)
      : EagerContext(runner.node_),
        runner_(runner),
        inputs_(inputs),
        outputs_(outputs),
        control_(control) {}

  const Datum& input(int i) const override {
    static const absl::NoDestructor<Datum> omitted;
    return i < num_inputs() ? *inputs_[i] : *omitted;
  }

  void SetOutput(int i, Datum value) override {
    if (i < num_outputs()) outputs_[i] = std::move(value);
  }

  absl::StatusOr<std::vector<Datum>> RunBody(std::string_view attribute,
                                             std::vector<Datum> arguments) override {
    const auto body = std::ranges::find(node().bodies, attribute, &Body::attribute);
    CLUSTERJIT_REQUIRE(body != node().bodies.end(), "the attribute '", attribute, "' is missing");
    const size_t declared = body->graph->inputs.size() - node().captures.size();
    CLUSTERJIT_REQUIRE(arguments.size() == declared, "'", attribute, "' takes ", declared,
                       " inputs, but is given ", arguments.size());
    absl::InlinedVector<const Datum*, 16> inputs;
    for (const Datum& argument : arguments) inputs.push_back(&argument);
    inputs.insert(inputs.end(), inputs_.begin() + num_inputs(), inputs_.end());
    return runner_.bodies_.find(attribute)->second->Run(inputs, control_);
  }

  absl::StatusOr<std::shared_ptr<void>> State(
      const std::function<absl::StatusOr<std::shared_ptr<void>>()>& make) override {
    const std::scoped_lock lock(runner_.state_mutex_);
    if (!runner_.state_) {
      ABSL_ASSIGN_OR_RETURN(runner_.state_, make());
    }
    return runner_.state_;
  }

  absl::Status ParallelFor(int64_t tasks, int64_t cycles,
                           absl::FunctionRef<void(int64_t, int64_t)> work) override {
    return runner_.pool_.ParallelFor(tasks, cycles, work);
  }

  bool IsLastUse(int i) const override {
    return i < std::ssize(runner_.uses_) && runner_.uses_[i] == NodeSite::Use::kLast;
  }

 private:
  EagerRunner& runner_;
  absl::Span<const Datum* const> inputs_;
  absl::Span<Datum> outputs_;
  const RunControl& control_;
};

absl::StatusOr<std::unique_ptr<EagerRunner>> EagerRunner::Create(
    const NodeSite& site, const OpDefinition& definition, ThreadPool& pool,
    const GraphRunner::RunnerFactory& make_runner) {
  const Node& node = site.node;
  auto runner = absl::WrapUnique(new EagerRunner(site, definition, pool));
  for (const Body& body : node.bodies) {
    ABSL_ASSIGN_OR_RETURN(
        runner->bodies_[body.attribute],
        GraphRunner::Create(*body.graph, make_runner,
                            static_cast<int>(body.graph->inputs.size() - node.captures.size())));
  }
  return runner;
}

absl::Status EagerRunner::Run(absl::Span<const Datum* const> inputs, absl::Span<Datum> outputs,
                              const RunControl& control) {
  Context context(*this, inputs, outputs, control);
  const absl::Status status = definition_.eager(context);
  return status.ok() ? status : WithContext(Describe(node_), status);
}

}  // namespace clusterjit
