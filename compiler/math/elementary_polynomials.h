#ifndef CLUSTERJIT_COMPILER_MATH_ELEMENTARY_POLYNOMIALS_H_
#define CLUSTERJIT_COMPILER_MATH_ELEMENTARY_POLYNOMIALS_H_

// From scripts/fit_polynomials.py: each P from its constant term up, with its relative error.
namespace clusterjit::emit::polynomials {

// exp(x) = 1 + x + x^2 P(x) on [-0.693, 0.693], to 1.4e-08.
inline constexpr float kExp[] = {0.50000036F,  0.16666618F,   0.041661233F,
                                 0.008335936F, 0.0014104671F, 0.0001962938F};

// expm1(2x) / 2 = x + x^2 P(x) on [-0.173, 0.173], to 1.4e-08.
inline constexpr float kHalfExpm1[] = {0.99999994F, 0.66666186F, 0.3333395F, 0.13386002F,
                                       0.044384897F};

// log(1 + x) = x + x^2 P(x) on [-0.293, 0.414], to 3.0e-08.
inline constexpr float kLog1p[] = {-0.4999999F,  0.33333948F, -0.25001782F, 0.19962151F,
                                   -0.16570109F, 0.14916925F, -0.1430936F,  0.087394305F};

// atanh(x) = x + x^3 P(x^2) on [0, 0.172], to 2.5e-11.
inline constexpr float kAtanh[] = {0.3333333F, 0.20000486F, 0.14249381F, 0.12140051F};

// sinh(x) = x + x^3 P(x^2) on [0, 1.5], to 2.9e-09.
inline constexpr float kSinh[] = {0.16666663F, 0.008333516F, 0.00019815772F, 2.8934405e-06F};

// 8 (1 - erfc(x)^(1/8)) = x + x P(x) on [0, 4], to 7.7e-09.
inline constexpr float kErf[] = {0.12837917F,   0.5570428F,    0.016713295F,   -0.052716415F,
                                 -0.001489326F, 0.0041011665F, -0.0007105534F, 3.835842e-05F};

// sin(x) = x + x^3 P(x^2) on [0, 1.7], to 1.4e-08.
inline constexpr float kSin[] = {-0.16666654F, 0.008332912F, -0.00019798274F, 2.5811066e-06F};

// tan(x) = x + x^3 P(x^2) on [0, 0.8], to 2.4e-08.
inline constexpr float kTan[] = {0.33333105F,  0.1334016F,    0.053297956F,
                                 0.024835883F, 0.0024681196F, 0.009771275F};

// asin(x) = x + x^3 P(x^2) on [0, 0.5], to 4.9e-09.
inline constexpr float kAsin[] = {0.16666752F, 0.074953094F, 0.04546915F, 0.024184778F,
                                  0.042158306F};

// atan(x) = x + x^3 P(x^2) on [0, 1], to 1.7e-08.
inline constexpr float kAtan[] = {-0.33333153F,  0.19993769F,  -0.14211024F, 0.10665893F,
                                  -0.075519934F, 0.043209426F, -0.01636652F, 0.0029203598F};

}  // namespace clusterjit::emit::polynomials

#endif  // CLUSTERJIT_COMPILER_MATH_ELEMENTARY_POLYNOMIALS_H_
