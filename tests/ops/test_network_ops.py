"""The layers of neural networks, in variants that ONNX's own cases leave out."""

import numpy as np
import pytest

import clusterjit
from helpers import assert_close, onnxruntime_session, random
from single_op import Op, integers


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 4, 9), (6, 2, 3), {"group": 2, "dilations": [2], "pads": [3, 0]}),
        ((1, 3, 8, 7), (5, 3, 2, 4), {"auto_pad": "SAME_LOWER", "strides": [1, 2]}),
        ((1, 3, 8, 7), (6, 1, 3, 3), {"auto_pad": "SAME_UPPER", "strides": [2, 3], "group": 3}),
        ((1, 2, 5, 4, 6), (3, 2, 2, 3, 1), {"pads": [1, 0, 2, 0, 1, 2], "strides": [2, 1, 2]}),
    ],
)
def test_conv(x, w, attributes):
    Op(
        "Conv", random(*x), random(*w), random(w[0]), weights=[1], **attributes
    ).matches_onnxruntime()


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((1, 6, 11), (6, 5, 16), {"strides": [8], "pads": [4, 4]}),
        ((2, 4, 5), (4, 3, 3), {"strides": [4], "output_padding": [3], "group": 2}),
        ((1, 2, 9), (2, 3, 3), {"strides": [2], "pads": [7, 1]}),
        (
            (1, 2, 4, 5),
            (2, 3, 3, 2),
            {"strides": [1, 3], "dilations": [2, 2], "pads": [1, 0, 0, 2]},
        ),
        ((1, 4, 3, 4), (4, 1, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER", "group": 4}),
        ((1, 2, 3, 4), (2, 2, 4, 3), {"strides": [2, 2], "output_shape": [5, 8]}),
        ((1, 2, 2, 3, 2), (2, 2, 2, 3, 2), {"strides": [2, 1, 3]}),
    ],
)
def test_conv_transpose(x, w, attributes):
    inputs = random(*x), random(*w), random(w[1] * attributes.get("group", 1))
    Op("ConvTranspose", *inputs, weights=[1, 2], **attributes).matches_onnxruntime()


def test_deform_conv():
    inputs = random(2, 4, 6, 5), random(6, 2, 3, 2), 2 * random(2, 24, 3, 4), random(6)
    attributes = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 1, 0]}
    Op("DeformConv", *inputs, random(2, 12, 3, 4), weights=[1], **attributes).matches_onnxruntime()


def test_deform_conv_keeps_small_offsets_far_from_the_origin():
    x, offsets = random(1, 1, 1, 5000), np.zeros((1, 2, 1, 5000), np.float32)
    offsets[:, 1] = fraction = np.float32(0.0003)
    want = x * (1 - fraction) + np.append(x[..., 1:], np.float32(0)) * fraction
    Op("DeformConv", x, np.ones((1, 1, 1, 1), np.float32), offsets).gives(want, tolerance=1e-6)


WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "dilations": [2, 1], "pads": [1, 2, 0, 1]},
    {"kernel_shape": [2, 3], "strides": [1, 2], "auto_pad": "SAME_LOWER"},
]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("MaxPool", {"outputs": 2}),
        ("MaxPool", {"outputs": 2, "storage_order": 1}),
    ],
)
def test_pools(op, attributes, window):
    Op(op, np.round(random(2, 3, 8, 6)), opset=19, **attributes, **window).matches_onnxruntime()


def test_lp_pools():
    Op("LpPool", random(2, 3, 8, 6), opset=18, p=3, **WINDOWS[1]).matches_onnxruntime()
    Op("GlobalLpPool", random(2, 3, 8, 6), opset=18, p=1).matches_onnxruntime()


def test_lrn_with_an_even_size():
    x = random(2, 7, 3)
    sums = np.stack([(x[:, max(c - 1, 0) : c + 3] ** 2).sum(1) for c in range(7)], 1)
    Op("LRN", x, size=4, alpha=2.0, beta=0.5).gives(x / np.sqrt(1 + sums / 2))


def test_batch_normalization_with_wider_statistics():
    x, (scale, bias, mean, variance) = random(2, 3, 5, dtype=np.float16), np.abs(random(4, 3, 1))
    want = ((x - mean) / np.sqrt(variance + 1e-5) * scale + bias).astype(np.float16)
    vectors = [vector[:, 0] for vector in (scale, bias, mean, variance)]
    Op("BatchNormalization", x, *vectors).gives(want, tolerance=1e-3)


def test_layer_normalization_of_halves_has_float32_statistics():
    x = random(3, 4, 5, dtype=np.float16)
    Op("LayerNormalization", x, x[0], x[1], outputs=3, axis=1).matches_onnxruntime(tolerance=1e-3)


def test_statistics_in_float64_do_not_overflow():
    x, scale = np.float32([[3e30, -3e30]]), np.float32([1, 2])
    Op("RMSNormalization", x, scale, opset=23, stash_type=11).gives(np.float32([[1, -2]]))


def test_group_normalization():
    inputs = random(2, 6, 5), random(6), random(6, seed=1)
    Op("GroupNormalization", *inputs, num_groups=2).matches_onnxruntime()


def recurrent(op, steps=5, lengths=None, **attributes):
    rows = 7 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    weights = [random(directions, *shape) / 2 for shape in [(rows, 4), (rows, 7), (2 * rows,)]]
    inputs = [random(steps, 3, 4), *weights, lengths, random(directions, 3, 7)]
    if op == "LSTM":
        inputs += [random(directions, 3, 7, seed=1), random(directions, 21)]
    outputs = 3 if op == "LSTM" else 2
    return Op(op, *inputs, outputs=outputs, weights=[1, 2, 3], hidden_size=7, **attributes)


