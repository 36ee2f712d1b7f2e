// MurmurHash3, Austin Appleby's hash in its 32-bit form, of each element's bytes.

#include <bit>
#include <cstring>

#include "frontend/ops/converted/families.h"
#include "frontend/ops/shared/eager_tensors.h"

namespace clusterjit {
namespace {

uint32_t Murmur3(std::string_view bytes, uint32_t seed) {
  uint32_t hash = seed;
  const auto mix = [&](size_t at, size_t size) {
    uint32_t word = 0;
    std::memcpy(&word, &bytes[at], size);
    hash ^= std::rotl(word * 0xCC9E2D51U, 15) * 0x1B873593U;
  };
  size_t at = 0;
  for (; at + 4 <= bytes.size(); at += 4) {
    mix(at, 4);
    hash = std::rotl(hash, 13) * 5 + 0xE6546B64U;
  }
  if (at < bytes.size()) mix(at, bytes.size() - at);
  hash ^= static_cast<uint32_t>(bytes.size());
  hash = (hash ^ hash >> 16) * 0x85EBCA6BU;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
  return hash ^ hash >> 16;
}

DType HashType(const NodeView& node) {
  return node.Int("positive", 1) == 1 ? DType::kU32 : DType::kI32;
}

absl::Status RunMurmurHash3(EagerContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Tensor x, c.TensorInput(0));
  const bool is_text = x.dtype() == DType::kString;
  const int width = ByteSize(x.dtype());
  CLUSTERJIT_REQUIRE(is_text || width >= 4,
                     "X must hold strings, or numbers of 32 or 64 bits, not ",
                     DTypeName(x.dtype()));
  const auto seed = static_cast<uint32_t>(c.Int("seed", 0));
  ABSL_ASSIGN_OR_RETURN(Tensor hashes, Tensor::Allocate(HashType(c), x.shape()));
  for (int64_t i = 0; i < x.size(); ++i) {
    const std::string_view bytes = is_text ? std::string_view(x.data<std::string>()[i])
                                           : std::string_view(x.data<char>() + i * width, width);
    hashes.mutable_data<uint32_t>()[i] = Murmur3(bytes, seed);
  }
  return SetTensorOutput(c, 0, hashes);
}

}  // namespace

void AddHashingOps(OpTable& table) {
  table.Add({.name = "MurmurHash3",
             .domain = kMicrosoftDomain,
             .signatures = {{1, "X:T", "Y:H", "positive:int seed:int"}},
             .eager = RunMurmurHash3,
             .eager_types = [](const Node& node, const ValueTypes& in) -> ValueTypes {
               return {TensorTypeLike(HashType(NodeView(node)), in[0])};
             }});
}

}  // namespace clusterjit
