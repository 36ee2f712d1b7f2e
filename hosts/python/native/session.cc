#include "hosts/python/native/session.h"

#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "hosts/python/native/analysis.h"
#include "hosts/python/native/frameworks.h"
#include "hosts/python/native/listener.h"
#include "hosts/python/native/ops.h"
#include "hosts/python/native/values.h"
#include "proto/report.pb.h"
#include "runtime/session.h"

namespace clusterjit::python {
namespace {

using nb::literals::operator""_a;

int DeleteNow(void* session) {
  const WithoutGil released;
  delete static_cast<Session*>(session);
  return 0;
}

// Needs the GIL. A listener may close a session, or have it collected, on the very thread that
// the session's destructor would wait for, so then the main thread deletes it.
void DeleteSession(Session* session) {
  if (Callback::InProgress()) {
    Py_AddPendingCall(DeleteNow, session);
  } else {
    DeleteNow(session);
  }
}

nb::bytes Serialize(const google::protobuf::MessageLite& message) {
  const std::string bytes = message.SerializeAsString();
  return nb::bytes(bytes.data(), bytes.size());
}

nb::object NameOrNone(DType type) {
  return type == DType::kUnknown ? nb::none() : ToStr(DTypeName(type));
}

nb::object DescribeShape(const ValueType& type) {
  if (!type.shape) return nb::none();
  nb::list shape;
  for (const DeclaredDim& dim : *type.shape) {
    if (dim.extent >= 0) {
      shape.append(dim.extent);
    } else {
      shape.append(dim.name.empty() ? nb::none() : ToStr(dim.name));
    }
  }
  return shape;
}

nb::list DescribeValues(const std::vector<ValueSpec>& values) {
  constexpr const char* kKinds[] = {"unknown", "tensor", "sequence", "map"};
  nb::list list;
  for (const auto& [name, type] : values) {
    list.append(nb::make_tuple(ToStr(name), kKinds[static_cast<int>(type.kind)], type.is_optional,
                               NameOrNone(type.dtype), NameOrNone(type.key_dtype),
                               DescribeShape(type)));
  }
  return list;
}

nb::dict AsDict(nb::handle feeds) {
  if (PyDict_Check(feeds.ptr())) return nb::borrow<nb::dict>(feeds);
  if (!nb::hasattr(feeds, "keys")) {
    Raise("InputError", absl::StrCat("the inputs must be a dict from names to values, not ",
                                     Py_TYPE(feeds.ptr())->tp_name));
  }
  nb::dict copy;
  if (PyDict_Update(copy.ptr(), feeds.ptr()) < 0) throw nb::python_error();
  return copy;
}

DimValues ReadDims(const nb::dict& dims) {
  DimValues values;
  for (const auto [name, extent] : dims) values[FromStr(name)] = nb::cast<int64_t>(extent);
  return values;
}

const ValueSpec& InputAt(const Session& session, size_t position) {
  const size_t required = session.inputs().size();
  return position < required ? session.inputs()[position]
                             : session.overridable_initializers()[position - required];
}

[[noreturn]] void RaiseTerminated() {
  Raise("RunError", "the run was stopped, since its RunOptions have terminate set");
}

// ONNX Runtime's own RunOptions are accepted too, but read only as the run starts.
const Cancellation* ReadRunOptions(nb::handle options) {
  if (options.is_none()) return nullptr;
  if (nb::cast<bool>(options.attr("terminate"))) RaiseTerminated();
  return nb::isinstance<Cancellation>(options) ? nb::cast<Cancellation*>(options) : nullptr;
}

// Callback is what lets any thread drop the reference.
SharedBytes BorrowBytes(nb::handle object) {
  const auto bytes = nb::cast<nb::bytes>(object);
  return {{bytes.c_str(), bytes.size()}, std::make_shared<Callback>(bytes)};
}

// In Python, a source is the model's bytes and a dict of its external data.
ModelSource BorrowSource(nb::handle pair) {
  ModelSource source{.model = BorrowBytes(pair[0])};
  for (const auto [location, bytes] : nb::cast<nb::dict>(pair[1])) {
    source.external_data[FromStr(location)] = BorrowBytes(bytes);
  }
  return source;
}

nb::tuple CopySource(const ModelSource& source) {
  const auto copy = [](const SharedBytes& bytes) {
    return Checked(PyBytes_FromStringAndSize(bytes.view.data(), std::ssize(bytes.view)));
  };
  nb::dict external_data;
  for (const auto& [location, bytes] : source.external_data) {
    external_data[ToStr(location)] = copy(bytes);
  }
  return nb::make_tuple(copy(source.model), external_data);
}

nb::tuple ReadSource(nb::handle path) {
  const std::string file = FromStr(path);
  return CopySource(ValueOrRaise(Subject::kModel, [&] {
    const WithoutGil released;
    return Session::ReadSource(file);
  }()));
}

class PythonSession {
 public:
  // `model` is a path as str, or a source.
  void Open(nb::handle model, const Options& options, const nb::list& relays, nb::handle on_compile,
            const nb::list& extra_outputs, const nb::dict& constants) {
    SessionConfig config{.options = options, .ops = ops_, .constants = BorrowConstants(constants)};
    for (const nb::handle relay : relays) {
      config.listeners.push_back(std::make_shared<RelayListener>(Track(relay)));
    }
    if (!on_compile.is_none()) {
      config.on_compile = [callback = Track(on_compile)](const CompileProgress& progress) {
        callback->Call("(sLii)", progress.cluster.c_str(), static_cast<long long>(progress.nodes),
                       int{progress.finished}, int{progress.in_background});
      };
    }
    for (const nb::handle name : extra_outputs) config.extra_outputs.push_back(FromStr(name));

    const bool is_path = PyUnicode_Check(model.ptr());
    const std::string path = is_path ? FromStr(model) : "";
    const ModelSource source = is_path ? ModelSource() : BorrowSource(model);
    absl::StatusOr<std::unique_ptr<Session>> session = [&] {
      const WithoutGil released;
      return is_path ? Session::FromFile(path, std::move(config))
                     : Session::FromSource(source, std::move(config));
    }();
    session_.reset(ValueOrRaise(Subject::kModel, std::move(session)).release(), DeleteSession);
    DropIgnoredError();
    input_positions_.clear();
    output_positions_.clear();
  }

