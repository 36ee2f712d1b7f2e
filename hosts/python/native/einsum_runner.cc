#include "hosts/python/native/einsum_runner.h"

#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "hosts/python/native/numpy_api.h"
#include "hosts/python/native/values.h"

namespace clusterjit::python {
namespace {

// Each value in a key starts with one of these.
enum Tag : uint8_t { kArray, kNone, kBool, kInteger, kText, kType, kList };

constexpr int kMaxListDepth = 2;

PyArray_Descr* AsDescr(nb::handle dtype) { return reinterpret_cast<PyArray_Descr*>(dtype.ptr()); }

// For the functions of NumPy's that steal a reference.
PyArray_Descr* NewReference(nb::handle dtype) { return AsDescr(dtype.inc_ref()); }

absl::Span<const int64_t> ShapeOf(PyArrayObject* array) {
  return {PyArray_DIMS(array), static_cast<size_t>(PyArray_NDIM(array))};
}

bool IsDense(PyArrayObject* array, const std::vector<int64_t>& order) {
  int64_t stride = PyArray_ITEMSIZE(array);
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    const int64_t extent = PyArray_DIMS(array)[*axis];
    if (extent != 1 && PyArray_STRIDES(array)[*axis] != stride) return false;
    stride *= extent;
  }
  return true;
}

nb::object DenseCopy(PyArrayObject* array, std::vector<int64_t> order, nb::handle dtype) {
  PyArray_Dims permutation{order.data(), static_cast<int>(order.size())};
  const nb::object view = Checked(PyArray_Transpose(array, &permutation));
  return Checked(PyArray_FromArray(AsArray(view), NewReference(dtype), NPY_ARRAY_CARRAY_RO));
}

// The elements of `base`, read another way. Without `strides` they are dense, as `flags` say.
nb::object ViewOf(nb::handle base, nb::handle dtype, const Extents& shape, const int64_t* strides,
                  int flags) {
  nb::object view = Checked(
      PyArray_NewFromDescr(&PyArray_Type, NewReference(dtype), static_cast<int>(shape.size()),
                           shape.data(), strides, PyArray_DATA(AsArray(base)),
                           flags | (PyArray_FLAGS(AsArray(base)) & NPY_ARRAY_WRITEABLE), nullptr));
  if (PyArray_SetBaseObject(AsArray(view), base.inc_ref().ptr()) < 0) throw nb::python_error();
  return view;
}

void CheckShape(std::string_view name, PyObject* value, const Extents& planned) {
  if (!PyArray_Check(value)) {
    Raise("InputError", absl::StrCat(name, " must be an array, not ", Py_TYPE(value)->tp_name));
  }
  if (ShapeOf(AsArray(value)) == absl::MakeConstSpan(planned)) return;
  Raise("InputError",
        absl::StrCat(name, " has shape [", absl::StrJoin(ShapeOf(AsArray(value)), ","),
                     "], but must have [", absl::StrJoin(planned, ","), "]"));
}

}  // namespace

void ImportNumpyForEinsum() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

bool CallKey::AddArray(PyObject* value) {
  if (!PyArray_CheckExact(value)) return false;
  PyArrayObject* array = AsArray(value);
  const int rank = PyArray_NDIM(array);
  words_.push_back(int64_t{PyArray_TYPE(array)} << 32 | rank << 16 |
                   int{PyArray_ISNOTSWAPPED(array)} << 8 | kArray);
  for (int axis = 0; axis < rank; ++axis) {
    words_.push_back(PyArray_DIMS(array)[axis]);
    words_.push_back(PyArray_STRIDES(array)[axis]);
  }
  return true;
}

bool CallKey::AddValue(PyObject* value, int depth) {
  if (PyUnicode_CheckExact(value)) {
    if (!PyUnicode_IS_ASCII(value)) return false;
    const int64_t length = PyUnicode_GET_LENGTH(value);
    words_.push_back(length << 8 | kText);
    const size_t start = words_.size();
    words_.resize(start + (length + sizeof(int64_t) - 1) / sizeof(int64_t));
    std::memcpy(words_.data() + start, PyUnicode_DATA(value), length);
  } else if (value == Py_None) {
    words_.push_back(kNone);
  } else if (PyBool_Check(value)) {
    words_.push_back(int{value == Py_True} << 8 | kBool);
  } else if (PyLong_CheckExact(value)) {
    int overflow = 0;
    words_.insert(words_.end(), {kInteger, PyLong_AsLongAndOverflow(value, &overflow)});
    return overflow == 0;
  } else if (PyArray_DescrCheck(value)) {
    words_.insert(words_.end(), {kType, AsDescr(value)->type_num});
  } else if (PyType_Check(value)) {
    // Types such as numpy.float32 are never freed, so their addresses tell them apart.
    words_.insert(words_.end(), {kType, reinterpret_cast<int64_t>(value)});
    return !PyType_HasFeature(reinterpret_cast<PyTypeObject*>(value), Py_TPFLAGS_HEAPTYPE);
  } else if ((PyList_CheckExact(value) || PyTuple_CheckExact(value)) && depth < kMaxListDepth) {
    const int64_t length = PySequence_Fast_GET_SIZE(value);
    words_.push_back(length << 8 | kList);
    for (int64_t i = 0; i < length; ++i) {
      if (!AddValue(PySequence_Fast_GET_ITEM(value, i), depth + 1)) return false;
    }
  } else {
    return false;
  }
  return true;
}

