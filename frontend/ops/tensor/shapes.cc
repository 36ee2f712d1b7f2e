// Ops that report a tensor's shape, or rearrange its elements without choosing among them.

#include <algorithm>

#include "absl/strings/str_join.h"
#include "frontend/ops/families.h"
#include "frontend/ops/op_context.h"
#include "frontend/ops/op_table.h"
#include "frontend/ops/shared/extents.h"
#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

absl::Status LowerShape(OpContext& c) {
  const int64_t rank = c.input(0).rank();
  const auto clamp = [rank](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = clamp(c.Int("start", 0));
  const int64_t end = std::max(start, clamp(c.Int("end", rank)));
  return c.Return(c.builder().DimVector(SubShape(c.input(0).shape(), start, end)));
}

// Whether a Reshape that asks for `requested` gets just that, where 0 would stand for `copied`.
bool IsLiteralExtent(ShapeEnv& env, const Dim& requested, const std::optional<Dim>& copied) {
  if (!copied || requested.is_constant() || !ProvablyAtMost(0, requested)) {
    return env.Less(0, requested);
  }
  // One guard for "it is not 0, or both are", so that empty inputs share the executable.
  return requested == *copied || env.AtMost(*copied, requested * *copied);
}

// The extent that a Reshape's -1 stands for. Where the other extents leave no room for elements,
// any would do; then empty axes cancel in pairs, as the symbols that they stand for would.
Dim InferExtent(ShapeEnv& env, Shape source, Shape others) {
  const Dim known = Product(others);
  const Dim quotient = FloorDiv(Product(source), known);
  const bool cancels = known != 0 && quotient * known == Product(source);
  if (cancels || !env.Equal(known, 0)) return quotient;
  const auto is_empty = [&](const Dim& extent) { return env.Equal(extent, 0); };
  if (std::ranges::count_if(source, is_empty) > std::ranges::count_if(others, is_empty)) return 0;
  std::erase_if(source, is_empty);
  std::erase_if(others, is_empty);
  return FloorDiv(Product(source), Product(others));
}

absl::Status LowerReshape(OpContext& c) {
  const Value x = c.input(0);
  ShapeEnv& env = c.env();
  ABSL_ASSIGN_OR_RETURN(const Shape requested, ReadDimsOrAttribute(c, 1, "shape"));
  const bool allow_zero = c.Int("allowzero", 0) != 0;
  Shape shape = requested;
  std::optional<int> inferred;
  for (int i = 0; i < std::ssize(shape); ++i) {
    const std::optional<Dim> copied = i < x.rank() ? std::optional(x.dim(i)) : std::nullopt;
    if (allow_zero ? env.AtMost(0, shape[i]) : IsLiteralExtent(env, shape[i], copied)) continue;
    if (env.Equal(shape[i], -1)) {
      CLUSTERJIT_REQUIRE(!inferred, "shape ", ToString(requested), " has more than one -1");
      inferred = i;
      shape[i] = 1;
    } else {
      CLUSTERJIT_REQUIRE(env.ExpectEqual(shape[i], 0), "shape ", ToString(requested),
                         " is negative");
      CLUSTERJIT_REQUIRE(copied, "shape ", ToString(requested), " copies axis ", i, ", which ",
                         x.type().ToString(), " lacks");
      shape[i] = *copied;
    }
  }
  ABSL_RETURN_IF_ERROR(CheckExtents(env, shape));
  if (inferred) shape[*inferred] = InferExtent(env, x.shape(), shape);
  CLUSTERJIT_REQUIRE(env.ExpectEqual(Product(shape), Product(x.shape())), "cannot reshape ",
                     x.type().ToString(), " to ", ToString(requested));
  return c.Return(Reshape(x, shape));
}

absl::Status LowerFlatten(OpContext& c) {
  const Value x = c.input(0);
  int64_t axis = c.Int("axis", 1);
  if (axis != x.rank()) {
    ABSL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, x.rank()));
  }
  return c.Return(Reshape(
      x, {Product(SubShape(x.shape(), 0, axis)), Product(SubShape(x.shape(), axis, x.rank()))}));
}

