"""Seeded random ONNX graphs whose results are exact, or have a known bound on their error.

Inputs are small whole numbers, so most float arithmetic gives the same bits in any order. An extent
is a number, a symbol of the model, or DERIVED and a serial number, where it depends on symbols.
"""

import dataclasses
import itertools
import math
import random

import ml_dtypes
import numpy as np
from onnx import helper, numpy_helper

SYMBOLS = ("A", "B")
DERIVED = "derived"
EXTENTS = (1, 1, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33, 70)
MAX_SYMBOL = 37
MAX_ELEMENTS = 200_000
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [*map(np.dtype, ["float32"] * 12 + ["float64", "float16"]), BFLOAT16]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
BOOL = np.dtype(bool)


@dataclasses.dataclass(frozen=True)
class Value:
    name: str
    dtype: np.dtype
    shape: tuple
    bound: float  # On its magnitude.
    error: float = 0  # How far two correct implementations may differ.

    @property
    def is_float(self):
        return self.dtype in FLOATS


def largest(extent):
    return extent if isinstance(extent, int) else MAX_SYMBOL if extent in SYMBOLS else extent[2]


def count(shape):
    return math.prod(map(largest, shape))


def small_numbers(rng, dtype, shape):
    low, high = (0, 2) if dtype == BOOL else (0, 4) if dtype.kind == "u" else (-3, 4)
    return np.asarray(rng.integers(low, high, shape)).astype(dtype)


class RandomGraph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.serial = itertools.count()
        self.nodes, self.inputs, self.weights = [], [], []
        dtype = self.random.choice(FLOATS + FLOATS + INTEGERS)
        rank = self.random.choice([1, 2, 2, 3, 3, 4, 4, 4])
        self.values = [self.source(dtype, self.random_shape(rank), False)]
        steps = self.random.randint(2, 9)
        while len(self.values) <= steps:
            x = self.values[-1] if self.random.random() < 0.75 else self.random.choice(self.values)
            nodes = len(self.nodes)
            y = self.random.choice(STEPS)(self, x)
            if y and count(y.shape) <= MAX_ELEMENTS and len(y.shape) <= 5 and y.error < 0.05:
                self.values.append(y)
            else:
                del self.nodes[nodes:]
        used = {name for node in self.nodes for name in node.input}
        self.inputs = [x for x in self.inputs if x.name in used]
        self.weights = [w for w in self.weights if w.name in used]
        self.outputs = [
            y for y in self.values[1:] if y.name not in used or self.random.random() < 0.1
        ]

    def model(self):
        def declare(x, shape):
            return helper.make_tensor_value_info(
                x.name, helper.np_dtype_to_tensor_dtype(x.dtype), shape
            )

        inputs = [declare(x, x.shape) for x in self.inputs]
        outputs = [declare(y, [None] * len(y.shape)) for y in self.outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 22)])

    def feeds(self, symbols):
        return {
            x.name: small_numbers(self.numbers, x.dtype, [symbols.get(n, n) for n in x.shape])
            for x in self.inputs
        }

    def random_shape(self, rank):
        while True:
            shape = tuple(self.random.choice(EXTENTS + SYMBOLS * 2) for _ in range(rank))
            if count(shape) <= MAX_ELEMENTS // 8:
                return shape

    def derived(self, extents, function):
        value = function(*map(largest, extents))
        static = all(isinstance(n, int) for n in extents)
        return value if static else (DERIVED, next(self.serial), value)

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{next(self.serial)}"))
        return self.weights[-1].name

    def ints(self, *values):
        return self.constant(np.int64(values))

    def source(self, dtype, shape, may_be_weight=True):
        """A new input or weight. Extents that a model cannot declare become 1."""
        shape = tuple(1 if isinstance(n, tuple) else n for n in shape)
        if may_be_weight and not set(shape) & set(SYMBOLS) and self.random.random() < 0.6:
            return Value(self.constant(small_numbers(self.numbers, dtype, shape)), dtype, shape, 3)
        self.inputs.append(Value(f"x{next(self.serial)}", dtype, shape, 3))
        return self.inputs[-1]

    def partner(self, x, dtype):
        """An old or new value that broadcasts to the shape of `x`."""
        old = [
            y
            for y in self.values
            if y.dtype == dtype
            and len(y.shape) <= len(x.shape)
            and all(n in (1, m) for n, m in zip(y.shape[::-1], x.shape[::-1], strict=False))
        ]
        if old and self.random.random() < 0.5:
            return self.random.choice(old)
        shape = x.shape[self.random.choice([0, self.random.randint(0, len(x.shape))]) :]
        return self.source(dtype, [n if self.random.random() < 0.7 else 1 for n in shape])

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def add(self, op, inputs, like, attributes=None, **changes):
        """Adds a node whose result is as `like` but for `changes`. None if it may overflow."""
        y = dataclasses.replace(like, name=f"v{next(self.serial)}", **changes)
        y = dataclasses.replace(y, shape=tuple(y.shape))
        names = [x if isinstance(x, str) else x.name for x in inputs]
        self.nodes.append(helper.make_node(op, names, [y.name], **(attributes or {})))
        if not y.is_float:
            wraps = y.dtype.kind == "u" and op in ("Sub", "Cast", "BitwiseNot")
            return dataclasses.replace(y, bound=2.0**64) if wraps else y
        if y.bound > (2**14 if y.dtype.itemsize == 2 else 2**22):
            return None
        rounding = 2 * float(ml_dtypes.finfo(y.dtype).eps) * y.bound
        return dataclasses.replace(y, error=y.error + rounding) if y.error else y


