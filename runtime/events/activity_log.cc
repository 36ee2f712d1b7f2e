#include "runtime/events/activity_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/json/json.h"
#include "ir/status.h"
#include "proto/xla_activity.pb.h"
#include "runtime/base/files.h"

namespace clusterjit {
namespace {

class ActivityLog final : public XlaActivityListener {
 public:
  ActivityLog(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {}
  ActivityLog(const ActivityLog&) = delete;
  ActivityLog& operator=(const ActivityLog&) = delete;
  ~ActivityLog() override { close(descriptor_); }

  absl::Status Listen(const XlaAutoClusteringActivity& event) override { return Append(event); }
  absl::Status Listen(const XlaJitCompilationActivity& event) override { return Append(event); }
  absl::Status Listen(const XlaOptimizationRemark& event) override { return Append(event); }

 private:
  absl::Status Append(const google::protobuf::Message& event) const {
    google::protobuf::json::PrintOptions options;
    options.always_print_fields_with_no_presence = true;
    std::string json;
    ABSL_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(event, &json, options));
    return WriteAll(descriptor_,
                    absl::StrCat("{\"", event.GetDescriptor()->name(), "\": ", json, "}\n"), path_);
  }

  int descriptor_;
  std::string path_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<XlaActivityListener>> OpenActivityLog(const std::string& path) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    const int error = errno;
    return OptionError("activity_log",
                       absl::ErrnoToStatus(error, absl::StrCat("cannot open '", path, "'")));
  }
  return MakeActivityLog(descriptor, path);
}

std::shared_ptr<XlaActivityListener> MakeActivityLog(int descriptor, std::string name) {
  return std::make_shared<ActivityLog>(descriptor, std::move(name));
}

}  // namespace clusterjit
