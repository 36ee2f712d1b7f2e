#include "hosts/c/runs.h"

#include <memory>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/container/inlined_vector.h"
#include "hosts/c/boundary.h"

struct clusterjit_results {
  std::vector<clusterjit::Datum> values;
  clusterjit::c::Viewer viewer;
  absl::InlinedVector<clusterjit_value, 4> views;
};

namespace clusterjit::c {
namespace {

absl::Status CheckCount(std::string_view what, const clusterjit_value* values, size_t count,
                        const ValueInfos& infos) {
  if (count > infos.all().size()) {
    return absl::InvalidArgumentError(
        absl::StrCat(count, " ", what, "s were given, but there are only ", infos.all().size()));
  }
  if (count == 0 || values != nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("'", what, "s' is null"));
}

absl::StatusOr<Datum> ReadNamed(std::string_view what, const clusterjit_value& value,
                                const clusterjit_value_info& info) {
  absl::StatusOr<Datum> read = ReadValue(value);
  if (read.ok() || !absl::IsInvalidArgument(read.status())) return read;
  return absl::InvalidArgumentError(
      absl::StrCat(what, " '", info.name, "' ", read.status().message()));
}

absl::StatusOr<Tensor> ReadBuffer(const clusterjit_value& value,
                                  const clusterjit_value_info& info) {
  if (value.type == CLUSTERJIT_NONE) return Tensor();
  if (value.type < 0 || value.type == CLUSTERJIT_STRING) {
    return absl::InvalidArgumentError(
        absl::StrCat("the buffer of output '", info.name, "' is not a tensor of numbers"));
  }
  ABSL_ASSIGN_OR_RETURN(Datum read, ReadNamed("the buffer of output", value, info));
  return std::get<Tensor>(std::move(read));
}

absl::StatusOr<void*> AskForOutput(const clusterjit_run_options& options, int position, DType dtype,
                                   const Extents& shape) {
  clusterjit_value output{static_cast<int32_t>(dtype), static_cast<int32_t>(shape.size()),
                          shape.data(), nullptr};
  ABSL_ASSIGN_OR_RETURN(const int64_t count, CountElements(shape));
  ABSL_RETURN_IF_ERROR(TakeStatus(
      options.allocate_output(options.user, position, count * ByteSize(dtype), &output)));
  return output.data;
}

}  // namespace

absl::Status Run(Runner run, const Signature& signature, const clusterjit_value* inputs,
                 size_t input_count, const clusterjit_run_options* run_options,
                 clusterjit_results** results) {
  ABSL_RETURN_IF_ERROR(CheckCount("input", inputs, input_count, signature.inputs));
  absl::FixedArray<Datum, 8> fed(signature.inputs.all().size());
  for (size_t i = 0; i < input_count; ++i) {
    ABSL_ASSIGN_OR_RETURN(fed[i], ReadNamed("input", inputs[i], *signature.inputs.at(i)));
  }
  clusterjit_run_options options{};
  if (run_options != nullptr) {
    ABSL_ASSIGN_OR_RETURN(options, ReadStruct(run_options, "run options"));
  }
  ABSL_RETURN_IF_ERROR(
      CheckCount("output", options.outputs, options.output_count, signature.outputs));
  absl::FixedArray<Tensor, 8> buffers(options.output_count);
  for (size_t i = 0; i < buffers.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(buffers[i], ReadBuffer(options.outputs[i], *signature.outputs.at(i)));
  }
  RunConfig config{.cancellation = options.cancellation, .outputs = buffers};
  if (options.allocate_output != nullptr) {
    config.allocate_output = std::bind_front(AskForOutput, std::cref(options));
  }

  ABSL_ASSIGN_OR_RETURN(std::vector<Datum> outputs, run(fed, config));
  if (results == nullptr) return absl::OkStatus();
  auto kept = std::make_unique<clusterjit_results>(std::move(outputs));
  for (const Datum& output : kept->values) kept->views.push_back(kept->viewer.View(output));
  *results = kept.release();
  return absl::OkStatus();
}

extern "C" {

clusterjit_error* clusterjit_cancellation_create(clusterjit_cancellation** cancellation) {
  return GuardMaking(cancellation,
                     []() -> absl::StatusOr<std::unique_ptr<clusterjit_cancellation>> {
                       return std::make_unique<clusterjit_cancellation>();
                     });
}

void clusterjit_cancellation_free(clusterjit_cancellation* cancellation) { delete cancellation; }

void clusterjit_cancellation_cancel(clusterjit_cancellation* cancellation) {
  if (cancellation != nullptr) cancellation->Cancel();
}

void clusterjit_cancellation_reset(clusterjit_cancellation* cancellation) {
  if (cancellation != nullptr) cancellation->Reset();
}

size_t clusterjit_results_count(const clusterjit_results* results) {
  return results != nullptr ? results->views.size() : 0;
}

const clusterjit_value* clusterjit_results_value(const clusterjit_results* results, size_t index) {
  return index < clusterjit_results_count(results) ? &results->views[index] : nullptr;
}

void clusterjit_results_free(clusterjit_results* results) { delete results; }

}  // extern "C"
}  // namespace clusterjit::c
