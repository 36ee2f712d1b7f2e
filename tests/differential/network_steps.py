"""Steps that add the layers of neural networks."""

import numpy as np
from onnx import helper

from differential.builder import EXTENTS, SYMBOLS, count, is_static, require, sample
from differential.contraction_steps import MAX_PRODUCTS
from differential.data import BOOL
from differential.elementwise_steps import BYTES, scale_and_zero


def require_image(x):
    require(x.rank >= 3 and is_static(x.shape[1]) and count(x.shape))


def window(g, x):
    """Attributes of a window that fits the image whenever that is not empty."""
    require_image(x)
    spatial = x.shape[2:]
    size, stride, dilation = g.pick([1, 2, 3, 3, 3]), g.pick([1, 1, 2]), g.pick([1, 1, 1, 2])
    reach = (size - 1) * dilation
    before = g.random.randint(0, size - 1)
    fits = all(is_static(n) and n > reach for n in spatial)
    after = g.random.randint(0, size - 1) if fits else reach - before
    rank = len(spatial)
    return {
        "kernel_shape": [size] * rank,
        "strides": [stride] * rank,
        "dilations": [dilation] * rank,
        "pads": [before] * rank + [after] * rank,
    }


def filter_shape(g, x, attributes):
    channels = x.shape[1]
    groups = g.pick([1, 1, channels, *(n for n in (2, 4) if channels % n == 0)])
    features = groups * g.pick([1, 1, 2] if groups == channels > 1 else EXTENTS)
    shape = (features, channels // groups, *attributes["kernel_shape"])
    require(count(x.shape) // channels * count(shape) <= 2 * MAX_PRODUCTS)
    attributes["group"] = groups
    return shape


def filters(g, x, attributes, dtype):
    return g.source(dtype, filter_shape(g, x, attributes))


def convolve(g, x):
    attributes = window(g, x)
    if x.dtype in BYTES:
        require(x.exact)
        w = filters(g, x, attributes, g.pick(BYTES))
        if g.chance(0.6):
            g.add("ConvInteger", x, w, g.source(x.dtype, ()), **attributes)
        else:
            left, right, result = (scale_and_zero(g, z.dtype) for z in (x, w, x))
            g.add("QLinearConv", x, *left, w, *right, *result, **attributes)
        return
    require(x.is_float)
    w = filters(g, x, attributes, x.dtype)
    g.add("Conv", x, w, g.pick([None, g.source(x.dtype, w.shape[:1])]), **attributes)


def convolve_transposed(g, x):
    require(x.is_float)
    attributes = window(g, x)
    del attributes["pads"]
    shape = (x.shape[1], g.pick([1, 3, 8, 17]), *attributes["kernel_shape"])
    require(count(x.shape) * count(shape[1:]) <= MAX_PRODUCTS)
    g.add("ConvTranspose", x, g.source(x.dtype, shape), **attributes)


def pool(g, x):
    attributes = window(g, x)
    op = g.pick(["MaxPool", "AveragePool"] * 3 + ["LpPool", "Global"])
    if op == "Global":
        g.add(f"Global{g.pick(['Max', 'Average', 'Lp'])}Pool", x)
        return
    require(attributes["dilations"][0] == 1)  # A dilated window may hold only padding.
    if op == "AveragePool":
        attributes["count_include_pad"] = g.pick([0, 1])
    g.add(op, x, **attributes)


def normalize(g, x):
    require(x.is_float and x.rank >= 2 and count(x.shape))
    kind = g.pick(["Layer", "Layer", "RMS", "Batch", "Batch", "Instance", "Group", "Lp", "LRN"])
    if g.chance(0.1):
        # Any two numbers give ±1, so shaking them would not show how their mean is rounded.
        require(x.shape[axis := g.axis(x)] != 2)
        g.add("MeanVarianceNormalization", x, axes=[axis])
        return
    op = f"{kind}Normalization"
    if kind in ("Layer", "RMS"):
        axis = g.pick([x.rank - 1, g.axis(x)])
        weights = [g.source(x.dtype, x.shape[axis:]) for _ in range(1 + (kind == "Layer"))]
        g.add(op, x, *weights, axis=axis)
    elif kind == "Lp":
        # Kept from 0, where squares underflow.
        positive = g.add("Add", g.add("Sigmoid", x), g.constant(0.25, x.dtype))
        g.add(op, positive, axis=g.axis(x), p=g.pick([1, 2]))
    elif kind == "LRN":
        require_image(x)
        g.add(kind, x, size=g.pick([1, 3, 5]))
    else:
        channels = x.shape[1:2]
        require(is_static(*channels) and (x.rank > 2 or kind == "Batch"))
        scale, bias = g.source(x.dtype, channels), g.source(x.dtype, channels)
        if kind == "Batch":
            g.add(op, x, scale, bias, g.source(x.dtype, channels), g.positive(x.dtype, channels))
        elif kind == "Group":
            groups = g.pick([n for n in range(1, 9) if channels[0] % n == 0])
            g.add(op, x, scale, bias, num_groups=groups)
        else:
            g.add(op, x, scale, bias)


def attend(g, x):
    require(x.rank == 4 and x.is_float and is_static(x.shape[1], x.shape[3]) and count(x.shape))
    batch, heads, queries, depth = x.shape
    keys = g.extent()
    require(keys and count((*x.shape, keys)) <= MAX_PRODUCTS)
    shared = (batch, g.pick([1, heads]), keys)
    key, value = g.source(x.dtype, (*shared, depth)), g.source(x.dtype, (*shared, g.pick(EXTENTS)))
    mask = g.source(g.pick([x.dtype, BOOL]), (queries, keys)) if g.chance(0.4) else None
    if g.chance(0.5):
        g.add("Attention", x, key, value, mask, is_causal=int(mask is None and g.chance(0.5)))
        return
    scores = g.add("MatMul", x, g.add("Transpose", key, perm=[0, 1, 3, 2]))
    scores = g.add("Mul", scores, g.constant(0.25, x.dtype))
    if mask and mask.dtype == BOOL:
        scores = g.add("Where", mask, scores, g.constant(-np.inf, x.dtype))
    elif mask:
        scores = g.add("Add", scores, mask)
    g.add("MatMul", g.add("Softmax", scores), value)


def attend_in_tiles(g, x):
    """Over enough keys for several blocks, in a cache that may first take a new position."""
    require(x.is_float)
    if not (x.rank == 4 and is_static(x.shape[1], x.shape[3]) and 0 < count(x.shape) < 20_000):
        queries = g.pick([1, 1, 3, 17, 65, *SYMBOLS])
        x = g.input(x.dtype, (g.pick([1, 2]), g.pick([1, 2, 6]), queries, g.pick([7, 16, 33])))
    batch, heads, queries, depth = x.shape
    keys = g.pick([33, 65, 129, 257, 513, 700, *SYMBOLS])
    require(count((*x.shape, keys)) <= 4 * MAX_PRODUCTS)
    shared = (batch, g.pick([n for n in (1, 2, heads) if heads % n == 0]), keys)
    cache = [g.input(x.dtype, (*shared, n)) for n in (depth, g.pick([depth, 1, 9, 32]))]
    if is_static(batch, keys) and g.chance(0.4):
        at = g.constant(g.numbers.integers(0, keys, batch))
        added = [g.source(x.dtype, (*y.shape[:2], 1, y.shape[3])) for y in cache]
        cache = [g.add("TensorScatter", *pair, at) for pair in zip(cache, added, strict=True)]
        g.kept.update(y.name for y in cache)
    mask = g.source(g.pick([x.dtype, BOOL]), (queries, keys)) if g.chance(0.3) else None
    lengths = None
    if is_static(batch, keys) and g.chance(0.3):
        lengths = g.constant(g.numbers.integers(keys // 2, keys + 1, batch))
    attributes = {"is_causal": g.pick([0, 1, 1]), "softcap": g.pick([0.0, 0.0, 2.0])}
    if g.chance(0.25):
        attributes["left_window_size"] = g.pick([5, 40])
    g.add("Attention", x, *cache, mask, None, None, lengths, **attributes)


def rotate(g, x):
    require(x.rank == 4 and x.is_float and is_static(x.shape[3]) and x.shape[3] % 2 == 0)
    tables = [g.source(x.dtype, (x.shape[0], x.shape[2], x.shape[3] // 2)) for _ in range(2)]
    g.add("RotaryEmbedding", x, *tables, interleaved=g.pick([0, 1]))


def recur(g, x):
    require(x.rank == 3 and x.is_float and is_static(x.shape[2]) and 0 < count(x.shape) < 20_000)
    op, gates = g.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction = g.pick(["forward", "reverse", "bidirectional"])
    hidden, ways = g.pick([1, 7, 8, 17]), 1 + (direction == "bidirectional")
    # Small recurrent weights keep errors from growing with each step.
    state = g.constant(g.numbers.uniform(-1, 1, (ways, gates * hidden, hidden)) / hidden, x.dtype)
    weights = g.source(x.dtype, (ways, gates * hidden, x.shape[2]))
    g.add(op, x, weights, state, outputs=g.pick([1, 2]), hidden_size=hidden, direction=direction)


def carry_state(g, x):
    require(x.rank == 3 and x.is_float and 0 < count(x.shape) < 20_000)
    if g.chance(0.5):
        size = g.pick([1, 2, 4])
        weights, bias = (g.source(x.dtype, (x.shape[1], *rest)) for rest in [(1, size), ()])
        past = g.pick([None, g.source(x.dtype, (*x.shape[:2], size - 1))])
        activation = g.pick(["none", "silu"])
        g.add("CausalConvWithState", x, weights, bias, past, outputs=2, activation=activation)
        return
    require(is_static(x.shape[2]) and x.shape[2] < 100)
    heads = g.pick([n for n in (1, 2, 3) if x.shape[2] % n == 0])
    key = g.source(x.dtype, (*x.shape[:2], x.shape[2] // heads))
    value = g.source(x.dtype, (*x.shape[:2], g.pick([1, 8, 17])))
    attributes = {"q_num_heads": heads, "kv_num_heads": 1, "update_rule": "linear"}
    g.add("LinearAttention", x, key, value, outputs=2, **attributes)


def unpool(g, x):
    require(x.rank in (3, 4) and x.is_float and is_static(*x.shape) and count(x.shape))
    window = [2] * (x.rank - 2)
    places = g.numbers.permutation(count((*x.shape, *window)))[: count(x.shape)]
    g.add("MaxUnpool", x, g.constant(places.reshape(x.shape)), kernel_shape=window, strides=window)


def align_regions(g, x):
    require(x.rank == 4 and x.is_float and count(x.shape))
    corners = np.sort(g.numbers.uniform(0, 9, (g.pick([1, 3]), 2, 2)), axis=1).reshape(-1, 4)
    sizes = {"output_height": g.pick([1, 3]), "output_width": g.pick([2, 9]), "sampling_ratio": 2}
    g.add("RoiAlign", x, g.constant(corners, x.dtype), g.ints(*[0] * len(corners)), **sizes)


def resample(g, x):
    require_image(x)
    require(x.is_float)
    sizes = [g.pick(EXTENTS) for _ in x.shape[2:]]
    mode = g.pick(["nearest", "linear", "cubic"])
    if x.rank == 4 and g.chance(0.3):
        require(is_static(x.shape[0]) and mode != "nearest")
        grid = g.constant(g.numbers.uniform(-1.2, 1.2, (x.shape[0], *sizes, 2)), x.dtype)
        g.add(
            "GridSample", x, grid, mode=mode, padding_mode=g.pick(["zeros", "border", "reflection"])
        )
        return
    attributes = {
        "axes": list(range(2, x.rank)),
        "mode": mode,
        "coordinate_transformation_mode": g.pick(["half_pixel", "asymmetric", "align_corners"]),
    }
    require(mode != "cubic" or x.rank <= 4)
    g.add("Resize", x, None, None, g.ints(*sizes), **attributes)


def transform(g, x):
    require(x.is_float and x.rank >= 2 and count(x.shape))
    if x.shape[-1] == x.shape[-2] and sample(x.shape, "large")[-1] <= 9:
        g.add("Det", x)
        return
    require(is_static(length := x.shape[-1]))
    signal = g.add("Unsqueeze", x, g.ints(-1))
    if x.rank > 2 or length < 8:
        g.add("DFT", signal, onesided=g.pick([0, 1]))
        return
    op = g.pick(["Hann", "Hamming", "Blackman"]) + "Window"
    to = helper.np_dtype_to_tensor_dtype(x.dtype)
    taper = g.add(op, g.constant(np.int64(g.pick([4, 7, 8]))), output_datatype=to)
    g.add("STFT", signal, g.constant(np.int64(g.pick([1, 3]))), taper, onesided=g.pick([0, 1]))


def fold_columns(g, x):
    require(x.rank == 3 and x.is_float and is_static(*x.shape[1:]) and count(x.shape))
    size = g.pick([n for n in (1, 2, 3, 4) if x.shape[1] % n == 0])
    g.add("Col2Im", x, g.ints(1, x.shape[2] + size - 1), g.ints(1, size))


def deform(g, x):
    require(x.rank == 4 and x.is_float and is_static(*x.shape) and 0 < count(x.shape) < 5000)
    if g.chance(0.5):
        theta = g.positive(x.dtype, (x.shape[0], 2, 3))
        g.add("GridSample", x, g.add("AffineGrid", theta, g.ints(*x.shape)))
        return
    offsets = g.positive(x.dtype, (x.shape[0], 8, *x.shape[2:]))
    g.add("DeformConv", x, g.source(x.dtype, (7, x.shape[1], 2, 2)), offsets, pads=[1, 0, 0, 1])


def loss(g, x):
    require(x.rank >= 2 and x.is_float and is_static(*x.shape) and count(x.shape))
    labels = g.constant(g.numbers.integers(0, x.shape[1], (x.shape[0], *x.shape[2:])))
    op = g.pick(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
    g.add(op, x, labels, reduction=g.pick(["none", "mean"]))


STEPS = {
    convolve: 22,
    pool: 7,
    normalize: 7,
    attend: 7,
    attend_in_tiles: 2,
    **dict.fromkeys([convolve_transposed, rotate, recur, resample], 3),
    **dict.fromkeys([transform, fold_columns, deform, loss, carry_state], 2),
    **dict.fromkeys([unpool, align_regions], 1),
}
