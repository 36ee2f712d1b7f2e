"""ONNX Runtime's QLinear family, and its QuantizeLinear and DequantizeLinear."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import clusterjit
from helpers import assert_ran_compiled, random
from single_op import MODES
from variants import MicrosoftOp, sweep

ONE, ZERO = np.float32(1), np.uint8(0)
UNIT = (ONE, ZERO)
IMAGE = np.ones((1, 2, 4, 4), np.uint8)


def assert_within_a_step(op, most_differing=0.02):
    """ONNX Runtime rearranges the arithmetic, so values that are nearly ties may round otherwise."""
    (want,) = op.run_onnxruntime()
    for options in MODES:
        session = clusterjit.InferenceSession(op.model, cache_dir="", **options)
        (got,) = session.run(None, op.feeds)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        steps = np.abs(got.astype(int) - want)
        assert steps.max() <= 1 and steps.mean() <= most_differing
        if "compile_mode" in options:
            assert_ran_compiled(session)


def quantization(v, dtype, *, optional=False, factor=1):
    """With `optional`, the forms that ONNX Runtime takes for only some of these ops."""
    shape = v.pick((), (1,)) if optional else ()
    zero = v.bytes(dtype, *shape)
    return v.scales(*shape) * np.float32(factor), v.maybe(zero) if optional else zero


def tensor(v, dtype, *shape, optional=False):
    return v.bytes(dtype, *shape), *quantization(v, dtype, optional=optional)


@sweep(8)
def test_add_and_mul(v):
    dtype = v.pick(np.uint8, np.int8)
    shapes = [(3, 5, 21), v.pick((3, 5, 21), (21,), (5, 1), ())][:: v.pick(1, -1)]
    a, b = (tensor(v, dtype, *shape) for shape in shapes)
    result = quantization(v, dtype, factor=3)
    assert_within_a_step(v.op(v.pick("QLinearAdd", "QLinearMul"), *a, *b, *result))


def test_an_omitted_zero_point_is_0():
    a, b = np.array([-100, 3, 100], np.int8), np.int8(20)
    op = MicrosoftOp("QLinearAdd", a, ONE, None, b, np.float32(2), None, ONE)
    op.gives(np.array([-60, 43, 127], np.int8))


@sweep(6)
def test_activations(v):
    dtype = v.pick(np.uint8, np.int8)
    op, attributes, factor = v.pick(
        ("QLinearSigmoid", {}, 0.2), ("QLinearLeakyRelu", v.pick({}, {"alpha": 0.3}), 1)
    )
    x = np.arange(256).astype(dtype), *quantization(v, dtype, optional=True)
    result = quantization(v, dtype, optional=True, factor=factor)
    assert_within_a_step(v.op(op, *x, *result, **attributes))


def with_opset(op, opset):
    op.model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    return op


@sweep(8)
def test_softmax(v):
    dtype = v.pick(np.uint8, np.int8)
    result = np.float32(1 / 256), dtype(np.iinfo(dtype).min)
    axis = v.pick({}, {"axis": 0}, {"axis": 1}, {"axis": -2}, {"axis": 2})
    op = v.op("QLinearSoftmax", *tensor(v, dtype, 4, 5, 9, optional=True), *result, **axis)
    assert_within_a_step(with_opset(op, v.pick(11, 13)))


def test_softmax_saturates_and_divides_by_its_scale():
    """ONNX Runtime multiplies by the scale's reciprocal, rounded down to a whole number."""
    x = np.array([[127, -128], [0, 0]], np.int8), ONE, np.int8(0)
    for scale, zero, want in [(1 / 256, -128, [[127, -128], [0, 0]]), (0.35, 0, [[3, 0], [1, 1]])]:
        op = MicrosoftOp("QLinearSoftmax", *x, np.float32(scale), np.int8(zero))
        with_opset(op, 13).gives(np.array(want, np.int8))


@sweep(4)
def test_where(v):
    dtype = v.pick(np.uint8, np.int8)
    condition = v.normal(*v.pick((5, 21), (5, 1), (21,))) > 0
    x, y = tensor(v, dtype, 5, 21), tensor(v, dtype, *v.pick((5, 21), (21,), ()))
    result = v.pick(x[1:], quantization(v, dtype))
    assert_within_a_step(v.op("QLinearWhere", condition, *x, *y, *result))


@sweep(4)
def test_concat(v):
    dtype, axis = v.pick(np.uint8, np.int8), v.pick(0, 1, -1)
    parts = []
    for _ in range(v.pick(1, 2, 3)):
        shape = [3, 4, 9]
        shape[axis] = v.pick(1, 2, 7)
        parts += tensor(v, dtype, *shape)
    result = v.pick(parts[1:3], quantization(v, dtype))
    assert_within_a_step(v.op("QLinearConcat", *result, *parts, axis=axis))


def image_shape(v, channels, channels_last):
    spatial = v.pick((19,), (9, 8), (9, 8), (5, 6, 7))
    return (2, *spatial, channels) if channels_last else (2, channels, *spatial)


def window(v, rank):
    size = [v.pick(2, 3) for _ in range(rank)]
    pads = {"pads": [v.pick(0, 1) for _ in range(2 * rank)]}
    padding = v.pick(pads, pads, {"auto_pad": v.pick("VALID", "SAME_UPPER", "SAME_LOWER")})
    return {"kernel_shape": size, "strides": [v.pick(1, 2) for _ in size], **padding}


