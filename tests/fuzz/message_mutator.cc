#include "tests/fuzz/message_mutator.h"

#include <algorithm>
#include <limits>
#include <random>
#include <string>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace clusterjit {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

constexpr int64_t kEdges[] = {INT64_MIN, INT64_MIN + 1, INT32_MIN,     -65,       64,
                              65,        1 << 16,       INT32_MAX,     1LL << 31, 1LL << 32,
                              1LL << 40, 1LL << 62,     INT64_MAX - 1, INT64_MAX};
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kReals[] = {
    0, -1, 0.5, 1, 3, 1e30, 1e-30f, kInfinity, -kInfinity, std::numeric_limits<float>::quiet_NaN()};

class Mutator {
 public:
  Mutator(Message& root, unsigned seed) : random_(seed) { Collect(root); }

  void MutateOneField() {
    if (places_.empty()) return;
    Place place = places_[Below(places_.size())];
    if (Below(8) == 0) {  // Also a field that is not set.
      const google::protobuf::Descriptor& type = *place.message->GetDescriptor();
      place = {place.message, type.field(Below(type.field_count())), -1};
    } else if (Below(5) == 0) {
      Remove(place);
      return;
    } else if (Below(5) == 0) {
      place.index = -1;
    }
    Set(place);
  }

 private:
  struct Place {
    Message* message;
    const FieldDescriptor* field;
    int index;  // Of a repeated field's element, or -1 to append one.
  };

  int Below(size_t limit) { return static_cast<int>(random_() % limit); }
  int64_t Integer() { return Below(3) == 0 ? kEdges[Below(std::size(kEdges))] : Below(14) - 3; }

  void Collect(Message& message) {
    constexpr int kElementsPerField = 16;  // Or weights would take most mutations.
    const Reflection& reflection = *message.GetReflection();
    std::vector<const FieldDescriptor*> fields;
    reflection.ListFields(message, &fields);
    for (const FieldDescriptor* field : fields) {
      const bool is_message = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
      const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 1;
      for (int i = 0; i < count && (is_message || i < kElementsPerField); ++i) {
        places_.push_back({&message, field, i});
        if (is_message) Collect(Child(places_.back()));
      }
    }
  }

  static Message& Child(const Place& place) {
    const auto [message, field, index] = place;
    const Reflection& reflection = *message->GetReflection();
    if (!field->is_repeated()) return *reflection.MutableMessage(message, field);
    return index < 0 ? *reflection.AddMessage(message, field)
                     : *reflection.MutableRepeatedMessage(message, field, index);
  }

  static void Remove(const Place& place) {
    const auto [message, field, index] = place;
    const Reflection& reflection = *message->GetReflection();
    if (!field->is_repeated()) return reflection.ClearField(message, field);
    reflection.SwapElements(message, field, index, reflection.FieldSize(*message, field) - 1);
    reflection.RemoveLast(message, field);
  }

  // A place that holds the same kind of string or message, or null.
  const Place* Like(const Place& place) {
    for (int attempt = 0; attempt < 32; ++attempt) {
      const Place& other = places_[Below(places_.size())];
      if (other.field->type() == place.field->type() &&
          other.field->message_type() == place.field->message_type()) {
        return &other;
      }
    }
    return nullptr;
  }

  std::string Text(const Place& place) {
    const Place* source = place.index >= 0 && Below(2) == 0 ? &place : Like(place);
    if (source == nullptr) return "";
    const auto [message, field, index] = *source;
    const Reflection& reflection = *message->GetReflection();
    std::string text = field->is_repeated() ? reflection.GetRepeatedString(*message, field, index)
                                            : reflection.GetString(*message, field);
    if (source != &place) return text;
    if (field->type() == FieldDescriptor::TYPE_BYTES && text.size() >= 8 && Below(2) == 0) {
      const int64_t value = Integer();
      std::copy_n(reinterpret_cast<const char*>(&value), 8, &text[8 * Below(text.size() / 8)]);
      return text;
    }
    const size_t size = text.size();
    text.resize(size + 32);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
    return text;
  }

  void Set(const Place& place) {
    const auto [message, field, index] = place;
    const Reflection& reflection = *message->GetReflection();
#define CLUSTERJIT_SET(Type, value)                                          \
  return !field->is_repeated() ? reflection.Set##Type(message, field, value) \
         : index < 0           ? reflection.Add##Type(message, field, value) \
                               : reflection.SetRepeated##Type(message, field, index, value)
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        CLUSTERJIT_SET(Int32, Below(2) == 0 ? Below(28) : static_cast<int32_t>(Integer()));
      case FieldDescriptor::CPPTYPE_INT64:
        CLUSTERJIT_SET(Int64, Integer());
      case FieldDescriptor::CPPTYPE_UINT32:
        CLUSTERJIT_SET(UInt32, Integer());
      case FieldDescriptor::CPPTYPE_UINT64:
        CLUSTERJIT_SET(UInt64, Integer());
      case FieldDescriptor::CPPTYPE_FLOAT:
        CLUSTERJIT_SET(Float, kReals[Below(std::size(kReals))]);
      case FieldDescriptor::CPPTYPE_DOUBLE:
        CLUSTERJIT_SET(Double, kReals[Below(std::size(kReals))]);
      case FieldDescriptor::CPPTYPE_BOOL:
        CLUSTERJIT_SET(Bool, Below(2) == 0);
      case FieldDescriptor::CPPTYPE_ENUM:
        CLUSTERJIT_SET(Enum, field->enum_type()->value(Below(field->enum_type()->value_count())));
      case FieldDescriptor::CPPTYPE_STRING:
        CLUSTERJIT_SET(String, Text(place));
      case FieldDescriptor::CPPTYPE_MESSAGE:
        if (const Place* source = Like(place)) {
          // Through a string, since one may hold the other.
          const std::string copy = Child(*source).SerializeAsString();
          (void)Child(place).ParseFromString(copy);
        }
    }
#undef CLUSTERJIT_SET
  }

  std::mt19937 random_;
  std::vector<Place> places_;
};

}  // namespace

size_t MutateSerialized(Message& scratch, uint8_t* data, size_t size, size_t max_size,
                        unsigned seed) {
  if (seed % 8 != 0 && scratch.ParseFromArray(data, static_cast<int>(size))) {
    Mutator(scratch, seed).MutateOneField();
    const std::string bytes = scratch.SerializeAsString();
    if (bytes.size() <= max_size) return std::ranges::copy(bytes, data).out - data;
  }
  return LLVMFuzzerMutate(data, size, max_size);
}

}  // namespace clusterjit
