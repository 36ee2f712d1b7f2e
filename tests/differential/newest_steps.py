"""Steps that add the ops of opsets 28 and 29."""

import numpy as np

from differential.builder import count, is_static, require


def gate(g, x):
    require(x.is_float)
    op = g.pick(["Expm1", "Log1p", "GeGLU", "SwiGLU"])
    g.add(op, x, *([g.source(x.dtype, x.shape)] if op.endswith("GLU") else []))


def accumulate_logarithms(g, x):
    require(x.is_float and count(x.shape) < 20_000)
    g.add("LogCumSumExp", x, axis=g.axis(x))


def multiply_groups(g, x):
    require(x.rank == 2 and x.is_float and is_static(*x.shape) and count(x.shape) < 5000)
    groups, columns, transposed = g.pick([1, 3, 40]), g.pick([1, 8, 17]), g.pick([0, 1])
    matrix = (columns, x.shape[1]) if transposed else (x.shape[1], columns)
    weights = g.source(x.dtype, (groups, *matrix))
    chosen = g.constant(g.numbers.integers(0, groups, (x.shape[0], g.pick([1, 2]))))
    bias = g.source(x.dtype, (groups, columns)) if g.chance(0.5) else None
    g.add("GroupedMatMul", x, weights, chosen, bias, transB=transposed)


def pack(g, x):
    axis = g.axis(x)
    require(x.dtype.kind in "iu" and count(x.shape) < 20_000)
    layout = g.pick([{"bits": 3}, {"bits": 8}, {"radix": 5, "group_size": 7}])
    codes = g.add("BitwiseAnd", g.add("Cast", x, to=2), g.constant(3, np.uint8))
    words = g.add("Pack", codes, axis=axis, output_type=g.pick([2, 12]), **layout)
    if is_static(x.shape[axis]):
        g.add("Unpack", words, g.constant(x.shape[axis], np.int64), axis=axis, **layout)


def multiply_by_blocks(g, x):
    require(x.rank and x.dtype == np.float32 and is_static(x.shape[-1]) and x.shape[-1] < 100)
    name, size = g.pick([("q4_0", 18), ("q5_0", 22), ("q8_0", 34), ("iq4_nl", 18)])
    blocks = g.numbers.integers(0, 256, (x.shape[-1], size), np.uint8)
    blocks[:, 1] = 0x20  # The scales are near 0.01.
    shape = [x.shape[-1], 32]
    weights = g.add(
        "DequantizePacked", g.constant(blocks.ravel()), format=f"gguf:{name}", shape=shape
    )
    g.add("MatMul", x, weights)


STEPS = {gate: 1, accumulate_logarithms: 0.5, multiply_groups: 1, pack: 1, multiply_by_blocks: 0.3}
