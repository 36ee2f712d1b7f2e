"""Opsets 28 and 29 and the 6-bit floats, in variants that ONNX's own cases leave out."""

import functools

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import clusterjit
import newest_onnx
from helpers import assert_close, parse, random
from single_op import Op, floats, integers, ints

pytestmark = pytest.mark.needs("onnx")

New = functools.partial(Op, opset=29)
INF = np.inf
# Elements and bytes in a block.
FORMATS = {
    **{"q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20)},
    **{"q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36)},
    **{"q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176)},
    **{"q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136)},
    **{"tq1_0": (256, 54), "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36)},
}
PACKINGS = [
    {"bits": 1},
    {"bits": 7, "axis": 0},
    {"bits": 8, "output_type": TensorProto.UINT32},
    {"radix": 3, "group_size": 39, "axis": 1},
    {"radix": 255, "group_size": 7, "output_type": TensorProto.UINT32},
    {"radix": 5, "group_size": 3, "axis": -2, "output_type": TensorProto.UINT32},
]


def octets(*shape, below=256):
    return integers(0, below, *shape, dtype=np.uint8)


def dequantize(name):
    """Of 256 random blocks, whose first bytes take every value."""
    elements, size = FORMATS[name]
    blocks = octets(256, size)
    blocks[:, 0] = np.arange(256)
    return New("DequantizePacked", blocks.ravel(), format=f"gguf:{name}", shape=[128, 2 * elements])


def pack(attributes):
    radix = attributes.get("radix") or 2 ** attributes["bits"]
    return New("Pack", octets(5, 41, 19, below=radix), **attributes)


def linear_attention(time):
    query, key, value = (random(2, time, n, seed=i) / 3 for i, n in enumerate([8, 8, 30]))
    gates = -np.abs(random(2, time, 6 * 4)), np.abs(random(2, time, 6)) / 3
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "v_num_heads": 6}
    return New("LinearAttention", query, key, value, random(2, 6, 4, 5), *gates, outputs=3, **heads)


def scatter_mean(dtype):
    limits = np.iinfo(dtype)
    rng = np.random.default_rng(0)
    x, updates = (rng.integers(limits.min, limits.max, (n, 9), dtype) for n in (4, 11))
    return New("ScatterElements", x, integers(-3, 3, 11, 9), updates, reduction="mean")


EXACT = {
    **{name: dequantize(name) for name in FORMATS},
    **{f"pack {attributes}": pack(attributes) for attributes in PACKINGS},
    **{f"mean of {np.dtype(t)}": scatter_mean(t) for t in (np.int8, np.int64, np.uint64)},
    "space to depth": New("SpaceToDepth", random(2, 3, 6, 9), blocksize=3, mode="CRD"),
}
CLOSE = {
    "gemm of a vector": New("Gemm", random(7), random(5, 7), random(5), transA=1, transB=1),
    "gemm of a stack": New("Gemm", random(2, 3, 7, 4), random(7, 5), random(4, 1), transA=1),
    "mean of floats": New(
        "ScatterND", random(4, 9), integers(0, 3, 7, 1), random(7, 9), reduction="mean"
    ),
    "running logarithm": New("LogCumSumExp", 300 * random(3, 37, 9), axis=1),
    "linear attention": linear_attention(7),
    "linear attention of no tokens": linear_attention(0),
    "dilated state": New(
        "CausalConvWithState",
        random(2, 5, 3),
        random(5, 1, 4),
        None,
        random(2, 5, 9),
        outputs=2,
        dilation=3,
    ),
    "geglu": New("GeGLU", random(3, 19), random(3, 19, seed=1), approximate="tanh"),
}


@pytest.fixture(scope="module")
def reference():
    ops = EXACT | CLOSE
    return dict(zip(ops, newest_onnx.reference_outputs(ops.values()), strict=True))


@pytest.mark.parametrize("name", [*EXACT, *CLOSE])
def test_matches_the_reference(name, reference):
    (EXACT | CLOSE)[name].gives(*reference[name], tolerance=0 if name in EXACT else 1e-5)


@pytest.mark.parametrize("attributes", PACKINGS, ids=str)
def test_unpack_undoes_pack(attributes, reference):
    codes = pack(attributes).feeds["x0"]
    (words,) = reference[f"pack {attributes}"]
    count = np.int64(codes.shape[attributes.get("axis", -1)])
    attributes = {name: value for name, value in attributes.items() if name != "output_type"}
    New("Unpack", words, count, **attributes).gives(codes)


@pytest.mark.parametrize(("rows", "groups"), [(19, 4), (1, 8), (40, 33)])
@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_products(rows, groups, transposed):
    x, weights, bias = random(rows, 9), random(groups, 9, 17), random(groups, 17)
    chosen = integers(0, groups, rows, 2)
    want = np.einsum("mk,mskn->msn", x, weights[chosen]) + bias[chosen]
    weights = weights.transpose(0, 2, 1) if transposed else weights
    New("GroupedMatMul", x, weights, chosen, bias, transB=transposed).gives(want)


def test_a_floored_remainder_of_zero_has_the_divisors_sign():
    (y,) = New("Mod", floats(4, -4, 0, -0.0), floats(-2, 2, -INF, 3)).run()
    assert y.tobytes() == floats(-0.0, 0, -0.0, 0).tobytes()


def six_bit_stream(codes):
    number = sum(int(code) << 6 * i for i, code in enumerate(codes))
    return number.to_bytes(-(-6 * len(codes) // 8), "little")


SIX_BIT_FLOATS = [(27, ml_dtypes.float6_e2m3fn), (28, ml_dtypes.float6_e3m2fn)]


@pytest.mark.parametrize(("number", "dtype"), SIX_BIT_FLOATS)
def test_six_bit_casts(number, dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = halves[~np.isnan(halves)].astype(np.float32)
    model = parse(f"(float[n] x) => (y, z) {{ y = Cast<to={number}>(x) z = Cast<to=1>(y) }}", 28)
    for auto_jit in ("off", "on"):
        y, z = clusterjit.InferenceSession(model, auto_jit=auto_jit).run(None, {"x": x})
        assert (y.dtype, y.tobytes()) == (dtype, x.astype(dtype).tobytes())
        assert z.tobytes() == y.astype(np.float32).tobytes()


@pytest.mark.parametrize(("number", "dtype"), SIX_BIT_FLOATS)
@pytest.mark.parametrize("size", [0, 1, 2, 3, 4, 4099])
@pytest.mark.parametrize("raw", [False, True])
def test_six_bit_weights_are_read_and_written(number, dtype, size, raw):
    codes = octets(size, below=64)
    content = {"raw_data": six_bit_stream(codes)} if raw else {"int32_data": codes}
    model = parse("(float s) => (y) { y = DequantizeLinear(w, s) }", 28)
    model.graph.initializer.add(name="w", data_type=number, dims=[size], **content)
    got = clusterjit.InferenceSession(model, auto_jit="off").run(None, {"s": np.float32(2)})
    assert_close(got, [2 * codes.view(dtype).astype(np.float32)], 0)
    (written,) = clusterjit.optimize(model).model.graph.initializer
    assert (written.data_type, written.raw_data) == (number, six_bit_stream(codes))


@pytest.mark.parametrize(("number", "name"), [(27, "float6e2m3"), (28, "float6e3m2")])
def test_six_bit_inputs(number, name):
    model = parse("(float[2,3] x) => (y) { y = Transpose(x) }", 28)
    model.graph.input[0].type.tensor_type.elem_type = number
    session = clusterjit.InferenceSession(model)
    assert session.get_inputs()[0].type == f"tensor({name})"
    x = random(2, 3).astype(dict(SIX_BIT_FLOATS)[number])
    assert_close(session.run(None, {"x": x}), [x.T], 0)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Op("SwiGLU", random(3), random(3), opset=27), "does not exist yet in opset 27"),
        (Op("SpaceToDepth", random(1, 1, 2, 2), blocksize=2, mode="CRD"), "no attribute 'mode'"),
        (Op("Gemm", random(2, 3, 4), random(4, 5), opset=28), "A must have rank 2"),
        (New("Gemm", np.float32(1), random(4, 5)), "A must have rank 1 or more"),
        (New("SwiGLU", random(2, 3), random(3)), "B must have shape"),
        (New("LogCumSumExp", np.float32(1)), "axis 0 is outside rank 0"),
        (New("GroupedMatMul", random(1, 3), random(2, 3, 4), ints([-1])), "out of range"),
        (New("GroupedMatMul", random(1, 3), random(0, 3, 4), ints([0])), "out of range"),
        (New("GroupedMatMul", random(2, 3), random(2, 3, 4), ints([0])), "group_indices must have"),
        (New("GroupedMatMul", random(1, 3), random(2, 4, 3), ints([0])), "input must have shape"),
        (
            New("ScatterND", np.ones(2, bool), ints([0]), np.ones(1, bool), reduction="mean"),
            "no mean",
        ),
        (New("Pack", octets(4)), "give either bits, or radix and group_size"),
        (New("Pack", octets(4), bits=2, radix=4, group_size=1), "give either bits"),
        (New("Pack", octets(4), bits=0), "bits must lie between 1 and 8"),
        (New("Pack", octets(4), radix=1, group_size=2), "radix must lie between 2 and 256"),
        (New("Pack", octets(4), radix=2, group_size=0), "group_size must be positive"),
        (New("Pack", octets(4), radix=2, group_size=2**62), "do not fit in 63 bits"),
        (New("Pack", octets(4), bits=2, output_type=TensorProto.INT8), "uint8 or uint32"),
        (New("Pack", np.uint8(1), bits=2), "outside rank 0"),
        (New("Unpack", octets(4), np.int64(12), bits=2), "does not match"),
        (New("Unpack", octets(4), np.int64(-1), bits=2), "does not match"),
        (New("Unpack", octets(0), np.int64(2**61), bits=8), "does not match"),
        (New("DequantizePacked", octets(18), format="q4_0", shape=[32]), "unknown format"),
        (New("DequantizePacked", octets(50), format="gguf:iq1_s", shape=[256]), "its codebook"),
        (New("DequantizePacked", octets(18), format="gguf:q4_0", shape=[2, 16]), "multiple of 32"),
        (New("DequantizePacked", octets(19), format="gguf:q4_0", shape=[32]), "x must have shape"),
        (New("DequantizePacked", octets(0), format="gguf:q4_0", shape=[2**60, 32]), "shape"),
        (
            New("CausalConvWithState", random(1, 2, 3), random(2, 1, 2), outputs=2, dilation=0),
            "dilation",
        ),
        (
            New(
                "LinearAttention",
                *[random(1, 2, 6)] * 3,
                outputs=2,
                q_num_heads=2,
                kv_num_heads=2,
                v_num_heads=3,
            ),
            "not a positive multiple of 2",
        ),
    ],
    ids=str,
)
def test_errors(op, message):
    op.fails(message)
