#ifndef CLUSTERJIT_RUNTIME_GRAPH_OP_SET_H_
#define CLUSTERJIT_RUNTIME_GRAPH_OP_SET_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "frontend/loading/model.h"
#include "frontend/ops/op_table.h"
#include "runtime/host_op.h"

namespace clusterjit {

// Our ops together with a host's. Copies share the table.
class OpSet {
 public:
  // Errors name the op.
  static absl::StatusOr<OpSet> Create(absl::Span<const HostOp> ops);

  const OpTable& table() const { return extended_ ? *extended_ : OpTable::Builtin(); }

  // These inline the decompositions.
  absl::StatusOr<Model> LoadFile(const std::string& path) const;
  absl::StatusOr<Model> LoadBytes(std::string bytes) const;
  absl::StatusOr<Model> LoadSource(const ModelSource& source) const;

 private:
  absl::Status Add(const HostOp& op);

  std::shared_ptr<OpTable> extended_;   // Null unless the host has a kernel.
  std::vector<std::string> functions_;  // Serialized.
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_RUNTIME_GRAPH_OP_SET_H_