def replaced(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def arithmetic(g, x):
    y = g.partner(x, x.dtype)
    operands = g.random.sample([x, y], 2)
    if x.dtype == BOOL:
        return g.add(g.random.choice(["And", "Or", "Xor"]), operands, x)
    integer_ops = [] if x.is_float else ["Div", "Mod", "BitwiseXor"]
    op = g.random.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", *integer_ops])
    if op == "Mul":
        error = x.error * y.bound + y.error * x.bound
        return g.add(op, operands, x, bound=x.bound * y.bound, error=error)
    return g.add(op, operands, x, bound=x.bound + y.bound, error=x.error + y.error)


def unary(g, x):
    if x.dtype == BOOL:
        return g.add("Not", [x], x)
    if x.is_float and g.random.random() < 0.4:
        op = g.random.choice(["Tanh", "Sigmoid", "Erf", "Sin"])
        return g.add(op, [x], x, bound=1, error=1.2 * x.error + 1e-6)
    ops = ["Abs", "BitwiseNot"] if x.dtype.kind == "u" else ["Abs", "Neg", "Relu"]
    return g.add(g.random.choice(ops), [x], x)


def cast(g, x):
    dtype = g.random.choice(FLOATS + INTEGERS + [BOOL])
    if x.error and dtype not in FLOATS:
        return None
    return g.add("Cast", [x], x, {"to": helper.np_dtype_to_tensor_dtype(dtype)}, dtype=dtype)


def select(g, x):
    y = g.partner(x, x.dtype)
    if x.error or y.error or x.dtype == BOOL:
        condition = g.partner(x, BOOL)
    else:
        condition = g.add(g.random.choice(["Less", "Equal"]), [x, y], x, dtype=BOOL, bound=1)
    bound, error = max(x.bound, y.bound), max(x.error, y.error)
    return g.add("Where", [condition, x, y], x, bound=bound, error=error)


def transpose(g, x):
    order = g.random.sample(range(len(x.shape)), len(x.shape))
    return order and g.add("Transpose", [x], x, {"perm": order}, shape=[x.shape[i] for i in order])


def reshape(g, x):
    static = [i for i, n in enumerate(x.shape) if isinstance(n, int)]
    if len(static) == len(x.shape):
        rest, shape = count(x.shape), []
        for _ in range(g.random.randint(0, 3)):
            shape.append(g.random.choice([n for n in range(1, 71) if rest % n == 0]))
            rest //= shape[-1]
        return g.add("Reshape", [x, g.ints(*shape, -1)], x, shape=(*shape, rest))
    axis = g.axis(x)
    halves = (x.shape[:axis], x.shape[axis:])
    shape = [g.derived(half, lambda *n: math.prod(n)) for half in halves]
    return g.add("Flatten", [x], x, {"axis": axis}, shape=shape)


def expand(g, x):
    axis, extent = g.random.randint(0, len(x.shape)), g.random.choice([1, 2, 3, 17])
    shape = (*x.shape[:axis], extent, *x.shape[axis:])
    wider = g.add("Unsqueeze", [x, g.ints(axis)], x)
    ones = [1] * (len(x.shape) - axis)
    return wider and g.add("Expand", [wider, g.ints(extent, *ones)], x, shape=shape)


def along_an_axis(step):
    return lambda g, x: x.shape and step(g, x, g.axis(x))


@along_an_axis
def slice_axis(g, x, axis):
    step = g.random.choice([1, 1, 2, 3, -1, -2])
    start = g.random.randint(0, 2) if step > 0 else -1
    end = g.random.choice([-1, 2**40]) if step > 0 else -(2**40)
    extent = g.derived([x.shape[axis]], lambda n: len(range(n)[start:end:step]))
    inputs = [x, *map(g.ints, (start, end, axis, step))]
    return extent != 0 and g.add("Slice", inputs, x, shape=replaced(x.shape, axis, extent))


@along_an_axis
def concat(g, x, axis):
    y = g.source(x.dtype, replaced(x.shape, axis, *g.random_shape(1)))
    if replaced(y.shape, axis) != replaced(x.shape, axis):
        y = x
    shape = replaced(x.shape, axis, g.derived([x.shape[axis], y.shape[axis]], lambda a, b: a + b))
    parts = g.random.sample([x, y], 2)
    return g.add("Concat", parts, x, {"axis": axis}, shape=shape, bound=max(x.bound, y.bound))


@along_an_axis
def pad(g, x, axis):
    before, after = g.random.randint(0, 3), g.random.randint(0, 3)
    shape = replaced(x.shape, axis, g.derived([x.shape[axis]], lambda n: n + before + after))
    inputs = [x, g.ints(before, after), g.constant(np.ones((), x.dtype)), g.ints(axis)]
    mode = g.random.choice(["constant", "constant", "edge", "wrap"])
    return g.add("Pad", inputs, x, {"mode": mode}, shape=shape)


def indices_into(g, extent, shape):
    limit = extent if isinstance(extent, int) else 1
    return g.constant(g.numbers.integers(-limit, limit, shape))


@along_an_axis
def gather(g, x, axis):
    shape = [g.random.choice(EXTENTS) for _ in range(g.random.randint(0, 2))]
    inputs = [x, indices_into(g, x.shape[axis], shape)]
    return g.add("Gather", inputs, x, {"axis": axis}, shape=replaced(x.shape, axis, *shape))


@along_an_axis
def scatter(g, x, axis):
    shape = replaced([n if isinstance(n, int) else 1 for n in x.shape], axis, 3)
    inputs = [x, indices_into(g, x.shape[axis], shape), g.source(x.dtype, shape)]
    attributes = {"axis": axis, "reduction": g.random.choice(["none", "add", "max"])}
    return g.add("ScatterElements", inputs, x, attributes, bound=x.bound + 9)


def summed(x, terms, weight=1):
    return {"bound": x.bound * terms * weight, "error": x.error * terms * weight * 2}


def reduce(g, x):
    if not x.shape:
        return None
    axes = g.random.sample(range(len(x.shape)), g.random.randint(1, min(len(x.shape), 3)))
    keep = g.random.randint(0, 1)
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keep or i not in axes]
    op = g.random.choice(["ReduceMax", "ReduceMin"] + ["ReduceSum"] * 3 * (x.dtype != BOOL))
    growth = summed(x, count([x.shape[i] for i in axes])) if op == "ReduceSum" else {}
    y = g.add(op, [x, g.ints(*axes)], x, {"keepdims": keep}, shape=shape, **growth)
    if y and keep and x.dtype != BOOL and g.random.random() < 0.6:
        return g.add("Sub", [x, y], x, bound=x.bound + y.bound, error=x.error + y.error)
    return y


