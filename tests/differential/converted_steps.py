"""Steps that add the ops that converters emit for ONNX Runtime."""

import numpy as np

from differential.builder import count, is_static, require

MICROSOFT = "com.microsoft"


def rescale(g, x):
    require(x.is_float)
    op = g.pick(["Affine", "ParametricSoftplus", "ScaledTanh", "Scale", "ImageScaler"])
    if op == "ImageScaler":
        require(x.rank == 4 and is_static(x.shape[1]) and x.shape[1])
        g.add(op, x, scale=0.5, bias=g.numbers.uniform(-1, 1, x.shape[1]).tolist())
    elif op == "Scale":
        g.add(op, x, scale=g.pick([-2.0, 0.3]))
    else:
        g.add(op, x, alpha=g.pick([1.0, -1.5]), beta=g.pick([1.0, 0.25]))


def cut(g, x):
    if x.rank == 4 and g.chance(0.5):
        require(all(not is_static(n) or n >= 3 for n in x.shape[2:]))
        size = g.pick([None, [2, 1]])
        g.add("Crop", x, border=[g.pick([0, 1]) for _ in range(4)], scale=size)
    elif x.rank >= 2 and g.chance(0.5):
        k = g.constant(g.pick([-2, 0, 1]), np.int64)
        g.add("Trilu", x, k, upper=g.pick([0, 1]), domain=MICROSOFT)
    else:
        bounds = g.ints(g.pick([0, 1, -3])), g.ints(g.pick([-1, 2**40]))
        g.add("DynamicSlice", x, *bounds, g.ints(g.axis(x)))


def measure_distances(g, x):
    require(x.rank == 2 and x.is_float)
    others = g.source(x.dtype, (g.extent(), x.shape[1]))
    g.add("CDist", x, others, metric=g.pick(["euclidean", "sqeuclidean"]), domain=MICROSOFT)


def invert(g, x):
    require(x.rank >= 2 and x.is_float and 0 < count(x.shape) < 20_000)
    n = x.shape[-2]
    require(is_static(n) and n <= 17)
    square = g.add("Tanh", g.add("MatMul", x, g.source(x.dtype, (x.shape[-1], n))))
    # One large element in each row and column keeps the matrix far from singular.
    large = g.constant(2 * n * g.numbers.permutation(np.eye(n)), x.dtype)
    g.add("Inverse", g.add("Add", square, large), domain=MICROSOFT)


def sample_grid(g, x):
    require(x.rank == 4 and x.is_float and count(x.shape) and is_static(x.shape[0]))
    grid = g.constant(g.numbers.uniform(-1.2, 1.2, (x.shape[0], 3, 9, 2)), x.dtype)
    padding = g.pick(["zeros", "border"])
    g.add("GridSample", x, grid, mode="bilinear", padding_mode=padding, domain=MICROSOFT)


STEPS = {rescale: 1, cut: 1, measure_distances: 1, invert: 0.5, sample_grid: 0.5}
