// clusterjit._native: the runtime's public headers, for the Python package to build on.

#include <memory>
#include <string>

#include "hosts/python/native/analysis.h"
#include "hosts/python/native/cache.h"
#include "hosts/python/native/einsum.h"
#include "hosts/python/native/frameworks.h"
#include "hosts/python/native/generator.h"
#include "hosts/python/native/interpreter.h"
#include "hosts/python/native/listener.h"
#include "hosts/python/native/optimize.h"
#include "hosts/python/native/session.h"
#include "hosts/python/native/values.h"
#include "runtime/library.h"
#include "runtime/options.h"
#include "runtime/warnings.h"

namespace clusterjit::python {
namespace {

void BindOptions(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def_static("from_environment",
                  [] { return ValueOrRaise(Subject::kOption, Options::FromEnvironment()); })
      .def("set",
           [](Options& options, nb::handle name, nb::handle value) {
             RaiseIfError(Subject::kOption, options.Set(FromStr(name), FromStr(value)));
           })
      .def("get", [](const Options& options, nb::handle name) {
        return ToStr(ValueOrRaise(Subject::kOption, options.Get(FromStr(name))));
      });

  module.def("describe_options", [] {
    nb::list list;
    for (const OptionInfo& option : DescribeOptions()) {
      nb::list choices;
      for (const std::string& choice : option.choices) choices.append(ToStr(choice));
      list.append(nb::make_tuple(ToStr(option.name), ToStr(option.group),
                                 option.type == OptionInfo::Type::kFlag, choices,
                                 ToStr(option.default_value), ToStr(option.help)));
    }
    return list;
  });
}

void BindListeners(nb::module_& module) {
  nb::class_<ListenerHandle>(module, "ListenerHandle")
      .def("remove", &ListenerHandle::Remove, nb::call_guard<WithoutGil>());
  module.def("add_listener", [](nb::handle relay) {
    auto listener = std::make_shared<RelayListener>(std::make_shared<Callback>(relay));
    const WithoutGil released;
    return AddListener(std::move(listener));
  });
  module.def("flush_listeners", &FlushListeners, nb::call_guard<WithoutGil>());
  module.def("set_warning_handler", [](nb::handle function) {
    SetWarningHandler([handler = std::make_shared<Callback>(function)](const std::string& text) {
      handler->Call("(y#)", text.data(), static_cast<Py_ssize_t>(text.size()));
    });
  });
}

void BindLibrary(nb::module_& module) {
  module.def("version", [] { return ToStr(Version()); });
  module.def("compiler_identity", [] { return ToStr(CompilerIdentity()); });
  module.def("host_cpu_level", [] { return ToStr(HostCpuLevel()); });
  module.def("default_threads", &DefaultThreads);
  module.def("measure_thread_overhead", &MeasureThreadOverhead, nb::call_guard<WithoutGil>());
  module.def("type_names", [] {
    nb::dict names;
    for (const DTypeTraits& traits : kDTypes)
      names[nb::int_(static_cast<int>(traits.type))] = ToStr(traits.name);
    return names;
  });
  module.def("supported_ops", [] {
    nb::list list;
    for (const SupportedOp& op : SupportedOps()) {
      list.append(
          nb::make_tuple(ToStr(op.name), ToStr(op.domain), op.compiled, op.has_host_kernel));
    }
    return list;
  });
  module.def("shutdown", &Shutdown, nb::call_guard<WithoutGil>());
}

}  // namespace

NB_MODULE(_native, module) {
  // Process-wide listeners, and whatever they refer to, rightly outlive the interpreter.
  nb::set_leak_warnings(false);
  ImportNumpy();
  BindOptions(module);
  BindListeners(module);
  BindRemarks(module);
  BindSession(module);
  BindGenerator(module);
  BindEinsum(module);
  BindCache(module);
  BindLibrary(module);
  BindOptimize(module);
  BindAnalysis(module);
}

}  // namespace clusterjit::python
