#ifndef CLUSTERJIT_TESTS_FUZZ_MESSAGE_MUTATOR_H_
#define CLUSTERJIT_TESTS_FUZZ_MESSAGE_MUTATOR_H_

#include <cstddef>
#include <cstdint>

#include "google/protobuf/message.h"

namespace clusterjit {

// A libFuzzer mutator for serialized messages of the type of `scratch`. It mostly changes fields,
// since few changes of bytes leave a message that parses. Returns the new size.
size_t MutateSerialized(google::protobuf::Message& scratch, uint8_t* data, size_t size,
                        size_t max_size, unsigned seed);

}  // namespace clusterjit

#endif  // CLUSTERJIT_TESTS_FUZZ_MESSAGE_MUTATOR_H_
