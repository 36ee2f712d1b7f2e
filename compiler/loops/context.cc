#include "compiler/loops/context.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace clusterjit::compiler {
namespace {

// Code for a symbolic extent must do well when it is large, however small it was at first.
constexpr int64_t kTypicalExtent = 64;

void AppendUnlessRepeated(NodeRemark remark, std::vector<NodeRemark>& remarks) {
  if (remarks.empty() || remarks.back() != remark) remarks.push_back(std::move(remark));
}

}  // namespace

Context::Context(const prim::Program& program, CodegenOptions options,
                 std::function<bool()> cancelled)
    : options_(std::move(options)),
      cancelled_(std::move(cancelled)),
      next_symbol_(static_cast<int>(program.symbols.size()) + 1) {
  for (const prim::SymbolSource& symbol : program.symbols) {
    typical_.push_back(std::clamp<int64_t>(symbol.example, kTypicalExtent, int64_t{1} << 20));
  }
}

int64_t Context::Estimate(const Dim& dim) const {
  if (dim.is_constant()) return std::abs(dim.constant());
  const Dim value = dim.Substitute([&](int id) {
    return Dim(id < iteration_symbol()    ? typical_[id]
               : shortfalls_.contains(id) ? 0
                                          : kTypicalExtent);
  });
  return value == 0 ? kTypicalExtent / 2 : std::abs(value.constant());
}

double Context::Estimate(const std::vector<Var>& vars) const {
  double product = 1;
  for (const Var& var : vars) product *= static_cast<double>(Estimate(var.extent));
  return product;
}

int64_t Context::LowEstimate(const Dim& dim) {
  return std::max<int64_t>(dim.Substitute([](int) { return Dim(1); }).constant(), 1);
}

Dim Context::InFirstTile(const Dim& extent) const {
  return extent.Substitute(
      [&](int id) { return id >= first_variable() ? std::optional<Dim>(0) : std::nullopt; });
}

bool Context::IsCancelled() {
  is_cancelled_ = is_cancelled_ || (cancelled_ && cancelled_());
  return is_cancelled_;
}

Dim Context::NewShortfall() {
  shortfalls_.insert(next_symbol_);
  return Dim::Symbol(next_symbol_++);
}

BufferId Context::AddBuffer(Buffer buffer) {
  buffers_.push_back(std::move(buffer));
  return num_buffers() - 1;
}

Dim Context::Offset(const Access& access) const {
  return access.is_linear ? access.index[0] : buffers_[access.buffer].Offset(access.index);
}

std::nullopt_t Context::Decline(int32_t origin, std::string reason) {
  AppendUnlessRepeated({RemarkKind::kMissedFastPath, std::move(reason), origin}, declined_);
  return std::nullopt;
}

void Context::AddRemark(NodeRemark remark) {
  if (remark.kind == RemarkKind::kMissedFastPath) Decline(remark.origin, remark.message);
  AppendUnlessRepeated(std::move(remark), remarks_);
}

}  // namespace clusterjit::compiler