  // Applies to the next Open().
  void DefineOps(const nb::list& ops) {
    ops_ = ReadOps(ops, [&](nb::handle function) { return Track(function); });
  }

  // Runs in flight keep the session until they end.
  void Close() { session_.reset(); }

  std::shared_ptr<Session> Get() const {
    if (session_ == nullptr) Raise("RunError", "the session is closed");
    return session_;
  }

  nb::object Run(nb::handle output_names, nb::handle input_feed, nb::handle run_options) const {
    return RunInto(output_names, input_feed, run_options, nb::none());
  }

  // `buffers` is None, or maps outputs' names to dense, writable arrays. Their results are None.
  nb::object RunInto(nb::handle output_names, nb::handle input_feed, nb::handle run_options,
                     nb::handle buffers) const {
    const std::shared_ptr<Session> session = Get();
    const Cancellation* cancellation = ReadRunOptions(run_options);
    absl::InlinedVector<size_t, 8> wanted;
    if (PyUnicode_Check(output_names.ptr()) || PyDict_Check(output_names.ptr())) {
      Raise("InputError", "run() takes a list of output names or None, and then the inputs");
    }
    if (!output_names.is_none()) {
      for (const nb::handle name : output_names) {
        wanted.push_back(Position(name, output_positions_, *session, &Session::FindOutput));
      }
    }

    InputReader reader;
    absl::InlinedVector<Datum, 4> inputs(session->inputs().size());
    for (const auto [name, value] : AsDict(input_feed)) {
      const size_t position = Position(name, input_positions_, *session, &Session::FindInput);
      if (position >= inputs.size()) inputs.resize(position + 1);
      inputs[position] = reader.Read(value, InputAt(*session, position));
    }
    const std::vector<Tensor> destinations = ReadBuffers(*session, buffers, reader);
    absl::StatusOr<std::vector<Datum>> result = [&] {
      const WithoutGil released;
      return session->RunPositional(inputs, {.cancellation = cancellation,
                                             .should_stop = SignalHandlerRaised,
                                             .outputs = destinations});
    }();
    if (absl::IsCancelled(result.status()) && cancellation != nullptr &&
        cancellation->cancelled()) {
      DropIgnoredError();
      RaiseTerminated();
    }
    std::vector<Datum> outputs = ValueOrRaise(Subject::kInput, std::move(result));
    for (size_t i = 0; i < destinations.size(); ++i) {
      if (destinations[i].present()) outputs[i] = Datum();
    }

    const size_t count = wanted.empty() ? outputs.size() : wanted.size();
    nb::object results = Checked(PyList_New(count));
    for (size_t i = 0; i < count; ++i) {
      const Datum& output = outputs[wanted.empty() ? i : wanted[i]];
      PyList_SET_ITEM(results.ptr(), i, ToPython(output).release().ptr());
    }
    return results;
  }

