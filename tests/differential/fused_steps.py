"""Steps that add the ops of ONNX Runtime's optimisers and model builder."""

import numpy as np

from differential.builder import count, is_declarable, is_static, require
from differential.contraction_steps import MAX_PRODUCTS
from differential.data import FLOAT32
from differential.elementwise_steps import BYTES, scale_and_zero

DOMAIN = "com.microsoft"


def maybe(g, dtype, shape):
    return g.source(dtype, shape) if g.chance(0.5) else None


def whole_numbers(g, low, high, shape, dtype=np.int32):
    """A constant, uniform in [low, high]."""
    require(is_static(*shape))
    return g.constant(g.numbers.integers(low, high + 1, shape), dtype)


def as_tokens(g, x, width):
    """A value of shape [batch, time, width], made from `x`."""
    require(x.rank == 3 and x.is_float and count(x.shape) and is_declarable(*x.shape))
    require(count((*x.shape[:2], x.shape[1], width)) <= MAX_PRODUCTS)
    require(count((*x.shape, width)) <= MAX_PRODUCTS)
    if x.shape[2] == width:
        return x
    return g.add("Tanh", g.add("MatMul", x, g.source(x.dtype, (x.shape[2], width))))


def gelu(g, x):
    require(x.rank and x.is_float)
    op = g.pick(["Gelu", "BiasGelu", "FastGelu", "QuickGelu"])
    has_bias = op == "BiasGelu" or (op == "FastGelu" and g.chance(0.5))
    g.add(op, x, *[g.source(x.dtype, x.shape[-1:])] * has_bias, domain=DOMAIN)


def activation(g):
    return {"activation": g.pick(["Relu", "Tanh", "Sigmoid"])}


def fused_conv(g, x):
    require(x.rank in (3, 4) and x.is_float and is_static(x.shape[1]) and count(x.shape))
    filters, spatial = g.pick([1, 8, 17]), x.rank - 2
    require(count((*x.shape, filters, 3)) <= MAX_PRODUCTS)
    weights = g.source(x.dtype, (filters, x.shape[1], 3, *[1] * (spatial - 1)))
    addend = maybe(g, x.dtype, (x.shape[0], filters, *x.shape[2:]))
    attributes = {"pads": [1, 0][:spatial] * 2, **activation(g)}
    g.add(
        "FusedConv", x, weights, maybe(g, x.dtype, (filters,)), addend, domain=DOMAIN, **attributes
    )


def fused_product(g, x):
    require(x.rank >= 2 and x.is_float)
    flip_a, flip_b, columns = g.pick([0, 1]), g.pick([0, 1]), g.extent()
    require(count((*x.shape, columns)) <= MAX_PRODUCTS)
    weights = g.source(x.dtype, (x.shape[-1 - flip_a], columns)[:: 1 - 2 * flip_b])
    attributes = {"transA": flip_a, "transB": flip_b, "alpha": g.pick([1.0, 0.5]), "domain": DOMAIN}
    if x.rank == 2 and g.chance(0.5):
        g.add("FusedGemm", x, weights, maybe(g, x.dtype, (columns,)), **attributes, **activation(g))
    else:
        g.add(g.pick(["FusedMatMul", "TransposeMatMul"]), x, weights, **attributes)


def normalize(g, x):
    require(x.rank in (2, 3) and x.is_float and count(x.shape))
    row = x.shape[-1:]
    if g.chance(0.3):
        g.add("SimplifiedLayerNormalization", x, g.source(x.dtype, row))
        return
    op, vectors = g.pick([("SkipLayerNormalization", 2), ("SkipSimplifiedLayerNormalization", 1)])
    skip = g.source(x.dtype, g.pick([x.shape, x.shape[-2:]]))
    inputs = x, skip, g.source(x.dtype, row), *(maybe(g, x.dtype, row) for _ in range(vectors))
    g.add(op, *inputs, outputs=g.pick([1, 4]), epsilon=1e-3, domain=DOMAIN)


