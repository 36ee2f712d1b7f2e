#include "frontend/einsum/cost.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <utility>

namespace clusterjit {
namespace {

constexpr double kVectorBytes = 64;
constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr double kCyclesPerKernel = 40;
// A product that must be transposed afterwards has to be this much better on paper.
constexpr double kDoubt = 1.1;
// As in compiler/stages/operand_packing.cc.
constexpr double kMinColumns = 4;
constexpr double kMinRowsToTranspose = 3;
constexpr double kMinRowsToMerge = 16;

bool EndsWith(const Labels& labels, const Labels& tail) {
  return labels.size() >= tail.size() && std::equal(tail.rbegin(), tail.rend(), labels.rbegin());
}

class Estimator {
 public:
  explicit Estimator(const EinsumProblem& problem)
      : problem_(problem), lanes_(kVectorBytes / problem.element_bytes) {}

  ProductCost Product(EinsumFactor lhs, EinsumFactor rhs, const Labels& result) const {
    const Labels all = Union(lhs.labels, rhs.labels);
    ProductCost best{kNever};
    if (all.size() > result.size()) best = BestMatrixProduct(lhs, rhs, result);
    if (best.cycles == kNever) best.cycles = Loops({lhs, rhs}, all, result);
    best.cycles += kCyclesPerKernel + Traffic(lhs.labels) + Traffic(rhs.labels) + Traffic(result);
    return best;
  }

  double Reduction(const Labels& operand, const Labels& result) const {
    return kCyclesPerKernel + Loops({{operand}}, Union(operand), result) + Traffic(operand) +
           Traffic(result);
  }

 private:
  double Size(const Labels& labels) const { return problem_.Size(labels); }
  double Vectors(double extent) const { return std::max(std::ceil(extent / lanes_), 1.0); }

  // Of passing over a term once, beyond what arithmetic hides.
  double Traffic(const Labels& labels) const {
    const double bytes = Size(labels) * problem_.element_bytes;
    return bytes / (bytes <= (16 << 10) ? 256 : bytes <= (512 << 10) ? 64 : 32);
  }

  // Of copying a term into a layout that ends with `last`.
  double Copy(const Labels& labels, int64_t last) const {
    const double width = std::max(problem_.extents[last], 1.0);
    const double vectors = Size(labels) / width * Vectors(width);
    if (labels.back() == last) return vectors * 2 + 2 * Traffic(labels);
    const double side = std::min({width, problem_.extents[labels.back()], lanes_});
    return Size(labels) * (side < 4 ? 2 : 1 / std::sqrt(side)) + 2 * Traffic(labels);
  }

  // The result's last labels serve as columns if they can. Otherwise it is transposed afterwards.
  ProductCost BestMatrixProduct(EinsumFactor lhs, EinsumFactor rhs, const Labels& result) const {
    const auto is_shared = [&](int64_t label) {
      return HasLabel(lhs.labels, label) && HasLabel(rhs.labels, label);
    };
    const auto estimate = [&](const Labels& columns) {
      return HasLabel(rhs.labels, columns.back()) ? MatrixProduct(lhs, rhs, result, columns)
                                                  : MatrixProduct(rhs, lhs, result, columns);
    };
    ProductCost best{kNever};
    Labels columns;
    for (auto label = result.rbegin(); label != result.rend(); ++label) {
      if (is_shared(*label) ||
          HasLabel(rhs.labels, *label) != HasLabel(rhs.labels, result.back())) {
        break;
      }
      columns.insert(columns.begin(), *label);
      if (const double cycles = estimate(columns); cycles < best.cycles) best = {cycles, columns};
    }
    for (const auto& [owner, other] : {std::pair(lhs, rhs), std::pair(rhs, lhs)}) {
      const Labels own = Difference(owner.labels, other.labels);
      for (auto first = own.begin(); first != own.end(); ++first) {
        columns.assign(first, own.end());
        const Labels written = Union(Difference(result, columns), columns);
        if (written == result) continue;
        const double cycles = (estimate(columns) + Copy(written, result.back())) * kDoubt;
        if (cycles < best.cycles) best = {cycles, columns};
      }
    }
    return best;
  }