absl::Status LowerSqueeze(OpContext& c) {
  const Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(Axes axes, ReadIntsOrAttribute(c, 1, "axes"));
  for (int64_t& axis : axes) {
    ABSL_ASSIGN_OR_RETURN(axis, NormalizeAxis(axis, x.rank()));
  }
  const bool all_ones = axes.empty();
  Shape shape;
  for (int i = 0; i < x.rank(); ++i) {
    if (std::ranges::count(axes, i) > 0) {
      CLUSTERJIT_REQUIRE(c.env().ExpectEqual(x.dim(i), 1), "cannot squeeze axis ", i, " of ",
                         x.type().ToString());
    } else if (!all_ones || !c.env().Equal(x.dim(i), 1)) {
      shape.push_back(x.dim(i));
    }
  }
  return c.Return(Reshape(x, shape));
}

absl::Status LowerUnsqueeze(OpContext& c) {
  const Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(Axes axes, ReadIntsOrAttribute(c, 1, "axes"));
  ABSL_ASSIGN_OR_RETURN(axes, NormalizeAxes(axes, x.rank() + std::ssize(axes)));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return c.Return(Reshape(x, shape));
}

absl::Status LowerTranspose(OpContext& c) {
  const Value x = c.input(0);
  const Axes all = FirstAxes(x.rank());
  const Axes permutation = c.Ints("perm", Axes(all.rbegin(), all.rend()));
  CLUSTERJIT_REQUIRE(std::ranges::is_permutation(permutation, all), "perm [",
                     absl::StrJoin(permutation, ","), "] does not permute the axes of ",
                     x.type().ToString());
  return c.Return(Transpose(x, permutation));
}

absl::Status LowerExpand(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const Shape requested, ReadDims(c.input(1), "shape"));
  ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), requested));
  const Shape shape = BroadcastShapes(c.builder(), c.input(0).shape(), requested);
  ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), shape));
  return c.Return(BroadcastTo(c.input(0), shape));
}

absl::StatusOr<Shape> ReadRepeats(const OpContext& c) {
  if (c.opset() >= 6) return ReadDims(c.input(1), "repeats");
  ABSL_ASSIGN_OR_RETURN(const Value tiles, ReadScalar(c.input(1), "tiles"));
  ABSL_ASSIGN_OR_RETURN(const Value axis_input, ReadScalar(c.input(2), "axis"));
  ABSL_ASSIGN_OR_RETURN(const Shape count, ReadDims(Convert(tiles, DType::kI64), "tiles"));
  ABSL_ASSIGN_OR_RETURN(const Axes axes, ReadInts(Convert(axis_input, DType::kI64), "axis"));
  ABSL_ASSIGN_OR_RETURN(const int64_t axis, NormalizeAxis(axes[0], c.input(0).rank()));
  Shape repeats(c.input(0).rank(), 1);
  repeats[axis] = count[0];
  return repeats;
}

absl::Status LowerTile(OpContext& c) {
  const Value x = c.input(0);
  ABSL_ASSIGN_OR_RETURN(const Shape repeats, ReadRepeats(c));
  CLUSTERJIT_REQUIRE(std::ssize(repeats) == x.rank(), "repeats ", ToString(repeats),
                     " must have one entry for each axis of ", x.type().ToString());
  Shape interleaved;
  Shape shape;
  Axes axes;
  for (int i = 0; i < x.rank(); ++i) {
    if (repeats[i] != 1) interleaved.push_back(repeats[i]);
    axes.push_back(std::ssize(interleaved));
    interleaved.push_back(x.dim(i));
    shape.push_back(repeats[i] * x.dim(i));
  }
  ABSL_RETURN_IF_ERROR(CheckExtents(c.env(), interleaved));
  return c.Return(Reshape(BroadcastInDim(x, interleaved, axes), shape));
}

absl::StatusOr<int64_t> ReadBlockSize(const OpContext& c) {
  ABSL_RETURN_IF_ERROR(RequireRank(c.input(0), 4, "the input"));
  const int64_t block = c.Int("blocksize", 0);
  CLUSTERJIT_REQUIRE(block > 0 && block <= INT32_MAX, "blocksize ", block, " is out of range");
  return block;
}

// Whether the channels hold whole blocks one after another, and not one position of every block.
absl::StatusOr<bool> BlocksVaryFastest(const OpContext& c) {
  const std::string mode = c.String("mode", "DCR");
  CLUSTERJIT_REQUIRE(mode == "DCR" || mode == "CRD", "unknown mode '", mode, "'");
  return mode == "CRD";
}

