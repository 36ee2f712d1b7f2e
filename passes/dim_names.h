#ifndef CLUSTERJIT_PASSES_DIM_NAMES_H_
#define CLUSTERJIT_PASSES_DIM_NAMES_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ir/dim.h"
#include "ir/graph.h"
#include "ir/shape_env.h"

namespace clusterjit::passes {

// Translates between declared dimensions and expressions. Equal names are equal expressions.
class DimNames {
 public:
  struct Examples {
    // A symbol's value, which settles the questions that cannot be proved. If unset, all are 1.
    std::function<int64_t(const std::string& name)> extent;
    bool replace_symbols;  // Each symbol is then just that number.
    // Whether an example was asked for, and is not just a default. If unset, none was.
    std::function<bool(const std::string& name)> is_given;
  };

  explicit DimNames(ShapeEnv& env, Examples examples = {})
      : env_(env), examples_(std::move(examples)) {}

  bool is_concrete() const { return examples_.replace_symbols; }
  const std::vector<std::string>& symbol_names() const { return symbol_names_; }

  // A symbol that differs from all others, named "?0", "?1"...
  Dim Fresh() { return AddSymbol(""); }
  Dim ToDim(const DeclaredDim& declared);
  // An expression too long to be useful gets a fresh symbol's name, so that ToDim gives that symbol
  // and a deep graph cannot make expressions grow without end.
  DeclaredDim ToDeclared(const Dim& dim);
  // The value of each name so far that the given examples decide.
  std::map<std::string, int64_t> GivenExtents() const;

 private:
  Dim AddSymbol(std::string name);

  ShapeEnv& env_;
  Examples examples_;
  std::vector<std::string> symbol_names_;
  int unnamed_ = 0;
  std::map<std::string, Dim> dims_;
  std::map<Dim, std::string, DimOrder> names_;
  std::map<int, Dim> abbreviated_;  // By the symbol that stands for it.
};

}  // namespace clusterjit::passes

#endif  // CLUSTERJIT_PASSES_DIM_NAMES_H_
