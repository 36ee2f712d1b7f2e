#include "frontend/loading/tensor_reader.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "frontend/errors.h"
#include "frontend/loading/limits.h"
#include "frontend/loading/split_model.h"
#include "ir/graph.h"
#include "onnx/onnx_pb.h"

namespace clusterjit {
namespace {

// The bytes that `size` elements take, at `bits` each.
int64_t StoredBytes(int64_t size, int bits) { return size / 8 * bits + (size % 8 * bits + 7) / 8; }

// The elements lie `stride` bits apart, from the lowest bit of the first byte on.
absl::StatusOr<Tensor> FromBytes(DType dtype, const Extents& shape, const SharedBytes& bytes,
                                 int stride) {
  const Tensor view = Tensor::Borrow(dtype, shape, bytes.view.data(), bytes.owner);
  if (!IsPacked(dtype) && dtype != DType::kBool) {
    if (bytes.owner != nullptr && view.size() > kMaxLiteralElements) return view;
    return view.Clone();
  }
  ABSL_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(dtype, shape));
  const int mask = (1 << BitWidth(dtype)) - 1;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int64_t bit = i * stride;
    int word = static_cast<uint8_t>(bytes.view[bit / 8]);
    if (bit % 8 + stride > 8) word |= static_cast<uint8_t>(bytes.view[bit / 8 + 1]) << 8;
    tensor.mutable_data<uint8_t>()[i] = dtype == DType::kBool ? word != 0 : word >> bit % 8 & mask;
  }
  return tensor;
}

std::string PackElements(const Tensor& tensor) {
  const int bits = BitWidth(tensor.dtype());
  std::vector<uint8_t> packed(StoredBytes(tensor.size(), bits));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int64_t bit = i * bits;
    const int word = (tensor.data<uint8_t>()[i] & ((1 << bits) - 1)) << bit % 8;
    packed[bit / 8] |= word & 0xFF;
    if (word > 0xFF) packed[bit / 8 + 1] |= word >> 8;
  }
  return {packed.begin(), packed.end()};
}

// Each entry of a typed field holds one element in its low bytes, or as many as fit in a byte.
template <typename Field>
absl::StatusOr<Tensor> FromField(DType dtype, const Extents& shape, int64_t size,
                                 const Field& field) {
  const int per_entry = IsPacked(dtype) ? 8 / BitWidth(dtype) : 1;
  const int64_t count = (size + per_entry - 1) / per_entry;
  if (field.size() != count) {
    return InvalidModel("it holds ", field.size(), " values, but its shape needs ", count);
  }
  if constexpr (std::is_same_v<typename Field::value_type, std::string>) {
    return Tensor::Of(shape, std::vector<std::string>(field.begin(), field.end()));
  } else {
    const size_t width = ByteSize(dtype);
    std::string bytes(count * width, '\0');
    for (int i = 0; i < count; ++i) std::memcpy(&bytes[i * width], &field[i], width);
    return FromBytes(dtype, shape, {bytes}, 8 * ByteSize(dtype) / per_entry);
  }
}

absl::StatusOr<Tensor> FromTypedField(DType dtype, const Extents& shape, int64_t size,
                                      const onnx::TensorProto& proto) {
  switch (dtype) {
    case DType::kString:
      return FromField(dtype, shape, size, proto.string_data());
    case DType::kF32:
      return FromField(dtype, shape, size, proto.float_data());
    case DType::kF64:
      return FromField(dtype, shape, size, proto.double_data());
    case DType::kI64:
      return FromField(dtype, shape, size, proto.int64_data());
    case DType::kU32:
    case DType::kU64:
      return FromField(dtype, shape, size, proto.uint64_data());
    default:
      return FromField(dtype, shape, size, proto.int32_data());
  }
}

const std::string* FindEntry(const onnx::TensorProto& proto, std::string_view key) {
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == key) return &entry.value();
  }
  return nullptr;
}

absl::StatusOr<size_t> NumberEntry(const onnx::TensorProto& proto, std::string_view key,
                                   size_t number) {
  const std::string* text = FindEntry(proto, key);
  if (text != nullptr && !absl::SimpleAtoi(*text, &number)) {
    return InvalidModel("its external data has the invalid ", key, " '", *text, "'");
  }
  return number;
}

// The position in a dense tensor of a sparse tensor's `i`th value, or -1 if it is out of range.
int64_t DensePosition(const Tensor& indices, int64_t i, const Tensor& dense) {
  if (indices.rank() == 1) return indices.IntAt(i) < dense.size() ? indices.IntAt(i) : -1;
  int64_t position = 0;
  for (int axis = 0; axis < dense.rank(); ++axis) {
    const int64_t index = indices.IntAt(i * dense.rank() + axis);
    if (index < 0 || index >= dense.shape()[axis]) return -1;
    position = position * dense.shape()[axis] + index;
  }
  return position;
}

}  // namespace

