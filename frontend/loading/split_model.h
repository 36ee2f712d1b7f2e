#ifndef CLUSTERJIT_FRONTEND_LOADING_SPLIT_MODEL_H_
#define CLUSTERJIT_FRONTEND_LOADING_SPLIT_MODEL_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace clusterjit {

// The key of the `external_data` entry that replaces a tensor's `raw_data`. Its value is a
// position in SplitModel::raw_data.
inline constexpr char kRawDataKey[] = "clusterjit.raw_data";

struct SplitModel {
  std::string structure;                   // A serialized ModelProto.
  std::vector<std::string_view> raw_data;  // Parts of the original.
};

// Takes the large `raw_data` fields out of a serialized ModelProto without reading them, since
// protobuf's parser would copy them.
absl::StatusOr<SplitModel> SplitOffRawData(std::string_view model);

// The error for a model that protobuf refuses, which it does without a reason.
absl::Status ExplainUnparsable(std::string_view model);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_LOADING_SPLIT_MODEL_H_
