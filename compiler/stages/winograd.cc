// Winograd's F(m x m, 3 x 3) as four ordinary stages: maps that transform the filter and the
// input, a batch of contractions over the channels, and a map that transforms back and applies the
// epilogue. The matrices are those for the points 0, 1, -1, 2, -2 and infinity.

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/stages/operand_packing.h"
#include "compiler/stages/stage_builder.h"

namespace clusterjit::compiler {
namespace {

using prim::Id;
using prim::Instruction;
using prim::Op;
using Matrix = std::vector<std::vector<double>>;
using Square = std::vector<std::vector<ExprId>>;

struct Transforms {
  Matrix filter, input, output;
};

Transforms TransformsFor(int64_t tile) {
  if (tile == 2) {
    return {{{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}},
            {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}},
            {{1, 1, 1, 0}, {0, 1, -1, -1}}};
  }
  return {{{1 / 4., 0, 0},
           {-1 / 6., -1 / 6., -1 / 6.},
           {-1 / 6., 1 / 6., -1 / 6.},
           {1 / 24., 1 / 12., 1 / 6.},
           {1 / 24., -1 / 12., 1 / 6.},
           {0, 0, 1}},
          {{4, 0, -5, 0, 1, 0},
           {0, -4, -4, 1, 1, 0},
           {0, 4, -4, -1, 1, 0},
           {0, -2, -1, 2, 1, 0},
           {0, 2, -1, -2, 1, 0},
           {0, 4, 0, -5, 0, 1}},
          {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}}};
}

ExprId WeightedSum(Stage& stage, const std::vector<double>& weights,
                   const std::vector<ExprId>& terms) {
  const auto apply = [&](Op op, ExprId a, ExprId b) {
    return stage.Add({.kind = Expr::Kind::kOp,
                      .dtype = DType::kF32,
                      .op = op,
                      .operands = {a, b},
                      .may_fuse = op == Op::kMul});
  };
  const auto scaled = [&](size_t i) {
    const Expr weight{.dtype = DType::kF32,
                      .bits = std::bit_cast<uint32_t>(static_cast<float>(weights[i]))};
    return weights[i] == 1 ? terms[i] : apply(Op::kMul, stage.Add(weight), terms[i]);
  };
  // Starting from a term of weight 1 leaves one instruction for each of the others.
  auto first = std::ranges::find(weights, 1);
  if (first == weights.end())
    first = std::ranges::find_if(weights, [](double weight) { return weight != 0; });
  const size_t start = first - weights.begin();
  ExprId sum = scaled(start);
  for (size_t i = 0; i < weights.size(); ++i) {
    if (i != start && weights[i] != 0)
      sum = weights[i] == -1 ? apply(Op::kSub, sum, terms[i]) : apply(Op::kAdd, scaled(i), sum);
  }
  return sum;
}

// matrix * square * transposed matrix, where `element` gives the square.
Square Transform(Stage& stage, const Matrix& matrix,
                 const std::function<ExprId(int64_t, int64_t)>& element) {
  const auto size = static_cast<int64_t>(matrix[0].size());
  Square square(size);
  for (int64_t i = 0; i < size * size; ++i) square[i / size].push_back(element(i / size, i % size));
  for (int side = 0; side < 2; ++side) {
    Square next(matrix.size());
    for (const std::vector<ExprId>& row : square) {
      for (size_t i = 0; i < matrix.size(); ++i)
        next[i].push_back(WeightedSum(stage, matrix[i], row));
    }
    square = std::move(next);
  }
  return square;
}

void StoreSquare(Stage& stage, const Square& square, BufferId buffer,
                 const std::function<Shape(int64_t)>& index) {
  int64_t position = 0;
  for (const std::vector<ExprId>& row : square) {
    for (ExprId value : row) stage.stores.push_back({{buffer, index(position++)}, value});
  }
}

}  // namespace

int64_t StageBuilder::WinogradTile(Id exit) {
  const Instruction& conv = program_[placement_[exit].reduction];
  if (conv.op != Op::kConvolution || !context_.Enabled(Optimization::kWinograd)) return 0;
  const auto decline = [&](const std::string& reason) {
    context_.Decline(conv.origin, reason);
    return 0;
  };
  // Users hear only of a convolution that is of the right kind.
  const auto missed = [&](const std::string& reason) {
    context_.AddRemark({RemarkKind::kMissedFastPath, reason, conv.origin});
    return 0;
  };
  const Shape& filter = program_[conv.operands[1]].type.shape;
  const Shape& shape = conv.type.shape;
  const std::vector<int64_t> ones = {1, 1};
  if (program_[conv.operands[0]].type.dtype != DType::kF32)
    return decline("no Winograd: it is not in float32");
  if (conv.number != 1) return decline("no Winograd: it has groups");
  if (conv.type.rank() != 4 || filter[2] != 3 || filter[3] != 3 || conv.strides != ones ||
      conv.dilations != ones) {
    return decline("no Winograd: it is not 3x3 with unit strides and dilations");
  }
  if (placement_[exit].is_constant) return decline("no Winograd: it runs once, in the prologue");
  if (filter[0].is_constant() && filter[1].is_constant() &&
      std::min(filter[0].constant(), filter[1].constant()) < 16) {
    return missed("no Winograd: it has fewer than 16 input or output channels");
  }
  if (!placement_[conv.operands[1]].is_constant)
    return missed("no Winograd: its filter is not a weight");
  if (!placement_[exit].epilogue_views.empty()) {
    return missed("no Winograd: its result is reshaped or transposed as it is stored");
  }
  // Cycles for each pair of an input and an output channel. Few tiles leave the larger filter
  // to be waited for.
  const double lanes = context_.geometry().vector_bytes / 4.0;
  const auto pixels = static_cast<double>(context_.Estimate(shape[0] * shape[2] * shape[3]));
  const auto cost = [&](double rows, double taps) {
    return taps * std::max(rows / (2 * lanes), 1.2);
  };
  double least = 0.8 * cost(pixels, 9);
  int64_t best = 0;
  int64_t undivided = 0;  // The smallest tile that would have gained.
  for (const int64_t tile : {2, 4}) {
    const double tiles = pixels / static_cast<double>(tile * tile);
    const auto taps = static_cast<double>((tile + 2) * (tile + 2));
    const double transforms = tiles * taps * 4 / lanes *
                              (1 / static_cast<double>(filter[0].constant()) +
                               1 / static_cast<double>(filter[1].constant()));
    if (cost(tiles, taps) + transforms >= least) continue;
    if (Mod(shape[2], tile) != 0 || Mod(shape[3], tile) != 0) {
      undivided = undivided == 0 ? tile : undivided;
      continue;
    }
    least = cost(tiles, taps) + transforms;
    best = tile;
  }
  if (undivided == 2) {
    missed("no Winograd: the output's height and width are not known to be even");
  } else if (undivided == 4) {
    missed("no Winograd F(4x4): the output's height and width are not known to be multiples of 4");
  } else if (best == 0) {
    missed("no Winograd: the output has too few pixels to repay the larger filter");
  }
  return best;
}

