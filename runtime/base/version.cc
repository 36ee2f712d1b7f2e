#include "runtime/library.h"

namespace clusterjit {

std::string_view Version() { return "0.2.0"; }

}  // namespace clusterjit
