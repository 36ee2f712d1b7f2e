#include "frontend/loading/text_model.h"

#include <exception>

#include "frontend/errors.h"
#include "onnx/defs/parser.h"

namespace clusterjit {

absl::StatusOr<Model> LoadModelText(const std::string& text, const OpTable& table) {
  onnx::ModelProto proto;
  try {
    const auto status = onnx::OnnxParser::Parse(proto, text.c_str());
    if (!status.IsOK()) return InvalidModel(status.ErrorMessage());
  } catch (const std::exception& error) {
    return InvalidModel("cannot parse the model: ", error.what());
  }
  if (!proto.has_ir_version()) proto.set_ir_version(10);
  if (proto.opset_import().empty()) proto.add_opset_import()->set_version(20);
  return LoadModelBytes(proto.SerializeAsString(), table);
}

}  // namespace clusterjit
