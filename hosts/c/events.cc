// Listeners, the log sink and messages.

#include <memory>
#include <string>
#include <utility>

#include "google/protobuf/json/json.h"
#include "hosts/c/boundary.h"
#include "hosts/c/options.h"
#include "proto/report.pb.h"
#include "proto/xla_activity.pb.h"
#include "runtime/listener.h"
#include "runtime/warnings.h"

struct clusterjit_registration {
  clusterjit::ListenerHandle handle;
};

namespace clusterjit::c {
namespace {

using google::protobuf::Message;

class Listener final : public XlaActivityListener {
 public:
  static absl::StatusOr<std::shared_ptr<Listener>> Create(const clusterjit_listener* listener) {
    ABSL_ASSIGN_OR_RETURN(auto adopted, Adopt(listener, "listener"));
    if (adopted->on_event == nullptr)
      return absl::InvalidArgumentError("a listener needs on_event");
    return std::make_shared<Listener>(std::move(adopted));
  }

  explicit Listener(std::shared_ptr<const clusterjit_listener> host) : host_(std::move(host)) {}

  absl::Status Listen(const XlaAutoClusteringActivity& event) override {
    return Send(CLUSTERJIT_CLUSTERING_EVENT, event);
  }
  absl::Status Listen(const XlaJitCompilationActivity& event) override {
    return Send(CLUSTERJIT_COMPILATION_EVENT, event);
  }
  absl::Status Listen(const XlaOptimizationRemark& event) override {
    return Send(CLUSTERJIT_REMARK, event);
  }
  absl::Status OnCompileStarted(const CompileStarted& event) override {
    return host_->hears_starts != 0 ? Send(CLUSTERJIT_COMPILE_STARTED, event) : absl::OkStatus();
  }
  void Flush() override {
    if (host_->flush != nullptr) host_->flush(host_->user);
  }

 private:
  absl::Status Send(int32_t kind, const Message& event) const {
    const std::string bytes = event.SerializeAsString();
    return TakeStatus(host_->on_event(host_->user, kind, bytes.data(), bytes.size()));
  }

  std::shared_ptr<const clusterjit_listener> host_;
};

absl::StatusOr<std::unique_ptr<Message>> NewMessage(int32_t kind) {
  switch (kind) {
    case CLUSTERJIT_CLUSTERING_EVENT:
      return std::make_unique<XlaAutoClusteringActivity>();
    case CLUSTERJIT_COMPILATION_EVENT:
      return std::make_unique<XlaJitCompilationActivity>();
    case CLUSTERJIT_REMARK:
      return std::make_unique<XlaOptimizationRemark>();
    case CLUSTERJIT_CLUSTERING_REPORT:
      return std::make_unique<ClusteringReport>();
    case CLUSTERJIT_STATISTICS:
      return std::make_unique<SessionStatistics>();
    case CLUSTERJIT_COMPILE_STARTED:
      return std::make_unique<CompileStarted>();
    default:
      return absl::InvalidArgumentError(absl::StrCat("there is no message of kind ", kind));
  }
}

}  // namespace

extern "C" {

clusterjit_error* clusterjit_options_add_listener(clusterjit_options* options,
                                                  const clusterjit_listener* listener) {
  return Guard([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(auto created, Listener::Create(listener));
    CLUSTERJIT_REQUIRE_GIVEN(options);
    options->config.listeners.push_back(std::move(created));
    return absl::OkStatus();
  });
}

clusterjit_error* clusterjit_add_listener(const clusterjit_listener* listener,
                                          clusterjit_registration** registration) {
  return Guard([&]() -> absl::Status {
    if (registration != nullptr) *registration = nullptr;
    ABSL_ASSIGN_OR_RETURN(auto created, Listener::Create(listener));
    auto added = std::make_unique<clusterjit_registration>();
    added->handle = AddListener(std::move(created));
    if (registration != nullptr) *registration = added.release();
    return absl::OkStatus();
  });
}

void clusterjit_registration_free(clusterjit_registration* registration) {
  if (registration == nullptr) return;
  GuardAndWarn([&] { registration->handle.Remove(); });
  delete registration;
}

void clusterjit_flush_listeners() { GuardAndWarn(FlushListeners); }

clusterjit_error* clusterjit_set_log_sink(const clusterjit_log_sink* sink) {
  return Guard([&]() -> absl::Status {
    WarningHandler handler;
    if (sink != nullptr) {
      ABSL_ASSIGN_OR_RETURN(auto host, Adopt(sink, "log sink"));
      if (host->on_warning == nullptr)
        return absl::InvalidArgumentError("a log sink needs on_warning");
      handler = [host](const std::string& text) { host->on_warning(host->user, text.c_str()); };
    }
    SetWarningHandler(std::move(handler));
    return absl::OkStatus();
  });
}

clusterjit_error* clusterjit_message_to_json(int32_t kind, const void* message, size_t size,
                                             clusterjit_string** json) {
  return GuardMaking(json, [&]() -> StringResult {
    ABSL_ASSIGN_OR_RETURN(const std::string_view bytes, ReadBytes(message, size, "'message'"));
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Message> parsed, NewMessage(kind));
    if (!parsed->ParseFromString(bytes)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the bytes are not a serialized ", parsed->GetDescriptor()->name()));
    }
    google::protobuf::json::PrintOptions options;
    options.always_print_fields_with_no_presence = true;
    std::string text;
    ABSL_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(*parsed, &text, options));
    return std::make_unique<OwnedString>(std::move(text));
  });
}

}  // extern "C"
}  // namespace clusterjit::c
