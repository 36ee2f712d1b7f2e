#ifndef CLUSTERJIT_PASSES_DIM_NAMES_H_
#define CLUSTERJIT_PASSES_DIM_NAMES_H_

#include <map>
#include <string>
#include <vector>

#include "ir/dim.h"
#include "ir/graph.h"
#include "ir/shape_env.h"

namespace clusterjit::passes {

// Translates between declared dimensions and expressions. Equal names are equal expressions.
class DimNames {
 public:
  explicit DimNames(ShapeEnv& env) : env_(env) {}

  // A symbol that differs from all others, named "?0", "?1"...
  Dim Fresh() { return AddSymbol(""); }
  Dim ToDim(const DeclaredDim& declared);
  // An expression too long to be useful gets a fresh symbol's name, so that ToDim gives that symbol
  // and a deep graph cannot make expressions grow without end.
  DeclaredDim ToDeclared(const Dim& dim);

 private:
  Dim AddSymbol(std::string name);

  ShapeEnv& env_;
  std::vector<std::string> symbol_names_;
  int unnamed_ = 0;
  std::map<std::string, Dim> dims_;
  std::map<Dim, std::string, DimOrder> names_;
};

}  // namespace clusterjit::passes

#endif  // CLUSTERJIT_PASSES_DIM_NAMES_H_
