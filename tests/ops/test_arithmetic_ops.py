"""Elementwise ops, casts, reductions and products, in variants that ONNX's own cases leave out."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

from helpers import random
from single_op import Op, integers

INF, NAN = np.inf, np.nan
SMALL_FLOATS = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float4_e2m1fn,
]


def f32(*values):
    return np.array(values, np.float32)


def cast(x, dtype, **attributes):
    return Op(
        "Cast", x, opset=25, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), **attributes
    )


def every_value(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, ml_dtypes.float8_e8m0fnu])
def test_every_small_float_widens_exactly(dtype):
    x = every_value(dtype)
    cast(x, np.float32).gives(x.astype(np.float32), tolerance=0)


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
@pytest.mark.parametrize("source", [np.float16, np.float64])
def test_every_half_narrows_as_in_ml_dtypes(dtype, source):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[~np.isnan(x)].astype(source)
    largest = float(ml_dtypes.finfo(dtype).max)
    cast(x, dtype, saturate=0).gives(x.astype(np.float32).astype(dtype), tolerance=0)
    saturated = np.clip(x.astype(np.float32), -largest, largest).astype(dtype)
    np.testing.assert_array_equal(cast(x, dtype).run()[0].view(np.uint8), saturated.view(np.uint8))


@pytest.mark.parametrize(
    ("mode", "saturate", "want"),
    [
        ("up", 1, [2.0**-127, 1, 2, 2, 2.0**127, NAN]),
        ("down", 1, [2.0**-127, 1, 1, 1, 2.0**127, NAN]),
        ("nearest", 0, [NAN, 1, 1, 2, NAN, NAN]),
    ],
)
def test_rounding_to_a_power_of_two(mode, saturate, want):
    dtype = ml_dtypes.float8_e8m0fnu
    op = cast(f32(0, 1, 1.25, 1.5, INF, NAN), dtype, round_mode=mode, saturate=saturate)
    op.gives(f32(*want).astype(dtype), tolerance=0)


def test_strings_keep_every_digit():
    large = np.array([2**63 - 1, -(2**53) - 1])
    [text] = cast(large, object).run()
    assert list(text) == [str(n) for n in large]
    np.testing.assert_array_equal(cast(text, np.int64).run()[0], large)
    assert list(cast(f32(0.1, -INF, NAN), object).run()[0]) == ["0.1", "-INF", "NaN"]
    [numbers] = cast(np.array(["+inf", "1E2", "nan"], object), np.float32).run()
    np.testing.assert_array_equal(numbers, f32(INF, 100, NAN))


@pytest.mark.parametrize(
    ("base", "exponent"),
    [
        (random(3, 5), np.float32(3)),
        (random(5), np.full((1, 1), 2)),
        (f32(-1, 2), np.array([2**24 + 1, -2])),
        (np.abs(random(7)), np.float16(0.5)),
        (integers(-5, 6, 9, dtype=np.int32), integers(0, 6, 9)),
        (integers(1, 9, 9), np.float32(1.5)),
    ],
)
def test_pow_has_the_type_of_its_base(base, exponent):
    want = np.power(base.astype(np.float64), exponent).astype(base.dtype)
    Op("Pow", base, exponent, weights=[1]).gives(want)


def test_old_broadcasting_aligns_at_an_axis():
    a, b = random(2, 3, 4), random(3)
    Op("Sub", a, b, opset=6, broadcast=1, axis=1).gives(a - b[:, None])


@pytest.mark.parametrize("op", ["Celu", "Elu", "Gelu", "HardSwish", "Mish", "Selu", "Softplus"])
def test_activations_stay_finite_far_from_zero(op):
    Op(op, f32(-200, -20, -1e-3, 0, 1e-3, 20, 60)).matches_onnxruntime()


@pytest.mark.parametrize(
    "op", ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
)
def test_reductions_over_scattered_axes(op):
    x = np.abs(random(3, 5, 2, 7)) + 0.5
    Op("Reduce" + op, x, [-1, 1], weights=[1], keepdims=0).matches_onnxruntime()


def test_log_sum_exp_of_extremes():
    x = np.array([[-INF, -INF], [INF, 0], [1000, 1000]], np.float32)
    Op("ReduceLogSumExp", x, [1], weights=[1], keepdims=0).gives(f32(-INF, INF, 1000 + np.log(2)))


@pytest.mark.parametrize("axes", [[0], [1], [0, 1]])
def test_long_float64_sums_keep_their_digits(axes):
    x = np.full((1500, 1100), 0.1)
    want = np.ones_like(x).sum(tuple(axes)) * 0.1
    Op("ReduceSum", x, axes, weights=[1], keepdims=0).gives(want, tolerance=7e-15)


def test_shrink_keeps_every_digit_of_an_int64():
    x = np.array([2**63 - 293, -(2**62) - 1, 0, 7])
    Op("Shrink", x, bias=2.0).gives(np.array([2**63 - 295, -(2**62) + 1, 0, 5]), tolerance=0)


def test_half_sums_accumulate_in_float32():
    Op("ReduceMean", np.full(5000, 100, np.float16), keepdims=0).gives(np.float16(100))


@pytest.mark.parametrize(("last", "want"), [(0, [1, 0]), (1, [3, 2])])
def test_arg_max_prefers_nan(last, want):
    x = np.array([[5, NAN, 9, NAN], [7, 1, 7, -INF]], np.float32)
    Op("ArgMax", x, axis=1, keepdims=0, select_last_index=last).gives(want)


@pytest.mark.parametrize("op", ["Hardmax", "LogSoftmax", "Softmax"])
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_rows_depend_on_the_opset(op, opset):
    Op(op, random(2, 3, 5), opset=opset, axis=1).matches_onnxruntime()


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_breaks_ties_by_position(largest):
    x = integers(0, 4, 3, 19, 2, dtype=np.int32)
    Op("TopK", x, [7], outputs=2, weights=[1], axis=1, largest=largest).matches_onnxruntime()


@pytest.mark.parametrize("k", [0, 1, 2, 33, 1000, 1001])
def test_top_k_of_long_rows_is_stable_and_counts_nan_as_greatest(k):
    x = np.round(8 * random(4, 1001))
    x[1].sort()
    x[2, ::97] = np.nan
    order = np.argsort(-np.nan_to_num(x, nan=np.inf), kind="stable")[:, :k]
    Op("TopK", x, [k], outputs=2).gives(np.take_along_axis(x, order, 1), order)
    order = np.argsort(x, kind="stable")[:, :k]
    smallest = Op("TopK", x, [k], outputs=2, weights=[1], largest=0)
    smallest.gives(np.take_along_axis(x, order, 1), order)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i4", "u4", "i8", "u8"])
def test_top_k_orders_the_extremes_of_each_type(dtype):
    if dtype[0] == "f":
        x = np.array([0.0, -np.inf, -0.0, 1, np.inf, -2, 0.0] * 5, dtype)
    else:
        x = np.array([0, np.iinfo(dtype).max, 1, np.iinfo(dtype).min, 0, 2, 1] * 5, dtype)
    order = np.argsort(x, kind="stable")[:18]
    Op("TopK", x, [18], outputs=2, largest=0).gives(x[order], order)


def test_cumulative_sum_backwards_and_exclusive():
    Op("CumSum", random(3, 9, 2), -2, weights=[1], exclusive=1, reverse=1).matches_onnxruntime()


def test_integer_gemm_truncates_once():
    a, b, c = integers(-9, 9, 4, 3), integers(-9, 9, 5, 4), integers(-9, 9, 5)
    want = (0.5 * a.T @ b.T + 1.5 * c).astype(np.int64)
    Op("Gemm", a, b, c, transA=1, transB=1, alpha=0.5, beta=1.5).gives(want)


def test_determinants_pivot():
    x = random(2, 3, 7, 7)
    x[0, 0, 0, 0] = 0
    x[1, 1, :, 2] = 0
    Op("Det", x).gives(np.linalg.det(x))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bsnh,btnh->bnts", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("...ij, ...jk", [(3, 1, 2, 4), (5, 4, 3)]),
        ("i...i->...i", [(3, 2, 3)]),
        ("iij,jkk,l->", [(2, 2, 3), (3, 4, 4), (5,)]),
        ("aB,C", [(2, 3), (4,)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        (",i->i", [(), (3,)]),
        ("ab,bc,cd,de->ea", [(9, 2), (2, 9), (9, 2), (2, 9)]),
        ("ia,ib,ic->cab", [(3, 2), (3, 4), (3, 5)]),
        ("ab,bc,cd,de,ef,fg,gh,hi,ij,jk,kl,lm->ma", [(2, 2)] * 12),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [random(*shape, seed=i) for i, shape in enumerate(shapes)]
    Op("Einsum", *operands, equation=equation).gives(np.einsum(equation, *operands))


def test_einsum_of_small_integers_wraps():
    a = integers(-128, 128, 5, 9, dtype=np.int8)
    Op("Einsum", a, a, equation="ij,kj").gives(np.einsum("ij,kj", a, a))


def test_dropout_draws_a_new_mask_for_each_run():
    op = Op("Dropout", np.ones(4000, np.float32), np.float32(0.75), True, outputs=2)
    (y, mask), (_, other) = op.run(), op.run()
    np.testing.assert_array_equal(y, mask * 4)
    assert 0.2 < mask.mean() < 0.3 and (mask != other).any()


X = random(2, 3)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Op("ArgMax", random(2, 0), axis=1), "axis 1 is empty"),
        (Op("BitCast", X, opset=26, to=TensorProto.INT64), "one width"),
        (Op("BitShift", np.uint8(1), np.uint8(1), direction="UP"), "LEFT or RIGHT"),
        (Op("Cast", X, to=99), "not a supported element type"),
        (cast(np.array(["one"], object), np.float32), "cannot read 'one'"),
        (Op("Clip", X, X), "min"),
        (Op("Det", X), "square"),
        (Op("Dropout", X, np.float32(1), True), "ratio"),
        (Op("Einsum", X, equation="ij,jk"), "has 2 operands"),
        (Op("Einsum", X, equation="ijk"), "does not fit"),
        (Op("Einsum", X, equation="i.j"), "only letters"),
        (Op("Einsum", X, equation="ii"), "not square"),
        (Op("Einsum", X, equation="ij->ii"), "repeats"),
        (Op("Einsum", X, equation="ij->k"), "in no operand"),
        (Op("Einsum", X, X, equation="ij,jk"), "index 'j'"),
        (Op("Gelu", X, approximate="fast"), "none or tanh"),
        (Op("Gemm", X, X), "cannot multiply"),
        (Op("ReduceSum", X, [2]), "outside rank 2"),
        (Op("Softmax", X, axis=-3), "outside rank 2"),
        (Op("TopK", X, [4], outputs=2), "K is"),
    ],
)
def test_bad_nodes_are_explained(op, message):
    op.fails(message)


def test_a_float_remainder_is_exact():
    a, b = random(4099) * 2 ** np.linspace(-30, 40, 4099, dtype=np.float32), random(4099, seed=1)
    a[:64:8], b[:64:8] = (
        [-0.0, 1, np.inf, np.nan, 5, -6, 1e-45, 3],
        [1, 0, 1, 1, np.inf, 3, 1, 1e-45],
    )
    with np.errstate(invalid="ignore"):
        want = np.fmod(a, b)
    (got,) = Op("Mod", a, b, fmod=1).run(compile_mode="strict")
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
