"""ONNX Runtime's products of bytes: QGemm, the MatMul family and DynamicQuantizeLSTM."""

import numpy as np
import pytest

import clusterjit
from helpers import random
from variants import MicrosoftOp, Variant, sweep

PAIRS = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]
ONE, ZERO = np.float32(1), np.uint8(0)
A, B = np.ones((3, 4), np.uint8), np.ones((4, 5), np.uint8)


@sweep(10)
def test_qgemm(v):
    left, right = v.pick(*PAIRS)
    m, k, n = v.pick(1, 6), v.pick(3, 32, 45), v.pick(1, 9, 20)
    flips = {"transA": v.pick(0, 1), "transB": v.pick(0, 1)}
    columns = v.pick((), (1,), (n,))
    a = v.bytes(left, *(m, k)[:: 1 - 2 * flips["transA"]]), v.scales(), v.bytes(left)
    b = v.small_bytes(right, *(k, n)[:: 1 - 2 * flips["transB"]])
    b = b, v.scales(*columns), v.small_bytes(right, *columns)
    bias = v.rng.integers(-9000, 9000, v.pick((), (n,), (1, n), (m, 1), (m, n)))
    result = v.pick((), (v.scales() * 30, v.bytes(left)))
    inputs = [*a, *b, v.maybe(np.asarray(bias, np.int32)), *result]
    v.op("QGemm", *inputs, alpha=v.pick(1.0, 0.3), **flips).matches_onnxruntime()


def right_operand(v, dtype, k):
    """The bytes, their scale and zero point, and a bias."""
    batch, n = v.pick((), (), (2,)), v.pick(1, 9, 20)
    columns = v.pick((), (1,), (*batch, 1, n) if batch else (n,))
    zero = v.maybe(v.small_bytes(dtype, *columns))
    return v.small_bytes(dtype, *batch, k, n), v.scales(*columns), zero, v.maybe(v.normal(n))


@sweep(8)
def test_matmul_integer_to_float(v):
    (left, right), k = v.pick(*PAIRS), v.pick(3, 32, 45)
    a = v.bytes(left, *v.pick((5,), (2, 5)), k)
    b, b_scale, b_zero, bias = right_operand(v, right, k)
    # The optimiser may give the scales in either order.
    scales = (v.scales(*v.pick((), (1,))), b_scale)[:: v.pick(1, -1)]
    if scales[0].shape == (2, 1, 1):
        bias = None  # ONNX Runtime takes that for a scale of rows, and applies it to the bias too.
    inputs = [a, b, *scales, v.maybe(v.bytes(left)), b_zero, bias]
    v.op("MatMulIntegerToFloat", *inputs).matches_onnxruntime()


@sweep(6)
def test_dynamic_quantize_matmul(v):
    k = v.pick(3, 32, 45)
    a = v.normal(*v.pick((), (5,), (2, 5)), k) + v.pick(0, 5, -5)
    b = right_operand(v, v.pick(np.uint8, np.int8), k)
    v.op("DynamicQuantizeMatMul", a, *b).matches_onnxruntime()


def test_dynamic_quantize_matmul_of_zeros():
    a = np.zeros((3, 4), np.float32)
    MicrosoftOp("DynamicQuantizeMatMul", a, B, ONE, None, random(5)).matches_onnxruntime()


@pytest.mark.parametrize("weights", [(), (1, 3, 5)])
def test_sums_of_full_range_bytes_are_exact(weights):
    """With a scale for each row, the bias is still added last."""
    v = Variant(0)
    a, b = np.maximum(v.bytes(np.uint8, 6, 64), 200), v.bytes(np.int8, 64, 20)
    rows, columns, zeros, bias = v.scales(6, 1), v.scales(20), v.bytes(np.int8, 20), v.normal(20)
    sums = (a.astype(np.int64) - 3) @ (b.astype(np.int64) - zeros)
    inputs = [a, b, rows, columns, np.uint8(3), zeros, bias]
    want = sums.astype(np.float32) * (rows * columns) + bias
    MicrosoftOp("MatMulIntegerToFloat", *inputs, weights=weights).gives(want, tolerance=2e-7)
    inputs = [a, ONE, np.uint8(3), b.T.copy(), np.ones(20, np.float32), zeros]
    op = MicrosoftOp("QGemm", *inputs, transB=1, weights=[3, 5] if weights else [])
    op.gives(sums.astype(np.float32), tolerance=0)


def test_qgemm_with_nothing_to_sum_gives_its_bias():
    inputs = [A[:, :0], np.float32(0.5), ZERO, B[:0], ONE, ZERO, np.arange(5, dtype=np.int32)]
    MicrosoftOp("QGemm", *inputs).gives(np.tile(np.arange(5, dtype=np.float32) / 2, (3, 1)))


def test_matmul_integer16():
    v = Variant(0)
    a, b = v.bytes(np.int16, 2, 5, 18) // 4, v.bytes(np.int16, 18, 9) // 4
    MicrosoftOp("MatMulInteger16", a, b).matches_onnxruntime()


