// The library's entry points, and the factory that makes a provider for each session.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "hosts/ort/api.h"
#include "hosts/ort/provider.h"
#include "runtime/library.h"

namespace clusterjit::ort {
namespace {

// The 24 of "1.24.2".
int MinorVersion(std::string_view version) {
  const std::vector<std::string_view> parts = absl::StrSplit(version, '.');
  int minor = 0;
  return parts.size() > 1 && absl::SimpleAtoi(parts[1], &minor) ? minor : ORT_API_VERSION;
}

class Factory : public OrtEpFactory {
 public:
  explicit Factory(int host_version) : OrtEpFactory{}, host_version_(host_version) {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEpFactory*) noexcept -> const char* { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "clusterjit"; };
    GetVendorId = [](const OrtEpFactory*) noexcept -> uint32_t { return 0; };
    GetVersion = [](const OrtEpFactory* self) noexcept {
      return static_cast<const Factory*>(self)->version_.c_str();
    };
    GetSupportedDevices = OfferCpu;
    CreateEp = CreateProvider;
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      delete static_cast<Provider*>(provider);
    };

    // Tensors stay in ONNX Runtime's own memory, and work is done when a call returns.
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept -> OrtStatus* {
      *allocator = nullptr;
      return nullptr;
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = nullptr;
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }

 private:
  static OrtStatus* OfferCpu(OrtEpFactory* self, const OrtHardwareDevice* const* hardware,
                             size_t count, OrtEpDevice** devices, size_t capacity,
                             size_t* offered) noexcept {
    *offered = 0;
    for (size_t i = 0; i < count && capacity > 0; ++i) {
      if (Ort::GetApi().HardwareDevice_Type(hardware[i]) != OrtHardwareDeviceType_CPU) continue;
      OrtStatus* status =
          Ort::GetEpApi().CreateEpDevice(self, hardware[i], nullptr, nullptr, devices);
      if (status == nullptr) *offered = 1;
      return status;
    }
    return nullptr;
  }

  static OrtStatus* CreateProvider(OrtEpFactory* self, const OrtHardwareDevice* const*,
                                   const OrtKeyValuePairs* const*, size_t,
                                   const OrtSessionOptions* options, const OrtLogger* logger,
                                   OrtEp** provider) noexcept {
    return Guarded([&]() -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(Settings settings, ReadSettings(options));
      *provider = new Provider(std::move(settings), static_cast<Factory*>(self)->host_version_,
                               Ort::Logger(logger));
      return absl::OkStatus();
    });
  }

  const int host_version_;
  const std::string version_{Version()};
};

}  // namespace
}  // namespace clusterjit::ort

extern "C" OrtStatus* CreateEpFactories(const char* registered_name, const OrtApiBase* base,
                                        const OrtLogger* logger, OrtEpFactory** factories,
                                        size_t capacity, size_t* count) {
  namespace ort = clusterjit::ort;
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    const std::string message = absl::StrCat("clusterjit needs ONNX Runtime 1.", ORT_API_VERSION,
                                             " or later, not ", base->GetVersionString());
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message.c_str());
  }
  Ort::InitApi(api);
  return ort::Guarded([&] {
    if (capacity == 0) return absl::InvalidArgumentError("there is no room for a factory");
    factories[0] = new ort::Factory(ort::MinorVersion(base->GetVersionString()));
    *count = 1;
    return absl::OkStatus();
  });
}

extern "C" OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<clusterjit::ort::Factory*>(factory);
  return nullptr;
}
