"""Single nodes whose attributes and inputs leave room for two engines to differ."""

import itertools

import ml_dtypes
import numpy as np

from helpers import random
from single_op import Op, floats, integers, ints

IMAGE = random(1, 2, 5, 7)
BYTES = integers(0, 256, 1, 2, 5, 7, dtype=np.uint8)


def combinations(**choices):
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def resizes():
    def resize(x, scales=None, sizes=None, roi=None, **attributes):
        given = [i + 1 for i, value in enumerate([roi, scales, sizes]) if value is not None]
        return Op("Resize", x, roi, scales, sizes, opset=19, weights=given, fixed=[0], **attributes)

    targets = [
        *({"scales": floats(1, 1, *s)} for s in [(2, 3), (0.5, 0.25), (0.6, 1.7), (0.2, 1.1)]),
        *({"sizes": ints(1, 2, *sizes)} for sizes in [(10, 21), (3, 1), (15, 6)]),
    ]
    methods = [
        *combinations(nearest_mode=["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        *combinations(mode=["linear", "cubic"], antialias=[0, 1]),
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    ]
    transformations = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
    for name in [*transformations, "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"]:
        roi = floats(0, 0, 0.1, -0.2, 1, 1, 0.8, 1.1) if "crop" in name else None
        for target, method in itertools.product(targets, methods):
            yield resize(IMAGE, roi=roi, coordinate_transformation_mode=name, **target, **method)
    for mode in ("nearest", "linear"):
        for x in (BYTES, BYTES.astype(np.int32)):
            yield resize(x, floats(1, 1, 2, 3), mode=mode)
        for policy in ("not_larger", "not_smaller"):
            keep = {"keep_aspect_ratio_policy": policy, "axes": [2, 3]}
            yield resize(IMAGE, sizes=ints(8, 9), mode=mode, **keep)
        for scales in [(2, 3), (1.5, 1.1), (0.6, 0.5)]:
            yield Op("Resize", IMAGE, floats(1, 1, *scales), opset=10, weights=[1], mode=mode)
        yield Op("Upsample", IMAGE, floats(1, 1, 1.5, 2), opset=9, weights=[1], mode=mode)


def windows():
    paddings = [{}, {"pads": [1, 0, 1, 2]}, *combinations(auto_pad=["SAME_UPPER", "SAME_LOWER"])]
    paddings.append({"auto_pad": "VALID"})
    shapes = combinations(strides=[[1, 1], [2, 4]], dilations=[[1, 1], [2, 2]])
    for padding, shape in itertools.product(paddings, shapes):
        for ceil_mode in (0, 1):
            window = {"kernel_shape": [2, 3], "ceil_mode": ceil_mode, **padding, **shape}
            yield Op("MaxPool", IMAGE, **window)
            yield Op("MaxPool", IMAGE.round(), outputs=2, storage_order=1, **window)
            yield Op("LpPool", IMAGE, p=3, **window)
            yield Op("AveragePool", IMAGE, **window)
            yield Op("AveragePool", IMAGE, count_include_pad=1, **window)
            if shape["dilations"] == [1, 1]:
                del window["dilations"]
                yield Op("AveragePool", IMAGE, opset=11, count_include_pad=1, **window)
        yield Op("Conv", IMAGE, random(3, 2, 2, 3), **padding, **shape)
        yield Op("ConvTranspose", IMAGE, random(2, 3, 2, 3), **padding, **shape)
        yield Op(
            "ConvTranspose", IMAGE, random(2, 3, 2, 3), output_shape=[6, 8], **padding, **shape
        )
    for sparse in combinations(auto_pad=["SAME_UPPER", "SAME_LOWER"], strides=[[2, 2], [4, 4]]):
        yield Op("Conv", random(1, 2, 8, 8), random(3, 2, 1, 1), weights=[1], **sparse)
        yield Op("MaxPool", random(1, 2, 8, 8), kernel_shape=[1, 1], **sparse)
    for op in ("AveragePool", "MaxPool"):
        yield Op(op, random(1, 4, 2, 8), opset=11, kernel_shape=[3, 2], strides=[3, 2])
    unpooled = (random(1, 1, 2, 2), ints(5, 7, 13, 15).reshape(1, 1, 2, 2))
    yield Op("MaxUnpool", *unpooled, kernel_shape=[2, 2], strides=[2, 2])
    yield Op(
        "MaxUnpool", *unpooled, ints(1, 1, 5, 5), weights=[2], kernel_shape=[2, 2], strides=[2, 2]
    )


def samplers():
    grid = (random(1, 4, 6, 2) * 6).round() / 4
    for options in combinations(
        mode=["nearest", "linear", "cubic"],
        padding_mode=["zeros", "border", "reflection"],
        align_corners=[0, 1],
    ):
        yield Op("GridSample", IMAGE, grid, **options)
    regions = floats(0, 0, 6, 4, 1.5, 2, 1.7, 9, -2, -2, 3, 3).reshape(3, 4)
    for options in combinations(
        mode=["avg", "max"], coordinate_transformation_mode=["half_pixel", "output_half_pixel"]
    ):
        sizes = {"output_height": 2, "output_width": 3, "sampling_ratio": 2}
        yield Op("RoiAlign", IMAGE, regions, ints(0, 0, 0), opset=16, **sizes, **options)
    for aligned, size in itertools.product((0, 1), (1, 3)):
        yield Op(
            "AffineGrid", random(2, 2, 3), ints(2, 1, size, 4), weights=[1], align_corners=aligned
        )
    for mode in ("constant", "reflect", "edge", "wrap"):
        for pads in [(1, 2, 3, 0), (-1, 2, 2, -3), (0, 9, 6, 0), (0, 3, 0, -5)]:
            yield Op("Pad", IMAGE[0, 0], ints(*pads), weights=[1], mode=mode)


def attentions():
    q, k, past = random(2, 4, 3, 8), random(2, 2, 5, 8), random(2, 2, 2, 8)
    flags = np.tile(np.arange(5) >= 2, (3, 1))
    for options in combinations(is_causal=[0, 1], softcap=[0.0, 2.0]):
        yield Op("Attention", q, k, k, opset=23, **options)
        yield Op("Attention", q, k, k, None, past, past, opset=23, outputs=3, **options)
        yield Op("Attention", q, k, k, None, None, None, ints(4, 2), opset=24, **options)
        yield Op("Attention", q, k, k, flags, opset=23, **options)
        for mask in (~flags, *(np.where(flags, 0, low) for low in floats(-np.inf, -3.4028235e38))):
            yield Op("Attention", q, k, k, mask, opset=23, **options)
        for mode in range(4):
            scores = {"outputs": 4, "qk_matmul_output_mode": mode}
            yield Op("Attention", q, k, k, random(3, 7), past, past, opset=23, **scores, **options)


def recurrences():
    x, lengths = random(4, 3, 2), np.array([4, 0, 2], np.int32)
    for op, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        weights = (random(2, 5 * gates, 2), random(2, 5 * gates, 5), random(2, 10 * gates))
        common = {"hidden_size": 5, "direction": "bidirectional", "outputs": 2 + (op == "LSTM")}
        count = 2 * {"RNN": 1, "GRU": 2, "LSTM": 3}[op]
        variants = [{}, {"clip": 0.5}]
        for name in ("HardSigmoid", "LeakyRelu", "ThresholdedRelu", "Elu", "Softsign", "Affine"):
            variants.append({"activations": [name] * count})
        variants += {"RNN": [], "GRU": [{"linear_before_reset": 1}], "LSTM": [{"input_forget": 1}]}[
            op
        ]
        for variant in variants:
            yield Op(op, x, *weights, **common, **variant)
        yield Op(op, x, *weights, lengths, **common)
        yield Op(op, x, *weights, lengths, random(2, 3, 5), **common)


def quantizers():
    for x in (IMAGE, 0 * IMAGE, abs(IMAGE)):
        yield Op("DynamicQuantizeLinear", x, outputs=3)
    halves = np.arange(-600, 600, dtype=np.float32) / 2
    for dtype in (np.uint8, np.int8, np.int16, ml_dtypes.float8_e4m3fn):
        for x in (halves, halves * 1e3, halves.astype(np.float16)):
            yield Op("QuantizeLinear", x, x.dtype.type(0.7), np.zeros((), dtype), weights=[1, 2])
    a, b = BYTES[0, 0], integers(-64, 64, 7, 3, dtype=np.int8)
    yield Op("MatMulInteger", a, b, np.uint8(3), np.int8([1, 2, 3]))
    scale, zero = np.float32(0.01), np.uint8(128)
    yield Op("QLinearMatMul", a, scale, zero, b, scale, np.int8(0), scale, zero)


def arithmetic():
    for x in (ints(-7, 2, 1, 0), np.int32([30, -11, 4, 9])):
        for op in ("Sum", "Mean", "Prod", "L1", "L2", "SumSquare", "Max", "Min", "LogSumExp"):
            yield Op(f"Reduce{op}", x)
        yield Op("CumSum", x, np.int64(0), weights=[1])
        for exponent in (x.dtype.type(2), x.dtype.type(5), x.dtype.type(-1), np.float32(0.5)):
            yield Op("Pow", abs(x // 2) + 1, exponent, weights=[1])
        for fmod in (0, 1):
            yield Op("Mod", x, x.dtype.type(-3), fmod=fmod)
        yield Op("Div", x, x.dtype.type(-3))
    for op in ("Sum", "Mean", "Prod", "L2", "Max", "Min", "LogSum", "LogSumExp", "SumSquare"):
        if op != "Mean":  # The mean of nothing is a documented limit.
            yield Op(f"Reduce{op}", random(0, 3), ints(0), weights=[1])
        yield Op(f"Reduce{op}", abs(IMAGE), noop_with_empty_axes=1)
    for direction in ("LEFT", "RIGHT"):
        yield Op("BitShift", np.uint32([5, 2**31, 9]), np.uint32([1, 32, 33]), direction=direction)
    for to in (2, 3, 4, 5, 6, 7, 9, 10, 12, 13, 17):
        yield Op("Cast", floats(-1.5, 0.5, 255.9, 300, -200, 7e4), to=to)
    yield Op("Clip", IMAGE, np.float32(1), np.float32(-1))
    yield Op("Shrink", integers(-9, 9, 20, dtype=np.int32), lambd=1.5, bias=1.5)
    yield Op("OneHot", floats(-1, 2.7, 9, -9), np.float32(4), floats(0, 1), weights=[1])
    yield Op("OneHot", ints(-1, 2, 9), np.int64(4), floats(0, 1), opset=9, weights=[1])
    yield Op("Range", *floats(0, 300, 0.1), weights=[0, 1, 2])
    for options in combinations(largest=[0, 1], sorted=[0, 1]):
        yield Op("TopK", (random(3, 40) * 2).round(), ints(9), weights=[1], outputs=2, **options)
    for op in ("Softmax", "LogSoftmax", "Hardmax"):
        yield Op(op, IMAGE.round(), opset=11)
    yield Op("Concat", random(0, 0), random(2, 16), axis=0)
    yield Op("Gemm", random(2, 3), random(3, 4), floats(np.nan), beta=0.0)
    yield Op("ReverseSequence", random(4, 3), ints(0, 4, 2))
    yield Op("Slice", IMAGE, ints(-1), ints(2**63 - 1), ints(3), ints(-1), weights=[1, 2, 3, 4])
    yield Op("Slice", IMAGE, ints(-20), ints(-30), ints(3), ints(-1), weights=[1, 2, 3, 4])
    for mode in ("linear", "circular"):
        yield Op("TensorScatter", IMAGE, IMAGE[:, :, :2] + 1, ints(3), opset=24, mode=mode)


def normalizations():
    for x in (IMAGE, 0 * IMAGE, IMAGE * 1e-6):
        yield Op("MeanVarianceNormalization", x)
        yield Op("LpNormalization", x, p=1)
        yield Op("LayerNormalization", x, random(7), outputs=3)
        yield Op("InstanceNormalization", x, random(2), random(2))
        for norm in ("MAX", "L1", "L2"):
            yield Op("Normalizer", x[0, 0], domain="ai.onnx.ml", opset=1, norm=norm)
            yield Op("Normalizer", -abs(x[0, 0]), domain="ai.onnx.ml", opset=1, norm=norm)
    for size in (3, 4):
        yield Op("LRN", random(1, 6, 2, 2), size=size, alpha=0.5)
    statistics = [abs(random(2, seed=seed)) for seed in range(4)]
    yield Op("BatchNormalization", IMAGE, *statistics, training_mode=1, outputs=3)
    for op in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        yield Op(op, np.int64(9), periodic=0)
    for options in combinations(inverse=[0, 1], onesided=[0, 1]):
        yield Op("DFT", random(2, 6, 1 + options["inverse"]), np.int64(10), weights=[1], **options)
    yield Op("STFT", random(1, 32, 1), np.int64(4), random(8), weights=[1])
    yield Op("MelWeightMatrix", *ints(8, 16, 8192), *floats(0, 4096))
    for reduction in ("none", "mean"):
        for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
            yield Op(op, random(3, 4), ints(1, 3, 0), reduction=reduction, ignore_index=1)


FAMILIES = [
    resizes,
    windows,
    samplers,
    attentions,
    recurrences,
    quantizers,
    arithmetic,
    normalizations,
]
