#ifndef CLUSTERJIT_RUNTIME_CACHE_FINGERPRINT_H_
#define CLUSTERJIT_RUNTIME_CACHE_FINGERPRINT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "ir/graph.h"
#include "ir/tensor.h"

namespace clusterjit {

// XXH3, which is the same in every process and on every machine.
uint64_t Fingerprint(std::string_view bytes, uint64_t seed = 0);

// Text that tells tensors of one type and shape apart: the elements, or a 128-bit hash of many.
std::string CanonicalElements(const Tensor& tensor);

// The text of a cluster's body: its ops, versions, attributes, constants, edges and inner bodies,
// without names or inferred types. Bodies with equal texts lower alike.
std::string CanonicalForm(const Graph& cluster);

// For people, from such a text. For example "12 nodes: MatMul, Add, Relu", the commonest op first.
std::string SummarizeCanonicalForm(std::string_view text);

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_CACHE_FINGERPRINT_H_