  // The inputs that `given` lacks. With `runnable`, of extents that the model has run on.
  nb::dict RandomInputs(nb::handle given, const nb::dict& dims, uint64_t seed,
                        bool runnable) const {
    const std::shared_ptr<Session> session = Get();
    InputReader reader;
    const Feeds feeds = ReadFeeds(*session, given, reader);
    const DimValues extents = ReadDims(dims);
    absl::StatusOr<Feeds> complete = [&] {
      const WithoutGil released;
      return runnable ? session->FindRunnableFeeds(feeds, extents, seed,
                                                   {.should_stop = SignalHandlerRaised})
                      : session->CompleteFeeds(feeds, extents, seed);
    }();
    nb::dict drawn;
    for (const auto& [name, value] : ValueOrRaise(Subject::kInput, std::move(complete))) {
      if (!feeds.contains(name)) drawn[ToStr(name)] = ToPython(value);
    }
    return drawn;
  }

  void Warmup(nb::handle given, const nb::dict& dims) const {
    const std::shared_ptr<Session> session = Get();
    InputReader reader;
    const Feeds feeds = ReadFeeds(*session, given, reader);
    const DimValues extents = ReadDims(dims);
    RaiseIfError(Subject::kInput, [&] {
      const WithoutGil released;
      return session->Warmup(feeds, extents, {.should_stop = SignalHandlerRaised});
    }());
  }

  void WaitForCompiles() const {
    const std::shared_ptr<Session> session = Get();
    RaiseIfError(Subject::kInput, [&] {
      const WithoutGil released;
      return session->WaitForCompiles({.should_stop = SignalHandlerRaised});
    }());
  }

  ListenerHandle AddListener(nb::handle relay) {
    const std::shared_ptr<Session> session = Get();
    auto listener = std::make_shared<RelayListener>(Track(relay));
    const WithoutGil released;
    return session->AddListener(std::move(listener));
  }

  // A listener often refers to its session, so the garbage collector must see it.
  static int Traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    for (const auto& callback : nb::inst_ptr<PythonSession>(self)->callbacks_) {
      Py_VISIT(callback->function());
    }
    return 0;
  }

  static int Clear(PyObject* self) {
    if (!nb::inst_ready(self)) return 0;
    for (const auto& callback : nb::inst_ptr<PythonSession>(self)->callbacks_) callback->Clear();
    return 0;
  }

 private:
  using Finder = absl::StatusOr<int> (Session::*)(std::string_view) const;

  // Remembers positions under Python's own strings, whose hashes are cached.
  static size_t Position(nb::handle name, const nb::dict& known, const Session& session,
                         Finder find) {
    if (!PyUnicode_Check(name.ptr())) {
      Raise("InputError", absl::StrCat("the name of an input or output must be a str, not ",
                                       Py_TYPE(name.ptr())->tp_name));
    }
    if (PyObject* position = PyDict_GetItem(known.ptr(), name.ptr())) {
      return PyLong_AsSize_t(position);
    }
    const int position = ValueOrRaise(Subject::kInput, (session.*find)(FromStr(name)));
    known[name] = position;
    return position;
  }

  Feeds ReadFeeds(const Session& session, nb::handle given, InputReader& reader) const {
    Feeds feeds;
    for (const auto [name, value] : AsDict(given)) {
      const ValueSpec& input =
          InputAt(session, Position(name, input_positions_, session, &Session::FindInput));
      feeds[input.name] = reader.Read(value, input);
    }
    return feeds;
  }

  std::vector<Tensor> ReadBuffers(const Session& session, nb::handle buffers,
                                  InputReader& reader) const {
    if (buffers.is_none()) return {};
    std::vector<Tensor> tensors(session.outputs().size());
    for (const auto [name, array] : AsDict(buffers)) {
      const size_t position = Position(name, output_positions_, session, &Session::FindOutput);
      tensors[position] = std::get<Tensor>(reader.Read(array, {.name = FromStr(name)}));
    }
    return tensors;
  }

  std::shared_ptr<Callback> Track(nb::handle function) {
    auto callback = std::make_shared<Callback>(function);
    callbacks_.push_back(callback);
    return callback;
  }

