#ifndef CLUSTERJIT_HOSTS_PYTHON_NATIVE_INTERPRETER_H_
#define CLUSTERJIT_HOSTS_PYTHON_NATIVE_INTERPRETER_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "nanobind/nanobind.h"

// Crossing between C++ and the interpreter: its lock, its text and its exceptions.
namespace clusterjit::python {

namespace nb = nanobind;

// Releases the GIL for its lifetime. Unlike nanobind's, it is safe in a daemon thread at exit.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

// A Python function that any thread may call or destroy, with or without the GIL. Calls do nothing
// once the interpreter is being finalised.
class Callback {
 public:
  explicit Callback(nb::handle function) : function_(function.inc_ref().ptr()) {}
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;
  ~Callback();

  // Takes Py_BuildValue's arguments. An exception goes to sys.unraisablehook.
  template <typename... Arguments>
  void Call(const char* format, Arguments... arguments) const {
    Invoke(
        [&](PyObject* function) { return PyObject_CallFunction(function, format, arguments...); });
  }

  // For a function whose failure fails the run. `arguments` and `read_result` are called with the
  // GIL. What any of the three raises becomes the status, and the cause of this thread's next
  // Raise().
  absl::Status CallOrFail(absl::FunctionRef<nb::tuple()> arguments,
                          absl::FunctionRef<void(nb::handle)> read_result) const;

  // For the garbage collector, which holds the GIL.
  PyObject* function() const { return function_; }
  void Clear() { Py_CLEAR(function_); }

  // Whether this thread is inside a call.
  static bool InProgress();

 private:
  void Invoke(absl::FunctionRef<PyObject*(PyObject*)> call) const;

  PyObject* function_;
};

// A RunConfig's `should_stop`. On the main thread it runs the handlers of pending signals, and is
// true if one raised, as SIGINT's does. That exception then replaces this thread's next Raise().
bool SignalHandlerRaised();

// Drops what CallOrFail() kept of a failure that the runtime has ignored, but raises it if it is a
// request to exit, such as KeyboardInterrupt.
void DropIgnoredError();

// Takes ownership of what a function of Python's C API returned, or throws its error.
nb::object Checked(PyObject* result);

// Bytes that are not UTF-8 survive the round trip, as in os.fsdecode().
nb::object ToStr(std::string_view text);
std::string FromStr(nb::handle text);  // From str or bytes.

// What the caller had supplied when an error happened, which chooses its class.
enum class Subject : uint8_t { kModel, kOption, kInput };

// Raises the class of that name in clusterjit.errors.
[[noreturn]] void Raise(const char* error_class, std::string_view message);
[[noreturn]] void Raise(Subject subject, const absl::Status& status);

inline void RaiseIfError(Subject subject, const absl::Status& status) {
  if (!status.ok()) Raise(subject, status);
}

template <typename T>
T ValueOrRaise(Subject subject, absl::StatusOr<T> value) {
  RaiseIfError(subject, value.status());
  return *std::move(value);
}

}  // namespace clusterjit::python

#endif  // CLUSTERJIT_HOSTS_PYTHON_NATIVE_INTERPRETER_H_
