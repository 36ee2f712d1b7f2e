"""Steps that add the ops of ONNX Runtime's quantisers."""

import ml_dtypes
import numpy as np

from differential.builder import EXTENTS, count, is_static, require
from differential.contraction_steps import MAX_PRODUCTS, right_operand
from differential.data import BOOL, FLOAT32
from differential.elementwise_steps import BYTES, scale_and_zero
from differential.network_steps import filter_shape, filters, require_image, window

INT8, UINT8 = BYTES


def add(g, op, *inputs, **attributes):
    return g.add(op, *inputs, domain="com.microsoft", **attributes)


def as_bytes(g, x):
    require(x.exact)
    if x.dtype == FLOAT32:
        return add(g, "QuantizeLinear", x, *scale_and_zero(g, g.pick(BYTES)))
    require(x.dtype in BYTES)
    return x


def codes(g, *shape):
    return g.constant(g.numbers.integers(0, 256, shape), UINT8)


def multiply_by_blocks(g, x):
    require(x.is_float and x.rank and is_static(depth := x.shape[-1]) and depth)
    columns, block = g.pick(EXTENTS), g.pick([16, 16, 32, 128])
    require(count(x.shape) * columns <= MAX_PRODUCTS)
    attributes = {"K": depth, "N": columns, "block_size": block}
    if g.chance(0.25):
        size = depth * columns
        weights = codes(g, -(-size // 2)), g.positive(x.dtype, (-(-size // block),))
        add(g, "MatMulBnb4", x, *weights, quant_type=g.pick([0, 1]), **attributes)
        return
    bits, blocks = g.pick([2, 4, 4, 8]), -(-depth // block)
    weights = codes(g, columns, blocks, block * bits // 8), g.positive(x.dtype, (columns, blocks))
    packed_zeros = codes(g, columns, -(-blocks * bits // 8))
    zeros = g.pick([None, packed_zeros, g.positive(x.dtype, (columns, blocks))])
    groups = g.constant(g.numbers.integers(0, blocks, depth), np.int32) if g.chance(0.2) else None
    bias = g.pick([None, g.source(x.dtype, (columns,))])
    add(g, "MatMulNBits", x, *weights, zeros, groups, bias, bits=bits, **attributes)


def multiply_by_packed_weight(g, x):
    """Large enough for the product to decode it."""
    require(x.dtype == FLOAT32 and x.rank and is_static(x.shape[-1]) and x.shape[-1])
    block, columns = g.pick([16, 32, 64]), g.pick([64, 65, 72, 100])
    depth = block * g.pick([4, 5, 9, 17])
    require(count(x.shape[:-1]) * depth * columns <= 4 * MAX_PRODUCTS)
    x = g.add("MatMul", x, g.source(FLOAT32, (x.shape[-1], depth)))
    bits, scales = g.pick([2, 4, 4, 8, 16]), g.positive(FLOAT32, (columns, depth // block))
    if bits == 16:
        halves = g.constant(g.numbers.standard_normal((depth, columns)), np.float16)
        g.add("MatMul", x, g.add("Cast", halves, to=1))
        return
    packed = codes(g, columns, depth // block, block * bits // 8)
    zeros = g.pick([None, codes(g, columns, -(-depth // block * bits // 8))])
    attributes = {"K": depth, "N": columns, "block_size": block, "bits": bits}
    add(g, "MatMulNBits", x, packed, scales, zeros, **attributes)


def look_up_blocks(g, x):
    require(x.exact and x.dtype.kind in "iu" and x.rank < 4)
    rows, width, bits = g.pick([3, 90]), g.pick([8, 32, 72]), g.pick([2, 4, 8])
    blocks = -(-width // 16)
    if g.chance(0.3):
        bits, dtype = 4, g.pick([ml_dtypes.int4, ml_dtypes.uint4])
        data, zeros = (
            g.constant(g.numbers.integers(0, 8, (rows, n)).astype(dtype)) for n in (width, blocks)
        )
    else:
        data, zeros = codes(g, rows, width * bits // 8), codes(g, rows, -(-blocks * bits // 8))
    indices = x if x.dtype in (np.int32, np.int64) else g.add("Cast", x, to=7)
    inputs = data, indices, g.positive(FLOAT32, (rows, blocks)), g.pick([None, zeros])
    add(g, "GatherBlockQuantized", *inputs, bits=bits, block_size=16)


def multiply_bytes(g, x):
    require(x.exact and x.rank >= 2)
    if x.dtype == np.int16:
        add(g, "MatMulInteger16", x, right_operand(g, x, x.dtype))
        return
    op = g.pick(["QGemm", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"])
    if op == "DynamicQuantizeMatMul":
        require(x.dtype == FLOAT32)
    else:
        x = as_bytes(g, x)
    dtype = INT8 if x.dtype == INT8 else g.pick(BYTES)
    columns, flip = g.pick(EXTENTS), g.pick([0, 1]) if op == "QGemm" else 0
    require(count((*x.shape, columns)) <= MAX_PRODUCTS)
    weights = g.source(dtype, (x.shape[-1], columns)[:: 1 - 2 * flip])
    scale, zero = scale_and_zero(g, dtype, g.pick([(), (columns,)]))
    bias = g.pick([None, g.source(np.int32 if op == "QGemm" else FLOAT32, (columns,))])
    if op == "DynamicQuantizeMatMul":
        add(g, op, x, weights, scale, zero, bias)
        return
    x_scale, x_zero = scale_and_zero(g, x.dtype)
    if op == "QGemm" and x.rank == 2:
        result = g.pick([(), scale_and_zero(g, x.dtype)])
        add(g, op, x, x_scale, x_zero, weights, scale, zero, bias, *result, transB=flip)
    else:
        require(op != "QGemm")
        add(g, op, x, weights, x_scale, scale, x_zero, zero, bias)


def map_bytes(g, x):
    x = as_bytes(g, x)

    def quantization():
        # With these scales a sum is the same whether or not a product is fused into it.
        return g.constant(g.random.randint(2, 16) / 8, FLOAT32), g.source(x.dtype, ())

    first, result = (x, *quantization()), quantization()
    fractions = g.constant(1 / 256, FLOAT32), g.constant(np.iinfo(x.dtype).min, x.dtype)
    kind = g.pick(["Add", "Add", "Mul", "Where", "Concat", "LeakyRelu", "Sigmoid", "Softmax", ""])
    op = f"QLinear{kind}"
    if kind in ("Add", "Mul", "Where"):
        condition = [g.partner(x, BOOL)] if kind == "Where" else []
        other = g.partner(x)
        require(all(y.exact for y in (other, *condition)))
        add(g, op, *condition, *first, other, *quantization(), *result)
    elif kind == "Concat":
        add(g, op, *result, *first, x, *quantization(), axis=g.axis(x))
    elif kind == "LeakyRelu":
        add(g, op, *first, *result, alpha=0.3)
    elif kind == "Sigmoid":
        add(g, op, *first, *fractions)
    elif kind == "Softmax":
        add(g, op, *first, *fractions, axis=g.axis(x), opset=g.pick([11, 13]))
    else:
        add(g, "DequantizeLinear", *first)


def slide_over_bytes(g, x):
    require_image(x)
    x = as_bytes(g, x)
    attributes = window(g, x)
    op = g.pick(["QLinearConv", "QLinearAveragePool", "QLinearGlobalAveragePool", "NhwcMaxPool"])
    inputs = [*scale_and_zero(g, x.dtype), *scale_and_zero(g, x.dtype)]
    if op == "QLinearConv":
        w = filters(g, x, attributes, INT8 if x.dtype == INT8 else g.pick(BYTES))
        inputs[2:2] = [w, *scale_and_zero(g, w.dtype)]
    elif op == "QLinearGlobalAveragePool":
        attributes = {}
    else:
        require(attributes.pop("dilations")[0] == 1)  # A dilated window may hold only padding.
    if op == "QLinearAveragePool":
        attributes["count_include_pad"] = g.pick([0, 1])
    if op == "NhwcMaxPool":
        inputs = []
    elif g.chance(0.5):
        add(g, op, x, *inputs, **attributes)
        return
    else:
        attributes["channels_last"] = 1
    add(g, op, g.add("Transpose", x, perm=[0, *range(2, x.rank), 1]), *inputs, **attributes)


def extreme_bytes(g, dtype, *shape):
    """Small, so that pairs of products fit in int16, or at the limits, or a mix."""
    info = np.iinfo(dtype)
    small = g.numbers.integers(-64, 65, shape) + info.min + 128
    limits = g.numbers.choice([info.min, info.max], shape, p=g.pick([[1, 0], [0, 1], [0.5, 0.5]]))
    return g.constant(np.where(g.numbers.random(shape) < g.pick([0, 0.1, 1]), limits, small), dtype)


def dequantized_layer(g, x):
    """A layer in QDQ form. Its scales are powers of two, so that the literal graph is exact too."""
    x = as_bytes(g, x)
    require(x.rank >= 2 and count(x.shape))

    def quantization(dtype, *shape):
        zero = g.pick([g.constant(np.zeros(shape), dtype), extreme_bytes(g, dtype, *shape)])
        return g.constant(2.0 ** g.numbers.integers(0, 3, shape), FLOAT32), zero

    of_x = quantization(x.dtype)
    y = g.add("DequantizeLinear", x, *of_x)
    between = g.pick(["", "", "Transpose", "Concat", "MaxPool"])
    if between == "Transpose":
        y = g.add(between, y, perm=g.random.sample(range(y.rank), y.rank))
    elif between == "Concat":
        other = g.add("DequantizeLinear", x, *g.pick([of_x, quantization(x.dtype)]))
        y = g.add(between, y, other, axis=g.axis(y))
    elif between == "MaxPool":
        attributes = window(g, y)
        require(attributes["dilations"][0] == 1)
        y = g.add(between, y, **attributes)
    if between and g.chance(0.5):
        y = g.add("DequantizeLinear", g.add("QuantizeLinear", y, *of_x), *of_x)

    def weight(shape, axis):
        dtype = g.pick(BYTES)
        inputs = (
            extreme_bytes(g, dtype, *shape),
            *quantization(dtype, *g.pick([(), (shape[axis],)])),
        )
        return g.add("DequantizeLinear", *inputs, axis=axis)

    if y.rank > 2 and g.chance(0.6):
        attributes = window(g, y)
        g.add("Conv", y, weight(filter_shape(g, y, attributes), 0), **attributes)
    else:
        columns = g.pick(EXTENTS)
        require(is_static(y.shape[-1]) and count(y.shape) * columns <= MAX_PRODUCTS)
        g.add("MatMul", y, weight((y.shape[-1], columns), 1))


def multiply_rounded_blocks(g, x):
    """At accuracy level 4. Each block holds 127, so that rounding changes none of its integers."""
    x = as_bytes(g, x)
    require(x.rank and is_static(x.shape[-1]) and 0 < x.shape[-1] < 16)
    block, blocks, columns = g.pick([16, 32, 128]), g.pick([1, 4, 9]), g.pick([64, 65, 100])
    require(count(x.shape[:-1]) * block * blocks * columns <= 4 * MAX_PRODUCTS)
    limits = g.constant(-127, FLOAT32), g.constant(127, FLOAT32)
    a = g.add("Clip", g.add("Cast", x, to=1), *limits)
    pads = g.ints(*[0] * (2 * x.rank - 1), block - x.shape[-1])
    a = g.add("Tile", g.add("Pad", a, pads, g.pick(limits)), g.ints(*[1] * (x.rank - 1), blocks))
    bits = g.pick([2, 4, 4, 8])
    packed = extreme_bytes(g, UINT8, columns, blocks, block * bits // 8)
    zeros = g.pick([None, codes(g, columns, -(-blocks * bits // 8))])
    attributes = {"K": block * blocks, "N": columns, "block_size": block, "bits": bits}
    scales = g.positive(FLOAT32, (columns, blocks))
    add(g, "MatMulNBits", a, packed, scales, zeros, accuracy_level=4, **attributes)


def recur_on_bytes(g, x):
    """Takes one step. In a second, the least rounding could change the quantised state."""
    require(x.exact and x.dtype == FLOAT32 and x.rank == 2 and is_static(x.shape[1]))
    require(0 < count(x.shape) < 20_000)
    direction = g.pick(["forward", "reverse", "bidirectional"])
    hidden, ways, dtype = g.pick([1, 7, 8, 17]), 1 + (direction == "bidirectional"), g.pick(BYTES)
    weights = [g.source(dtype, (ways, n, 4 * hidden)) for n in (x.shape[1], hidden)]
    state = g.source(FLOAT32, (ways, x.shape[0], hidden))
    scale = g.constant(g.numbers.uniform(1, 2, ways) / 1000, FLOAT32)
    quantization = [scale, g.source(dtype, (ways,))] * 2
    inputs = g.add("Unsqueeze", x, g.ints(0)), *weights, None, None, state, None, None
    attributes = {"hidden_size": hidden, "direction": direction}
    add(g, "DynamicQuantizeLSTM", *inputs, *quantization, outputs=3, **attributes)


STEPS = {
    multiply_by_blocks: 3,
    multiply_by_packed_weight: 2,
    multiply_rounded_blocks: 2,
    dequantized_layer: 7,
    multiply_bytes: 4,
    map_bytes: 4,
    slide_over_bytes: 4,
    look_up_blocks: 2,
    recur_on_bytes: 2,
}
