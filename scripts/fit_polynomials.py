"""Prints compiler/math/elementary_polynomials.h, the coefficients of the float32 functions.

Each polynomial minimises the largest relative error of the function that it serves, by Lawson's
iteration. Coefficients are rounded to float32 from the lowest up, and the rest fitted again.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[np.float64]


@dataclasses.dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    low: float
    high: float
    terms: int
    # From a point, gives P's argument, its ideal value, and the relative error per unit of P.
    sample: Callable[[float], tuple[float, float, float]]


def tail(
    function: Callable[[float], float], power: int, step: int, offset: float = 0
) -> Callable[[float], tuple[float, float, float]]:
    """For offset + function(x) = offset + x + x^power P(x^step)."""
    return lambda x: (x**step, (function(x) - x) / x**power, x**power / (offset + function(x)))


def sample_erf(x: float) -> tuple[float, float, float]:
    root = math.erfc(x) ** (1 / 8)
    return x, 8 * (1 - root) / x - 1, x * root**7 / math.erf(x)


LN2 = math.log(2)
FITS = [
    Fit("Exp", "exp(x) = 1 + x + x^2 P(x)", -LN2, LN2, 6, tail(math.expm1, 2, 1, offset=1)),
    Fit(
        "HalfExpm1",
        "expm1(2x) / 2 = x + x^2 P(x)",
        -LN2 / 4,
        LN2 / 4,
        5,
        tail(lambda x: math.expm1(2 * x) / 2, 2, 1),
    ),
    Fit("Log1p", "log(1 + x) = x + x^2 P(x)", 0.5**0.5 - 1, 2**0.5 - 1, 8, tail(math.log1p, 2, 1)),
    Fit("Atanh", "atanh(x) = x + x^3 P(x^2)", 0, 0.1716, 4, tail(math.atanh, 3, 2)),
    Fit("Sinh", "sinh(x) = x + x^3 P(x^2)", 0, 1.5, 4, tail(math.sinh, 3, 2)),
    Fit("Erf", "8 (1 - erfc(x)^(1/8)) = x + x P(x)", 0, 4, 8, sample_erf),
    Fit("Sin", "sin(x) = x + x^3 P(x^2)", 0, 1.7, 4, tail(math.sin, 3, 2)),
    Fit("Tan", "tan(x) = x + x^3 P(x^2)", 0, 0.8, 6, tail(math.tan, 3, 2)),
    Fit("Asin", "asin(x) = x + x^3 P(x^2)", 0, 0.5, 5, tail(math.asin, 3, 2)),
    Fit("Atan", "atan(x) = x + x^3 P(x^2)", 0, 1, 8, tail(math.atan, 3, 2)),
]


def minimax(basis: Array, target: Array) -> Array:
    emphasis = np.ones_like(target)
    for _ in range(200):
        scale = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * scale[:, None], target * scale, rcond=None)[0]
        emphasis *= np.abs(basis @ solution - target)
        emphasis = emphasis / emphasis.sum() + 1e-15
    return np.asarray(solution, np.float64)


def declaration(fit: Fit) -> str:
    nodes = (1 - np.cos((np.arange(400) + 0.5) * math.pi / 400)) / 2
    points = fit.low + (fit.high - fit.low) * nodes
    argument, ideal, weight = np.array([fit.sample(x) for x in points]).T
    basis = np.vander(argument, fit.terms, increasing=True) * weight[:, None]
    residual = ideal * weight
    coefficients = []
    for term in range(fit.terms):
        coefficients.append(np.float32(minimax(basis[:, term:], residual)[0]))
        residual -= float(coefficients[-1]) * basis[:, term]
    return (
        f"// {fit.meaning} on [{fit.low:.3g}, {fit.high:.3g}], to {np.abs(residual).max():.1e}.\n"
        f"inline constexpr float k{fit.name}[] = {{{', '.join(f'{c!s}F' for c in coefficients)}}};"
    )


def main() -> None:
    guard = "CLUSTERJIT_COMPILER_EMIT_ELEMENTARY_POLYNOMIALS_H_"
    print(
        f"#ifndef {guard}\n#define {guard}",
        "// From scripts/fit_polynomials.py: each P from its constant term up, with its relative"
        " error.\nnamespace clusterjit::emit::polynomials {",
        *map(declaration, FITS),
        "}  // namespace clusterjit::emit::polynomials",
        f"#endif  // {guard}",
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