  // The micro-kernel, with `columns` from `rhs`.
  double MatrixProduct(EinsumFactor lhs, EinsumFactor rhs, const Labels& result,
                       const Labels& columns) const {
    const double width = Size(columns);
    const double rows = std::max(Size(Difference(lhs.labels, rhs.labels)), 1.0);
    const double depth = Size(Difference(lhs.labels, result));
    const double batches = Size(Difference(Intersection(rhs.labels, result), columns));
    if (width < kMinColumns) return kNever;

    double cycles = 0;
    if (!rhs.has_free_layout && !EndsWith(rhs.labels, columns)) {
      const bool are_adjacent = !std::ranges::search(rhs.labels, columns).empty();
      if (rows < (are_adjacent ? kMinRowsToTranspose : kMinRowsToMerge)) return kNever;
      cycles += Copy(rhs.labels, columns.back());
    }
    // Each step of the sum loads a panel's vectors and one number for each row of the tile.
    const double panels = std::ceil(Vectors(width) / 4);
    const double vectors = Vectors(width) / panels;
    const double groups = std::ceil(rows / std::min(std::floor(24 / vectors), 12.0));
    const double height = rows / groups;
    const double step = std::max({height * vectors / 2, (height + vectors) * 0.6, 4.0});
    const double tile = depth * step + height * (vectors * 1.5 + 1) + 12;
    cycles += batches * panels * groups * tile;

    // A panel's rows lie pages apart in a wide, large matrix, which defeats prefetching.
    for (const Labels* wide : {&rhs.labels, &result}) {
      const double bytes = Size(*wide) * problem_.element_bytes;
      if (width * problem_.element_bytes > 4096 && bytes > (512 << 10)) {
        cycles += 3 * bytes / kVectorBytes;
      }
    }
    // Even in a narrow one, a large rhs is fetched a panel at a time and not as one stream.
    if (const double bytes = Size(rhs.labels) * problem_.element_bytes;
        panels > 1 && bytes > (2 << 20)) {
      cycles += 2 * bytes / kVectorBytes;
    }
    // An lhs that outgrows the L1 cache is read best along the sum, and worst across batches.
    if (!lhs.has_free_layout && Size(lhs.labels) * problem_.element_bytes > (32 << 10) &&
        HasLabel(result, lhs.labels.back())) {
      cycles += Size(lhs.labels) * panels * (HasLabel(rhs.labels, lhs.labels.back()) ? 1 : 0.03);
    }
    // A factor is read again for each batch that it lacks.
    return cycles +
           Traffic(lhs.labels) *
               std::min(Size(Difference(rhs.labels, lhs.labels)) / std::max(width, 1.0) - 1, 4.0);
  }

  // Plain loops over `all`, with vectors along the best label.
  double Loops(std::initializer_list<EinsumFactor> factors, const Labels& all,
               const Labels& result) const {
    const double points = Size(all);
    double least = points * 1.5;
    for (const int64_t along : all) {
      const double extent = std::max(problem_.extents[along], 1.0);
      const double steps = points / extent * Vectors(extent);
      double cycles = steps + points / extent;
      for (const auto& [labels, has_free_layout] : factors) {
        if (has_free_layout || !HasLabel(labels, along) || labels.back() == along) continue;
        cycles += std::min(steps * lanes_ * 1.5, Copy(labels, along));
      }
      if (!HasLabel(result, along)) {
        cycles += Size(result) * 3;
      } else if (result.back() != along) {
        cycles += Copy(Union(Difference(result, {along}), {along}), result.back());
      }
      least = std::min(least, cycles);
    }
    return least;
  }

  const EinsumProblem& problem_;
  const double lanes_;
};

}  // namespace

ProductCost EstimateProduct(const EinsumProblem& problem, EinsumFactor lhs, EinsumFactor rhs,
                            const Labels& result) {
  return Estimator(problem).Product(lhs, rhs, result);
}

double EstimateReduction(const EinsumProblem& problem, const Labels& operand,
                         const Labels& result) {
  return Estimator(problem).Reduction(operand, result);
}

}  // namespace clusterjit