absl::Status LowerDepthToSpace(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const int64_t block, ReadBlockSize(c));
  ABSL_ASSIGN_OR_RETURN(const bool by_block, BlocksVaryFastest(c));
  const Value x = c.input(0);
  const Dim depth = FloorDiv(x.dim(1), block * block);
  CLUSTERJIT_REQUIRE(c.env().ExpectEqual(depth * block * block, x.dim(1)), "the channels of ",
                     x.type().ToString(), " do not fill blocks of ", block, " by ", block);
  const Value blocks =
      by_block ? Transpose(Reshape(x, {x.dim(0), depth, block, block, x.dim(2), x.dim(3)}),
                           {0, 1, 4, 2, 5, 3})
               : Transpose(Reshape(x, {x.dim(0), block, block, depth, x.dim(2), x.dim(3)}),
                           {0, 3, 4, 1, 5, 2});
  return c.Return(Reshape(blocks, {x.dim(0), depth, x.dim(2) * block, x.dim(3) * block}));
}

absl::Status LowerSpaceToDepth(OpContext& c) {
  ABSL_ASSIGN_OR_RETURN(const int64_t block, ReadBlockSize(c));
  ABSL_ASSIGN_OR_RETURN(const bool by_block, BlocksVaryFastest(c));
  const Value x = c.input(0);
  const Dim height = FloorDiv(x.dim(2), block);
  const Dim width = FloorDiv(x.dim(3), block);
  CLUSTERJIT_REQUIRE(
      c.env().ExpectEqual(height * block, x.dim(2)) && c.env().ExpectEqual(width * block, x.dim(3)),
      x.type().ToString(), " does not divide into blocks of ", block, " by ", block);
  const Value blocks = Transpose(Reshape(x, {x.dim(0), x.dim(1), height, block, width, block}),
                                 by_block ? Axes{0, 1, 3, 5, 2, 4} : Axes{0, 3, 5, 1, 2, 4});
  return c.Return(Reshape(blocks, {x.dim(0), x.dim(1) * block * block, height, width}));
}

}  // namespace

void AddShapeOps(OpTable& table) {
  table.Add({.name = "Identity",
             .lower = [](OpContext& c) { return c.Return(c.input(0)); },
             .eager =
                 [](EagerContext& c) {
                   c.SetOutput(0, c.input(0));
                   return absl::OkStatus();
                 },
             .needs_eager =
                 [](const Node&, const std::vector<ValueType>& types) {
                   return types[0].kind != ValueType::Kind::kTensor || types[0].is_optional;
                 },
             .eager_types = [](const Node&, const std::vector<ValueType>& types) { return types; },
             .keeps_half = true});
  table.Add({.name = "Shape", .lower = LowerShape, .shape_only_inputs = {0}, .keeps_half = true});
  table.Add(
      {.name = "Size",
       .lower =
           [](OpContext& c) { return c.Return(c.builder().DimValue(Product(c.input(0).shape()))); },
       .shape_only_inputs = {0},
       .keeps_half = true});
  table.Add({.name = "Reshape", .lower = LowerReshape, .constant_inputs = {1}, .keeps_half = true});
  table.Add({.name = "Flatten", .lower = LowerFlatten, .keeps_half = true});
  table.Add({.name = "Squeeze", .lower = LowerSqueeze, .constant_inputs = {1}, .keeps_half = true});
  table.Add(
      {.name = "Unsqueeze", .lower = LowerUnsqueeze, .constant_inputs = {1}, .keeps_half = true});
  table.Add({.name = "Transpose", .lower = LowerTranspose, .keeps_half = true});
  table.Add({.name = "Expand", .lower = LowerExpand, .constant_inputs = {1}, .keeps_half = true});
  table.Add({.name = "Tile", .lower = LowerTile, .constant_inputs = {1, 2}, .keeps_half = true});
  table.Add({.name = "DepthToSpace", .lower = LowerDepthToSpace, .keeps_half = true});
  table.Add({.name = "SpaceToDepth",
             .signatures = {{28, "input:T", "output:T", "blocksize!:int mode:string"}},
             .lower = LowerSpaceToDepth,
             .keeps_half = true});
}

}  // namespace clusterjit
