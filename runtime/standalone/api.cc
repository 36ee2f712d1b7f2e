// The exporter gives these functions the model's name, and hides all other symbols.

#include "runtime/standalone/api.h"

#include <algorithm>

#include "ir/float_mode.h"
#include "runtime/standalone/graph_run.h"

struct exported_model : clusterjit::standalone::Model {};

namespace clusterjit::standalone {
namespace {

static_assert(ModelImage::kMaxRank == CLUSTERJIT_AOT_MAX_RANK);

clusterjit_aot_status Describe(List<ModelImage::Port> ports, size_t position,
                               clusterjit_aot_port* described) {
  if (position >= ports.size || described == nullptr) return CLUSTERJIT_AOT_BAD_ARGUMENT;
  const auto& [name, dtype, element_bytes, rank, shape, dim_names] = Read(ports)[position];
  *described = {ReadText(name), dtype, element_bytes, rank, {}, {}};
  std::ranges::copy(Read(shape), described->shape);
  std::ranges::fill(described->dim_names, "");
  std::ranges::transform(Read(dim_names), described->dim_names, ReadText);
  return CLUSTERJIT_AOT_OK;
}

bool RunModel(Model& model, CallerMemory& caller, Message& message) {
  const FloatModeScope mode(FloatMode::Standard(kModel.flushes_denormals));
  core::Array<Value> inputs, outputs;
  return caller.Take(inputs, message) &&
         (outputs.Reset(kModel.outputs.size) || message.OutOfMemory()) &&
         GraphRun(model, caller, message).Run(Read(kModel.graphs).back(), inputs, outputs) &&
         caller.Deliver(outputs, model.values, message);
}

clusterjit_aot_status Call(Model* model, const clusterjit_aot_tensor* inputs, size_t input_count,
                           clusterjit_aot_tensor* outputs, size_t output_count,
                           bool wants_only_shapes, clusterjit_aot_error* error) {
  Message message(error);
  if (model == nullptr || (inputs == nullptr && input_count > 0) ||
      (outputs == nullptr && output_count > 0)) {
    message.Fail(CLUSTERJIT_AOT_BAD_ARGUMENT, "the model, the inputs or the outputs are null");
  } else {
    CallerMemory caller({inputs, input_count}, {outputs, output_count}, wants_only_shapes);
    RunModel(*model, caller, message);
  }
  return message.status();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

size_t exported_input_count() { return kModel.inputs.size; }
size_t exported_output_count() { return kModel.outputs.size; }

clusterjit_aot_status exported_input(size_t position, clusterjit_aot_port* port) {
  return Describe(kModel.inputs, position, port);
}

clusterjit_aot_status exported_output(size_t position, clusterjit_aot_port* port) {
  return Describe(kModel.outputs, position, port);
}

clusterjit_aot_status exported_open(const clusterjit_aot_options* options, exported_model** model,
                                    clusterjit_aot_error* error) {
  Message message(error);
  if (model == nullptr) {
    message.Fail(CLUSTERJIT_AOT_BAD_ARGUMENT, "the place for the model is null");
    return message.status();
  }
  core::Owned<exported_model> opened = core::Create<exported_model>();
  const bool is_open = opened ? opened->Open(options ? *options : clusterjit_aot_options{}, message)
                              : message.OutOfMemory();
  *model = is_open ? opened.release() : nullptr;
  return message.status();
}

const char* exported_cpu(const exported_model* model) {
  return model == nullptr ? "" : ReadText(model->level->name);
}

clusterjit_aot_status exported_run(exported_model* model, const clusterjit_aot_tensor* inputs,
                                   size_t input_count, clusterjit_aot_tensor* outputs,
                                   size_t output_count, clusterjit_aot_error* error) {
  return Call(model, inputs, input_count, outputs, output_count, /*wants_only_shapes=*/false,
              error);
}

clusterjit_aot_status exported_output_shapes(exported_model* model,
                                             const clusterjit_aot_tensor* inputs,
                                             size_t input_count, clusterjit_aot_tensor* outputs,
                                             size_t output_count, clusterjit_aot_error* error) {
  return Call(model, inputs, input_count, outputs, output_count, /*wants_only_shapes=*/true, error);
}

void exported_close(exported_model* model) { core::Destroy()(model); }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace clusterjit::standalone
