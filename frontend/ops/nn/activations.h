#ifndef CLUSTERJIT_FRONTEND_OPS_NN_ACTIVATIONS_H_
#define CLUSTERJIT_FRONTEND_OPS_NN_ACTIVATIONS_H_

#include <string_view>

#include "ir/builder.h"

namespace clusterjit {

// A function that recurrent layers name in their `activations` attribute.
struct Activation {
  const char* name;
  int num_parameters;  // How many of alpha and beta it reads.
  float alpha;         // The defaults.
  float beta;
  Value (*function)(Value x, double alpha, double beta);

  Value operator()(Value x) const { return function(x, alpha, beta); }
};

// Ignores case. Null if there is none.
const Activation* FindActivation(std::string_view name);

}  // namespace clusterjit

#endif  // CLUSTERJIT_FRONTEND_OPS_NN_ACTIVATIONS_H_
