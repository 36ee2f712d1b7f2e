// A C++ program that knows only ONNX Runtime, and loads clusterjit's provider into it.
//
//   onnxruntime_host LIBRARY MODEL [OPTION=VALUE...]
//
// It runs a model of one float32 input on a ramp of values, and prints the first output. Dynamic
// dimensions are 3. Build it with:
//
//   c++ onnxruntime_host.cc -I ORT/include -L ORT/lib -lonnxruntime -o onnxruntime_host

#include <cstdio>
#include <string>
#include <unordered_map>
#include <vector>

#include "onnxruntime_cxx_api.h"

namespace {

constexpr char kProvider[] = "ClusterjitExecutionProvider";

using ProviderOptions = std::unordered_map<std::string, std::string>;

Ort::Session Open(Ort::Env& env, const char* model, const ProviderOptions& provider_options) {
  Ort::SessionOptions options;
  for (const Ort::ConstEpDevice& device : env.GetEpDevices()) {
    if (device.EpName() != std::string(kProvider)) continue;
    options.AppendExecutionProvider_V2(env, {device}, provider_options);
  }
  return Ort::Session(env, model, options);
}

void RunAndPrint(Ort::Session session) {
  const Ort::TypeInfo type = session.GetInputTypeInfo(0);
  std::vector<int64_t> shape = type.GetTensorTypeAndShapeInfo().GetShape();
  for (int64_t& extent : shape) extent = extent < 0 ? 3 : extent;
  Ort::Value input = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(),
                                                     shape.data(), shape.size());
  const size_t size = input.GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < size; ++i) input.GetTensorMutableData<float>()[i] = 1.0f * i / size;

  const std::vector<std::string> inputs = session.GetInputNames();
  const std::vector<std::string> outputs = session.GetOutputNames();
  const char* names[] = {inputs[0].c_str(), outputs[0].c_str()};
  const auto results = session.Run(Ort::RunOptions(), &names[0], &input, 1, &names[1], 1);
  const size_t count = results[0].GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < count; ++i) std::printf("%.9g\n", results[0].GetTensorData<float>()[i]);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fprintf(stderr, "usage: %s LIBRARY MODEL [OPTION=VALUE...]\n", argv[0]);
    return 2;
  }
  ProviderOptions options;
  for (const std::string word : std::vector<const char*>(argv + 3, argv + argc)) {
    const size_t equals = word.find('=');
    options[word.substr(0, equals)] =
        equals == std::string::npos ? "true" : word.substr(equals + 1);
  }
  try {
    Ort::Env env;
    std::fprintf(stderr, "ONNX Runtime %s\n", Ort::GetVersionString().c_str());
    env.RegisterExecutionProviderLibrary(kProvider, argv[1]);
    RunAndPrint(Open(env, argv[2], options));
    env.UnregisterExecutionProviderLibrary(kProvider);  // Only once its sessions are gone.
  } catch (const Ort::Exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
