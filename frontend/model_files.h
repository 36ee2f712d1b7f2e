#ifndef CLUSTERJIT_FRONTEND_MODEL_FILES_H_
#define CLUSTERJIT_FRONTEND_MODEL_FILES_H_

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "frontend/model.h"

namespace clusterjit {

// Bytes that stay valid while `owner` lives.
struct SharedBytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
};

// Maps a model's file and its external data.
class ModelFiles : public WeightStore {
 public:
  absl::StatusOr<SharedBytes> MapModel(const std::string& path);
  // `location` is relative to the model. With links resolved, it must lie under the model's folder
  // or that of the resolved model file.
  absl::StatusOr<SharedBytes> MapExternalData(const std::string& location);

  void ReleasePages(const Tensor& weight) const override;
  void ReleaseAllPages() const;

 private:
  absl::StatusOr<SharedBytes> Map(const std::filesystem::path& path);

  std::filesystem::path folder_;  // Empty for a model given as bytes.
  std::filesystem::path resolved_folder_;
  std::map<std::filesystem::path, SharedBytes> mappings_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_MODEL_FILES_H_
