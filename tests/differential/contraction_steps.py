"""Steps that add reductions, scans, sorts and matrix products."""

import itertools
import string

import numpy as np

from differential.builder import MAX_RANK, count, is_declarable, is_static, require, sample
from differential.data import FLOAT32
from differential.elementwise_steps import BYTES, scale_and_zero

MAX_PRODUCTS = 4_000_000


def reduce(g, x):
    require(x.rank)
    axes = g.random.sample(range(x.rank), g.random.randint(1, min(x.rank, 3)))
    names = ["Sum", "Sum", "Sum", "Max", "Max", "Min", "Mean", "L1", "SumSquare", "Prod"]
    op = "Reduce" + g.pick(names + ["L2", "LogSum", "LogSumExp"] * x.is_float)
    if op == "ReduceProd" and x.is_float:
        x = g.add("Tanh", x)  # So that no order overflows.
    if op == "ReduceLogSum":
        x = g.add("Sigmoid", x)
    keep = g.pick([0, 1])
    y = g.add(op, x, g.ints(*axes), keepdims=keep)
    if keep and g.chance(0.6):
        g.add(g.pick(["Sub", "Sub", "Mul"]), x, y)


def softmax(g, x):
    g.add(g.pick(["Softmax", "Softmax", "LogSoftmax"]), x, axis=g.pick([-1, g.axis(x)]))


def scan(g, x):
    axis = g.constant(np.int64(g.axis(x)))
    op = g.pick(["CumSum", "CumSum", "CumProd"])
    if op == "CumProd" and x.is_float:
        x = g.add("Tanh", x)
    g.add(op, x, axis, exclusive=g.pick([0, 1]), reverse=g.pick([0, 1]))


def rank_elements(g, x):
    axis = g.axis(x)
    require(x.exact and x.shape[axis])
    op = g.pick(["ArgMax", "ArgMin", "TopK", "Hardmax"])
    if op == "TopK":
        k = g.random.randint(1, x.shape[axis] if is_static(x.shape[axis]) else 1)
        g.add(op, x, g.ints(k), outputs=2, axis=axis, largest=g.pick([0, 1]))
    elif op == "Hardmax":
        g.add(op, x, axis=axis)
    else:
        y = g.add(op, x, axis=axis, keepdims=g.pick([0, 1]), select_last_index=g.pick([0, 1]))
        if g.chance(0.3):
            g.add("OneHot", y, g.constant(np.int64(9)), g.constant([-1, 2], FLOAT32))


def right_operand(g, x, dtype):
    require(x.rank >= 2)
    *batch, _, depth = x.shape
    batch = [n if is_declarable(n) and g.chance(0.5) else 1 for n in batch]
    columns = g.extent()
    require(count((*x.shape, columns)) <= MAX_PRODUCTS)
    return g.source(dtype, (*batch[g.random.randint(0, len(batch)) :], depth, columns))


def matmul(g, x):
    require(x.rank >= 2 and x.dtype.itemsize > 1)
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    form = g.pick(["right"] * 4 + ["left", "left", "self", "vector"])
    if form == "self":
        require(count((*x.shape, x.shape[-2])) <= MAX_PRODUCTS)
        g.add("MatMul", x, g.add("Transpose", x, perm=order))
    elif form == "vector":
        g.add("MatMul", x, g.source(x.dtype, x.shape[-1:]))
    elif form == "left":
        rows = g.extent()
        require(count((*x.shape, rows)) <= MAX_PRODUCTS)
        g.add("MatMul", g.source(x.dtype, (rows, x.shape[-2])), x)
    else:
        g.add("MatMul", x, right_operand(g, x, x.dtype))


def matmul_of_merged_axes(g, x):
    """The product then steps through several axes of its operand's buffer at once."""
    require(x.rank >= 3 and count(x.shape))
    merged = g.add("Reshape", x, g.ints(*[0] * (x.rank - 2), -1))
    (matmul if x.dtype.itemsize > 1 else integer_matmul)(g, merged)


def gemm(g, x):
    require(x.rank == 2 and x.is_float)
    flip_a, flip_b, columns = g.pick([0, 1]), g.pick([0, 1]), g.extent()
    require(count((*x.shape, columns)) <= MAX_PRODUCTS)
    weights = g.source(x.dtype, (x.shape[1 - flip_a], columns)[:: 1 - 2 * flip_b])
    bias = g.pick([None, g.source(x.dtype, (columns,))])
    scales = {"alpha": g.pick([1.0, 0.5]), "beta": g.pick([1.0, 2.0])}
    g.add("Gemm", x, weights, bias, transA=flip_a, transB=flip_b, **scales)


def integer_matmul(g, x):
    if x.dtype == FLOAT32 and x.exact:
        x = g.add("QuantizeLinear", x, *scale_and_zero(g, g.pick(BYTES)))
    require(x.dtype in BYTES and x.exact)
    y = right_operand(g, x, g.pick(BYTES))
    if g.chance(0.7):
        zeros = [g.source(z.dtype, ()) for z in (x, y)][: g.pick([0, 1, 2])]
        g.add("MatMulInteger", x, y, *zeros)
    else:
        left, right, result = (scale_and_zero(g, z.dtype) for z in (x, y, x))
        g.add("QLinearMatMul", x, *left, y, *right, *result)


def einsum(g, x):
    require(x.rank and x.dtype.itemsize >= 4)
    extents = dict(zip(string.ascii_lowercase, x.shape, strict=False))
    own = "".join(extents)
    for a, b in itertools.combinations(own, 2):
        if a in extents and extents[a] == extents.get(b) and g.chance(0.5):
            own = own.replace(b, a)  # A diagonal.
            del extents[b]
    terms, operands = [own], [x]
    for new in "yz"[: g.pick([0, 1, 1, 2])]:
        extents[new] = g.extent()
        letters = [c for c, n in extents.items() if c == new or is_declarable(n) and g.chance(0.5)]
        if g.chance(0.2) and len(letters) < MAX_RANK:
            letters.append(g.pick(letters))
        g.random.shuffle(letters)
        terms.append("".join(letters))
        operands.append(g.source(x.dtype, [extents[c] for c in letters]))
    require(count(extents.values()) <= MAX_PRODUCTS and 0 not in sample(extents.values(), "small"))
    output = g.random.sample(list(extents), g.random.randint(0, min(len(extents), 4)))
    g.add("Einsum", *operands, equation=f"{','.join(terms)}->{''.join(output)}")


STEPS = {
    reduce: 10,
    matmul: 12,
    matmul_of_merged_axes: 5,
    softmax: 4,
    gemm: 5,
    einsum: 5,
    integer_matmul: 3,
    scan: 2,
    rank_elements: 3,
}
