#include "hosts/python/native/values.h"

#include <array>
#include <cstring>
#include <memory>
#include <optional>

#include "absl/strings/str_cat.h"
#include "hosts/python/native/numpy_api.h"

namespace clusterjit::python {
namespace {

// Copying so few bytes is quicker than making an object to own them.
constexpr int64_t kMaxCopiedBytes = 1024;

nb::object Helper(const char* name) {
  return nb::module_::import_("clusterjit._base.arrays").attr(name);
}

std::optional<DType> ElementType(PyArrayObject* array) {
  switch (PyArray_TYPE(array)) {
    case NPY_FLOAT:
      return DType::kF32;
    case NPY_DOUBLE:
      return DType::kF64;
    case NPY_HALF:
      return DType::kF16;
    case NPY_BOOL:
      return DType::kBool;
    case NPY_BYTE:
      return DType::kI8;
    case NPY_UBYTE:
      return DType::kU8;
    case NPY_SHORT:
      return DType::kI16;
    case NPY_USHORT:
      return DType::kU16;
    case NPY_INT:
      return DType::kI32;
    case NPY_UINT:
      return DType::kU32;
    case NPY_LONG:
    case NPY_LONGLONG:
      return DType::kI64;
    case NPY_ULONG:
    case NPY_ULONGLONG:
      return DType::kU64;
    case NPY_OBJECT:
      return DType::kString;
    default:
      break;
  }
  constexpr std::string_view kPrefix = "ml_dtypes.";
  const std::string_view name = PyArray_DESCR(array)->typeobj->tp_name;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  return DTypeFromName(name.substr(kPrefix.size()));
}

// A new reference to NumPy's description of `type`.
PyArray_Descr* Describe(DType type) {
  static std::array<PyObject*, 256> known = {};
  PyObject*& description = known[static_cast<int>(type)];
  if (description == nullptr) {
    description = Helper("numpy_dtype")(ToStr(DTypeName(type))).release().ptr();
  }
  return reinterpret_cast<PyArray_Descr*>(Py_NewRef(description));
}

bool CanReadInPlace(nb::handle value) {
  return PyArray_Check(value.ptr()) && PyArray_ISCARRAY_RO(AsArray(value)) &&
         ElementType(AsArray(value)).has_value();
}

[[noreturn]] void Refuse(const ValueSpec& input, std::string_view expected, nb::handle got) {
  Raise("InputError", absl::StrCat("input '", input.name, "' must ", expected, ", not ",
                                   Py_TYPE(got.ptr())->tp_name));
}

// As in ONNX Runtime, an input of strings takes any object as its text, such as a gap's NaN.
Tensor ReadStrings(PyArrayObject* array, Extents shape, const ValueSpec& input, DType declared) {
  Tensor tensor = ValueOrRaise(Subject::kInput, Tensor::Allocate(DType::kString, std::move(shape)));
  PyObject* const* elements = static_cast<PyObject* const*>(PyArray_DATA(array));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    nb::object element = nb::borrow(elements[i] ? elements[i] : Py_None);
    if (!PyUnicode_Check(element.ptr()) && !PyBytes_Check(element.ptr())) {
      if (declared != DType::kString) {
        Refuse(input, "hold str or bytes if it is an array of objects", element);
      }
      element = Checked(PyObject_Str(element.ptr()));
    }
    tensor.mutable_data<std::string>()[i] = FromStr(element);
  }
  return tensor;
}

nb::object ToArray(const Tensor& tensor) {
  const bool strings = tensor.dtype() == DType::kString;
  const bool shared = tensor.bytes() > kMaxCopiedBytes;
  nb::object array = Checked(PyArray_NewFromDescr(
      &PyArray_Type, Describe(tensor.dtype()), tensor.rank(), tensor.shape().data(), nullptr,
      shared ? const_cast<void*>(tensor.data()) : nullptr, shared ? NPY_ARRAY_CARRAY : 0, nullptr));
  if (shared) {
    using Owner = std::shared_ptr<const void>;
    nb::capsule owner(new Owner(tensor.owner()),
                      [](void* held) noexcept { delete static_cast<Owner*>(held); });
    if (PyArray_SetBaseObject(AsArray(array), owner.release().ptr()) < 0) throw nb::python_error();
  } else if (strings) {
    PyObject** elements = static_cast<PyObject**>(PyArray_DATA(AsArray(array)));
    for (int64_t i = 0; i < tensor.size(); ++i) {
      Py_XSETREF(elements[i], ToStr(tensor.data<std::string>()[i]).release().ptr());
    }
  } else if (tensor.size() > 0) {
    std::memcpy(PyArray_DATA(AsArray(array)), tensor.data(), tensor.bytes());
  }
  return array;
}

nb::object ToItem(const Tensor& tensor, int64_t i) {
  switch (tensor.dtype()) {
    case DType::kString:
      return ToStr(tensor.data<std::string>()[i]);
    case DType::kI64:
      return nb::int_(tensor.data<int64_t>()[i]);
    case DType::kF32:
      return nb::float_(tensor.data<float>()[i]);
    default:
      return ToArray(tensor).attr("item")(i);
  }
}

}  // namespace

void ImportNumpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

Datum InputReader::Read(nb::handle value, const ValueSpec& input) {
  if (value.is_none()) return {};
  if (input.type.kind == ValueType::Kind::kMap) return ReadMap(value, input);
  if (input.type.kind != ValueType::Kind::kSequence) {
    return ReadTensor(value, input, input.type.dtype);
  }
  if (!PyList_Check(value.ptr()) && !PyTuple_Check(value.ptr())) Refuse(input, "be a list", value);
  const bool of_maps = input.type.key_dtype != DType::kUnknown;
  auto sequence = std::make_shared<Sequence>();
  for (const nb::handle element : value) {
    sequence->elements.push_back(of_maps ? ReadMap(element, input)
                                         : ReadTensor(element, input, input.type.dtype));
  }
  return sequence;
}

Datum InputReader::ReadMap(nb::handle value, const ValueSpec& input) {
  if (!PyDict_Check(value.ptr())) Refuse(input, "be a dict", value);
  return Map{.keys = ReadTensor(Checked(PyDict_Keys(value.ptr())), input, input.type.key_dtype),
             .values = ReadTensor(Checked(PyDict_Values(value.ptr())), input, input.type.dtype)};
}

Tensor InputReader::ReadTensor(nb::handle value, const ValueSpec& input, DType declared) {
  if (CanReadInPlace(value)) {
    arrays_.push_back(nb::borrow(value));
  } else {
    const nb::object type = declared == DType::kUnknown ? nb::none() : ToStr(DTypeName(declared));
    arrays_.push_back(Helper("as_dense_array")(value, ToStr(input.name), type));
  }
  PyArrayObject* array = AsArray(arrays_.back());
  const std::optional<DType> type = ElementType(array);
  if (!type) {
    Raise("InputError", absl::StrCat("input '", input.name, "' has the unsupported element type ",
                                     FromStr(nb::str(nb::handle(arrays_.back().attr("dtype"))))));
  }
  Extents shape(PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array));
  if (*type == DType::kString) return ReadStrings(array, std::move(shape), input, declared);
  return Tensor::Borrow(*type, std::move(shape), PyArray_DATA(array));
}

nb::object ToPython(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return ToArray(*tensor);
  if (const auto* sequence = std::get_if<std::shared_ptr<const Sequence>>(&datum)) {
    nb::list list;
    for (const Datum& element : (*sequence)->elements) list.append(ToPython(element));
    return list;
  }
  if (const auto* map = std::get_if<Map>(&datum)) {
    nb::dict dict;
    for (int64_t i = 0; i < map->keys.size(); ++i)
      dict[ToItem(map->keys, i)] = ToItem(map->values, i);
    return dict;
  }
  return nb::none();
}

}  // namespace clusterjit::python
