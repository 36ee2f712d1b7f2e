// Linear models and support vector machines.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "frontend/ops/families.h"
#include "frontend/ops/ml/model.h"
#include "frontend/ops/shared/choice.h"

namespace clusterjit {
namespace ml {
namespace {

using Numbers = std::vector<double>;

// The sum of `term` over the pairs of elements, in several lanes so that it vectorises.
template <typename Term>
[[gnu::always_inline]] inline double SumOver(const double* a, const double* b, int64_t count,
                                             Term term) {
  constexpr int kLanes = 8;
  std::array<double, kLanes> sums{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += term(a[i + lane], b[i + lane]);
  }
  double rest = 0;
  for (; i < count; ++i) rest += term(a[i], b[i]);
  return rest + (((sums[0] + sums[4]) + (sums[2] + sums[6])) +
                 ((sums[1] + sums[5]) + (sums[3] + sums[7])));
}

[[gnu::always_inline]] inline double Dot(const double* a, const double* b, int64_t count) {
  return SumOver(a, b, count, std::multiplies<>());
}

absl::StatusOr<int64_t> RowWidth(const Numbers& matrix, int64_t rows, std::string_view name) {
  CLUSTERJIT_REQUIRE(rows > 0 && !matrix.empty() && std::ssize(matrix) % rows == 0, "the ",
                     matrix.size(), " ", name, " do not make ", rows, " rows");
  return std::ssize(matrix) / rows;
}

// LinearClassifier and LinearRegressor.
class LinearModel final : public Model {
 public:
  absl::Status Read(const NodeView& c) {
    ABSL_RETURN_IF_ERROR(ReadCommonAttributes(c));
    weights_ = NumbersAttribute(c, "coefficients");
    intercepts_ = NumbersAttribute(c, "intercepts");
    num_scores_ = labels_.present() ? labels_.size() : c.Int("targets", 1);
    // Two classes may share one score, which speaks for the second.
    const bool is_binary = labels_.size() == 2 && intercepts_.size() == 1;
    const int64_t rows = is_binary ? 1 : num_scores_;
    ABSL_ASSIGN_OR_RETURN(num_features_, RowWidth(weights_, rows, "coefficients"));
    if (intercepts_.empty()) intercepts_.resize(rows);
    CLUSTERJIT_REQUIRE(std::ssize(intercepts_) == rows, "expected ", rows, " intercepts");
    return absl::OkStatus();
  }

  void Predict(const Rows& features, const Rows& scores, int64_t*) const override {
    __builtin_cpu_supports("avx2") ? ScoreAvx2(features, scores) : Score(features, scores);
  }

 private:
  [[gnu::target("avx2")]] void ScoreAvx2(const Rows& features, const Rows& scores) const {
    Score(features, scores);
  }

  [[gnu::always_inline]] void Score(const Rows& features, const Rows& scores) const {
    for (int64_t row = 0; row < features.count; ++row) {
      const absl::Span<double> out = scores[row];
      for (int64_t i = 0; i < std::ssize(intercepts_); ++i) {
        out[i] =
            intercepts_[i] + Dot(features[row].data(), &weights_[i * num_features_], num_features_);
      }
      if (intercepts_.size() < out.size()) out[1] = std::exchange(out[0], -out[0]);
    }
  }

  Numbers weights_;
  Numbers intercepts_;
};

class SupportVectorModel : public Model {
 protected:
  // With no support vectors the model is linear, and the coefficients are `linear_rows` of weights.
  absl::Status ReadVectors(const NodeView& c, int64_t count, int64_t linear_rows) {
    coefficients_ = NumbersAttribute(c, "coefficients");
    rho_ = NumbersAttribute(c, "rho");
    CLUSTERJIT_REQUIRE(!rho_.empty(), "rho is missing");
    is_linear_ = count == 0;
    vectors_ = is_linear_ ? coefficients_ : NumbersAttribute(c, "support_vectors");
    num_vectors_ = is_linear_ ? linear_rows : count;
    ABSL_ASSIGN_OR_RETURN(num_features_, RowWidth(vectors_, num_vectors_,
                                                  is_linear_ ? "coefficients" : "support_vectors"));
    cycles_per_row_ = std::ssize(vectors_);
    ABSL_ASSIGN_OR_RETURN(const int kernel,
                          FindChoice("kernel_type", c.String("kernel_type", "LINEAR"),
                                     {"LINEAR", "POLY", "RBF", "SIGMOID"}));
    kernel_ = is_linear_ ? Kernel::kLinear : static_cast<Kernel>(kernel);
    Numbers parameters = NumbersAttribute(c, "kernel_params");
    parameters.resize(3);
    gamma_ = parameters[0];
    offset_ = parameters[1];
    degree_ = parameters[2];
    return absl::OkStatus();
  }

