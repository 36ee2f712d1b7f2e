#ifndef CLUSTERJIT_PASSES_SURVEY_H_
#define CLUSTERJIT_PASSES_SURVEY_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/dim.h"
#include "ir/remark.h"
#include "ir/shape_env.h"
#include "ir/tensor.h"
#include "llvm/ADT/DenseMap.h"
#include "passes/dim_names.h"
#include "passes/queries.h"

namespace clusterjit::passes {

// What inference finds beside types.
struct Survey {
  struct Finding {
    bool lowered = false;
    Dim flops;
    std::vector<NodeRemark> remarks;
    std::string error;  // Why the node fails whatever the inputs.
    // How many elements it writes or, if it is not lowered, reads. Unset if that is unknown.
    std::optional<Dim> elements;
    // If the examples are what it fails on, the answers that they gave to its questions.
    std::vector<Guard> failed_under;
  };

  std::vector<std::string> symbols;              // By id.
  std::map<std::string, int64_t> given_extents;  // See DimNames::GivenExtents().
  llvm::DenseMap<mlir::Operation*, Finding> nodes;
  // Where examples replace symbols: the values that decide shapes, if they follow from extents
  // and constants.
  llvm::DenseMap<mlir::Value, Tensor> elements;
};

// Writes types as the infer-types pass does, but goes on past an invalid node, and takes inputs
// that have a default to keep it.
Survey TakeSurvey(ModelOp model, DimNames::Examples examples);

}  // namespace clusterjit::passes

#endif  // CLUSTERJIT_PASSES_SURVEY_H_
