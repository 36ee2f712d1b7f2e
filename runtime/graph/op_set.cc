#include "runtime/graph/op_set.h"

#include <set>
#include <utility>

#include "frontend/loading/host_functions.h"
#include "frontend/schemas.h"
#include "ir/status.h"
#include "runtime/base/names.h"
#include "runtime/graph/host_op_definition.h"

namespace clusterjit {

absl::StatusOr<OpSet> OpSet::Create(absl::Span<const HostOp> ops) {
  OpSet set;
  std::set<std::string> names;
  for (HostOp op : ops) {
    if (op.domain == "ai.onnx") op.domain.clear();
    const std::string name = op.domain.empty() ? op.name : absl::StrCat(op.domain, ".", op.name);
    const absl::Status added = names.insert(name).second
                                   ? set.Add(op)
                                   : absl::InvalidArgumentError("it is defined more than once");
    if (!added.ok()) return WithContext(absl::StrCat("op '", name, "'"), added);
  }
  return set;
}

absl::Status OpSet::Add(const HostOp& op) {
  CLUSTERJIT_REQUIRE(!op.name.empty(), "it has no name");
  CLUSTERJIT_REQUIRE(op.domain != kClusterDomain, "its domain is reserved");
  const OpDefinition* builtin = OpTable::Builtin().Find(op.domain, op.name);
  const bool is_ours = (builtin != nullptr && !MayBeRedefined(*builtin)) ||
                       (op.domain.empty() && op.name == "Constant");
  CLUSTERJIT_REQUIRE(!is_ours, "clusterjit defines it already; give yours a domain of its own");
  if (op.decomposition.empty()) {
    CLUSTERJIT_REQUIRE(op.kernel, "it needs a kernel or a decomposition");
    if (!extended_) extended_ = std::make_shared<OpTable>(OpTable::Builtin());
    extended_->Add(DefineByKernel(op));
    return absl::OkStatus();
  }
  CLUSTERJIT_REQUIRE(!op.kernel && !op.shape_function,
                     "it has a decomposition, so it takes no kernel or shape function");
  ABSL_ASSIGN_OR_RETURN(functions_.emplace_back(),
                        SerializeAsFunction(op.domain, op.name, op.decomposition));
  return absl::OkStatus();
}

absl::StatusOr<Model> OpSet::LoadFile(const std::string& path) const {
  return LoadModelFile(path, table(), functions_);
}

absl::StatusOr<Model> OpSet::LoadBytes(std::string bytes) const {
  return LoadModelBytes(std::move(bytes), table(), functions_);
}

absl::StatusOr<Model> OpSet::LoadSource(const ModelSource& source) const {
  return LoadModelSource(source, table(), functions_);
}

}  // namespace clusterjit
