"""Element types, and seeded arrays of them."""

import ml_dtypes
import numpy as np

BOOL, INT64, FLOAT32, FLOAT64 = map(np.dtype, ["bool", "int64", "float32", "float64"])
FLOATS = [FLOAT32, FLOAT64, np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
# These are stored and converted, but have no arithmetic.
NARROW = [
    np.dtype(getattr(ml_dtypes, name))
    for name in (
        *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
        *("float4_e2m1fn", "int4", "uint4"),
    )
]

# Small whole numbers make most float arithmetic exact, so that the least error shows.
STYLES = ("whole", "real", "special")


def special_values(dtype):
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        sizes = [0, np.inf, info.max, info.tiny, info.smallest_subnormal, 0.5, 2.5, 90, 3e4]
        return np.array([np.nan, *(sign * float(x) for x in sizes for sign in (1, -1))], dtype)
    info = np.iinfo(dtype)
    return np.array([info.min, info.min + 1, info.max - 1, info.max, 0], dtype)


def make_array(rng, style, dtype, shape):
    if dtype == BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in FLOATS and style != "whole":
        array = np.asarray(rng.standard_normal(shape)).astype(dtype)
    else:
        top = 4 if style == "whole" else 100
        array = np.asarray(rng.integers(0 if dtype.kind == "u" else 1 - top, top, shape))
        array = array.astype(dtype)
    if style == "special":
        chosen = np.asarray(rng.random(shape) < rng.choice([0, 0.003, 0.05]))
        array[chosen] = rng.choice(special_values(dtype), chosen.sum())
    return array
