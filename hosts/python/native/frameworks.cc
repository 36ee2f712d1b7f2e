#include "hosts/python/native/frameworks.h"

#include <memory>

#include "hosts/python/native/listener.h"
#include "hosts/python/native/values.h"
#include "runtime/cluster_set.h"
#include "runtime/events.h"

namespace clusterjit::python {

std::map<std::string, Tensor> BorrowConstants(const nb::dict& arrays) {
  const nb::object as_dense =
      nb::module_::import_("clusterjit._base.arrays").attr("as_dense_array");
  std::map<std::string, Tensor> constants;
  for (const auto [name, value] : arrays) {
    const nb::object array = as_dense(value, name, nb::none());
    const Tensor tensor = std::get<Tensor>(InputReader().Read(array, {FromStr(name)}));
    // A Callback is a reference that any thread may drop.
    constants[FromStr(name)] = tensor.owner()
                                   ? tensor
                                   : Tensor::Borrow(tensor.dtype(), tensor.shape(), tensor.data(),
                                                    std::make_shared<Callback>(array));
  }
  return constants;
}

void BindRemarks(nb::module_& module) {
  module.def(
      "send_remark", [](const Options& options, const nb::list& relays, int warning,
                        nb::handle message, nb::handle cluster, nb::handle node, nb::handle op) {
        SessionConfig config{.options = options};
        for (const nb::handle relay : relays) {
          config.listeners.push_back(
              std::make_shared<RelayListener>(std::make_shared<Callback>(relay)));
        }
        const Remark remark{static_cast<RemarkKind>(warning), FromStr(message), FromStr(cluster),
                            FromStr(node), FromStr(op)};
        RaiseIfError(Subject::kOption, [&] {
          const WithoutGil released;
          const absl::StatusOr<std::unique_ptr<ClusterSet>> sender = ClusterSet::Create(config);
          if (sender.ok()) (*sender)->SendRemark(remark);
          return sender.status();
        }());
      });
}

}  // namespace clusterjit::python
