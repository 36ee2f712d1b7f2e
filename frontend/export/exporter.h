#ifndef CLUSTERJIT_FRONTEND_EXPORT_EXPORTER_H_
#define CLUSTERJIT_FRONTEND_EXPORT_EXPORTER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frontend/loading/model.h"
#include "frontend/model_source.h"

// Reading a model so that it can be written again, and writing it.
namespace clusterjit {

struct ExportableModel {
  // Local functions are inlined, but no standard op is. See also unread_fields.h. The outputs get
  // their names back by position, whatever has become of them.
  Graph graph;
  std::map<std::string, int> opsets;
  int64_t ir_version = 0;
  // The rest of the file, as a ModelProto: its metadata, and its graph's inputs and outputs.
  std::string envelope;

  // Of the file that it was read from, subgraphs included.
  int64_t constant_nodes = 0;
  int64_t function_calls = 0;
};

// `model` has been loaded with `table`. Fails if a part of it could not be written again.
absl::StatusOr<ExportableModel> ImportForExport(const Model& model, const OpTable& table);

// The IR version that came with `opset`.
int64_t IrVersionFor(int opset);

// A part of a file. It refers to a weight where that lies, so a large model is never copied.
struct FilePart {
  int64_t offset;
  SharedBytes bytes;
};

struct ExportedModel {
  std::vector<FilePart> proto;     // A serialized ModelProto, without gaps.
  std::vector<FilePart> external;  // One for each tensor.

  std::string JoinProto() const;
};

// With a `data_location`, large tensors are left out and referred to in the file of that name.
absl::StatusOr<ExportedModel> ExportModel(const ExportableModel& model,
                                          const std::optional<std::string>& data_location);

// What ExportModel would write, subgraphs included.
struct ExportSize {
  int64_t nodes = 0;
  int64_t identities = 0;  // Those of the nodes that it adds, since each output needs its own.
  int64_t bytes = 0;
};
ExportSize MeasureExport(const ExportableModel& model);

// Protobuf reads no larger message. This leaves room for a runtime's own additions.
inline constexpr int64_t kMaxInlineModelBytes = 2'000'000'000;

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_EXPORT_EXPORTER_H_
