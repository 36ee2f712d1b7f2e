#include "frontend/ops/math/fft.h"

#include <bit>
#include <cmath>
#include <complex>
#include <functional>
#include <numbers>

#include "frontend/ops/shared/numeric.h"

namespace clusterjit {
namespace {

using Complex = std::complex<double>;

// A stage is one matrix product, so a large radix costs less than more passes over memory.
constexpr int64_t kUsualRadix = 16;
constexpr int64_t kLargestRadix = 64;

// exp(2 pi i k / n), or its conjugate for a forward transform. Exact at the quarter turns.
Complex Root(int64_t k, int64_t n, bool inverse) {
  constexpr Complex kQuarters[] = {{1, 0}, {0, 1}, {-1, 0}, {0, -1}};
  k %= n;
  const double turns = static_cast<double>(k) / static_cast<double>(n);
  const Complex root =
      4 * k % n == 0 ? kQuarters[4 * k / n] : std::polar(1.0, 2 * std::numbers::pi * turns);
  return inverse ? root : std::conj(root);
}

Value Literal(Builder& builder, DType dtype, const Extents& shape,
              const std::vector<double>& values) {
  if (dtype == DType::kF64) return builder.Constant(Tensor::Of(shape, values));
  return builder.Constant(Tensor::Of(shape, std::vector<float>(values.begin(), values.end())));
}

// A complex vector, as [2, n, 1].
Value ComplexLiteral(Builder& builder, DType dtype, int64_t n,
                     const std::function<Complex(int64_t)>& element) {
  std::vector<double> values(2 * n);
  for (int64_t i = 0; i < n; ++i) {
    const Complex value = element(i);
    values[i] = value.real();
    values[n + i] = value.imag();
  }
  return Literal(builder, dtype, {2, n, 1}, values);
}

// `x` may be real.
Value ComplexProduct(Value x, Value factor) {
  if (x.dim(0) == 1) return x * factor;
  const Value signs = Literal(x.builder(), x.dtype(), {2, 1, 1}, {-1, 1});
  return x * SliceAxis(factor, 0, 0, 1) + Reverse(x, 0) * (SliceAxis(factor, 0, 1, 1) * signs);
}

// The transform by its definition, as a product with a real matrix.
Value DirectTransform(Value x, bool inverse) {
  const int64_t parts = x.dim(0).constant();
  const int64_t n = x.dim(1).constant();
  std::vector<double> matrix;
  for (int64_t row = 0; row < 2 * n; ++row) {
    for (int64_t column = 0; column < parts * n; ++column) {
      const Complex image =
          Root(row * column, n, inverse) * (column < n ? Complex(1) : Complex(0, 1));
      matrix.push_back(row < n ? image.real() : image.imag());
    }
  }
  const Value product = MatMul(Literal(x.builder(), x.dtype(), {2 * n, parts * n}, matrix),
                               Reshape(x, {parts * n, x.dim(2)}));
  return Reshape(product, {2, n, x.dim(2)});
}

// One stage of decimation in frequency. Its outputs join the batch of the remaining stages, which
// leaves the frequencies in order.
Value RadixTransform(Value x, int64_t radix, bool inverse) {
  const int64_t n = x.dim(1).constant();
  const int64_t rest = n / radix;
  const Dim batch = x.dim(2);
  const Value twiddles = ComplexLiteral(x.builder(), x.dtype(), n, [&](int64_t i) {
    return Root((i / rest) * (i % rest), n, inverse);
  });
  Value y = DirectTransform(Reshape(x, {x.dim(0), radix, batch * rest}), inverse);
  y = ComplexProduct(Reshape(y, {2, n, batch}), twiddles);
  y = Transpose(Reshape(y, {2, radix, rest, batch}), {0, 2, 1, 3});
  return Reshape(Fft(Reshape(y, {2, rest, batch * radix}), inverse), {2, n, batch});
}

// Bluestein's algorithm: the transform as a convolution with a chirp, at a power-of-two length.
Value ChirpTransform(Value x, bool inverse) {
  Builder& builder = x.builder();
  const int64_t n = x.dim(1).constant();
  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n - 1)));
  const Value chirp =
      ComplexLiteral(builder, x.dtype(), n, [&](int64_t i) { return Root(i * i, 2 * n, inverse); });
  const Value filter = ComplexLiteral(builder, x.dtype(), length, [&](int64_t i) {
    const int64_t lag = std::min(i, length - i);
    return lag < n ? Root(lag * lag, 2 * n, !inverse) / static_cast<double>(length) : 0;
  });
  const Value spectrum = Fft(ResizeAxis(ComplexProduct(x, chirp), 1, length), /*inverse=*/false);
  const Value convolved =
      Fft(ComplexProduct(spectrum, Fft(filter, /*inverse=*/false)), /*inverse=*/true);
  return ComplexProduct(SliceAxis(convolved, 1, 0, n), chirp);
}

}  // namespace

Value Fft(Value x, bool inverse) {
  if (!x.builder().status().ok()) return x;
  const int64_t n = x.dim(1).constant();
  if (n <= 2 * kUsualRadix) return DirectTransform(x, inverse);
  for (int64_t radix = kUsualRadix; radix > 1; --radix) {
    if (n % radix == 0) return RadixTransform(x, radix, inverse);
  }
  if (n <= kLargestRadix) return DirectTransform(x, inverse);
  for (int64_t radix = kUsualRadix + 1; radix <= kLargestRadix; ++radix) {
    if (n % radix == 0) return RadixTransform(x, radix, inverse);
  }
  return ChirpTransform(x, inverse);
}

}  // namespace clusterjit
