#ifndef CLUSTERJIT_FRONTEND_LOADING_MODEL_FILES_H_
#define CLUSTERJIT_FRONTEND_LOADING_MODEL_FILES_H_

#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "frontend/loading/model.h"

namespace clusterjit {

// Maps a copy of a model's file, and its external data.
class ModelFiles : public WeightStore {
 public:
  explicit ModelFiles(std::map<std::string, SharedBytes> external_data = {})
      : external_data_(std::move(external_data)) {}

  // What is written to the file afterwards changes nothing.
  absl::StatusOr<SharedBytes> MapModel(const std::string& path);
  // `location` is relative to the model. With links resolved, it must lie under the model's folder,
  // that of the resolved model file, or the blobs of the model hub's cache that holds the model.
  absl::StatusOr<SharedBytes> MapExternalData(const std::string& location);
  // What was given to the constructor or has been mapped since, by location.
  const std::map<std::string, SharedBytes>& external_data() const { return external_data_; }

  absl::Status CheckUnchanged() const override;
  void ReleasePages(const Tensor& weight) const override;
  void ReleaseAllPages() const;

 private:
  absl::StatusOr<SharedBytes> MapInPlace(const std::filesystem::path& path);

  std::filesystem::path folder_;  // Empty for a model given as bytes.
  std::filesystem::path resolved_folder_;
  std::map<std::filesystem::path, struct stat> mapped_in_place_;  // As each was then.
  std::map<std::filesystem::path, SharedBytes> mappings_;         // The model's copy has no path.
  std::map<std::string, SharedBytes> external_data_;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_LOADING_MODEL_FILES_H_