EinsumRunner::EinsumRunner(const Einsum& einsum, std::shared_ptr<Session> session,
                           const nb::list& dtypes, bool is_view)
    : session_(std::move(session)),
      dtype_(dtypes[einsum.call().operands.size()]),
      labels_(einsum.equation().result),
      shape_(einsum.ShapeOf(labels_)),
      element_(einsum.call().result),
      output_shape_(einsum.OutputShape()),
      is_view_(is_view),
      is_column_major_(einsum.call().is_column_major) {
  for (size_t i = 0; i < einsum.call().operands.size(); ++i) {
    operands_.push_back({einsum.call().operands[i], dtypes[i], einsum.equation().operands[i],
                         einsum.InputShape(i)});
  }
}

nb::object EinsumRunner::Run(absl::Span<PyObject* const> operands, PyObject* out) const {
  if (operands.size() != operands_.size()) {
    Raise("InputError",
          absl::StrCat("the plan takes ", operands_.size(), " operands, not ", operands.size()));
  }
  for (size_t i = 0; i < operands.size(); ++i) CheckOperand(i, operands[i]);
  const bool has_out = out != nullptr && out != Py_None;
  if (has_out) CheckShape("out", out, shape_);
  nb::object result = is_view_ ? View(operands[0])
                      : session_
                          ? Compute(operands, has_out ? out : nullptr)
                          : Checked(PyArray_Zeros(static_cast<int>(shape_.size()), shape_.data(),
                                                  NewReference(dtype_), is_column_major_));
  if (!has_out) return Checked(PyArray_Return(AsArray(result.release())));
  if (!result.is(out) && PyArray_CopyInto(AsArray(out), AsArray(result)) < 0)
    throw nb::python_error();
  return nb::borrow(out);
}

void EinsumRunner::CheckOperand(size_t i, PyObject* value) const {
  const Extents& shape = operands_[i].planned.shape;
  if (!PyArray_Check(value) || ShapeOf(AsArray(value)) != absl::MakeConstSpan(shape)) {
    CheckShape(absl::StrCat("operand ", i), value, shape);
  }
}

nb::object EinsumRunner::Compute(absl::Span<PyObject* const> operands, PyObject* out) const {
  absl::InlinedVector<nb::object, 4> copies;
  absl::InlinedVector<Datum, 4> inputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto& [planned, dtype, labels, input_shape] = operands_[i];
    PyArrayObject* array = AsArray(operands[i]);
    if (PyArray_TYPE(array) != AsDescr(dtype)->type_num || !PyArray_ISBEHAVED_RO(array) ||
        !IsDense(array, planned.order)) {
      array = AsArray(copies.emplace_back(DenseCopy(array, planned.order, dtype)));
    }
    inputs.emplace_back(Tensor::Borrow(planned.element.dtype, input_shape, PyArray_DATA(array)));
  }
  Tensor destination;
  RunConfig config{.should_stop = SignalHandlerRaised};
  if (out != nullptr && PyArray_TYPE(AsArray(out)) == AsDescr(dtype_)->type_num &&
      PyArray_ISCARRAY(AsArray(out)) && !is_column_major_) {
    destination = Tensor::Borrow(element_.dtype, output_shape_, PyArray_DATA(AsArray(out)));
    config.outputs = {&destination, 1};
  }
  const std::vector<Datum> outputs = ValueOrRaise(Subject::kInput, [&] {
    const WithoutGil released;
    return session_->RunPositional(inputs, config);
  }());
  if (destination.present()) return nb::borrow(out);
  const Tensor& result = std::get<Tensor>(outputs[0]);
  if (element_.is_complex || is_column_major_) {
    return ViewOf(ToPython(result.Reshaped({result.size()})), dtype_, shape_, nullptr,
                  is_column_major_ ? NPY_ARRAY_F_CONTIGUOUS : 0);
  }
  return result.shape() == shape_ ? ToPython(outputs[0]) : ToPython(result.Reshaped(shape_));
}

nb::object EinsumRunner::View(PyObject* operand) const {
  PyArrayObject* array = AsArray(operand);
  absl::InlinedVector<int64_t, 8> strides(labels_.size());
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    strides[PositionOf(labels_, operands_[0].labels[axis])] += PyArray_STRIDES(array)[axis];
  }
  return ViewOf(operand, reinterpret_cast<PyObject*>(PyArray_DESCR(array)), shape_, strides.data(),
                0);
}

}  // namespace clusterjit::python
