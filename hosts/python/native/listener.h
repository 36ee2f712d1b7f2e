#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_LISTENER_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_LISTENER_H_

#include <memory>
#include <utility>

#include "hosts/python/native/interpreter.h"
#include "proto/xla_activity.pb.h"
#include "runtime/listener.h"

namespace clusterjit::python {

// Calls `relay(message_name, serialized_message)` for each event, and `relay()` to flush.
class RelayListener : public XlaActivityListener {
 public:
  explicit RelayListener(std::shared_ptr<const Callback> relay) : relay_(std::move(relay)) {}

  absl::Status Listen(const XlaAutoClusteringActivity& activity) override {
    return Send("XlaAutoClusteringActivity", activity);
  }
  absl::Status Listen(const XlaJitCompilationActivity& activity) override {
    return Send("XlaJitCompilationActivity", activity);
  }
  absl::Status Listen(const XlaOptimizationRemark& remark) override {
    return Send("XlaOptimizationRemark", remark);
  }
  absl::Status OnCompileStarted(const CompileStarted& event) override {
    return Send("CompileStarted", event);
  }
  void Flush() override { relay_->Call("()"); }

 private:
  absl::Status Send(const char* name, const google::protobuf::MessageLite& message) const {
    const std::string bytes = message.SerializeAsString();
    relay_->Call("(sy#)", name, bytes.data(), static_cast<Py_ssize_t>(bytes.size()));
    return absl::OkStatus();
  }

  std::shared_ptr<const Callback> relay_;
};

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_LISTENER_H_
