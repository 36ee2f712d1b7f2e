"""The compiler's fast paths: when they apply, and that they agree with ONNX Runtime on odd sizes."""

import re

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import clusterjit
from helpers import (
    HOST_CPU_LEVELS,
    Events,
    assert_close,
    assert_matches_onnxruntime,
    assert_ran_compiled,
    onnxruntime_session,
    parse,
    random,
)

OPTIMIZATIONS = [
    "row_reciprocal",
    "winograd",
    "inlining",
    "epilogues",
    "micro_kernels",
    "repacking",
    "kernel_fusion",
    "loop_fusion",
    "vectors",
    "unroll_and_jam",
    "split_sums",
    "packed_weights",
]


def case(body, weights=(), outputs="y", **shapes):
    """A model and its feeds. Every extent of an input is declared dynamic but for the last."""
    values = {name: random(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    feeds = {name: value for name, value in values.items() if name not in weights}

    def declare(name, value):
        return f"float[{','.join(['?'] * (value.ndim - 1) + [str(value.shape[-1])])}] {name}"

    inputs = ", ".join(declare(*feed) for feed in feeds.items())
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    constants = {name: values[name] for name in weights} | {
        "first": np.array([0]),
        "last": np.array([-1]),
    }
    return parse(f"({inputs}) => ({results}) {{ {body} }}", weights=constants), feeds


def dense(m, k, n):
    body = "p = MatMul(x, w) q = Add(p, b) y = Relu(q)"
    return case(body, ["w", "b"], x=(m, k), w=(k, n), b=(n,))


def conv(channels, filters, height, width, attributes="pads=[1,1,1,1]", size=3, group=1):
    body = f"c = Conv<group={group}, {attributes}>(x, w, b) y = Relu(c)"
    filter_shape = (filters, channels // group, size, size)
    return case(body, ["w", "b"], x=(1, channels, height, width), w=filter_shape, b=(filters,))


ATTENTION = "t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"
CASES = {
    "one row": dense(1, 301, 203),
    "ragged rows and columns": dense(37, 19, 83),
    "blocked sum in several tiles": dense(301, 1100, 150),
    "ragged strips of three vectors": dense(13, 500, 283),
    "few columns": dense(29, 70, 5),
    "one column": dense(29, 70, 1),
    "rhs packed in each run": case("y = MatMul(a, b)", a=(50, 700), b=(700, 333)),
    "attention": case(ATTENTION, q=(3, 101, 24), k=(3, 77, 24), v=(3, 77, 40)),
    "a few large matrices": case(
        'p = MatMul(a, b) y = Einsum<equation="ij,oij->oj">(c, p)',
        a=(21, 70, 45),
        b=(45, 200),
        c=(70, 200),
    ),
    "winograd 4": conv(32, 35, 28, 24),
    "winograd 2": conv(33, 48, 14, 18),
    "odd image": conv(20, 24, 13, 15),
    "strided and dilated": conv(3, 18, 23, 19, "strides=[2,3], dilations=[2,1], pads=[2,0,1,3]"),
    "depthwise": conv(40, 40, 17, 13, group=40),
    "large depthwise": conv(19, 19, 11, 14, "pads=[2,2,2,2], strides=[2,2]", size=5, group=19),
    "grouped": conv(12, 24, 9, 10, group=3),
    "pooling": case("y = MaxPool<kernel_shape=[3,2], pads=[1,0,1,1]>(x)", x=(2, 21, 9, 11)),
    "unpadded pooling": case("y = MaxPool<kernel_shape=[2,2]>(x)", x=(2, 21, 9, 17)),
    "narrow unpadded pooling": case("y = MaxPool<kernel_shape=[2,2]>(x)", x=(2, 21, 9, 16)),
    "wide pooling": case(
        "y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(x)", x=(2, 5, 19, 75)
    ),
    "wide pooling, then a convolution": case(
        "p = AveragePool<kernel_shape=[2,3]>(x) y = Conv<pads=[1,1,1,1]>(p, w)",
        ["w"],
        x=(1, 9, 11, 37),
        w=(7, 9, 3, 3),
    ),
    "rows": case("y = LayerNormalization(x, g)", ["g"], x=(131, 203), g=(203,)),
    "long columns": case("m = ReduceMax(x, first) y = Sub(x, m)", x=(2100, 75)),
    "runs far apart": case(
        'y = Einsum<equation="prqs,rs->pq">(x, w)', x=(3, 17, 5, 19), w=(17, 19)
    ),
    "short rows": case("y = ReduceSum(x, last)", x=(50, 13, 6)),
    "columns": case("y = Softmax<axis=0>(x)", x=(300, 75)),
    "transpose": case("t = Transpose(x) y = Neg(t)", x=(67, 53)),
    "interleaved": case("y = Transpose<perm=[0,2,1]>(x)", x=(2, 101, 3)),
    "pieces": case(
        "a, b = Split<axis=1, num_outputs=2>(x) n = Neg(b) c = Concat<axis=1>(n, a) y = Mul(c, x)",
        x=(45, 38),
    ),
    "two outputs": case("y = Exp(x) z = Mul(y, x)", outputs="y z", x=(33, 1001)),
    "distances": case(
        "d = Sub(x, c) q = Mul(d, d) y = ReduceSum(q, last)", x=(70, 1, 9), c=(1, 37, 9)
    ),
}


def check(name, **options):
    model, feeds = CASES[name]
    session = clusterjit.InferenceSession(model, cache_dir="", **options)
    results = session.run(None, feeds)
    assert_close(results, onnxruntime_session(model).run(None, feeds))
    assert_ran_compiled(session)
    return results


def steps(name, folder, **options):
    """The stages of each kernel that a run calls, such as "row_map"."""
    check(name, dump_dir=str(folder), **options)
    (dump,) = folder.glob("*.kernels")
    listing = dump.read_text().split("steps:\n")[1].split("\n\n")[0]
    return re.findall(r"clusterjit_([a-z_]+)_\d+", listing)


@pytest.mark.parametrize("mode", ["strict", "dynamic"])
@pytest.mark.parametrize("cpu", ["native", "x86-64-v2", "x86-64-v3"])
@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(name, cpu, mode):
    check(name, cpu=cpu, compile_mode=mode)


@pytest.mark.parametrize("name", CASES)
def test_gives_the_same_bits_on_any_number_of_threads(name):
    for alone, shared in zip(check(name, threads=1), check(name, threads=3), strict=True):
        np.testing.assert_array_equal(alone, shared)


@pytest.mark.parametrize("optimization", OPTIMIZATIONS)
def test_each_optimization_can_be_switched_off(optimization):
    for name in ("attention", "winograd 2", "depthwise", "rows", "pieces"):
        check(name, disable=optimization)


@pytest.mark.parametrize(
    ("name", "disabled", "expected"),
    [
        ("ragged rows and columns", "", ["contraction"]),
        ("one column", "", ["row"]),
        ("rows", "", ["row_row_map"]),
        ("rows", "kernel_fusion", ["row", "row", "map"]),
        ("attention", "", ["map", "map", "contraction_row_row_contraction"]),
        ("two outputs", "", ["map"]),
        ("two outputs", "loop_fusion", ["map_map"]),
        ("pieces", "", ["map_map"]),
        ("columns", "", ["window_window_map"]),
        ("long columns", "", ["window", "map"]),
        ("unpadded pooling", "", ["window"]),
        ("narrow unpadded pooling", "", ["map_window_map"]),
    ],
)
def test_stages_share_a_kernel(name, disabled, expected, tmp_path):
    assert steps(name, tmp_path, disable=disabled, cpu="x86-64-v3") == expected


@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64-v4"])
def test_a_fused_product_of_a_few_large_matrices_has_several_tasks(cpu):
    model = parse("""(float[21,70,45] a, float[45,200] b, float[70,200] c) => (float[21,200] y) {
        p = MatMul(a, b)  y = Einsum<equation = "ij,oij->oj">(c, p)
    }""")
    listing = clusterjit.show(model, stage="kernels", cpu=cpu)
    assert re.search(r"contraction_window_\d+\(.*\) x 6\n", listing), listing


@pytest.mark.parametrize("cpu", HOST_CPU_LEVELS)
@pytest.mark.parametrize("dtype", ["float", "double", "uint8", "bool"])
def test_a_row_of_any_length_is_stored_and_nothing_past_it(dtype, cpu):
    model = parse(f"({dtype}[R,N] x) => ({dtype}[R,?] y) {{ y = Concat<axis = 1>(x, x) }}")
    session = clusterjit.InferenceSession(
        model, cpu=cpu, compile_mode="dynamic", guard_pages="after"
    )
    for length in range(2, 40):
        x = np.abs(random(3, length) * 2).round().astype({"float": "float32"}.get(dtype, dtype))
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], np.tile(x, 2), strict=True)


@pytest.mark.parametrize("cpu", HOST_CPU_LEVELS)
@pytest.mark.parametrize("general", ["always", "never"])
@pytest.mark.parametrize("dtype", ["float", "double", "uint8", "bool"])
@pytest.mark.parametrize("step", [2, 3, 4])
def test_rows_of_any_length_are_interleaved_and_thinned(step, dtype, general, cpu):
    constants = {"last": -1, "zero": 0, "end": 2**40, "step": step}
    model = parse(
        f"""({dtype}[R,N] x) => ({dtype}[R,N,?] repeated, {dtype}[R,?] thinned) {{
            column = Unsqueeze(x, last)  repeated = Expand(column, step)
            thinned = Slice(x, zero, end, last, step)
        }}""",
        weights={n: np.array([v]) for n, v in constants.items()},
    )
    session = clusterjit.InferenceSession(
        model, cpu=cpu, compile_mode="dynamic", general_code=general, guard_pages="after"
    )
    for length in range(71, 4, -1):
        x = np.abs(random(3, length) * 9).round().astype({"float": "float32"}.get(dtype, dtype))
        repeated, thinned = session.run(None, {"x": x})
        np.testing.assert_array_equal(repeated, x[..., None].repeat(step, -1), strict=True)
        np.testing.assert_array_equal(thinned, x[:, ::step], strict=True)


@pytest.mark.parametrize("function", ["Exp", "Log", "Erf", "Tanh", "Sin", "Tan", "Softplus"])
def test_an_epilogue_of_three_vectors_has_the_bits_of_a_map(function):
    body = f"p = MatMul(x, w) y = {function}(p)"
    model, feeds = case(body, ["w"], x=(9, 20), w=(20, 144))
    feeds["x"][0] *= 1e7  # Past the fast path of Sin and Tan.
    fused, apart = (
        clusterjit.InferenceSession(model, disable=disabled).run(None, feeds)[0]
        for disabled in ("", "epilogues")
    )
    np.testing.assert_array_equal(fused, apart)


@pytest.mark.parametrize("cpu", ["native", "x86-64-v2"])
@pytest.mark.parametrize("width", [15, 35, 131])
def test_a_micro_kernel_reads_across_the_rows_of_a_fused_operand(width, cpu):
    graph = f"""(float[33,4,3,{width}] x, float[3,1] bias, float[7,4] w) => (float[33,7,?] y)
    <int64[3] shape = {{33, 4, -1}}> {{
        t = Add(x, bias)  a = Softmax(t)  flat = Reshape(a, shape)  y = MatMul(w, flat)
    }}"""
    feeds = {"x": random(33, 4, 3, width), "bias": random(3, 1), "w": random(7, 4)}
    assert_ran_compiled(assert_matches_onnxruntime(parse(graph), feeds, cpu=cpu))


@pytest.mark.parametrize(("height", "width"), [(7, 2), (9, 2), (7, 4), (19, 8)])
def test_overlapping_squares_do_not_write_over_their_operand(height, width):
    shape = f"float[1,2,{height},{width}]"
    graph = f"""({shape} x, {shape} z) => ({shape} y) {{
        p = Softmax<axis = 1>(x)  m = Min(p, z, z)  y = LRN<size = 1>(m)
    }}"""
    feeds = {"x": random(1, 2, height, width), "z": 1 + random(1, 2, height, width, seed=1)}
    assert_ran_compiled(assert_matches_onnxruntime(parse(graph), feeds))


def test_attention_over_no_keys_gives_zeros():
    model, feeds = CASES["attention"]
    session = clusterjit.InferenceSession(model, compile_mode="dynamic")
    session.run(None, feeds)
    (y,) = session.run(None, feeds | {name: feeds[name][:, :0] for name in "kv"})
    np.testing.assert_array_equal(y, np.zeros((3, 101, 40), np.float32), strict=True)


@pytest.mark.parametrize("cpu", ["native", "x86-64-v2", "x86-64-v3"])
@pytest.mark.parametrize("depth", [64, 70, 33, 1200])
@pytest.mark.parametrize("types", [("uint8", "int8"), ("int8", "uint8"), ("uint8", "uint8")])
def test_integer_contractions_are_exact(types, depth, cpu):
    rng = np.random.default_rng(depth)

    def extremes(name, *shape):
        limits = np.iinfo(name)
        return rng.choice([limits.min, limits.max, 3], shape).astype(name)

    a, p = extremes(types[0], 13, depth), extremes(types[0])
    b, q = extremes(types[1], depth, 37), extremes(types[1], 37)
    model = parse(
        f"({types[0]}[13,{depth}] a, {types[0]} p) => (int32[] y) {{ y = MatMulInteger(a, b, p, q) }}",
        weights={"b": b, "q": q},
    )
    (y,) = clusterjit.InferenceSession(model, cpu=cpu).run(None, {"a": a, "p": np.asarray(p)})
    np.testing.assert_array_equal(
        y, (a.astype(np.int32) - p) @ (b.astype(np.int32) - q), strict=True
    )


@pytest.mark.parametrize("cpu", HOST_CPU_LEVELS)
@pytest.mark.parametrize(("columns", "then"), [(96, "Identity"), (3, "Identity"), (9, "Transpose")])
def test_quantised_weights_stay_in_bytes(columns, then, cpu):
    rng = np.random.default_rng(0)
    a, b = (
        rng.integers(0, 256, (70, 512), np.uint8),
        rng.integers(-128, 128, (512, columns), np.int8),
    )
    model = parse(
        f"(uint8[70,512] a, uint8 p) => (int32[] y) {{ m = MatMulInteger(a, b, p, q) y = {then}(m) }}",
        weights={"b": b, "q": np.int8(-7)},
    )
    session = clusterjit.InferenceSession(model, cpu=cpu, guard_pages="after")
    (y,) = session.run(None, {"a": a, "p": np.asarray(np.uint8(200))})
    want = (a.astype(np.int32) - 200) @ (b.astype(np.int32) + 7)
    np.testing.assert_array_equal(y, want.T if then == "Transpose" else want, strict=True)
    if columns == 96:
        assert session.stats().clusters[0].prepared_bytes < 1.5 * b.nbytes


@pytest.mark.parametrize(
    ("product", "x_shape", "w_shape", "axis", "in_integers"),
    [
        ("MatMul", (9, 40), (40, 35), 1, True),
        ("MatMul", (9, 40), (40, 35), 0, False),  # These scales vary along the sum.
        ("Gemm<transB=1>", (9, 40), (35, 40), 0, True),
        ("Conv<pads=[1,1,1,1]>", (2, 6, 7, 9), (20, 6, 3, 3), 0, True),
        ("Conv<pads=[1,1,1,1]>", (2, 6, 7, 9), (20, 6, 3, 3), 1, False),
    ],
)
def test_dequantised_operands_are_multiplied_as_integers(
    product, x_shape, w_shape, axis, in_integers, tmp_path
):
    rng = np.random.default_rng(0)
    weights = {
        "w": rng.integers(-128, 128, w_shape, np.int8),
        "ws": rng.uniform(0.01, 0.1, w_shape[axis]).astype(np.float32),
        "wz": rng.integers(-5, 5, w_shape[axis], np.int8),
    }
    model = parse(
        f"(uint8{list(x_shape)} x) => (float[] y) <float xs = {{0.02}}, uint8 xz = {{120}}> {{"
        f"a = DequantizeLinear(x, xs, xz) b = DequantizeLinear<axis={axis}>(w, ws, wz)"
        f"y = {product}(a, b) }}",
        weights=weights,
    )
    feeds = {"x": rng.integers(0, 256, x_shape, np.uint8)}
    got = clusterjit.InferenceSession(model, dump_dir=str(tmp_path)).run(None, feeds)
    assert_close(got, ReferenceEvaluator(model).run(None, feeds), 1e-5)
    (dump,) = tmp_path.glob("*.kernels")
    assert (" groups" in dump.read_text()) == in_integers


SPECIAL = np.array([0, -0.0, np.inf, np.nan, 1e-42, 3e38, -3, 255, 2 - 2**-23], np.float32)
DIVISORS = np.concatenate(
    [SPECIAL, np.exp(np.random.default_rng(1).uniform(-25, 25, 500)).astype(np.float32)]
)[:, None]


def assert_divides_exactly(graph, x, **options):
    (y,) = clusterjit.InferenceSession(parse(graph), **options).run(None, {"x": x, "d": DIVISORS})
    with np.errstate(all="ignore"):
        want = x.astype(np.float32) / DIVISORS
    np.testing.assert_array_equal(y, want)
    np.testing.assert_array_equal(np.signbit(y)[want == 0], np.signbit(want)[want == 0])


def test_division_by_a_scalar_is_correctly_rounded():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((len(DIVISORS), 4096), np.float32)
    x[:, 100:102] = SPECIAL[:2]
    x[:, 1000 : 1000 + len(SPECIAL)] = SPECIAL
    x[:, 2048:] = rng.integers(0, 2**32, (len(x), 2048), np.uint32).view(np.float32)
    assert_divides_exactly("(float[R,4096] x, float[R,1] d) => (float[] y) { y = Div(x, d) }", x)


@pytest.mark.parametrize("cpu", HOST_CPU_LEVELS)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
def test_division_of_converted_integers_is_correctly_rounded(dtype, cpu):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    graph = (
        f"({dtype}[R,4096] x, float[R,1] d) => (float[] y) {{ f = Cast<to=1>(x) y = Div(f, d) }}"
    )
    x = rng.integers(limits.min, limits.max, (len(DIVISORS), 4096), dtype, endpoint=True)
    x[:, :3] = 0, limits.min, limits.max
    assert_divides_exactly(graph, x, cpu=cpu)


def test_a_softmax_subtracts_the_very_values_of_its_maximum():
    # Unrounded in only one of the two, these products would differ by far more than exp can take.
    model = parse(
        "(float[8,40] x) => (float[] y) <float k = {1.1}, int64[2] s = {5,64}>"
        "{ m = Mul(x, k) r = Reshape(m, s) y = Softmax(r) }"
    )
    (y,) = clusterjit.InferenceSession(model).run(None, {"x": random(8, 40) * 1e20})
    np.testing.assert_array_equal(y.max(axis=1), np.ones(5, np.float32))


@pytest.mark.parametrize("depth", [300, 301])
def test_bf16_rounds_the_operands_and_says_so(depth):
    model, feeds = case("y = MatMul(x, w)", ["w"], x=(2, depth), w=(depth, 203))
    x, w = feeds["x"], numpy_helper.to_array(model.graph.initializer[0])

    def run(**options):
        events = Events()
        (y,) = clusterjit.InferenceSession(model, listeners=[events], **options).run(None, feeds)
        return y, [remark.Warning.Name(remark.warning) for remark in events.remarks]

    def rounded(values):
        return values.astype(ml_dtypes.bfloat16).astype(np.float32)

    y, remarks = run(precision="bf16")
    assert_close(y, rounded(x) @ rounded(w), 1e-5)
    assert remarks == ["INACCURATE_OPERATION"]
    # The same cache folder must not serve that code to a session that did not ask for it.
    y, remarks = run()
    assert_close(y, x @ w, 1e-5)
    assert remarks == []


def test_only_winograd_spreads_an_infinity():
    model, feeds = CASES["winograd 4"]
    feeds = {"x": feeds["x"].copy()}
    feeds["x"][0, 0, 9, 9] = np.inf

    def touched(**options):
        (y,) = clusterjit.InferenceSession(model, **options).run(None, feeds)
        return (~np.isfinite(y)).any(axis=1).sum()

    assert touched(disable="winograd") == 9
    assert touched() > 9


@pytest.mark.parametrize("cpu", HOST_CPU_LEVELS)
@pytest.mark.parametrize("multiple", [1, 2, 4, 16])
@pytest.mark.parametrize("columns", [7, 33, 130])
def test_every_block_of_a_symbolic_sum_is_added_whole(columns, multiple, cpu):
    # An extent that is known to be a multiple lets the loop be unrolled.
    model = parse(
        f"(double[33,K,{multiple}] a, double[K,{multiple},{columns}] b) => (float[] y, double[] z)"
        f"<int64[2] rows = {{33,-1}}, int64[2] depth = {{-1,{columns}}}>"
        "{ l = Reshape(a, rows) r = Reshape(b, depth) z = MatMul(l, r)"
        "  m = Cast<to=1>(l) n = Cast<to=1>(r) y = MatMul(m, n) }"
    )
    session = clusterjit.InferenceSession(model, compile_mode="dynamic", cpu=cpu)
    for k in (15, 61, 300):
        a, b = np.round(4 * random(33, k, multiple)), np.round(4 * random(k, multiple, columns))
        for got in session.run(None, {"a": a.astype(float), "b": b.astype(float)}):
            np.testing.assert_array_equal(got, np.tensordot(a, b))