  // The kernel of `x` with each vector.
  Numbers Similarities(const double* x) const {
    Numbers result(num_vectors_);
    for (int64_t i = 0; i < num_vectors_; ++i)
      result[i] = Similarity(x, &vectors_[i * num_features_]);
    return result;
  }

  Numbers coefficients_;
  Numbers rho_;
  int64_t num_vectors_ = 0;
  bool is_linear_ = false;

 private:
  enum class Kernel : uint8_t { kLinear, kPolynomial, kRadial, kSigmoid };

  double Similarity(const double* a, const double* b) const {
    if (kernel_ == Kernel::kRadial) {
      const auto squared_gap = [](double x, double y) { return (x - y) * (x - y); };
      return std::exp(-gamma_ * SumOver(a, b, num_features_, squared_gap));
    }
    const double dot = Dot(a, b, num_features_);
    if (kernel_ == Kernel::kLinear) return dot;
    const double scaled = gamma_ * dot + offset_;
    return kernel_ == Kernel::kSigmoid ? std::tanh(scaled) : std::pow(scaled, degree_);
  }

  Numbers vectors_;
  Kernel kernel_ = Kernel::kLinear;
  double gamma_ = 0;
  double offset_ = 0;
  double degree_ = 0;
};

class SvmRegressor final : public SupportVectorModel {
 public:
  absl::Status Read(const NodeView& c) {
    ABSL_RETURN_IF_ERROR(ReadCommonAttributes(c));
    ABSL_RETURN_IF_ERROR(ReadVectors(c, c.Int("n_supports", 0), 1));
    if (is_linear_) coefficients_ = {1};
    CLUSTERJIT_REQUIRE(std::ssize(coefficients_) == num_vectors_,
                       "each support vector needs one coefficient");
    gives_sign_ = c.Int("one_class", 0) != 0;
    num_scores_ = 1;
    return absl::OkStatus();
  }

  void Predict(const Rows& features, const Rows& scores, int64_t*) const override {
    for (int64_t row = 0; row < features.count; ++row) {
      const double score = rho_[0] + Dot(Similarities(features[row].data()).data(),
                                         coefficients_.data(), num_vectors_);
      scores[row][0] = gives_sign_ ? (score > 0 ? 1 : -1) : score;
    }
  }

