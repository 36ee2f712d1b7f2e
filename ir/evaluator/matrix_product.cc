#include "ir/evaluator/matrix_product.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "ir/evaluator/view.h"

namespace clusterjit::eval {
namespace {

// A tile stays in registers, and a block in the second-level cache.
constexpr int64_t kTileRows = 4;
constexpr int64_t kTileColumns = 16;
constexpr int64_t kBlock = 192;

int64_t Count(const std::vector<ProductAxis>& axes) {
  int64_t count = 1;
  for (const ProductAxis& axis : axes) count *= axis.extent;
  return count;
}

int64_t RoundUp(int64_t n, int64_t multiple) { return (n + multiple - 1) / multiple * multiple; }

// The offsets of up to kBlock consecutive values of an index.
struct Offsets {
  int64_t count = 0;
  int64_t lhs[kBlock], rhs[kBlock], result[kBlock];

  void Fill(const std::vector<ProductAxis>& axes, int64_t first) {
    count = std::min(kBlock, Count(axes) - first);
    for (int64_t i = 0; i < count; ++i) {
      lhs[i] = rhs[i] = result[i] = 0;
      int64_t rest = first + i;
      for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
        const int64_t position = rest % axis->extent;
        rest /= axis->extent;
        lhs[i] += position * axis->lhs;
        rhs[i] += position * axis->rhs;
        result[i] += position * axis->result;
      }
    }
  }
};

// Lays `count` lines of `depth` elements out in panels of kWidth lines, interleaved. The last
// panel is filled up with copies of the last line.
template <typename T, int64_t kWidth>
void Pack(const char* data, const int64_t* lines, int64_t count, const int64_t* steps,
          int64_t depth, T* packed) {
  for (int64_t first = 0; first < count; first += kWidth) {
    const char* starts[kWidth];
    for (int64_t i = 0; i < kWidth; ++i) starts[i] = data + lines[std::min(first + i, count - 1)];
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t step = steps[k];
      for (const char* start : starts) *packed++ = Load<T>(start + step);
    }
  }
}

template <typename T>
using Total = std::conditional_t<std::is_same_v<T, float>, double, T>;

template <typename T>
[[gnu::always_inline]] inline void AddTileInline(const T* lhs, const T* rhs, int64_t depth,
                                                 Total<T>* totals, int64_t totals_stride) {
  using Row [[gnu::vector_size(kTileColumns * sizeof(T))]] = T;
  Row sums[kTileRows] = {};
  for (int64_t k = 0; k < depth; ++k) {
    Row row;
    std::memcpy(&row, rhs + k * kTileColumns, sizeof(row));
    for (int64_t i = 0; i < kTileRows; ++i) sums[i] += row * lhs[k * kTileRows + i];
  }
  for (int64_t i = 0; i < kTileRows; ++i) {
    for (int64_t j = 0; j < kTileColumns; ++j) totals[i * totals_stride + j] += sums[i][j];
  }
}

template <typename T>
[[gnu::target("avx2")]] void AddTileAvx2(const T* lhs, const T* rhs, int64_t depth,
                                         Total<T>* totals, int64_t totals_stride) {
  AddTileInline(lhs, rhs, depth, totals, totals_stride);
}

template <typename T>
class BlockedProduct {
 public:
  explicit BlockedProduct(const MatrixProduct& product)
      : product_(product),
        height_(RoundUp(std::min(kBlock, Count(product.rows)), kTileRows)),
        width_(RoundUp(std::min(kBlock, Count(product.columns)), kTileColumns)),
        packed_lhs_(height_ * std::min(kBlock, Count(product.depth))),
        packed_rhs_(width_ * std::min(kBlock, Count(product.depth))),
        totals_(height_ * width_) {}

  void Run() {
    Offsets batch;
    for (int64_t column = 0; column < Count(product_.columns); column += kBlock) {
      columns_.Fill(product_.columns, column);
      for (int64_t row = 0; row < Count(product_.rows); row += kBlock) {
        rows_.Fill(product_.rows, row);
        for (int64_t first = 0; first < Count(product_.batch); first += kBlock) {
          batch.Fill(product_.batch, first);
          for (int64_t i = 0; i < batch.count; ++i) {
            SumBlock(product_.lhs + batch.lhs[i], product_.rhs + batch.rhs[i]);
            StoreBlock(product_.result + batch.result[i]);
          }
        }
      }
    }
  }

 private:
  void SumBlock(const char* lhs, const char* rhs) {
    const auto add_tile = __builtin_cpu_supports("avx2") ? AddTileAvx2<T> : AddTileInline<T>;
    std::ranges::fill(totals_, 0);
    for (int64_t first = 0; first < Count(product_.depth); first += kBlock) {
      depth_.Fill(product_.depth, first);
      const int64_t depth = depth_.count;
      Pack<T, kTileRows>(lhs, rows_.lhs, rows_.count, depth_.lhs, depth, packed_lhs_.data());
      Pack<T, kTileColumns>(rhs, columns_.rhs, columns_.count, depth_.rhs, depth,
                            packed_rhs_.data());
      for (int64_t j = 0; j < columns_.count; j += kTileColumns) {
        for (int64_t i = 0; i < rows_.count; i += kTileRows) {
          add_tile(&packed_lhs_[i * depth], &packed_rhs_[j * depth], depth,
                   &totals_[i * width_ + j], width_);
        }
      }
    }
  }

  void StoreBlock(char* result) const {
    for (int64_t i = 0; i < rows_.count; ++i) {
      for (int64_t j = 0; j < columns_.count; ++j) {
        As<T>(result + rows_.result[i] + columns_.result[j]) =
            static_cast<T>(totals_[i * width_ + j]);
      }
    }
  }

  const MatrixProduct& product_;
  const int64_t height_, width_;
  std::vector<T> packed_lhs_, packed_rhs_;
  std::vector<Total<T>> totals_;
  Offsets rows_, columns_, depth_;
};

// Exchanges the operands, so that rows become columns.
void Flip(MatrixProduct& product) {
  std::swap(product.lhs, product.rhs);
  std::swap(product.rows, product.columns);
  for (auto* axes : {&product.batch, &product.rows, &product.columns, &product.depth}) {
    for (ProductAxis& axis : *axes) std::swap(axis.lhs, axis.rhs);
  }
}

}  // namespace

void Compute(MatrixProduct product) {
  if (Count(product.columns) < std::min(kTileColumns, Count(product.rows))) Flip(product);
  switch (product.dtype) {
    case DType::kF32:
      return BlockedProduct<float>(product).Run();
    case DType::kF64:
      return BlockedProduct<double>(product).Run();
    case DType::kU32:
      return BlockedProduct<uint32_t>(product).Run();
    default:
      return BlockedProduct<uint64_t>(product).Run();
  }
}

}  // namespace clusterjit::eval
