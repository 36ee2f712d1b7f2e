#include "runtime/cache/fingerprint.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <variant>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "xxhash.h"

namespace clusterjit {
namespace {

std::string Canonical(int64_t value) { return absl::StrCat(value); }

std::string Canonical(float value) {
  if (std::isnan(value)) return absl::StrFormat("nan(%x)", std::bit_cast<uint32_t>(value));
  return absl::StrFormat("%#.9g", value);
}

std::string Canonical(const std::string& text) {
  return absl::StrCat("\"", absl::CHexEscape(text), "\"");
}

std::string Canonical(const Tensor& tensor) {
  return absl::StrCat(tensor.TypeString(), "{", CanonicalElements(tensor), "}");
}

std::string Canonical(const ValueType& type) {
  return absl::StrCat("type(", static_cast<int>(type.kind), type.is_optional ? "?" : "", ",",
                      DTypeName(type.dtype), ",", DTypeName(type.key_dtype), ")");
}

template <typename T>
std::string Canonical(const std::vector<T>& list) {
  const auto append = [](std::string* out, const T& item) { out->append(Canonical(item)); };
  return absl::StrCat("[", absl::StrJoin(list, ",", append), "]");
}

}  // namespace

uint64_t Fingerprint(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string CanonicalElements(const Tensor& tensor) {
  std::string text;
  if (tensor.dtype() == DType::kString) {
    for (int64_t i = 0; i < tensor.size(); ++i) text += Canonical(tensor.data<std::string>()[i]);
  } else if (tensor.size() > kMaxLiteralElements) {
    const XXH128_hash_t hash = XXH3_128bits(tensor.data(), tensor.bytes());
    text = absl::StrFormat("#%016x%016x", hash.high64, hash.low64);
  } else if (IsInteger(tensor.dtype())) {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      absl::StrAppend(&text, i > 0 ? "," : "", tensor.IntAt(i));
    }
  } else {
    text = absl::StrCat(
        "0x", absl::BytesToHexString({tensor.data<char>(), static_cast<size_t>(tensor.bytes())}));
  }
  return text;
}

std::string CanonicalForm(const Graph& cluster) {
  // Values are numbered as they are defined, and constants are spelled out at each use.
  std::vector<int> numbers(cluster.values.size(), -1);
  int defined = 0;
  const auto define = [&](std::string* out, ValueId id) {
    if (id != kNoValue) numbers[id] = defined++;
    absl::StrAppend(out, id == kNoValue ? "_" : absl::StrCat("%", numbers[id]));
  };
  const auto use = [&](std::string* out, ValueId id) {
    if (id == kNoValue) {
      out->append("_");
    } else if (numbers[id] >= 0) {
      absl::StrAppend(out, "%", numbers[id]);
    } else {
      out->append(Canonical(cluster.values[id].constant));
    }
  };

  std::string text = absl::StrCat("inputs ", absl::StrJoin(cluster.inputs, ", ", define), "\n");
  for (const Node& node : cluster.nodes) {
    // This stops compiling when a field is added, until the text has it too.
    const auto& [op, domain, opset, only_for_people, attributes, inputs, outputs, bodies,
                 captures] = node;
    absl::StrAppend(&text, absl::StrJoin(outputs, ", ", define), " = ", absl::CHexEscape(domain),
                    domain.empty() ? "" : ".", absl::CHexEscape(op), "-", opset);
    absl::StrAppend(&text, "(", absl::StrJoin(inputs, ", ", use), ")");
    for (const auto& [name, attribute] : attributes) {
      absl::StrAppend(&text, " ", absl::CHexEscape(name), "=",
                      std::visit([](const auto& value) { return Canonical(value); }, attribute));
    }
    if (!captures.empty())
      absl::StrAppend(&text, " captures(", absl::StrJoin(captures, ", ", use), ")");
    for (const Body& body : bodies) {
      absl::StrAppend(&text, " ", absl::CHexEscape(body.attribute), "={\n",
                      CanonicalForm(*body.graph), "}");
    }
    text += "\n";
  }
  absl::StrAppend(&text, "outputs ", absl::StrJoin(cluster.outputs, ", ", use), "\n");
  return text;
}

std::string SummarizeCanonicalForm(std::string_view text) {
  constexpr size_t kMostOpsNamed = 3;
  std::map<std::string_view, int> counts;
  int nodes = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const size_t equals = line.find(" = ");
    if (equals == std::string_view::npos || line.starts_with("outputs")) continue;
    const std::string_view call = line.substr(equals + 3);
    ++counts[call.substr(0, call.rfind('-', call.find('(')))];
    ++nodes;
  }
  std::vector<std::string_view> ops;
  ops.reserve(counts.size());
  for (const auto& [op, count] : counts) ops.push_back(op);
  std::ranges::stable_sort(ops, std::greater(), [&](std::string_view op) { return counts[op]; });
  if (ops.size() > kMostOpsNamed) {
    ops.resize(kMostOpsNamed);
    ops.emplace_back("...");
  }
  return absl::StrCat(nodes, nodes == 1 ? " node: " : " nodes: ", absl::StrJoin(ops, ", "));
}

}  // namespace clusterjit