 private:
  bool gives_sign_ = false;
};

// Finds the class probabilities `p` that best agree with `wins[i][j]`, the chance that class i
// beats class j. It minimises the sum of (wins[j][i] p[i] - wins[i][j] p[j])^2 one coordinate at a
// time, and stops as early as LIBSVM does, since that is what trained the model.
void CouplePairs(const std::vector<Numbers>& wins, absl::Span<double> p) {
  const int64_t n = std::ssize(p);
  std::vector<Numbers> form(n, Numbers(n));
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      if (i == j) continue;
      form[i][i] += wins[j][i] * wins[j][i];
      form[i][j] = -wins[j][i] * wins[i][j];
    }
  }
  std::ranges::fill(p, 1 / static_cast<double>(n));
  Numbers gradient(n);
  for (int64_t i = 0; i < n; ++i) gradient[i] = Dot(form[i].data(), p.data(), n);
  for (int64_t sweep = 0; sweep < std::max<int64_t>(100, n); ++sweep) {
    const double level = Dot(p.data(), gradient.data(), n);
    const auto is_level = [&](double slope) {
      return std::abs(slope - level) < 0.005 / static_cast<double>(n);
    };
    if (std::ranges::all_of(gradient, is_level)) return;
    for (int64_t i = 0; i < n; ++i) {
      const double step = (Dot(p.data(), gradient.data(), n) - gradient[i]) / form[i][i];
      p[i] += step;
      for (int64_t j = 0; j < n; ++j) {
        p[j] /= 1 + step;
        gradient[j] = (gradient[j] + step * form[i][j]) / (1 + step);
      }
    }
  }
}

// Each pair of classes has a score, and votes for its first class if that is positive.
class SvmClassifier final : public SupportVectorModel {
 public:
  absl::Status Read(const NodeView& c) {
    ABSL_RETURN_IF_ERROR(ReadCommonAttributes(c));
    const int64_t classes = labels_.size();
    for (int64_t count : c.Ints("vectors_per_class")) {
      CLUSTERJIT_REQUIRE(count >= 0 && count <= INT32_MAX, "vectors_per_class is out of range");
      starts_.push_back(starts_.back() + count);
    }
    ABSL_RETURN_IF_ERROR(ReadVectors(c, starts_.back(), classes));
    num_scores_ = classes;
    if (is_linear_) return absl::OkStatus();
    const int64_t pairs = classes * (classes - 1) / 2;
    slopes_ = NumbersAttribute(c, "prob_a");
    shifts_ = NumbersAttribute(c, "prob_b");
    CLUSTERJIT_REQUIRE(
        classes >= 2 && std::ssize(starts_) == classes + 1 && std::ssize(rho_) == pairs &&
            std::ssize(coefficients_) == (classes - 1) * num_vectors_ &&
            shifts_.size() == slopes_.size() && (slopes_.empty() || slopes_.size() == rho_.size()),
        "vectors_per_class, coefficients, rho, prob_a and prob_b do not fit ", classes, " classes");
    if (slopes_.empty() && classes > 2) num_scores_ = pairs;
    return absl::OkStatus();
  }

  void Predict(const Rows& features, const Rows& scores, int64_t* classes) const override {
    for (int64_t row = 0; row < features.count; ++row) {
      const Numbers similarities = Similarities(features[row].data());
      if (is_linear_) {
        std::ranges::transform(similarities, scores[row].begin(),
                               [&](double s) { return s + rho_[0]; });
      } else {
        classes[row] = Vote(similarities, scores[row]);
      }
    }
  }

 private:
  int64_t Vote(const Numbers& similarities, absl::Span<double> scores) const {
    const int64_t n = labels_.size();
    const auto support = [&](int64_t owner, int64_t row) {
      return Dot(similarities.data() + starts_[owner],
                 coefficients_.data() + row * num_vectors_ + starts_[owner],
                 starts_[owner + 1] - starts_[owner]);
    };
    Extents votes(n);
    std::vector<Numbers> wins(slopes_.empty() ? 0 : n, Numbers(n));
    for (int64_t i = 0, pair = 0; i < n; ++i) {
      for (int64_t j = i + 1; j < n; ++j, ++pair) {
        const double score = rho_[pair] + support(i, j - 1) + support(j, i);
        ++votes[score > 0 ? i : j];
        if (wins.empty()) {
          scores[pair] = score;
          continue;
        }
        wins[i][j] =
            std::clamp(1 / (1 + std::exp(score * slopes_[pair] + shifts_[pair])), 1e-7, 1 - 1e-7);
        wins[j][i] = 1 - wins[i][j];
      }
    }
    if (!wins.empty()) {
      CouplePairs(wins, scores);
    } else if (n == 2) {
      scores[1] = std::exchange(scores[0], -scores[0]);
    }
    return std::ranges::max_element(votes) - votes.begin();
  }

  Extents starts_ = {0};  // Where each class's support vectors begin, then where the last's end.
  Numbers slopes_;
  Numbers shifts_;
};

}  // namespace
}  // namespace ml

void AddLinearModelOps(OpTable& table) {
  table.Add(ml::DefineModel("LinearClassifier", ml::ReadModel<ml::LinearModel>));
  table.Add(ml::DefineModel("LinearRegressor", ml::ReadModel<ml::LinearModel>));
  table.Add(ml::DefineModel("SVMClassifier", ml::ReadModel<ml::SvmClassifier>));
  table.Add(ml::DefineModel("SVMRegressor", ml::ReadModel<ml::SvmRegressor>));
}

}  // namespace clusterjit
