#include "hosts/python/native/interpreter.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <exception>

#include "absl/strings/str_cat.h"
#include "ir/status.h"
#include "runtime/base/fork_gate.h"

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

// An exception is kept in the thread's own dict while the run that it ended unwinds.
constexpr char kKeptError[] = "clusterjit.kept_error";

// Keeps the exception that is set, clears it, and describes it.
std::string KeepError() {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  const nb::object owned[] = {nb::steal(type), nb::steal(value), nb::steal(traceback)};
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  PyDict_SetItemString(PyThreadState_GetDict(), kKeptError, value);
  const nb::object text = nb::steal(PyObject_Str(value));
  const char* details = text.is_valid() ? PyUnicode_AsUTF8(text.ptr()) : nullptr;
  PyErr_Clear();
  return absl::StrCat(Py_TYPE(value)->tp_name, ": ", details != nullptr ? details : "");
}

nb::object TakeKeptError() {
  PyObject* kept = PyThreadState_GetDict();
  nb::object error = nb::borrow(PyDict_GetItemString(kept, kKeptError));
  if (error.is_valid()) PyDict_DelItemString(kept, kKeptError);
  return error;
}

bool IsRequestToExit(const nb::object& error) {
  return error.is_valid() && !PyErr_GivenExceptionMatches(error.ptr(), PyExc_Exception);
}

[[noreturn]] void Throw(const nb::object& error) {
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

nb::object NewError(const char* error_class, std::string_view message) {
  const nb::object type = nb::module_::import_("clusterjit.errors").attr(error_class);
  return type(Checked(PyUnicode_DecodeUTF8(message.data(), message.size(), "backslashreplace")));
}

const char* ErrorClass(Subject subject, const absl::Status& status) {
  // Some values are refused only as they are put to use, such as a level that this CPU cannot run.
  if (subject == Subject::kOption || BlamedOption(status)) return "OptionError";
  const absl::StatusCode code = status.code();
  switch (code) {
    case absl::StatusCode::kResourceExhausted:
      return "OutOfMemoryError";
    case absl::StatusCode::kUnimplemented:
      return "UnsupportedError";
    case absl::StatusCode::kAborted:
    case absl::StatusCode::kCancelled:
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

absl::Status Callback::CallOrFail(absl::FunctionRef<nb::tuple()> arguments,
                                  absl::FunctionRef<void(nb::handle)> read_result) const {
  absl::Status status = absl::FailedPreconditionError("its Python function is gone");
  WithGil([&] {
    const nb::object function = nb::borrow(function_);
    if (!function.is_valid()) return;
    try {
      const nb::tuple given = arguments();
      PyObject* result = nullptr;
      SleepIfThreadIsEnded([&] { result = PyObject_CallObject(function.ptr(), given.ptr()); });
      read_result(Checked(result));
      status = absl::OkStatus();
    } catch (nb::python_error& error) {
      error.restore();
      status = absl::AbortedError(KeepError());
    } catch (const std::exception& error) {
      status = absl::UnknownError(error.what());
    }
  });
  return status;
}

bool SignalHandlerRaised() {
  // Python handles signals on no other thread, so those need not wait for its lock.
  if (syscall(SYS_gettid) != getpid()) return false;
  bool raised = false;
  WithGil([&] {
    raised = PyErr_CheckSignals() < 0;
    if (raised) KeepError();
  });
  return raised;
}

void DropIgnoredError() {
  if (const nb::object error = TakeKeptError(); IsRequestToExit(error)) Throw(error);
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
  Throw(NewError(error_class, message));
}

void Raise(Subject subject, const absl::Status& status) {
  nb::object kept = TakeKeptError();
  if (IsRequestToExit(kept) || (kept.is_valid() && absl::IsCancelled(status))) Throw(kept);
  const nb::object error = NewError(ErrorClass(subject, status), status.message());
  if (absl::IsAborted(status)) PyException_SetCause(error.ptr(), kept.release().ptr());
  Throw(error);
}

}  // namespace clusterjit::python