  std::vector<std::shared_ptr<Callback>> callbacks_;
  std::vector<HostOp> ops_;
  nb::dict input_positions_;
  nb::dict output_positions_;
  std::shared_ptr<Session> session_;
};

nb::dict DescribeMetadata(const ModelMetadata& metadata) {
  nb::dict custom;
  for (const auto& [key, value] : metadata.custom) custom[ToStr(key)] = ToStr(value);
  nb::dict fields;
  fields["producer_name"] = ToStr(metadata.producer);
  fields["graph_name"] = ToStr(metadata.graph_name);
  fields["domain"] = ToStr(metadata.domain);
  fields["description"] = ToStr(metadata.description);
  fields["graph_description"] = ToStr(metadata.graph_description);
  fields["version"] = metadata.model_version;
  fields["custom_metadata_map"] = custom;
  return fields;
}

nb::list DescribeNodes(const std::vector<NodeSpec>& nodes) {
  nb::list list;
  for (const NodeSpec& node : nodes) {
    nb::list outputs;
    for (const std::string& output : node.outputs) outputs.append(ToStr(output));
    list.append(nb::make_tuple(ToStr(node.name), ToStr(node.op), outputs));
  }
  return list;
}

}  // namespace

std::shared_ptr<Session> SessionOf(nb::handle session) {
  return nb::cast<const PythonSession&>(session).Get();
}

void BindSession(nb::module_& module) {
  static const PyType_Slot kSlots[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(PythonSession::Traverse)},
      {Py_tp_clear, reinterpret_cast<void*>(PythonSession::Clear)},
      {0, nullptr}};
  module.def("read_source", &ReadSource);
  nb::class_<Cancellation>(module, "RunOptions")
      .def(nb::init<>())
      .def_prop_rw("terminate", &Cancellation::cancelled, [](Cancellation& self, bool terminate) {
        terminate ? self.Cancel() : self.Reset();
      });
  using Self = const PythonSession&;
  nb::class_<PythonSession>(module, "Session", nb::type_slots(kSlots))
      .def(nb::init<>())
      .def("run", &PythonSession::Run, "output_names"_a.none(), "input_feed"_a.none(),
           "run_options"_a = nb::none(),
           "Runs the model and returns the named outputs, or all of them for None.")
      .def("wait_for_compiles", &PythonSession::WaitForCompiles,
           "Waits until no background compile is queued or running.")
      .def("close", &PythonSession::Close,
           "Cancels background compiles, flushes the listeners and frees the model.")
      .def("_open", &PythonSession::Open, "model"_a, "options"_a, "relays"_a, "on_compile"_a.none(),
           "extra_outputs"_a, "constants"_a = nb::dict())
      .def("_run_into", &PythonSession::RunInto, "output_names"_a, "input_feed"_a,
           "run_options"_a.none(), "buffers"_a)
      .def("_find_input",
           [](Self self, nb::handle name) {
             return ValueOrRaise(Subject::kInput, self.Get()->FindInput(FromStr(name)));
           })
      .def("_find_output",
           [](Self self, nb::handle name) {
             return ValueOrRaise(Subject::kInput, self.Get()->FindOutput(FromStr(name)));
           })
      .def("_define_ops", &PythonSession::DefineOps)
      .def("_random_inputs", &PythonSession::RandomInputs)
      .def("_warmup", &PythonSession::Warmup)
      .def("_add_listener", &PythonSession::AddListener)
      .def("_inputs", [](Self self) { return DescribeValues(self.Get()->inputs()); })
      .def("_outputs", [](Self self) { return DescribeValues(self.Get()->outputs()); })
      .def("_overridable_initializers",
           [](Self self) { return DescribeValues(self.Get()->overridable_initializers()); })
      .def("_metadata", [](Self self) { return DescribeMetadata(self.Get()->metadata()); })
      .def("_fingerprint", [](Self self) { return self.Get()->metadata().fingerprint; })
      .def("_nodes", [](Self self) { return DescribeNodes(self.Get()->nodes()); })
      .def("_source",
           [](Self self) {
             RaiseIfError(Subject::kModel, self.Get()->CheckFilesUnchanged());
             return CopySource(self.Get()->source());
           })
      .def("_analyze",
           [](Self self, nb::handle request) { return AnalyzeSession(*self.Get(), request); })
      .def("_report", [](Self self) { return Serialize(self.Get()->clustering_report()); })
      .def("_statistics", [](Self self) { return Serialize(self.Get()->Statistics()); });
}

}  // namespace clusterjit::python