absl::StatusOr<std::optional<SharedBytes>> TensorReader::FindBytes(const onnx::TensorProto& proto,
                                                                   size_t expected_size) {
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    const std::string* location = FindEntry(proto, "location");
    if (location == nullptr) return InvalidModel("its external data has no location");
    absl::StatusOr<SharedBytes> file = files_.MapExternalData(*location);
    ABSL_RETURN_IF_ERROR(Within(file.status(), "external data '", *location, "'"));
    ABSL_ASSIGN_OR_RETURN(const size_t offset, NumberEntry(proto, "offset", 0));
    ABSL_ASSIGN_OR_RETURN(const size_t length, NumberEntry(proto, "length", expected_size));
    if (offset > file->view.size() || length > file->view.size() - offset) {
      return InvalidModel("external data '", *location, "' has ", file->view.size(),
                          " bytes, too few for ", length, " at offset ", offset);
    }
    return SharedBytes{file->view.substr(offset, length), file->owner};
  }
  ABSL_ASSIGN_OR_RETURN(const size_t position, NumberEntry(proto, kRawDataKey, raw_data_.size()));
  if (position < raw_data_.size()) return SharedBytes{raw_data_[position], owner_};
  if (!proto.raw_data().empty()) return SharedBytes{proto.raw_data()};
  return std::nullopt;
}

absl::StatusOr<Tensor> TensorReader::Read(const onnx::TensorProto& proto) {
  const std::optional<DType> dtype = DTypeFromOnnx(proto.data_type());
  if (!dtype || dtype == DType::kUnknown) {
    return InvalidModel("element type ", proto.data_type(), " is not supported");
  }
  ABSL_RETURN_IF_ERROR(limits::kRank.Check(proto.dims_size()));
  if (proto.has_segment()) return InvalidModel("tensors in segments are not supported");
  const Extents shape(proto.dims().begin(), proto.dims().end());
  ABSL_ASSIGN_OR_RETURN(const int64_t size, CountElements(shape));
  const size_t expected_size = StoredBytes(size, BitWidth(*dtype));
  ABSL_ASSIGN_OR_RETURN(const std::optional<SharedBytes> bytes, FindBytes(proto, expected_size));
  if (!bytes) return FromTypedField(*dtype, shape, size, proto);
  if (dtype == DType::kString) return InvalidModel("strings cannot be raw or external data");
  if (bytes->view.size() != expected_size) {
    return InvalidModel("it holds ", bytes->view.size(), " bytes, but its type and shape need ",
                        expected_size);
  }
  return FromBytes(*dtype, shape, *bytes, BitWidth(*dtype));
}

absl::StatusOr<Tensor> TensorReader::Read(const onnx::SparseTensorProto& proto) {
  ABSL_ASSIGN_OR_RETURN(const Tensor values, Read(proto.values()));
  const Extents shape(proto.dims().begin(), proto.dims().end());
  ABSL_ASSIGN_OR_RETURN(const int64_t size, CountElements(shape));
  ABSL_RETURN_IF_ERROR(limits::kRank.Check(proto.dims_size()));
  const int64_t held =
      values.dtype() == DType::kString ? sizeof(std::string) : ByteSize(values.dtype());
  ABSL_RETURN_IF_ERROR(limits::kDenseBytes.Check(dense_bytes_ + size * held));
  dense_bytes_ += size * held;
  ABSL_ASSIGN_OR_RETURN(Tensor dense, Tensor::Allocate(values.dtype(), shape));
  if (dense.dtype() != DType::kString) std::memset(dense.mutable_data(), 0, dense.bytes());
  if (values.size() == 0) return dense;

  ABSL_ASSIGN_OR_RETURN(const Tensor indices, Read(proto.indices()));
  if (!IsSigned(indices.dtype()) || (indices.shape() != Extents{values.size()} &&
                                     indices.shape() != Extents{values.size(), dense.rank()})) {
    return InvalidModel("its indices, ", indices.TypeString(), ", do not fit its values, ",
                        values.TypeString());
  }
  const int width = ByteSize(dense.dtype());
  for (int64_t i = 0; i < values.size(); ++i) {
    const int64_t position = DensePosition(indices, i, dense);
    if (position < 0) return InvalidModel("the index of its value ", i, " is out of range");
    if (dense.dtype() == DType::kString) {
      dense.mutable_data<std::string>()[position] = values.data<std::string>()[i];
    } else {
      std::copy_n(values.data<char>() + i * width, width,
                  dense.mutable_data<char>() + position * width);
    }
  }
  return dense;
}

absl::StatusOr<Tensor> ParseTensorProto(const std::string& bytes, std::string* name) {
  onnx::TensorProto proto;
  if (!proto.ParseFromString(bytes) || !proto.has_data_type()) {
    return InvalidModel("it is not an ONNX tensor");
  }
  if (name != nullptr) *name = proto.name();
  ModelFiles no_files;
  return TensorReader(no_files).Read(proto);
}

std::string SerializeTensorProto(const Tensor& tensor, const std::string& name) {
  onnx::TensorProto proto;
  proto.set_name(name);
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  for (const int64_t extent : tensor.shape()) proto.add_dims(extent);
  if (tensor.dtype() == DType::kString) {
    for (int64_t i = 0; i < tensor.size(); ++i)
      proto.add_string_data(tensor.data<std::string>()[i]);
  } else if (IsPacked(tensor.dtype())) {
    proto.set_raw_data(PackElements(tensor));
  } else {
    proto.set_raw_data(std::string_view(tensor.data<char>(), tensor.bytes()));
  }
  return proto.SerializeAsString();
}

}  // namespace clusterjit