@pytest.mark.parametrize("op", ["GRU", "LSTM", "RNN"])
@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
def test_sequences_of_several_lengths(op, direction):
    recurrent(op, lengths=np.int32([2, 5, 1]), direction=direction).matches_onnxruntime()


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1, "clip": 0.8}),
        ("LSTM", {"input_forget": 1, "clip": 0.8}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Softsign", "ScaledTanh"],
                "activation_alpha": [0.3, 1.5],
                "activation_beta": [0.4, 0.7],
            },
        ),
        ("RNN", {"activations": ["LeakyRelu"], "activation_alpha": [0.2]}),
    ],
)
def test_recurrent_cells(op, attributes):
    recurrent(op, **attributes).matches_onnxruntime()


def test_attention_with_groups_a_past_and_a_short_mask():
    q, k, v = random(2, 3, 4 * 5), random(2, 3, 2 * 5), random(2, 3, 2 * 6)
    inputs = q, k, v, random(3, 6), random(2, 2, 4, 5), random(2, 2, 4, 6)
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    Op("Attention", *inputs, opset=24, outputs=3, is_causal=1, **heads).matches_reference()


def test_integer_products_do_not_saturate():
    a, b = np.full((3, 67), 255, np.uint8), np.full((67, 5), -128, np.int8)
    a_zero, b_zero = np.uint8([0, 1, 2]), np.int8([127, 0, 1, 2, 3])
    want = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    Op("MatMulInteger", a, b, a_zero, b_zero, weights=[1, 3]).gives(want)


def test_quantized_conv_with_a_scale_for_each_filter():
    x = integers(0, 256, 2, 4, 7, 6, dtype=np.uint8), np.float32(2**-5), np.uint8(120)
    w = (
        integers(-60, 60, 6, 2, 3, 3, dtype=np.int8),
        np.float32(2.0 ** -np.arange(4, 10)),
        np.int8(0),
    )
    y = np.float32(0.25), np.uint8(100), integers(-999, 999, 6, dtype=np.int32)
    Op("QLinearConv", *x, *w, *y, weights=[3], group=2, pads=[1, 1, 1, 1]).matches_onnxruntime()


def test_quantization_with_a_short_last_block():
    scale, zero = np.abs(random(3, 3)) / 50, integers(-9, 9, 3, 3, dtype=np.int8)
    Op("QuantizeLinear", random(3, 10), scale, zero, block_size=4).matches_onnxruntime()
    x = integers(-128, 128, 3, 10, dtype=np.int8)
    Op("DequantizeLinear", x, scale, zero, block_size=4).matches_onnxruntime()


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (
            Op(
                "ConvTranspose",
                random(2, 3, 9),
                random(3, 2, 4),
                weights=[1],
                strides=[2],
                pads=[1, 1],
            ),
            [(3, 3, 20), (2, 3, 2)],
        ),
        (
            Op("AveragePool", random(2, 3, 8, 6), opset=19, **WINDOWS[0]),
            [(3, 2, 9, 13), (2, 5, 4, 4)],
        ),
        (recurrent("LSTM", direction="bidirectional"), [(40, 3, 4), (2, 3, 4)]),
    ],
)
def test_one_executable_serves_other_extents(op, shapes):
    session = clusterjit.InferenceSession(op.model, compile_mode="dynamic")
    for shape in [op.feeds["x0"].shape, *shapes]:
        feeds = {**op.feeds, "x0": random(*shape)}
        assert_close(session.run(None, feeds), onnxruntime_session(op.model).run(None, feeds))
    assert [cluster.compiles for cluster in session.stats().clusters] == [1]


X, W = random(1, 4, 5), random(2, 4, 3)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Op("Attention", X, X, X, opset=23), "q_num_heads is 0"),
        (Op("AveragePool", X, kernel_shape=[2, 2]), "kernel_shape must have 1 values"),
        (Op("BatchNormalization", X, *random(4, 3)), "scale must have shape"),
        (Op("Conv", X, W, strides=[0]), "strides must lie between"),
        (Op("Conv", X, W, pads=[2**62, 0]), "pads must lie between"),
        (Op("Conv", X, W, auto_pad="SAME"), "auto_pad"),
        (Op("Conv", X, W, group=2), "channels"),
        (Op("Conv", X, W, kernel_shape=[2]), "kernel_shape is [2]"),
        (Op("Conv", X, W, dilations=[9]), "does not fit"),
        (Op("Conv", X, W, random(3)), "the bias must have shape"),
        (Op("Conv", X[0], W), "rank 3 or more"),
        (Op("ConvTranspose", X, W), "channels"),
        (Op("GroupNormalization", X, *random(2, 4), num_groups=3), "does not divide"),
        (Op("MaxUnpool", X, integers(90, 99, 1, 4, 5), kernel_shape=[2]), "out of range"),
        (Op("NegativeLogLikelihoodLoss", X, np.full((1, 5), 4)), "out of range"),
        (Op("QuantizeLinear", X, random(3)), "the scale must have shape"),
        (recurrent("GRU", direction="up"), "direction"),
        (recurrent("GRU", activations=["Tanh", "Sine"]), "'Sine' is not an activation"),
        (recurrent("RNN", lengths=np.int32([1, 6, 1])), "out of range"),
    ],
)
def test_bad_nodes_are_explained(op, message):
    op.fails(message)