BufferId StageBuilder::StoreWinograd(Id exit, int64_t tile) {
  const Id id = placement_[exit].reduction;
  const Instruction& conv = program_[id];
  const Transforms transforms = TransformsFor(tile);
  const Shape& shape = conv.type.shape;
  const int64_t side = tile + 2;
  const Dim inputs = program_[conv.operands[1]].type.shape[1];
  const Shape tiles = {shape[0], FloorDiv(shape[2], tile), FloorDiv(shape[3], tile)};
  const auto in_tiles = [](const Shape& at, const Dim& tap, const Dim& channel) {
    return Shape{at[0], at[1], at[2], tap, channel};
  };
  const auto new_buffer = [&](Shape extents, bool is_constant) {
    return context_.AddBuffer(
        {.dtype = DType::kF32, .shape = std::move(extents), .is_constant = is_constant});
  };
  const BufferId image = WindowInput(conv);
  const BufferId filters = new_buffer({side * side, inputs, shape[1]}, true);
  const BufferId patches = new_buffer(in_tiles(tiles, side * side, inputs), false);
  const BufferId products = new_buffer(in_tiles(tiles, side * side, shape[1]), false);

  Stage stage = NewStage(id);
  const auto inliner = [&] { return Inliner(program_, placement_, context_, *this, stage); };
  const auto finish = [&] { Append(std::exchange(stage, NewStage(id))); };

  stage.is_constant = stage.is_isolated = true;
  const Shape pair = AddVars(stage.parallel, {inputs, shape[1]});
  StoreSquare(stage,
              Transform(stage, transforms.filter,
                        [&](int64_t i, int64_t j) {
                          return inliner().Element(conv.operands[1], {pair[1], pair[0], i, j});
                        }),
              filters, [&](int64_t tap) { return Shape{tap, pair[0], pair[1]}; });
  finish();

  Shape at = AddVars(stage.parallel, tiles);
  Dim channel = AddVars(stage.parallel, {inputs})[0];
  const auto pixel = [&](const Dim& i, const Dim& j) {
    return Shape{at[0], channel, at[1] * tile + i, at[2] * tile + j};
  };
  StoreSquare(stage,
              Transform(stage, transforms.input,
                        [&](int64_t i, int64_t j) {
                          return inliner().Load(image, pixel(i - conv.dims[0], j - conv.dims[1]));
                        }),
              patches, [&](int64_t tap) { return in_tiles(at, tap, channel); });
  finish();

  at = AddVars(stage.parallel, tiles);
  const Shape outer = AddVars(stage.parallel, {side * side, shape[1]});
  channel = AddVars(stage.reduced, {inputs})[0];
  const std::vector<ExprId> factors = {inliner().Load(patches, in_tiles(at, outer[0], channel)),
                                       inliner().Load(filters, {outer[0], channel, outer[1]})};
  stage.reduced_value = stage.Add({.kind = Expr::Kind::kOp,
                                   .dtype = DType::kF32,
                                   .op = Op::kMul,
                                   .operands = factors,
                                   .may_fuse = true});
  const std::string missed =
      UseMicroKernel(stage, factors[0], factors[1], {stage.parallel.back()}, context_, stages_);
  if (!missed.empty()) context_.Decline(conv.origin, missed);
  stage.stores.push_back({{products, in_tiles(at, outer[0], outer[1])},
                          stage.Add({.kind = Expr::Kind::kReduced, .dtype = DType::kF32})});
  finish();

  at = AddVars(stage.parallel, tiles);
  channel = AddVars(stage.parallel, {shape[1]})[0];
  Square pixels = Transform(stage, transforms.output, [&](int64_t i, int64_t j) {
    return inliner().Load(products, in_tiles(at, i * side + j, channel));
  });
  for (int64_t i = 0; i < tile * tile; ++i) {
    Inliner epilogue = inliner();
    epilogue.Define(id, pixels[i / tile][i % tile]);
    pixels[i / tile][i % tile] = epilogue.Element(exit, pixel(i / tile, i % tile));
  }
  const BufferId buffer = NewBufferFor(exit, ChannelsLast(4));
  StoreSquare(stage, pixels, buffer, [&](int64_t i) { return pixel(i / tile, i % tile); });
  finish();
  return buffer;
}

}  // namespace clusterjit::compiler
