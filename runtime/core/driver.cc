#include "runtime/core/driver.h"

#include <algorithm>
#include <bit>

#include "compiler/target/driver_abi.h"
#include "ir/floor_quotient.h"

namespace clusterjit::core {
namespace {

class Interpreter {
 public:
  Interpreter(const Driver& driver, void* const* buffers, const int64_t* symbols,
              int64_t* registers)
      : routines_(driver.routines), buffers_(buffers), symbols_(symbols), r_(registers) {}

  // Returns the kernel's failure code.
  int64_t Run(const int64_t* next, const int64_t* end) const {
    int64_t* const r = r_;
    while (next != end) {
      const int64_t* const w = next + 1;
      switch (static_cast<driver::Op>(*next)) {
        case driver::Op::kConstant:
          r[w[0]] = w[1];
          next = w + 2;
          break;
        case driver::Op::kSymbol:
          r[w[0]] = symbols_[w[1]];
          next = w + 2;
          break;
        case driver::Op::kBuffer:
          r[w[0]] = std::bit_cast<int64_t>(buffers_[w[1]]);
          next = w + 2;
          break;
        case driver::Op::kMulAdd:
          r[w[0]] = static_cast<int64_t>(static_cast<uint64_t>(r[w[1]]) * r[w[2]] + r[w[3]]);
          next = w + 4;
          break;
        case driver::Op::kFloorDiv:
          r[w[0]] = FloorQuotient(r[w[1]], r[w[2]]);
          next = w + 3;
          break;
        case driver::Op::kMin:
          r[w[0]] = std::min(r[w[1]], r[w[2]]);
          next = w + 3;
          break;
        case driver::Op::kMax:
          r[w[0]] = std::max(r[w[1]], r[w[2]]);
          next = w + 3;
          break;
        case driver::Op::kLoad:
          r[w[0]] = *std::bit_cast<const int64_t*>(r[w[1]]);
          next = w + 2;
          break;
        case driver::Op::kLoop:
          next = w + 4 + w[3];
          for (r[w[0]] = r[w[1]]; r[w[0]] < r[w[2]]; ++r[w[0]]) {
            if (const int64_t code = Run(w + 4, next)) return code;
          }
          break;
        case driver::Op::kRequire:
          if (r[w[0]] < 0) return w[1] + 1;
          next = w + 2;
          break;
        case driver::Op::kCall:
          if (const int64_t code = Call(routines_[w[0]], w + 4, w[2], w[3])) return w[1] + code;
          next = w + 4 + w[2] + w[3];
          break;
      }
    }
    return 0;
  }

 private:
  int64_t Call(KernelFunction routine, const int64_t* arguments, int64_t num_buffers,
               int64_t num_parameters) const {
    auto* buffers = static_cast<void**>(__builtin_alloca(num_buffers * sizeof(void*)));
    auto* parameters = static_cast<int64_t*>(__builtin_alloca(num_parameters * sizeof(int64_t)));
    for (int64_t i = 0; i < num_buffers; ++i) buffers[i] = std::bit_cast<void*>(r_[*arguments++]);
    for (int64_t i = 0; i < num_parameters; ++i) parameters[i] = r_[*arguments++];
    return routine(buffers, parameters, nullptr, 0, 1);
  }

  const KernelFunction* routines_;
  void* const* buffers_;
  const int64_t* symbols_;
  int64_t* r_;
};

}  // namespace

int64_t RunDriver(void* const* buffers, const int64_t* symbols, void* scratch, int64_t begin,
                  int64_t end) {
  const Driver& driver = *static_cast<const Driver*>(buffers[0]);
  auto* registers = static_cast<int64_t*>(__builtin_alloca(driver.words[0] * sizeof(int64_t)));
  registers[driver::kBeginRegister] = begin;
  registers[driver::kEndRegister] = end;
  registers[driver::kScratchRegister] = std::bit_cast<int64_t>(scratch);
  return Interpreter(driver, buffers + 1, symbols, registers)
      .Run(driver.words.data() + 1, driver.words.data() + driver.words.size());
}

}  // namespace clusterjit::core
