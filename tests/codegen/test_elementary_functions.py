"""Sweeps the compiler's elementary functions against NumPy's, in a wider type."""

import math

import numpy as np
import pytest

import clusterjit
from helpers import HOST_CPU_LEVELS, assert_ran_compiled, parse

MAX_ULP = 4

# No op is just expm1 or log1p: Elu and Softplus reach them.
FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Softplus": lambda x: np.logaddexp(0, x),
}
SPECIAL = np.float32([0, 1e-45, 2**-126, 0.5, 1, 2, 3, 2**24 - 1, 1e4, 3.4028235e38, np.inf])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL, np.float32([np.nan])])


@pytest.fixture(scope="module")
def arguments():
    everywhere = np.arange(0, 2**32, 20011).astype(np.uint32).view(np.float32)
    # Reducing these by pi cancels the most bits.
    quarter_turns = np.arange(1, 2**20, 7) * (np.pi / 2)
    near_one = 1 + np.arange(-999, 1000) * 2.0**-24
    moderate = [np.linspace(-5, 5, 100_001), np.linspace(-110, 110, 100_001)]
    chosen = np.concatenate([quarter_turns, near_one, -near_one, *moderate]).astype(np.float32)
    return np.concatenate([everywhere[~np.isnan(everywhere)], chosen, SPECIAL])


def run_compiled(op, cpu, **feeds):
    vector = "float[N]" if feeds["x"].dtype == np.float32 else "double[N]"
    inputs = ", ".join(f"{vector} {name}" for name in feeds)
    model = parse(f"({inputs}) => ({vector} z) {{ z = {op}({', '.join(feeds)}) }}")
    session = clusterjit.InferenceSession(model, cpu=cpu, threads=1, cache_dir="")
    (result,) = session.run(None, feeds)
    assert_ran_compiled(session)
    return result


def assert_accurate(got, function, *arguments):
    wide, info = np.float64 if got.dtype == np.float32 else np.longdouble, np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        want = function(*(x.astype(wide) for x in arguments))
        rounded = want.astype(got.dtype)
        exponent = np.frexp(np.maximum(np.abs(want), info.smallest_normal))[1]
        ulp = np.ldexp(wide(1), exponent - 1 - info.nmant)
        close = (got == rounded) | (np.abs(got - want) <= MAX_ULP * ulp)
    right = np.where(np.isnan(want), np.isnan(got), close & (np.signbit(got) == np.signbit(want)))
    assert right.all(), np.stack([*arguments, got, want], axis=1)[~right][:5]


@pytest.mark.parametrize("cpu", HOST_CPU_LEVELS)
@pytest.mark.parametrize("op", FUNCTIONS)
def test_function_is_accurate(op, cpu, arguments):
    assert_accurate(run_compiled(op, cpu, x=arguments), FUNCTIONS[op], arguments)


@pytest.mark.parametrize("cpu", HOST_CPU_LEVELS)
@pytest.mark.parametrize("op", ["Exp", "Log", "Tanh", "Sigmoid", "Elu", "Softplus"])
def test_float64_function_is_accurate(op, cpu):
    rng = np.random.default_rng(0)
    everywhere = rng.integers(0, 2**64, 50_000, np.uint64).view(np.float64)
    moderate = [rng.uniform(-limit, limit, 50_000) for limit in (1, 3, 45, 760)]
    near_one = 1 + np.arange(-999, 1000) * 2.0**-53
    extreme = np.array([5e-324, 1e-310, 2.0**-1022, 709.78, 709.79, 745.1, 745.2, 1.797e308])
    x = np.concatenate(
        [everywhere[~np.isnan(everywhere)], *moderate, near_one, extreme, -extreme, SPECIAL]
    )
    assert_accurate(run_compiled(op, cpu, x=x), FUNCTIONS[op], x)


@pytest.mark.parametrize("cpu", HOST_CPU_LEVELS)
def test_pow_is_accurate(cpu, arguments):
    # Exponents that spread the results from underflow to overflow; every other one is whole.
    logarithms = np.random.default_rng(0).uniform(-107, 92, arguments.size)
    with np.errstate(all="ignore"):
        exponents = (logarithms / np.log(np.abs(arguments))).astype(np.float32)
    exponents[::2] = np.round(exponents[::2])
    x = np.concatenate([arguments, np.repeat(SPECIAL, SPECIAL.size)])
    y = np.concatenate([exponents, np.tile(SPECIAL, SPECIAL.size)])
    assert_accurate(run_compiled("Pow", cpu, x=x, y=y), np.power, x, y)


@pytest.mark.parametrize("cpu", HOST_CPU_LEVELS)
@pytest.mark.parametrize("op", ["Tanh", "Erf", "Sigmoid"])
def test_bounded_function_saturates_exactly(op, cpu, arguments):
    result = run_compiled(op, cpu, x=arguments)
    assert np.nanmax(np.abs(result)) == 1
    assert (result[arguments > 20] == 1).all()
