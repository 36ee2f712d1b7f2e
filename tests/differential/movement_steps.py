"""Steps that add views, gathers, scatters and computations on shapes."""

import contextlib

import numpy as np
from onnx import helper

from differential.builder import EXTENTS, Rejected, count, is_declarable, is_static, require, sample
from differential.data import FLOAT32, NARROW


def replaced(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def transpose(g, x):
    require(x.rank > 1)
    g.add("Transpose", x, perm=g.random.sample(range(x.rank), x.rank))


def reshape(g, x):
    require(count(x.shape))
    kept = max((i + 1 for i, n in enumerate(x.shape) if not is_static(n)), default=0)
    if g.chance(0.3):
        g.add("Flatten", x, axis=g.random.randint(0, x.rank))
        return
    rest, shape = count(x.shape[kept:]), [0] * kept
    for _ in range(g.random.randint(0, 3)):
        shape.append(g.pick([n for n in range(1, 66) if rest % n == 0]))
        rest //= shape[-1]
    g.add("Reshape", x, g.ints(*shape, g.pick([rest, -1])))


def expand(g, x):
    axis = g.random.randint(0, x.rank)
    wider = g.add("Unsqueeze", x, g.ints(axis))
    g.add("Expand", wider, g.ints(g.pick([1, 2, 3, 17]), *[1] * (x.rank - axis)))


def squeeze(g, x):
    require(1 in x.shape)
    g.add("Squeeze", x, g.ints(x.shape.index(1)))


def tile(g, x):
    require(x.rank)
    g.add("Tile", x, g.ints(*(g.pick([1, 1, 2, 3]) for _ in x.shape)))


def slice_axis(g, x):
    step = g.pick([1, 1, 2, 3, -1, -2])
    start = g.random.randint(0, 2) if step > 0 else -1
    end = g.pick([-1, 8, 2**40, 2**63 - 1]) if step > 0 else -(2**40)
    axis = g.axis(x)
    require(len(range(sample(x.shape, "small")[axis])[start:end:step]) or g.chance(0.1))
    g.add("Slice", x, *map(g.ints, (start, end, axis, step)))


def split(g, x):
    axis = g.axis(x)
    require(is_static(n := x.shape[axis]) and n > 1)
    if g.chance(0.5):
        g.add("Split", x, outputs=2, axis=axis, num_outputs=2)
    else:
        first = g.random.randint(1, n - 1)
        g.add("Split", x, g.ints(first, n - first), outputs=2, axis=axis)


def concat(g, x):
    require(x.dtype not in NARROW)
    axis = g.axis(x)
    shapes = [replaced(x.shape, axis, g.extent()) for _ in range(g.pick([1, 1, 2, 9]))]
    parts = [x, *(g.source(x.dtype, shape) if is_declarable(*shape) else x for shape in shapes)]
    g.add("Concat", *g.random.sample(parts, len(parts)), axis=axis)


def pad(g, x):
    require(x.dtype not in NARROW and count(x.shape))
    axes = list({g.axis(x) for _ in range(g.pick([1, 2, 4]))})
    mode = g.pick(["constant", "constant", "edge", "wrap", "reflect"])
    crops = mode == "constant" and all(sample(x.shape, "small")[axis] > 2 for axis in axes)
    amounts = g.ints(*(g.random.randint(-int(crops), 3) for _ in axes * 2))
    g.add("Pad", x, amounts, g.source(x.dtype, ()), g.ints(*axes), mode=mode)


def indices_into(g, extent, shape):
    limit = extent if is_static(extent) else 1
    require(limit)
    return g.numbers.integers(-limit, limit, shape)


def gather(g, x):
    axis = g.axis(x)
    shape = [g.pick(EXTENTS) for _ in range(g.random.randint(0, 2))]
    dtype = g.pick([np.int32, np.int64])
    g.add("Gather", x, g.constant(indices_into(g, x.shape[axis], shape), dtype), axis=axis)


def by_element(g, x):
    require(x.dtype not in NARROW)
    axis = g.axis(x)
    shape = replaced([n if is_static(n) else 1 for n in x.shape], axis, g.pick([1, 3, 17]))
    indices = g.constant(indices_into(g, x.shape[axis], shape))
    if g.chance(0.5):
        g.add("GatherElements", x, indices, axis=axis)
    else:
        reduction = g.pick(["none", "add"] + ["max", "min"] * (not x.is_float))
        g.add(
            "ScatterElements", x, indices, g.source(x.dtype, shape), axis=axis, reduction=reduction
        )


def by_tuple(g, x):
    require(x.dtype not in NARROW)
    depth, tuples = g.axis(x) + 1, g.pick([1, 3, 9])
    indices = g.constant(np.stack([indices_into(g, n, tuples) for n in x.shape[:depth]], -1))
    if g.chance(0.5):
        g.add("GatherND", x, indices)
    else:
        updates = g.source(x.dtype, (tuples, *x.shape[depth:]))
        g.add("ScatterND", x, indices, updates, reduction=g.pick(["none", "add"]))


def rearrange(g, x):
    require(x.rank >= 2 and x.dtype not in NARROW)
    op = g.pick(["Trilu", "DepthToSpace", "SpaceToDepth", "CenterCropPad", "ReverseSequence"])
    if op == "Trilu":
        g.add(op, x, g.constant(g.random.randint(-3, 3)), upper=g.pick([0, 1]))
    elif op == "CenterCropPad":
        g.add(op, x, g.ints(g.pick(EXTENTS)), axes=[g.axis(x)])
    elif op == "ReverseSequence":
        require(is_static(*x.shape[:2]) and count(x.shape))
        lengths = g.constant(g.numbers.integers(1, x.shape[0] + 1, x.shape[1]))
        g.add(op, x, lengths)
    elif op == "DepthToSpace":
        require(is_static(x.shape[1]) and x.shape[1] % 4 == 0)
        g.add(op, x, blocksize=2, mode=g.pick(["DCR", "CRD"]))
    else:
        require(is_static(*x.shape[2:]) and all(n % 2 == 0 for n in x.shape[2:]))
        g.add(op, x, blocksize=2)


def update_cache(g, x):
    require(x.rank >= 3 and is_static(*x.shape) and x.shape[-2] > 1 and x.dtype not in NARROW)
    update = g.source(x.dtype, replaced(x.shape, x.rank - 2, 2))
    starts = g.constant(g.numbers.integers(0, x.shape[-2] - 1, x.shape[0]))
    g.add("TensorScatter", x, update, starts, mode=g.pick(["linear", "circular"]))


def from_shape(g, x):
    require(x.dtype not in NARROW)
    op = g.pick(["Shape", "Size", "EyeLike", "Range", "ConstantOfShape"])
    if op in ("Shape", "Size", "EyeLike"):
        y = g.add(op, x)
        if op == "Size":
            g.add("Add", x, g.add("Cast", y, to=helper.np_dtype_to_tensor_dtype(x.dtype)))
        return
    require(x.rank and is_static(n := x.shape[-1]))
    if op == "Range":
        require(x.dtype.itemsize > 1)
        y = g.add(op, *(g.constant(k, x.dtype) for k in (1, 2 * n + 1, 2)))
    else:
        y = g.add(op, g.ints(n), value=helper.make_tensor("value", 1, [1], [2.5]))
        require(x.dtype == FLOAT32)
    g.add("Mul", x, y)


def chain_of_views(g, x):
    """Inlined whole, it would have an index that doubles with each link."""
    require(x.rank > 1 and count(x.shape))
    for _ in range(g.random.randint(8, 40)):
        with contextlib.suppress(Rejected):
            g.pick([reshape, reshape, transpose, transpose, trim])(g, x)
            x = g.results[-1]


def trim(g, x):
    axis = g.axis(x)
    require(sample(x.shape, "small")[axis] > 3)
    g.add("Slice", x, *map(g.ints, (1, 2**62, axis)))


STEPS = {
    transpose: 9,
    reshape: 6,
    slice_axis: 5,
    **dict.fromkeys([concat, pad, gather, rearrange], 3),
    **dict.fromkeys([expand, split, by_element, by_tuple, from_shape], 2),
    **dict.fromkeys([squeeze, tile, update_cache, chain_of_views], 1),
}
