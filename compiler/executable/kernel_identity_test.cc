#include "compiler/executable/kernel_identity.h"

#include <functional>
#include <set>
#include <string>

#include "gtest/gtest.h"

namespace clusterjit::compiler {
namespace {

// b1[v] = b0[v], in a program whose variables start at `first`.
KernelCode CopyKernel(int first) {
  const Access source{0, {Dim::Symbol(first)}, /*is_linear=*/true};
  Stage stage{.parallel = {{first, 64}}, .vector_var = first, .lanes = 8};
  stage.stores.push_back(
      {{1, source.index, /*is_linear=*/true},
       stage.Add({.kind = Expr::Kind::kLoad, .dtype = DType::kF32, .access = source})});
  return {
      .stages = {stage}, .num_arguments = 2, .first_variable = first, .end_variable = first + 1};
}

TEST(KernelIdentity, DoesNotDependOnTheProgramsSymbols) {
  EXPECT_EQ(IdentityOf(CopyKernel(1)), IdentityOf(CopyKernel(4)));
}

TEST(KernelIdentity, SeesWhatAListingNeedNotShow) {
  const std::function<void(Stage&)> changes[] = {
      [](Stage&) {},
      [](Stage& s) { s.stores[0].merge = prim::Reducer::kSum; },
      [](Stage& s) { s.inner_stores = std::exchange(s.stores, {}); },
      [](Stage& s) { s.reducer = prim::Reducer::kMax; },
      [](Stage& s) { s.is_ordered = true; },
      [](Stage& s) { s.trips = 3; },
      [](Stage& s) { s.exprs[0].bits = 1; },
      [](Stage& s) { s.exprs[0].access.is_linear = false; },
      [](Stage& s) { s.contraction.emplace(); },
      // The iterations of two loops that differ only in length.
      [](Stage& s) { s.exprs[0].access.index[0] += Dim::Bounded(0, 4); },
      [](Stage& s) { s.exprs[0].access.index[0] += Dim::Bounded(0, 9); },
  };
  std::set<std::string> identities;
  for (const auto& change : changes) {
    KernelCode code = CopyKernel(1);
    change(code.stages[0]);
    EXPECT_TRUE(identities.insert(IdentityOf(code)).second) << &change - changes;
  }
}

}  // namespace
}  // namespace clusterjit::compiler
