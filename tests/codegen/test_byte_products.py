"""Quantised products and convolutions against NumPy, on each kind of integer instruction."""

import itertools

import numpy as np
import pytest

import clusterjit
from helpers import INTEGER_CPUS, Events, assert_close, parse, random

SIGNS = list(itertools.product([np.uint8, np.int8], repeat=2))
on_each_cpu = pytest.mark.parametrize("cpu", INTEGER_CPUS)
in_each_tier = pytest.mark.parametrize("mode", ["strict", "dynamic"])


def some_bytes(dtype, *shape, seed=0):
    """Small ones, but for runs of each extreme, whose products saturate 16 bits."""
    rng, info = np.random.default_rng([seed, *shape]), np.iinfo(dtype)
    values = rng.integers(-30, 30, shape) + (info.min + 128)
    for extreme in (info.min, info.max):
        corner = rng.integers(0, np.maximum(shape, 1))
        values[tuple(slice(start // 2, start // 2 + 6) for start in corner)] = extreme
    return values.astype(dtype)


def run(nodes, feeds, weights, **options):
    """The first axis of each feed is symbolic."""
    inputs = ", ".join(
        f"{x.dtype.name.replace('float32', 'float')}[{','.join([f'N{name}', *map(str, x.shape[1:])])}] {name}"
        if x.ndim
        else f"{x.dtype.name} {name}"
        for name, x in feeds.items()
    )
    model = parse(f"({inputs}) => (y) {{ {nodes} }}", weights=weights)
    session = clusterjit.InferenceSession(model, guard_pages="after", **options)
    (y,) = session.run(None, feeds)
    assert not any(cluster.evaluator_runs for cluster in session.stats().clusters)
    return y


def convolve(x, w, groups=1, stride=1, pad=1):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))
    windows = windows[:, :, ::stride, ::stride]
    windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    y = np.einsum("ngchwij,gmcij->ngmhw", windows, w.reshape(groups, -1, *w.shape[1:]))
    return y.reshape(len(x), len(w), *y.shape[3:])


@on_each_cpu
@in_each_tier
@pytest.mark.parametrize(("left", "right"), SIGNS)
def test_a_product_is_exact(left, right, mode, cpu):
    # The weight is on the right, on the left, or nowhere.
    for (rows, depth, columns), weight in [
        ((13, 1100, 83), "b"),
        ((70, 37, 21), "a"),
        ((9, 64, 40), ""),
    ]:
        a, b = some_bytes(left, rows, depth), some_bytes(right, depth, columns)
        p, q = left(np.iinfo(left).max - 3), some_bytes(right, columns)
        fed = {name: x for name, x in {"a": a, "b": b}.items() if name != weight}
        weights = {
            name: x for name, x in {"a": a, "b": b, "p": p, "q": q}.items() if name not in fed
        }
        y = run("y = MatMulInteger(a, b, p, q)", fed, weights, compile_mode=mode, cpu=cpu)
        np.testing.assert_array_equal(y, (a.astype(int) - p) @ (b.astype(int) - q))


@on_each_cpu
@pytest.mark.parametrize(
    "pair", [(64, 64), (64, 65), (-64, -64), (-64, -65), (127, -128), (-128, -128)]
)
def test_weights_at_the_edge_of_saturation(pair, cpu):
    a, b = np.full((6, 64), 255, np.uint8), np.zeros((64, 40), np.int8)
    b[42:44, 37] = pair
    y = run("y = MatMulInteger(a, b)", {"a": a}, {"b": b}, compile_mode="strict", cpu=cpu)
    np.testing.assert_array_equal(y, a.astype(int) @ b)


# Channels, features, groups, window and stride.
LAYERS = {
    "first": (3, 24, 1, 7, 2),
    "dense": (132, 35, 1, 3, 1),
    "pointwise": (20, 48, 1, 1, 1),
    "grouped": (32, 24, 4, 3, 2),
    "odd groups": (6, 10, 2, 3, 1),
    "depthwise": (44, 44, 44, 3, 1),
}


@on_each_cpu
@in_each_tier
@pytest.mark.parametrize("layer", LAYERS)
def test_a_convolution_is_exact(layer, mode, cpu):
    channels, features, groups, size, stride = LAYERS[layer]
    attributes = f"group = {groups}, strides = [{stride}, {stride}], pads = {[size // 2] * 4}"
    for i, (left, right) in enumerate(SIGNS):
        x = some_bytes(left, 2, channels, 9, 11)
        w = some_bytes(right, features, channels // groups, size, size)
        # Zero points that are 0, literal, fed, and of each feature.
        p = np.array(0 if i == 1 else 77, left)
        q = some_bytes(right, features) if i % 2 == 0 else np.zeros(features, right)
        feeds, weights = {"x": x, **({"p": p} if i == 3 else {})}, {"w": w, "q": q}
        weights |= {} if "p" in feeds else {"p": p}
        y = run(
            f"y = ConvInteger<{attributes}>(x, w, p, q)", feeds, weights, compile_mode=mode, cpu=cpu
        )
        centered = w.astype(int) - q[:, None, None, None]
        np.testing.assert_array_equal(
            y, convolve(x.astype(int) - p, centered, groups, stride, size // 2)
        )


def quantize(x, scale, zero):
    info = np.iinfo(zero.dtype)
    return np.clip(np.round(x / scale) + zero, info.min, info.max).astype(zero.dtype)


@on_each_cpu
@in_each_tier
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_residual_layer_is_within_a_step_of_the_literal_graph(dtype, mode, cpu):
    x, w = some_bytes(dtype, 2, 24, 10, 7), some_bytes(np.int8, 24, 24, 3, 3)
    s, t, z = np.float32(0.03), np.abs(random(24)) / 900 + np.float32(1e-4), dtype(90)
    weights = {"w": w, "t": t, "q": np.zeros(24, np.int8), "s": s, "z": z, "bias": random(24)}
    nodes = """a = DequantizeLinear(x, s, z)  b = DequantizeLinear<axis = 0>(w, t, q)
        c = Conv<pads = [1, 1, 1, 1]>(a, b, bias)  d = QuantizeLinear(c, s, z)  e = DequantizeLinear(d, s, z)
        f = Add(e, a)  g = Relu(f)  h = QuantizeLinear(g, s, z)  i = DequantizeLinear(h, s, z)
        j = MaxPool<kernel_shape = [2, 1], strides = [2, 1]>(i)  y = QuantizeLinear(j, s, z)"""
    y = run(nodes, {"x": x}, weights, compile_mode=mode, cpu=cpu)
    a = (x.astype(float) - z) * s
    c = convolve(a, w * t[:, None, None, None].astype(float)) + weights["bias"][:, None, None]
    h = quantize(np.maximum((quantize(c, s, z).astype(float) - z) * s + a, 0), s, z)
    apart = np.abs(y.astype(int) - h.reshape(2, 24, 5, 2, 7).max(3))
    assert apart.max() <= 1 and apart.mean() < 0.01 and len(np.unique(y)) > 30


@on_each_cpu
@pytest.mark.parametrize(
    "zero", [np.uint8(0), np.uint8(77), np.uint8(255), np.int8(-128), np.int8(5)]
)
@pytest.mark.parametrize("is_fed", [False, True])
def test_quantising_keeps_ties_limits_and_nan(is_fed, zero, cpu):
    x = np.float32([*np.arange(-300, 300, 0.25), np.inf, -np.inf, 3e38, -3e38, 1e-45, -0.0, np.nan])
    want = np.where(np.isnan(x), 0, quantize(np.nan_to_num(x), np.float32(1), zero)).astype(
        zero.dtype
    )
    given = {"z": np.array(zero)}
    arguments = (
        ({"x": x} | given, {"s": np.float32(1)})
        if is_fed
        else ({"x": x}, given | {"s": np.float32(1)})
    )
    y = run("y = QuantizeLinear(x, s, z)", *arguments, compile_mode="strict", cpu=cpu)
    np.testing.assert_array_equal(y, want)
    y = run(
        "q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)",
        *arguments,
        compile_mode="strict",
        cpu=cpu,
    )
    assert y.tobytes() == (want.astype(np.float32) - zero).tobytes()


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_a_table_is_not_widened(dtype):
    table, scales = (random(5000, 64) * 20).astype(dtype), np.abs(random(5000))
    widen = "DequantizeLinear<axis = 0>(table, s)" if dtype == np.int8 else "Cast<to = 1>(table)"
    model = parse(
        f"(int64[N] i) => (y) {{ w = {widen}  y = Gather(w, i) }}",
        weights={"table": table, "s": scales},
    )
    session = clusterjit.InferenceSession(model, compile_mode="strict")
    want = table.astype(np.float32) * (scales[:, None] if dtype == np.int8 else 1)
    np.testing.assert_array_equal(
        session.run(None, {"i": np.array([4999, 0, -7])})[0], want[[4999, 0, -7]]
    )
    assert sum(cluster.prepared_bytes for cluster in session.stats().clusters) == 0


@on_each_cpu
@in_each_tier
@pytest.mark.parametrize("convolves", [False, True])
def test_int8_precision_is_near_and_says_so(convolves, mode, cpu):
    x, w = (
        (random(3, 30, 9, 9), random(21, 30, 3, 3))
        if convolves
        else (random(7, 301), random(301, 50))
    )
    x[0] *= 1e6  # Each row or image has its own scale.
    x[1] = 0
    nodes = "y = Conv<pads = [1, 1, 1, 1]>(x, w)" if convolves else "y = MatMul(x, w)"
    want, events = convolve(x, w) if convolves else x @ w, Events()
    y = run(
        nodes, {"x": x}, {"w": w}, precision="int8", listeners=[events], compile_mode=mode, cpu=cpu
    )
    assert_close(list(y), list(want), 0.04)
    assert np.abs(y[2] - want[2]).max() > 1e-3
    assert [remark.Warning.Name(remark.warning) for remark in events.remarks] == [
        "INACCURATE_OPERATION"
    ]
    assert_close(list(run(nodes, {"x": x}, {"w": w}, compile_mode=mode, cpu=cpu)), list(want))


def test_int8_precision_keeps_a_nan_in_its_row():
    x = random(3, 128)
    x[1, 5] = np.nan
    y = run(
        "y = MatMul(x, w)",
        {"x": x},
        {"w": random(128, 64)},
        precision="int8",
        compile_mode="strict",
    )
    assert np.isnan(y).all(1).tolist() == np.isnan(y).any(1).tolist() == [False, True, False]
