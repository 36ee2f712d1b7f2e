// A model file, from parsing through clustering.

#include <cstdint>
#include <string>

#include "frontend/loading/model.h"
#include "onnx/onnx_pb.h"
#include "passes/pipeline.h"
#include "tests/fuzz/message_mutator.h"

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  onnx::ModelProto scratch;
  return clusterjit::MutateSerialized(scratch, data, size, max_size, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const clusterjit::OpTable& table = clusterjit::OpTable::Builtin();
  const auto model = clusterjit::LoadModelBytes(std::string(data, data + size), table);
  if (model.ok()) clusterjit::RunPipeline(model->graph, table, {}).IgnoreError();
  return 0;
}
