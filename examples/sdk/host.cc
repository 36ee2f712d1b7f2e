// A C++ host with a listener and two ops of its own. Run it twice: the second run compiles nothing.
//
//   host model.onnxtxt CACHE_FOLDER

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "clusterjit_cpp.h"

namespace {

// A host with protobuf would parse `event.bytes` with the SDK's xla_activity.proto instead.
void PrintCompilation(const clusterjit::Message& event) {
  if (event.kind != CLUSTERJIT_COMPILATION_EVENT) return;
  const bool hit = event.Json().find("\"usedPersistentCache\":true") != std::string::npos;
  std::cout << (hit ? "cache hit" : "compiled") << '\n';
}

void RotateShape(clusterjit::Call& call) {
  call.SetOutput(0, CLUSTERJIT_FLOAT32, call.input(0).shape());
}

void Rotate(clusterjit::Call& call) {
  const float* x = call.input(0).data<float>();
  const auto size = static_cast<int64_t>(call.input(0).size());
  if (size == 0) return;
  const int64_t by = (call.attribute<int64_t>("by", 0) % size + size) % size;
  std::rotate_copy(x, x + by, x + size, call.output(0).data<float>());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: host MODEL CACHE_FOLDER\n";
    return 2;
  }
  try {
    clusterjit::Options options;
    options.Set("cache_dir", argv[2])
        .AddListener(PrintCompilation)
        .AddKernel("com.example", "Rotate", Rotate, RotateShape)
        .AddDecomposition("com.example", "Cube", "Cube (x) => (y) { s = Mul(x, x) y = Mul(s, x) }");
    const clusterjit::Session session = clusterjit::Session::FromFile(argv[1], options);

    const std::vector<float> x = {1, 2, 3, 4};
    const clusterjit::Results results = session.Run({clusterjit::Value(x.data(), {4})});
    const clusterjit::Value y = results[0];
    std::cout << "y =";
    for (size_t i = 0; i < y.size(); ++i) std::cout << ' ' << y.data<float>()[i];
    std::cout << '\n';
  } catch (const clusterjit::Error& error) {
    std::cerr << "host: " << error.what() << '\n';
    return 1;
  }
}