def lstm(v, lengths=None, **changes):
    steps, batch, width, hidden = v.pick(1, 4), v.pick(1, 3), v.pick(5, 16), v.pick(3, 8)
    if lengths is not None:
        steps, batch = max(lengths), len(lengths)
    direction = changes.pop("direction", v.pick("forward", "reverse", "bidirectional"))
    ways, dtype = 1 + (direction == "bidirectional"), v.pick(np.uint8, np.int8)
    columns = (ways, *v.pick((), (4 * hidden,)))
    zero = np.full(columns, 64 * (dtype == np.uint8), dtype)
    inputs = {
        "x": v.normal(steps, batch, width),
        "w": v.small_bytes(dtype, ways, width, 4 * hidden),
        "r": v.small_bytes(dtype, ways, hidden, 4 * hidden),
        "b": v.maybe(v.normal(ways, 8 * hidden)),
        "lengths": v.maybe(np.full(batch, steps, np.int32)) if lengths is None else lengths,
        "h": v.maybe(v.normal(ways, batch, hidden)),
        "c": v.maybe(v.normal(ways, batch, hidden)),
        "p": v.maybe(v.normal(ways, 3 * hidden)),
        "w_scale": v.scales(*columns) / 4,
        "w_zero": zero,
        "r_scale": v.scales(*columns) / 4,
        "r_zero": zero,
    }
    inputs |= {name: changes.pop(name) for name in inputs.keys() & changes.keys()}
    attributes = v.pick(
        {},
        {"clip": 0.8},
        {"input_forget": 1},
        {
            "activations": ["HardSigmoid", "Softsign", "Tanh"] * ways,
            "activation_alpha": [0.3] * ways,
            "activation_beta": [0.4] * ways,
        },
    )
    attributes |= {"hidden_size": hidden, "direction": direction} | changes
    return v.op("DynamicQuantizeLSTM", *inputs.values(), outputs=3, **attributes)


def passes_a_tie(op):
    """Whether a hidden state lies so near the middle of two steps that rounding decides its byte."""
    states = op.run_onnxruntime()[0]
    low, high = (f(states, axis=(2, 3), keepdims=True, initial=0) for f in (np.min, np.max))
    return np.any(np.abs(states / (high - low) * 255 % 1 - 0.5) < 3e-4)


@sweep(6)
def test_dynamic_quantize_lstm(v):
    while passes_a_tie(op := lstm(v)):
        pass
    op.matches_onnxruntime()


def test_dynamic_quantize_lstm_on_sequences_of_different_lengths():
    """Which rows share the range of the hidden state is open, and ONNX Runtime's choice varies."""
    op = lstm(Variant(0), np.array([4, 2, 3], np.int32), direction="bidirectional")
    op.matches_onnxruntime(tolerance=0.01)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": 0}, "W must have shape"),
        ({"direction": "up"}, "direction must be"),
        ({"w": random(1, 5, 12)}, "W must be int8 or uint8"),
        ({"r_scale": random(7, 7)}, "R_scale must have shape"),
        ({"w_scale": ONE}, "W_scale must have shape"),
        ({"x": random(4, 5)}, "X must have rank 3"),
    ],
)
def test_dynamic_quantize_lstm_errors(changes, message):
    lstm(Variant(0), **changes).fails(message)


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("QGemm", [A[None], ONE, ZERO, B, ONE, ZERO], "A must have rank 2"),
        ("QGemm", [A, ONE, ZERO, A, ONE, ZERO], "the summed extents differ"),
        ("QGemm", [A, random(3), ZERO, B, ONE, ZERO], "'a_scale' must have one element"),
        ("QGemm", [A, ONE, np.int8(0), B, ONE, ZERO], "a_zero_point must be uint8"),
        ("QGemm", [A, ONE, ZERO, B, random(4), ZERO], "cannot broadcast"),
        ("QGemm", [A, ONE, ZERO, B, random(3, 1), ZERO], "must be scalars or vectors"),
        ("QGemm", [A, ONE, ZERO, B, ONE, ZERO, random(5)], "C must be int32"),
        ("QGemm", [A, ONE, ZERO, B, ONE, ZERO, None, None, ZERO], "y_zero_point needs y_scale"),
        ("MatMulIntegerToFloat", [random(3, 4), B, ONE, ONE], "A must be int8 or uint8"),
        ("MatMulIntegerToFloat", [A, B, ONE, ONE, None, None, random(4)], "cannot broadcast"),
        ("DynamicQuantizeMatMul", [A, B, ONE], "A must be float32"),
        ("DynamicQuantizeMatMul", [random(3, 4), B, ONE, np.int8(0)], "zero point of B must be"),
        ("MatMulInteger16", [A, B], "A must be int16"),
    ],
)
def test_errors(op, inputs, message):
    MicrosoftOp(op, *inputs).fails(message)


@pytest.mark.parametrize(
    ("op", "flops"),
    [
        (MicrosoftOp("QGemm", A.T, ONE, ZERO, B, ONE, ZERO, transA=1, fixed=[0, 3]), 15 * 9),
        (MicrosoftOp("MatMulIntegerToFloat", A, B, ONE, ONE, fixed=[0, 1]), 15 * 8),
        (MicrosoftOp("DynamicQuantizeMatMul", random(3, 4), B, ONE, fixed=[0, 1]), 15 * 8),
    ],
    ids=repr,
)
def test_flops(op, flops):
    assert clusterjit.analyze(op.model, kernels=False).flops.value == flops
