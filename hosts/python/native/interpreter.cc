#include "hosts/python/native/interpreter.h"

#include <unistd.h>

#include "runtime/fork_gate.h"

namespace clusterjit::python {
namespace {

thread_local int callback_depth = 0;

// Python ends a daemon thread that wants the GIL during finalisation by unwinding its stack, which
// aborts the process at the first destructor or catch (...). Sleeping until exit is harmless.
// `body` must not throw.
[[gnu::noinline]] void SleepIfThreadIsEnded(absl::FunctionRef<void()> body) {
  bool returned = false;
  struct Sleeper {
    const bool& returned;
    ~Sleeper() {
      if (returned) return;
      for (;;) pause();
    }
  } sleeper{returned};
  body();
  returned = true;
}

void WithGil(absl::FunctionRef<void()> body) {
  if (!Py_IsInitialized()) return;
  const ForkGate::Pause pause;  // A thread that forks keeps the GIL.
  SleepIfThreadIsEnded([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    // A session may be destroyed while an exception is on its way up.
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    body();
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
  });
}

const char* ErrorClass(Subject subject, absl::StatusCode code) {
  if (subject == Subject::kOption) return "OptionError";
  switch (code) {
    case absl::StatusCode::kResourceExhausted:
      return "OutOfMemoryError";
    case absl::StatusCode::kUnimplemented:
      return "UnsupportedError";
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kInternal:
    case absl::StatusCode::kUnknown:
      return "RunError";
    default:
      if (subject == Subject::kInput) return "InputError";
      return code == absl::StatusCode::kNotFound ? "ModelNotFoundError" : "ModelError";
  }
}

}  // namespace

WithoutGil::~WithoutGil() {
  SleepIfThreadIsEnded([&] { PyEval_RestoreThread(state_); });
}

Callback::~Callback() {
  WithGil([&] { Clear(); });
}

bool Callback::InProgress() { return callback_depth > 0; }

void Callback::Invoke(absl::FunctionRef<PyObject*(PyObject*)> call) const {
  WithGil([&] {
    PyObject* function = Py_XNewRef(function_);
    if (function == nullptr) return;
    ++callback_depth;
    PyObject* result = call(function);
    if (result == nullptr && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
      // Ctrl-C is meant for the caller, who gets it when the run returns.
      PyErr_Clear();
      PyErr_SetInterrupt();
    } else if (result == nullptr) {
      PyErr_WriteUnraisable(function);
    }
    Py_XDECREF(result);
    Py_DECREF(function);
    --callback_depth;
  });
}

nb::object Checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object ToStr(std::string_view text) {
  return Checked(PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogateescape"));
}

std::string FromStr(nb::handle text) {
  const nb::object bytes =
      PyBytes_Check(text.ptr())
          ? nb::borrow(text)
          : Checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  return std::string(PyBytes_AS_STRING(bytes.ptr()), PyBytes_GET_SIZE(bytes.ptr()));
}

void Raise(const char* error_class, std::string_view message) {
  const nb::object type = nb::module_::import_("clusterjit.errors").attr(error_class);
  const nb::object text =
      Checked(PyUnicode_DecodeUTF8(message.data(), message.size(), "backslashreplace"));
  PyErr_SetObject(type.ptr(), text.ptr());
  throw nb::python_error();
}

void Raise(Subject subject, const absl::Status& status) {
  Raise(ErrorClass(subject, status.code()), status.message());
}

}  // namespace clusterjit::python
