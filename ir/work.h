#ifndef CLUSTERJIT_IR_WORK_H_
#define CLUSTERJIT_IR_WORK_H_

#include "ir/prim.h"

namespace clusterjit {

// Roughly how many elements and multiply-adds the evaluator goes through for a program without
// symbols.
double EstimateWork(const prim::Program& program);

}  // namespace clusterjit

#endif  // CLUSTERJIT_IR_WORK_H_