@along_an_axis
def along_rows(g, x, axis):
    op = g.random.choice(["Softmax", "CumSum", "ArgMax"])
    if op == "Softmax" and x.is_float:
        return g.add(op, [x], x, {"axis": axis}, bound=1, error=2 * x.error + 1e-5)
    if op == "CumSum" and x.dtype != BOOL:
        inputs = [x, g.constant(np.int64(axis))]
        return g.add(op, inputs, x, **summed(x, largest(x.shape[axis])))
    if op == "ArgMax" and x.dtype != BOOL and not x.error:
        changes = {"shape": replaced(x.shape, axis, 1), "bound": largest(x.shape[axis])}
        return g.add(op, [x], x, {"axis": axis}, dtype=np.dtype("int64"), **changes)
    return None


def matmul(g, x):
    if len(x.shape) < 2 or x.dtype == BOOL:
        return None
    *batch, rows, depth = x.shape
    (other,) = g.random_shape(1)
    y_batch = [g.random.choice([1, n]) for n in batch[g.random.randint(0, len(batch)) :]]
    if x.dtype.itemsize == 1 and not isinstance(depth, tuple):
        y = g.source(x.dtype, (*y_batch, depth, other))
        changes = {"dtype": np.dtype("int32"), "bound": 768 * largest(depth)}
        return g.add("MatMulInteger", [x, y], x, shape=(*batch, rows, other), **changes)
    if x.dtype.itemsize < 4 and not x.is_float:
        return None
    if isinstance(depth, tuple) or g.random.random() < 0.15:
        order = [*range(len(batch)), len(batch) + 1, len(batch)]
        y = g.add("Transpose", [x], x, {"perm": order})
        growth = summed(x, largest(depth), x.bound)
        return y and g.add("MatMul", [x, y], x, shape=(*batch, rows, rows), **growth)
    if not isinstance(rows, tuple) and g.random.random() < 0.3:
        y = g.source(x.dtype, (*y_batch, other, rows))
        growth = summed(x, largest(rows), 3)
        return g.add("MatMul", [y, x], x, shape=(*batch, other, depth), **growth)
    y = g.source(x.dtype, (*y_batch, depth, other))
    return g.add("MatMul", [x, y], x, shape=(*batch, rows, other), **summed(x, largest(depth), 3))


