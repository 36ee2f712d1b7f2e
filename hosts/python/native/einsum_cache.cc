#include "hosts/python/native/einsum_cache.h"

#include <algorithm>
#include <exception>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_map.h"
#include "hosts/python/native/einsum_runner.h"

namespace clusterjit::python {
namespace {

constexpr size_t kMaxPlans = 256;
// A plan's session keeps the memory of its last run.
constexpr double kMaxBytes = 1 << 30;

// The least recently used plans go first. The GIL guards it. Freeing a plan may release the GIL,
// so that waits until the cache is in order.
class PlanCache {
 public:
  struct Entry {
    nb::object plan;
    const EinsumRunner* runner = nullptr;  // The plan owns it. Null if Python must run the plan.
    double bytes = 0;
    uint64_t last_used = 0;
  };

  static PlanCache& Instance() {
    static absl::NoDestructor<PlanCache> cache;
    return *cache;
  }

  const Entry* Find(std::string_view key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    found->second.last_used = ++clock_;
    return &found->second;
  }

  void Add(std::string_view key, Entry entry) {
    entry.last_used = ++clock_;
    std::vector<Entry> dropped = {std::exchange(entries_[key], std::move(entry))};
    double bytes = 0;
    for (const auto& [other, kept] : entries_) bytes += kept.bytes;
    while (entries_.size() > kMaxPlans || (bytes > kMaxBytes && entries_.size() > 1)) {
      const auto oldest = std::ranges::min_element(
          entries_, {}, [](const auto& item) { return item.second.last_used; });
      bytes -= dropped.emplace_back(std::move(oldest->second)).bytes;
      entries_.erase(oldest);
    }
  }

  nb::list Plans() const {
    std::vector<Entry> entries;
    for (const auto& [key, entry] : entries_) entries.push_back(entry);
    std::ranges::sort(entries, {}, &Entry::last_used);
    nb::list plans;
    for (const Entry& entry : entries) plans.append(entry.plan);
    return plans;
  }

  void Clear() { const auto dropped = std::exchange(entries_, {}); }

 private:
  absl::flat_hash_map<std::string, Entry> entries_;
  uint64_t clock_ = 0;
};

// The arguments of a call, as the interpreter passes them.
struct Call {
  absl::Span<PyObject* const> positional;
  PyObject* names;  // A tuple or null. Their values follow the positional ones.

  int64_t keywords() const { return names == nullptr ? 0 : PyTuple_GET_SIZE(names); }
  PyObject* name(int64_t i) const { return PyTuple_GET_ITEM(names, i); }
  PyObject* value(int64_t i) const { return positional.end()[i]; }

  // Returns false unless it is an equation, then arrays, then keywords with plain values.
  bool Describe(CallKey& key, PyObject*& out) const {
    if (positional.empty() || !PyUnicode_CheckExact(positional[0])) return false;
    bool is_plain = key.AddValue(positional[0]);
    for (PyObject* operand : positional.subspan(1)) is_plain = is_plain && key.AddArray(operand);
    for (int64_t i = 0; i < keywords() && is_plain; ++i) {
      const bool is_out =
          value(i) != Py_None && PyUnicode_CompareWithASCIIString(name(i), "out") == 0;
      if (is_out) out = value(i);
      is_plain = key.AddValue(name(i)) && (is_out ? key.AddArray(out) : key.AddValue(value(i)));
    }
    return is_plain;
  }
};

nb::object RunCall(const Call& call) {
  CallKey key;
  PyObject* out = nullptr;
  const bool has_key = call.Describe(key, out);
  const PlanCache::Entry* entry = has_key ? PlanCache::Instance().Find(key.bytes()) : nullptr;
  // Another thread may evict the plan while it runs.
  const nb::object plan = entry == nullptr ? nb::none() : entry->plan;
  if (entry != nullptr && entry->runner != nullptr) {
    return entry->runner->Run(call.positional.subspan(1), out);
  }

  const std::string_view bytes = key.bytes();
  const nb::object known_as =
      has_key ? nb::object(nb::bytes(bytes.data(), bytes.size())) : nb::none();
  std::vector<PyObject*> arguments = {known_as.ptr(), plan.ptr()};
  arguments.insert(arguments.end(), call.positional.begin(),
                   call.positional.end() + call.keywords());
  const nb::object function = nb::module_::import_("clusterjit._einsum.calls").attr("run_slowly");
  return Checked(PyObject_Vectorcall(function.ptr(), arguments.data(), call.positional.size() + 2,
                                     call.names));
}

PyObject* EinsumFunction(PyObject*, PyObject* const* arguments, Py_ssize_t count, PyObject* names) {
  try {
    return RunCall({{arguments, static_cast<size_t>(count)}, names}).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

constexpr char kDocumentation[] =
    R"(einsum(equation, /, *operands, out=None, dtype=None, order='K', casting='safe', optimize=True, strategy='model', runtime='compiled', cache=True, verbose=False, **options)
--

numpy.einsum, planned on the operands' shapes, compiled, and cached.

Args:
    equation, operands, out, dtype, order, casting: as in NumPy, whose interleaved form works too.
    optimize: True searches for the order of the products, False goes from left to right, and a
        path of numpy.einsum_path gives it.
    strategy: "model" chooses among the candidate plans by their estimated cost. "timed" compiles
        and times them, and keeps the times in the persistent cache.
    runtime: "compiled", or for comparison "evaluator" or "onnxruntime".
    cache: False keeps neither the plan nor its code, and uses none that is kept.
    verbose: prints each new plan to standard error.
    options: any of clusterjit's options, such as `threads=2`.
)";

}  // namespace

void BindEinsumCache(nb::module_& module) {
  // nanobind would build a tuple and a dict for each call.
  static PyMethodDef definition = {
      "einsum", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(EinsumFunction)),
      METH_FASTCALL | METH_KEYWORDS, kDocumentation};
  module.attr("einsum") =
      Checked(PyCFunction_NewEx(&definition, nullptr, ToStr("clusterjit").ptr()));
  module.def(
      "remember_einsum",
      [](const nb::bytes& key, nb::object plan, const EinsumRunner* runner, double bytes) {
        PlanCache::Instance().Add({key.c_str(), key.size()}, {std::move(plan), runner, bytes});
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("cached_einsums", [] { return PlanCache::Instance().Plans(); });
  module.def("forget_einsums", [] { PlanCache::Instance().Clear(); });
}

}  // namespace clusterjit::python
