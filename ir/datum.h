#ifndef CLUSTERJIT_IR_DATUM_H_
#define CLUSTERJIT_IR_DATUM_H_

#include <memory>
#include <variant>
#include <vector>

#include "ir/tensor.h"

namespace clusterjit {

struct Sequence;

// Parallel vectors of keys and values.
struct Map {
  Tensor keys;
  Tensor values;
};

// Any value that flows through a model. An optional is its content, or monostate when empty; an
// omitted input is monostate too.
using Datum = std::variant<std::monostate, Tensor, std::shared_ptr<const Sequence>, Map>;

struct Sequence {
  std::vector<Datum> elements;
};

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_DATUM_H_