def window(g, x):
    if len(x.shape) < 3 or not x.is_float or not isinstance(x.shape[1], int):
        return None
    batch, channels, *spatial = x.shape
    size, stride = g.random.choice([1, 2, 3, 3, 3]), g.random.choice([1, 1, 2])
    dilation = g.random.choice([1, 1, 1, 2])
    reach = (size - 1) * dilation
    before = g.random.randint(0, size - 1)
    fits = all(isinstance(n, int) and n > reach for n in spatial)
    after = g.random.randint(0, size - 1) if fits else reach - before
    spatial = [
        g.derived([n], lambda n: (n + before + after - reach - 1) // stride + 1) for n in spatial
    ]
    rank = len(spatial)
    attributes = {
        "kernel_shape": [size] * rank,
        "strides": [stride] * rank,
        "dilations": [dilation] * rank,
        "pads": [before] * rank + [after] * rank,
    }
    if dilation == 1 and g.random.random() < 0.3:
        op, error = g.random.choice([("MaxPool", 0), ("AveragePool", 1e-6 * x.bound)])
        return g.add(
            op, [x], x, attributes, shape=(batch, channels, *spatial), error=x.error + error
        )
    groups = g.random.choice([1, 1, channels, *(n for n in (2, 4) if channels % n == 0)])
    features = groups * g.random.choice([1, 1, 2] if groups == channels > 1 else EXTENTS)
    weights = g.source(x.dtype, (features, channels // groups, *[size] * rank))
    growth = summed(x, channels // groups * size**rank, 3)
    if (size, stride, dilation, rank) == (3, 1, 1, 2):
        growth["error"] += 1e-5 * growth["bound"]  # Winograd's transforms round.
    attributes["group"] = groups
    return g.add("Conv", [x, weights], x, attributes, shape=(batch, features, *spatial), **growth)


STEPS = [
    *[window] * 9,
    *[arithmetic] * 4,
    *[transpose, reduce, matmul] * 3,
    *[unary, reshape, slice_axis] * 2,
    *[cast, select, expand, concat, pad, gather, scatter, along_rows],
]