@sweep(10)
def test_average_pool(v):
    dtype, last = v.pick(np.uint8, np.int8), v.pick(0, 1)
    shape = image_shape(v, 5, last)
    attributes = window(v, len(shape) - 2) | {"count_include_pad": v.pick(0, 1)}
    attributes["ceil_mode"] = v.pick(0, 1) if "pads" in attributes else 0
    inputs = *tensor(v, dtype, *shape), *quantization(v, dtype)
    assert_within_a_step(v.op("QLinearAveragePool", *inputs, channels_last=last, **attributes))


def test_average_pool_counts_the_overhang_with_the_padding():
    x = np.full((1, 1, 5), 90, np.uint8)
    attributes = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    op = MicrosoftOp("QLinearAveragePool", x, *UNIT, *UNIT, **attributes)
    op.gives(np.array([[[90, 90, 45]]], np.uint8))
    op.matches_onnxruntime()


@sweep(4)
def test_global_average_pool(v):
    dtype, last = v.pick(np.uint8, np.int8), v.pick(0, 1)
    inputs = *tensor(v, dtype, *image_shape(v, 33, last)), *quantization(v, dtype)
    assert_within_a_step(v.op("QLinearGlobalAveragePool", *inputs, channels_last=last))


@sweep(3)
def test_max_pool(v):
    x = v.bytes(v.pick(np.uint8, np.int8), *image_shape(v, 5, True))
    v.op("NhwcMaxPool", x, **window(v, x.ndim - 2)).matches_onnxruntime()


@sweep(6)
def test_conv(v):
    left, right = v.pick((np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8))
    last, groups = v.pick(0, 1, 1), v.pick(1, 2, 4)
    shape = image_shape(v, 4, last)
    attributes = window(v, len(shape) - 2) | {"group": groups, "channels_last": last}
    w = v.small_bytes(right, 8, 4 // groups, *attributes["kernel_shape"])
    w = w, v.scales(*v.pick((), (8,))), v.small_bytes(right)
    bias = v.maybe(v.rng.integers(-9000, 9000, 8).astype(np.int32))
    inputs = *tensor(v, left, *shape), *w, *quantization(v, left, factor=20), bias
    assert_within_a_step(v.op("QLinearConv", *inputs, **attributes))


def per_axis(v):
    """Attributes for a tensor of shape [3, 4, 9], and the shape of its scale."""
    return v.pick(({}, ()), ({}, (4,)), ({"axis": 0}, (3,)), ({"axis": -1}, (9,)))


@sweep(6)
def test_quantize(v):
    attributes, shape = per_axis(v)
    zero = v.pick(None, *(v.bytes(t, *shape) for t in (np.uint8, np.int8, np.uint16, np.int16)))
    x = v.normal(3, 4, 9) * v.pick(2, 900)
    v.op("QuantizeLinear", x, v.scales(*shape), zero, **attributes).matches_onnxruntime()


@sweep(6)
def test_dequantize(v):
    attributes, shape = per_axis(v)
    dtype = v.pick(np.uint8, np.int8, np.uint16, np.int16, np.int32)
    zero = None if dtype == np.int32 else v.maybe(v.bytes(dtype, *shape))
    op = v.op("DequantizeLinear", v.bytes(dtype, 3, 4, 9), v.scales(*shape), zero, **attributes)
    op.matches_onnxruntime()


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_four_bits(dtype):
    x, scale, zero, limits = random(3, 9) * 3, np.float32(0.5), dtype(3), ml_dtypes.iinfo(dtype)
    codes = np.clip(np.round(x / scale) + 3, limits.min, limits.max).astype(dtype)
    MicrosoftOp("QuantizeLinear", x, scale, zero).gives(codes)
    MicrosoftOp("DequantizeLinear", codes, scale, zero, weights=[0, 2]).matches_onnxruntime()


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("QLinearSigmoid", [random(3), *UNIT, *UNIT], {}, "X must be int8 or uint8"),
        ("QLinearSigmoid", [IMAGE, random(2), ZERO, *UNIT], {}, "'X_scale' must have one element"),
        ("QLinearSigmoid", [IMAGE, *UNIT, ZERO, ZERO], {}, "Y_scale must be float32"),
        ("QLinearLeakyRelu", [IMAGE, *UNIT, ONE, np.int8(0)], {}, "Y_zero_point must be uint8"),
        ("QLinearAdd", [IMAGE, *UNIT, IMAGE.astype(np.int8), *UNIT, *UNIT], {}, "B must be uint8"),
        ("QLinearMul", [IMAGE, *UNIT, IMAGE[..., :3], *UNIT, *UNIT], {}, "do not broadcast"),
        ("QLinearSoftmax", [IMAGE, *UNIT, *UNIT], {}, "attribute 'opset' is required"),
        ("QLinearWhere", [ZERO, IMAGE, *UNIT, IMAGE, *UNIT, *UNIT], {}, "condition must be bool"),
        ("QLinearConcat", [*UNIT, IMAGE, ONE], {"axis": 0}, "followed by its scale and its zero"),
        ("QLinearConcat", [*UNIT, IMAGE, *UNIT], {"axis": 4}, "axis 4"),
        ("QLinearGlobalAveragePool", [IMAGE[0, 0], *UNIT, *UNIT], {}, "X must have rank 3 or more"),
        ("QLinearAveragePool", [IMAGE, *UNIT, *UNIT], {"kernel_shape": [0, 2]}, "kernel_shape"),
        ("NhwcMaxPool", [IMAGE], {"kernel_shape": [2]}, "kernel_shape must have 2 values"),
        ("QLinearConv", [IMAGE, *UNIT, IMAGE, *UNIT, *UNIT], {"group": 0}, "group is 0"),
        ("QuantizeLinear", [random(2, 3), random(2)], {}, "the scale must have shape"),
    ],
)
def test_errors(op, inputs, attributes, message):
    MicrosoftOp(op, *inputs, **attributes).fails(message)
