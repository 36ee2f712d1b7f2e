// clusterjit's C++17 interface. It is only this header, over clusterjit.h, which gives the
// contracts.
//
// Failures throw clusterjit::Error, on the host's side of the library. What a callback throws is
// caught on this side too, and becomes the error of its run, or a warning. A host that is built
// without exceptions uses clusterjit.h.
#ifndef CLUSTERJIT_CPP_H_
#define CLUSTERJIT_CPP_H_

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "clusterjit.h"

namespace clusterjit {
// Keeps these symbols apart from those of the library's own classes.
inline namespace v1 {

class Error : public std::runtime_error {
 public:
  Error(int32_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  // Such as CLUSTERJIT_CANCELLED.
  int32_t code() const { return code_; }

 private:
  int32_t code_;
};

namespace detail {

template <auto Free>
struct Deleter {
  template <typename T>
  void operator()(T* object) const {
    Free(object);
  }
};

template <typename T, auto Free>
using Owned = std::unique_ptr<T, Deleter<Free>>;

inline void Check(clusterjit_error* error) {
  if (error == nullptr) return;
  const Owned<clusterjit_error, clusterjit_error_free> owned(error);
  throw Error(clusterjit_error_code(error), clusterjit_error_message(error));
}

// Calls a C function whose last parameter receives a new object.
template <typename T, typename Function, typename... Arguments>
T* Make(Function function, Arguments... arguments) {
  T* object = nullptr;
  Check(function(arguments..., &object));
  return object;
}

template <typename Function, typename... Arguments>
std::string MakeString(Function function, Arguments... arguments) {
  const Owned<clusterjit_string, clusterjit_string_free> string(
      Make<clusterjit_string>(function, arguments...));
  return std::string(string->data, string->size);
}

template <typename Body>
clusterjit_error* Catching(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Error& error) {
    return clusterjit_error_create(error.code(), error.what());
  } catch (const std::exception& error) {
    return clusterjit_error_create(CLUSTERJIT_UNKNOWN, error.what());
  } catch (...) {
    return clusterjit_error_create(CLUSTERJIT_UNKNOWN, "an exception was thrown");
  }
}

// A struct of callbacks that owns `state` through its user pointer.
template <typename Struct, typename State>
Struct Holding(State state) {
  Struct callbacks{};
  callbacks.struct_size = sizeof(Struct);
  callbacks.user = new State(std::move(state));
  callbacks.release = [](void* user) { delete static_cast<State*>(user); };
  return callbacks;
}

template <typename T>
const T& At(const T* element, size_t index) {
  if (element != nullptr) return *element;
  throw Error(CLUSTERJIT_OUT_OF_RANGE, "there is nothing at position " + std::to_string(index));
}

}  // namespace detail

// ---- Values ----

using Shape = std::vector<int64_t>;
using ValueInfo = clusterjit_value_info;

template <typename T>
constexpr int32_t TypeOf() {
  static_assert(std::is_arithmetic_v<T> ? sizeof(T) <= 8 : std::is_same_v<T, clusterjit_string>);
  if (std::is_same_v<T, clusterjit_string>) return CLUSTERJIT_STRING;
  if (std::is_same_v<T, bool>) return CLUSTERJIT_BOOL;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? CLUSTERJIT_FLOAT32 : CLUSTERJIT_FLOAT64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? CLUSTERJIT_INT8 : CLUSTERJIT_UINT8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? CLUSTERJIT_INT16 : CLUSTERJIT_UINT16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? CLUSTERJIT_INT32 : CLUSTERJIT_UINT32;
  return std::is_signed_v<T> ? CLUSTERJIT_INT64 : CLUSTERJIT_UINT64;
}

// A clusterjit_value that keeps its own shape. It never owns the elements.
class Value {
 public:
  Value() = default;  // CLUSTERJIT_NONE.
  template <typename T>
  Value(const T* data, Shape shape) : Value(TypeOf<T>(), data, std::move(shape)) {}
  Value(int32_t type, const void* data, Shape shape)
      : type_(type), shape_(std::move(shape)), data_(const_cast<void*>(data)) {}
  explicit Value(const clusterjit_value& view)
      : Value(view.type, view.data, Shape(view.shape, view.shape + view.rank)) {}

  int32_t type() const { return type_; }
  const Shape& shape() const { return shape_; }
  size_t size() const {
    size_t count = type_ == CLUSTERJIT_NONE ? 0 : 1;
    for (const int64_t extent : shape_) count *= static_cast<size_t>(extent);
    return count;
  }

  // Throws unless the elements are of type T. `void` suits any.
  template <typename T>
  T* data() const {
    if constexpr (!std::is_void_v<T>) Expect(type_ == TypeOf<std::remove_const_t<T>>());
    return static_cast<T*>(data_);
  }
  std::string_view string(size_t index) const {
    const clusterjit_string* strings = data<clusterjit_string>();
    const clusterjit_string& found =
        detail::At(strings != nullptr && index < size() ? strings + index : nullptr, index);
    return {found.data, found.size};
  }
  // Of a sequence. A map's keys are element 0, and its values element 1.
  Value element(size_t index) const {
    Expect(type_ == CLUSTERJIT_SEQUENCE || type_ == CLUSTERJIT_MAP);
    const auto* elements = static_cast<const clusterjit_value*>(data_);
    return Value(detail::At(index < size() ? elements + index : nullptr, index));
  }

  // Valid while this object is.
  clusterjit_value view() const {
    return {type_, static_cast<int32_t>(shape_.size()), shape_.data(), data_};
  }

 private:
  void Expect(bool has_type) const {
    if (has_type) return;
    throw Error(CLUSTERJIT_INVALID_ARGUMENT,
                "a value of type " + std::to_string(type_) + " was read as another type");
  }

  int32_t type_ = CLUSTERJIT_NONE;
  Shape shape_;
  void* data_ = nullptr;
};

// ---- Messages, listeners and the log ----

struct Message {
  int32_t kind = 0;  // Such as CLUSTERJIT_COMPILATION_EVENT.
  std::string bytes;

  std::string Json() const {
    return detail::MakeString(clusterjit_message_to_json, kind, bytes.data(), bytes.size());
  }
};

using Listener = std::function<void(const Message& event)>;

namespace detail {

inline clusterjit_listener Wrap(Listener listener, std::function<void()> flush) {
  using State = std::pair<Listener, std::function<void()>>;
  auto wrapped = Holding<clusterjit_listener>(State(std::move(listener), std::move(flush)));
  wrapped.on_event = [](void* user, int32_t kind, const void* message, size_t size) {
    return Catching([&] {
      static_cast<State*>(user)->first(
          {kind, std::string(static_cast<const char*>(message), size)});
    });
  };
  wrapped.flush = [](void* user) {
    const std::function<void()>& function = static_cast<State*>(user)->second;
    if (function) clusterjit_error_free(Catching(std::cref(function)));
  };
  return wrapped;
}

}  // namespace detail

// Its listener hears all sessions until it is destroyed or reset.
using Registration = detail::Owned<clusterjit_registration, clusterjit_registration_free>;

[[nodiscard]] inline Registration AddListener(Listener listener,
                                              std::function<void()> flush = nullptr) {
  const clusterjit_listener wrapped = detail::Wrap(std::move(listener), std::move(flush));
  return Registration(detail::Make<clusterjit_registration>(clusterjit_add_listener, &wrapped));
}

using LogSink = std::function<void(const char* warning)>;

// Null restores standard error.
inline void SetLogSink(LogSink sink) {
  if (!sink) return detail::Check(clusterjit_set_log_sink(nullptr));
  auto wrapped = detail::Holding<clusterjit_log_sink>(std::move(sink));
  wrapped.on_warning = [](void* user, const char* warning) {
    clusterjit_error_free(detail::Catching([&] { (*static_cast<LogSink*>(user))(warning); }));
  };
  detail::Check(clusterjit_set_log_sink(&wrapped));
}

// ---- The host's own ops ----

// One call of a shape function or kernel.
class Call {
 public:
  explicit Call(clusterjit_call* call) : call_(call) {}

  const char* node_name() const { return clusterjit_call_node_name(call_); }
  int32_t opset() const { return clusterjit_call_opset(call_); }
  std::optional<Value> attribute(const std::string& name) const {
    const clusterjit_value* found = clusterjit_call_attribute(call_, name.c_str());
    return found != nullptr ? std::optional(Value(*found)) : std::nullopt;
  }
  // One float or int64_t.
  template <typename T>
  T attribute(const std::string& name, T fallback) const {
    const std::optional<Value> found = attribute(name);
    if (found && found->size() != 1) {
      throw Error(CLUSTERJIT_INVALID_ARGUMENT, "attribute '" + name + "' is not one number");
    }
    return found ? *found->template data<T>() : fallback;
  }

  size_t input_count() const { return clusterjit_call_input_count(call_); }
  size_t output_count() const { return clusterjit_call_output_count(call_); }
  Value input(size_t index) const { return Value(*clusterjit_call_input(call_, index)); }
  Value output(size_t index) const { return Value(*clusterjit_call_output(call_, index)); }

  Value SetOutput(size_t index, int32_t type, const Shape& shape) {
    detail::Check(clusterjit_call_set_output(call_, index, type, shape.data(),
                                             static_cast<int32_t>(shape.size())));
    return output(index);
  }
  void SetString(size_t index, size_t element, std::string_view text) {
    detail::Check(clusterjit_call_set_string(call_, index, element, text.data(), text.size()));
  }

 private:
  clusterjit_call* call_;
};

using OpFunction = std::function<void(Call&)>;

// ---- Options ----

// Calls `work` with each index in [0, count). It must not throw.
using ParallelFor = std::function<void(int count, const std::function<void(int index)>& work)>;

class Options {
 public:
  Options() : options_(detail::Make<clusterjit_options>(clusterjit_options_create)) {}

  Options& Set(const std::string& name, const std::string& value) {
    detail::Check(clusterjit_options_set(get(), name.c_str(), value.c_str()));
    return *this;
  }
  std::string Get(const std::string& name) const {
    return detail::MakeString(clusterjit_options_get, get(), name.c_str());
  }

  Options& AddListener(Listener listener, std::function<void()> flush = nullptr) {
    const clusterjit_listener wrapped = detail::Wrap(std::move(listener), std::move(flush));
    detail::Check(clusterjit_options_add_listener(get(), &wrapped));
    return *this;
  }

  Options& AddKernel(const std::string& domain, const std::string& name, OpFunction kernel,
                     OpFunction shape_function = nullptr) {
    using State = std::pair<OpFunction, OpFunction>;
    const bool has_shapes = shape_function != nullptr;
    auto op = detail::Holding<clusterjit_op>(State(std::move(kernel), std::move(shape_function)));
    op.kernel = [](void* user, clusterjit_call* call) {
      return Invoke(static_cast<State*>(user)->first, Call(call));
    };
    if (has_shapes) {
      op.shape_function = [](void* user, clusterjit_call* call) {
        return Invoke(static_cast<State*>(user)->second, Call(call));
      };
    }
    return AddOp(domain, name, op);
  }

  Options& AddDecomposition(const std::string& domain, const std::string& name,
                            std::string_view function) {
    clusterjit_op op{};
    op.struct_size = sizeof(op);
    op.decomposition = function.data();
    op.decomposition_size = function.size();
    return AddOp(domain, name, op);
  }

  Options& SetThreadPool(int threads, ParallelFor parallel_for) {
    auto pool = detail::Holding<clusterjit_thread_pool>(std::move(parallel_for));
    pool.threads = threads;
    pool.parallel_for = [](void* user, int32_t count, void (*work)(void*, int32_t),
                           void* job) noexcept {
      (*static_cast<ParallelFor*>(user))(count, [=](int index) { work(job, index); });
    };
    detail::Check(clusterjit_options_set_thread_pool(get(), &pool));
    return *this;
  }

  clusterjit_options* get() const { return options_.get(); }

 private:
  static clusterjit_error* Invoke(const OpFunction& function, Call call) {
    return detail::Catching([&] { function(call); });
  }

  Options& AddOp(const std::string& domain, const std::string& name, clusterjit_op op) {
    op.domain = domain.c_str();
    op.name = name.c_str();
    detail::Check(clusterjit_options_add_op(get(), &op));
    return *this;
  }

  detail::Owned<clusterjit_options, clusterjit_options_free> options_;
};

// ---- Runs ----

class Cancellation {
 public:
  Cancellation() : token_(detail::Make<clusterjit_cancellation>(clusterjit_cancellation_create)) {}

  void Cancel() { clusterjit_cancellation_cancel(get()); }
  void Reset() { clusterjit_cancellation_reset(get()); }
  clusterjit_cancellation* get() const { return token_.get(); }

 private:
  detail::Owned<clusterjit_cancellation, clusterjit_cancellation_free> token_;
};

struct RunOptions {
  const Cancellation* cancellation = nullptr;
  std::vector<Value> outputs;
  // `output` has the type and shape. Null leaves the allocation to the library.
  std::function<void*(size_t index, size_t bytes, const Value& output)> allocate_output;
};

// Owns the outputs that are not in the caller's memory.
class Results {
 public:
  explicit Results(clusterjit_results* results) : results_(results) {}

  size_t size() const { return clusterjit_results_count(results_.get()); }
  Value operator[](size_t index) const& {
    return Value(detail::At(clusterjit_results_value(results_.get(), index), index));
  }
  Value operator[](size_t index) && = delete;  // The elements would go with the temporary.

 private:
  detail::Owned<clusterjit_results, clusterjit_results_free> results_;
};

namespace detail {

inline std::vector<clusterjit_value> Views(const std::vector<Value>& values) {
  std::vector<clusterjit_value> views;
  views.reserve(values.size());
  for (const Value& value : values) views.push_back(value.view());
  return views;
}

// `leading` are the C function's arguments before the inputs.
template <typename Function, typename... Leading>
Results Run(const std::vector<Value>& inputs, const RunOptions& options, Function function,
            Leading... leading) {
  const std::vector<clusterjit_value> fed = Views(inputs);
  const std::vector<clusterjit_value> outputs = Views(options.outputs);
  clusterjit_run_options run{};
  run.struct_size = sizeof(run);
  run.cancellation = options.cancellation != nullptr ? options.cancellation->get() : nullptr;
  run.outputs = outputs.data();
  run.output_count = outputs.size();
  run.user = const_cast<RunOptions*>(&options);
  if (options.allocate_output) {
    run.allocate_output = [](void* user, size_t index, size_t bytes, clusterjit_value* output) {
      return Catching([&] {
        output->data =
            static_cast<const RunOptions*>(user)->allocate_output(index, bytes, Value(*output));
      });
    };
  }
  return Results(Make<clusterjit_results>(function, leading..., fed.data(), fed.size(), &run));
}

}  // namespace detail

// ---- Sessions ----

class Session {
 public:
  static Session FromFile(const std::string& path, const Options& options = Options()) {
    return Session(detail::Make<clusterjit_session>(clusterjit_session_open_file, path.c_str(),
                                                    options.get()));
  }
  static Session FromBytes(std::string_view model, const Options& options = Options()) {
    return Session(detail::Make<clusterjit_session>(clusterjit_session_open_bytes, model.data(),
                                                    model.size(), options.get()));
  }

  size_t input_count() const { return clusterjit_session_input_count(get()); }
  size_t output_count() const { return clusterjit_session_output_count(get()); }
  const ValueInfo& input(size_t index) const {
    return detail::At(clusterjit_session_input(get(), index), index);
  }
  const ValueInfo& output(size_t index) const {
    return detail::At(clusterjit_session_output(get(), index), index);
  }
  size_t FindInput(const std::string& name) const {
    return Find(clusterjit_session_find_input, name);
  }
  size_t FindOutput(const std::string& name) const {
    return Find(clusterjit_session_find_output, name);
  }

  Results Run(const std::vector<Value>& inputs, const RunOptions& options = {}) const {
    return detail::Run(inputs, options, clusterjit_session_run, get());
  }
  void WaitForCompiles(const Cancellation* cancellation = nullptr) const {
    detail::Check(clusterjit_session_wait_for_compiles(
        get(), cancellation != nullptr ? cancellation->get() : nullptr));
  }

  Message Report() const { return Describe(CLUSTERJIT_CLUSTERING_REPORT); }
  Message Statistics() const { return Describe(CLUSTERJIT_STATISTICS); }

  clusterjit_session* get() const { return session_.get(); }

 private:
  explicit Session(clusterjit_session* session) : session_(session) {}

  size_t Find(decltype(clusterjit_session_find_input)* find, const std::string& name) const {
    size_t index = 0;
    detail::Check(find(get(), name.c_str(), &index));
    return index;
  }
  Message Describe(int32_t kind) const {
    return {kind, detail::MakeString(clusterjit_session_message, get(), kind)};
  }

  detail::Owned<clusterjit_session, clusterjit_session_free> session_;
};

// ---- Language models ----

struct Generation {
  int64_t max_new_tokens = 0;  // 0 sets no limit.
  std::optional<std::vector<int64_t>> stop;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1;
  uint64_t seed = 0;
};

class Generator {
 public:
  explicit Generator(const std::string& folder, const Options& options = Options())
      : generator_(detail::Make<clusterjit_generator>(clusterjit_generator_open, folder.c_str(),
                                                      options.get())) {}

  void Start(const std::vector<int64_t>& prompt, const Generation& how = {}) {
    const int64_t nothing = 0;  // An empty vector's data may be null, which means something else.
    const auto data = [&](const std::vector<int64_t>& tokens) {
      return tokens.empty() ? &nothing : tokens.data();
    };
    const clusterjit_generation generation = {sizeof(generation),
                                              how.max_new_tokens,
                                              how.stop ? data(*how.stop) : nullptr,
                                              how.stop ? how.stop->size() : 0,
                                              how.temperature,
                                              how.top_k,
                                              how.top_p,
                                              how.seed};
    detail::Check(clusterjit_generator_start(get(), data(prompt), prompt.size(), &generation));
  }

  // Nothing at the end of the reply.
  std::optional<int64_t> Next(const Cancellation* cancellation = nullptr) {
    int64_t token = -1;
    detail::Check(clusterjit_generator_next(
        get(), cancellation != nullptr ? cancellation->get() : nullptr, &token));
    return token < 0 ? std::nullopt : std::optional(token);
  }

  clusterjit_generator* get() const { return generator_.get(); }

 private:
  detail::Owned<clusterjit_generator, clusterjit_generator_free> generator_;
};

// ---- Clustering and compiling for a host with its own executor ----

using Step = clusterjit_step;

class Partition {
 public:
  static Partition FromFile(const std::string& path, const Options& options = Options()) {
    return Partition(detail::Make<clusterjit_partition>(clusterjit_partition_open_file,
                                                        path.c_str(), options.get()));
  }
  static Partition FromBytes(std::string_view model, const Options& options = Options()) {
    return Partition(detail::Make<clusterjit_partition>(clusterjit_partition_open_bytes,
                                                        model.data(), model.size(), options.get()));
  }

  size_t step_count() const { return clusterjit_partition_step_count(get()); }
  const Step& step(size_t index) const {
    return detail::At(clusterjit_partition_step(get(), index), index);
  }

  Results Run(size_t step, const std::vector<Value>& inputs, const RunOptions& options = {}) const {
    return detail::Run(inputs, options, clusterjit_partition_run, get(), step);
  }

  Message Report() const { return Describe(CLUSTERJIT_CLUSTERING_REPORT); }
  Message Statistics() const { return Describe(CLUSTERJIT_STATISTICS); }

  clusterjit_partition* get() const { return partition_.get(); }

 private:
  explicit Partition(clusterjit_partition* partition) : partition_(partition) {}

  Message Describe(int32_t kind) const {
    return {kind, detail::MakeString(clusterjit_partition_message, get(), kind)};
  }

  detail::Owned<clusterjit_partition, clusterjit_partition_free> partition_;
};

}  // namespace v1
}  // namespace clusterjit

#endif  // CLUSTERJIT_CPP_H_