def embed(g, x):
    """Embeds tokens of its own, and adds the result to `x`."""
    require(x.rank == 3 and x.dtype == FLOAT32 and is_static(*x.shape) and count(x.shape))
    batch, time, width = x.shape
    ids = [whole_numbers(g, 0, top, (batch, time)) for top in (8, 1, 1)]
    shapes = [(9, width), (time, width), (2, width), (width,), (width,)]
    op, dtype = g.pick([("Embed", FLOAT32), ("QEmbed", g.pick(BYTES))])
    inputs = [*ids[:2], *(g.source(dtype, shape) for shape in shapes), ids[2]]
    if dtype != FLOAT32:
        scales, zeros = zip(*(scale_and_zero(g, dtype) for _ in shapes), strict=True)
        inputs += [*scales, *zeros]
    g.add(f"{op}LayerNormalization", *inputs, outputs=2, epsilon=1e-3, domain=DOMAIN)
    g.add("Add", x, g.results[-2])


def rotate(g, x):
    require(x.rank == 4 and x.is_float and is_static(*x.shape[2:]) and count(x.shape))
    require(x.shape[3] % 2 == 0)
    tables = [g.source(x.dtype, (x.shape[2] + 3, x.shape[3] // 2)) for _ in range(2)]
    positions = g.ints(2)
    if g.chance(0.5):
        positions = whole_numbers(g, 0, x.shape[2], (x.shape[0], x.shape[2]), np.int64)
    g.add("RotaryEmbedding", x, positions, *tables, interleaved=g.pick([0, 1]), domain=DOMAIN)


def attend(g, x):
    heads, size = g.pick([1, 2, 3]), g.pick([1, 8, 9])
    x = as_tokens(g, x, heads * size)
    batch, time, width = x.shape
    attributes = {"num_heads": heads, "unidirectional": g.pick([0, 1]), "domain": DOMAIN}
    attributes["mask_filter_value"] = -8.0  # The default would round the scores it is added to.
    mask = maybe(g, np.int32, g.pick([(batch, time), (batch, time, time)]))
    past = (batch, heads, g.pick([1, 7, 16]), size) if g.chance(0.3) else None
    if past:
        mask, attributes["outputs"] = None, 2
    op = g.pick(["MultiHeadAttention", "Attention", "QAttention"])
    bias = g.source(x.dtype, (3 * width,))
    if op == "MultiHeadAttention":
        pasts = [past and g.source(x.dtype, past) for _ in range(2)]
        attributes["outputs"] = 3 if past else 1
        g.add(op, x, x, g.source(x.dtype, x.shape), bias, mask, None, *pasts, **attributes)
        return
    stacked = past and g.source(x.dtype, (2, *past))
    if op == "Attention":
        g.add(op, x, g.source(x.dtype, (width, 3 * width)), bias, mask, stacked, **attributes)
        return
    require(x.dtype == FLOAT32)
    # With seven bits, ONNX Runtime's byte products do not saturate.
    weights = whole_numbers(g, -64, 63, (width, 3 * width), np.int8)
    scales = [g.constant(0.01, FLOAT32)] * 2
    inputs = g.source(np.uint8, x.shape), weights, bias, *scales, mask, g.constant(9, np.uint8)
    g.add(op, *inputs, None, stacked, **attributes)


def decode(g, x):
    shared, group = g.pick([1, 2]), g.pick([1, 3])
    x = as_tokens(g, x, shared * (group + 2) * 16)
    batch, time, _ = x.shape
    require(is_static(batch, time))
    past = g.pick([0, 6, 17]) if 1 in (batch, time) else 0
    total = past + time
    caches = [
        g.source(x.dtype, (batch, shared, rows, 16)) for rows in [g.pick([past, total + 3])] * 2
    ]
    last = whole_numbers(g, time - 1 if past else 0, total - 1, (batch,))
    rotates = g.pick([0, 1])
    tables = [g.source(x.dtype, (total, 8)) if rotates else None for _ in range(2)]
    extras = None, maybe(g, x.dtype, (1, 1, time, total)), maybe(g, x.dtype, (shared * group,))
    attributes = {"num_heads": shared * group, "kv_num_heads": shared, "do_rotary": rotates}
    attributes |= {"local_window_size": g.pick([-1, 3]), "softcap": g.pick([0.0, 2.0])}
    inputs = x, None, None, *caches, last, g.constant(total, np.int32), *tables, *extras
    g.add("GroupQueryAttention", *inputs, outputs=3, domain=DOMAIN, **attributes)


STEPS = {
    attend: 4,
    decode: 4,
    **dict.fromkeys([normalize, fused_product, fused_conv, rotate, embed], 2),
    gelu: 1,
}
