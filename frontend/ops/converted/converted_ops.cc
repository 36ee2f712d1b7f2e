#include "frontend/ops/converted/converted_ops.h"

#include "frontend/ops/converted/families.h"
#include "frontend/ops/standard/standard_ops.h"

namespace clusterjit {
namespace {

// An op that the standard later took in as `successor`, with the same meaning.
OpDefinition Forerunner(const char* domain, const char* name, const char* successor,
                        const OpSignature& signature) {
  OpDefinition definition = *StandardOps().Find("", successor);
  definition.domain = domain;
  definition.name = name;
  definition.signatures = {signature};
  return definition;
}

}  // namespace

void AddConvertedOps(OpTable& table) {
  table.Add(Forerunner("", "DynamicSlice", "Slice",
                       {1, "data:T starts:I ends:I axes?:I", "output:T", ""}));
  table.Add(
      Forerunner(kMicrosoftDomain, "GridSample", "GridSample",
                 {1, "X:T Grid:G", "Y:T", "align_corners:int mode:string padding_mode:string"}));
  table.Add(
      Forerunner(kMicrosoftDomain, "Trilu", "Trilu", {1, "X:T k?:int64", "Y:T", "upper:int"}));
  AddExperimentalOps(table);
  AddHashingOps(table);
  AddMatrixOps(table);
  AddTokenizerOps(table);
}

}  // namespace clusterjit
