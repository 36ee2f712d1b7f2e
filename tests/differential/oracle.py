"""What a graph's values must be: the evaluator's results in float64, each with an error bound.

Nodes are evaluated one at a time. A bound covers the bounds of the node's operands and the rounding
that the numerical rules allow it; docs/reliability.md has the table.
"""

import dataclasses
import functools
import itertools

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

import clusterjit
from differential import rules
from differential.builder import declare, make_model
from differential.data import FLOAT32, FLOAT64, FLOATS

ELEMENTARY_ULPS = 4
ACTIVATION_ULPS = 8
SUM_ULPS = 32
WINOGRAD_SHARE = 1e-5
FORMULA_ULPS = 16
FORMULA_MARGIN = 8
RESCALING_ULPS = 16


@dataclasses.dataclass
class Bounded:
    """Each element of a correct result is within `radius` of `center`; anything, if it is infinite."""

    dtype: np.dtype
    center: np.ndarray  # A value of `dtype`. Floats are held as float64.
    radius: np.ndarray

    @classmethod
    def exactly(cls, array):
        center = array.astype(FLOAT64) if array.dtype in FLOATS else array
        return cls(array.dtype, center, np.zeros(array.shape))

    @property
    def is_float(self):
        return self.dtype in FLOATS

    @property
    def known(self):
        return np.isfinite(self.radius)

    def array(self):
        return self.center.astype(self.dtype)

    def shifted(self, sign):
        if not self.is_float or not self.radius.any():
            return self.center
        return np.asarray(self.center + sign * np.where(self.known, self.radius, 0))

    def violations(self, got):
        """A mask of the elements of `got` that are out of bounds."""
        if self.dtype.kind in "biu":
            return (got != self.center) & self.known
        with np.errstate(all="ignore"):
            return distance(got.astype(FLOAT64), self.center) > self.radius


def distance(a, b):
    """0 between equal values and between NaNs, and infinite between a NaN and anything else."""
    a, b = (x.astype(FLOAT64) for x in (a, b))
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def largest(array):
    return np.abs(array[np.isfinite(array)]).max(initial=0)


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def working_epsilon(dtype):
    """Float16 and bfloat16 ops compute in float32."""
    return min(epsilon(dtype), epsilon(FLOAT32))


def single_node_model(node, arrays):
    """Its inputs are named by position, since a node may take one value twice."""
    alone = onnx.NodeProto()
    alone.CopyFrom(node)
    names = (f"i{i}" for i in itertools.count())
    alone.input[:] = [name and next(names) for name in node.input]
    inputs = [declare(f"i{i}", array.dtype, array.shape) for i, array in enumerate(arrays)]
    return make_model([alone], inputs, [onnx.ValueInfoProto(name=name) for name in node.output])


def by_position(arrays):
    return {f"i{i}": np.asarray(array) for i, array in enumerate(arrays)}


class NodeOracle:
    def __init__(self, node, operands, dtypes, opsets=None):
        """`opsets` are those of its graph, which may be newer than the node needs."""
        self.op, self.node, self.operands, self.dtypes = node.op_type, node, operands, dtypes
        self.inexact = [x for x in operands if x.radius.any()]
        self.floats = [x for x in operands if x.is_float]
        # These ops round as their operands' own types say.
        own_types = (
            self.op in rules.DISCRETE | rules.RESCALED | rules.SHAPES or self.op == "CastLike"
        )
        self.centers = [x.array() if own_types else x.center for x in operands]
        self.own_types = own_types
        model = single_node_model(node, self.centers)
        if opsets:
            del model.opset_import[:]
            model.opset_import.extend(opsets)
        self.session = clusterjit.InferenceSession(model, auto_jit="off", cache_dir="")

    def evaluate(self, arrays):
        return self.session.run(None, by_position(arrays))

    def mapped(self, function):
        """The outputs after `function` has changed each float operand."""
        return self.evaluate([function(x) if x.is_float else x.center for x in self.operands])

    def results(self):
        outputs = self.evaluate(self.centers)
        return [
            self.rounded(y, self.radius(i, y, dtype), dtype)
            for i, (y, dtype) in enumerate(zip(outputs, self.dtypes, strict=True))
        ]

    @staticmethod
    def rounded(y, radius, dtype):
        radius = np.broadcast_to(np.nan_to_num(radius, nan=np.inf, posinf=np.inf), y.shape)
        if dtype not in FLOATS:
            return Bounded(dtype, y, np.where(radius > 0, np.inf, 0))
        y = y.astype(FLOAT64)
        center = y.astype(dtype).astype(FLOAT64)
        radius = radius + distance(center, y)
        # A fused product, or a half-precision value held in float32, may escape an overflow.
        may_overflow = np.isfinite(y) & (np.abs(y) + radius > float(ml_dtypes.finfo(dtype).max))
        return Bounded(dtype, center, np.where(may_overflow, np.inf, radius))

    def radius(self, i, y, dtype):
        if self.op in ("Shape", "Size", "EyeLike"):
            return 0
        if self.op in rules.RESCALED and not self.inexact:
            return self.rescaling_radius(i, y, dtype)
        if self.own_types:
            return np.inf if self.inexact else 0
        if self.op in rules.POINTWISE:
            return self.pointwise_radius(y, dtype)
        if not all(x.known.all() for x in self.operands):
            return np.inf
        if dtype not in FLOATS:
            return np.inf if self.inexact else 0
        if self.op in rules.SELECTIONS:
            signs = (1, -1) if self.inexact else ()
            moved = (self.mapped(lambda x, sign=sign: x.shifted(sign))[i] for sign in signs)
            return functools.reduce(np.maximum, (distance(z, y) for z in moved), 0)
        if self.op in rules.SUMS:
            return self.sum_radius(y, dtype)
        return self.formula_radius(i, y, dtype)

    def pointwise_radius(self, y, dtype):
        spread = np.zeros(y.shape)
        choices = [(1, -1) if x.is_float and x.radius.any() else (0,) for x in self.operands]
        for signs in itertools.product(*choices) if self.inexact else ():
            corner = [x.shifted(sign) for x, sign in zip(self.operands, signs, strict=True)]
            spread = np.maximum(spread, distance(self.evaluate(corner)[0], y))
        spread = np.where(self.pointwise_unknown(dtype), np.inf, spread)
        if dtype not in FLOATS or self.op in rules.POINTWISE_EXACT:
            return spread
        size = np.where(np.isfinite(y), np.abs(y.astype(FLOAT64)), 0) + spread
        least = float(ml_dtypes.finfo(dtype).smallest_subnormal)
        rounding = epsilon(dtype) * size + least
        if self.op in rules.POINTWISE_ROUNDED:
            # In float64 the oracle has rounded too, which shows only in numbers of many digits.
            short = distance(y.astype(FLOAT32 if dtype == FLOAT64 else dtype), y) == 0
            return spread + np.where((spread == 0) & short, 0, rounding) + self.cast_rounding(size)
        if self.op in rules.ELEMENTARY:
            rounding = rounding + ELEMENTARY_ULPS * (working_epsilon(dtype) * size + least)
        else:
            operand = np.nan_to_num(np.abs(self.centers[0]), nan=0, posinf=0)
            rounding = rounding + ACTIVATION_ULPS * working_epsilon(dtype) * (size + operand + 1)
        # The corners may lie on either side of a peak or a pole.
        return np.where(spread > 0.05 * (1 + size - spread), np.inf, 1.5 * spread + rounding)

    def cast_rounding(self, size):
        """A cast rounds by itself, so an inexact operand's corners may both round to the center."""
        return epsilon(self.dtypes[0]) * size if self.op == "Cast" and self.inexact else 0

    def pointwise_unknown(self, dtype):
        unknown = functools.reduce(np.logical_or, (~x.known for x in self.operands))
        if self.op in rules.ELEMENTARY | rules.ACTIVATIONS:
            unknown = functools.reduce(
                np.logical_or, (x.radius > 0.1 for x in self.operands), unknown
            )
        # Zero is a pole or a jump of these. Several ops may give a zero either sign.
        position = {"Div": 1, "Reciprocal": 0, "Pow": 0, "Log": 0}.get(self.op)
        if position is not None and (x := self.operands[position]).is_float:
            unknown = unknown | (np.abs(x.center) <= 2 * x.radius)
        if self.op == "Pow" and self.operands[1].is_float:
            unknown = unknown | ((self.centers[0] < 0) & (self.operands[1].radius > 0))
        if self.op == "Cast" and dtype.kind == "b" and (x := self.operands[0]).is_float:
            unknown = unknown | ((x.radius > 0) & (np.abs(x.center) <= x.radius))
        return unknown

    def sum_radius(self, y, dtype):
        def finite_size(x):
            return np.nan_to_num(np.abs(x.center), nan=0, posinf=0)

        size = widest = self.mapped(finite_size)[0]
        if self.inexact:
            widest = self.mapped(lambda x: finite_size(x) + x.radius)[0]
        finite = all(np.isfinite(x.center).all() for x in self.floats)
        winograd = self.op == "Conv" and self.centers[1].shape[2:] == (3, 3)
        info = ml_dtypes.finfo(dtype)
        unknown = widest > float(info.max) / (1000 if winograd else 2)
        # Whether an infinity meets a zero depends on padding, on the order, or on rounding.
        convolves = self.op in ("Conv", "ConvTranspose")
        if not finite and (self.inexact or convolves or self.op == "Einsum"):
            if convolves and not np.isfinite(self.centers[1]).all():
                return np.inf
            unknown |= np.isnan(
                self.mapped(lambda x: np.where(np.isfinite(x.center), 1, np.nan))[0]
            )
        # A tile of Winograd's, or an einsum's intermediate, spreads what overflows.
        if (winograd or self.op == "Einsum") and unknown.any():
            return np.inf
        ceiling = float(np.finfo(FLOAT64 if dtype == FLOAT64 else FLOAT32).max)
        if self.op in rules.MEANS and sum(finite_size(x).sum() for x in self.floats) > ceiling:
            return np.inf  # The sum may overflow before it is divided.
        if self.op in ("MatMul", "Gemm", "Einsum") and self.inexact:
            # A softmax's weights may be divided by their total only after the product.
            unknown |= max(finite_size(x).sum() for x in self.floats) > ceiling
        whole = all((x.center == np.round(x.center)).all() for x in self.floats)
        if whole and not (self.inexact or winograd or self.op in rules.MEANS):
            share = np.where(widest < 2.0 ** (info.nmant - 1), 0, 1)
        else:
            share = 1
        rounding = (SUM_ULPS * working_epsilon(dtype) + 2 * epsilon(dtype)) * widest
        rounding += SUM_ULPS * float(info.smallest_subnormal)
        if winograd:
            rounding += WINOGRAD_SHARE * largest(widest)
        radius = np.where(np.isfinite(y), widest - size + share * rounding, 0)
        return np.where(unknown, np.inf, radius)

    def rescaling_radius(self, i, y, dtype):
        """How far the result moves when one float operand is scaled a little. Bytes move at ties."""
        share = RESCALING_ULPS * epsilon(FLOAT32)
        spread = np.zeros(y.shape)
        for position, x in enumerate(self.operands):
            for factor in (1 - share, 1 + share) if x.is_float else ():
                arrays = list(self.centers)
                arrays[position] = (x.center * factor).astype(x.dtype)
                spread = np.maximum(spread, distance(self.evaluate(arrays)[i], y))
        return spread + share * max(largest(y), 1) if dtype in FLOATS else spread

    def formula_radius(self, i, y, dtype):
        """Backward error: how far the result moves when the operands do, by their rounding."""
        # Statistics may be taken in float32 whatever the type, and attributes are float32.
        ulp = epsilon(FLOAT32) if "Normalization" in self.op else working_epsilon(dtype)
        softmax = self.op in ("Softmax", "LogSoftmax", "ReduceLogSumExp")

        # Keys that the op itself makes are each rounded beside their bias. No shake shows that,
        # since it moves them all alike.
        projects = self.node.domain and self.op in ("Attention", "QAttention", "MultiHeadAttention")

        def is_wild(x):
            limit = 1e3 if projects and x.center.ndim == 1 else 1e12
            huge = np.where(np.isfinite(x.center), np.abs(x.center) > limit, not softmax)
            return huge | (x.radius > 0.1)

        def tamed(x):
            return np.where(is_wild(x), np.nan, x.center)

        known = np.ones(y.shape, bool)
        if any(is_wild(x).any() for x in self.floats):
            if self.op not in rules.SEPARABLE:
                return np.inf
            known = ~np.isnan(self.mapped(tamed)[i])
        rng = np.random.default_rng(0)

        def shake(x):
            reach = x.radius + ulp * np.nan_to_num(np.abs(x.center), nan=0, posinf=0)
            return np.asarray(x.center + reach * rng.choice([-1, 1], x.center.shape))

        spread = max(distance(self.mapped(shake)[i], y)[known].max(initial=0) for _ in range(4))
        scale = max(largest(y[known]), *(min(largest(x.center), 1) for x in self.floats), 1e-6)
        radius = FORMULA_MARGIN * spread + (FORMULA_ULPS * ulp + 2 * epsilon(dtype)) * scale
        if spread > 0.05 * scale:
            return np.inf
        return np.where(known, np.where(np.isfinite(y), radius, 0), np.inf)


def indexes_an_empty_axis(node, operands):
    """The graph is then invalid, though a run need not notice if the result is empty too."""
    indexes = not node.domain and node.op_type.startswith(("Gather", "Scatter"))
    if not indexes or operands[1].center.size == 0:
        return False
    shape, indices = operands[0].center.shape, operands[1].center
    if node.op_type.endswith("ND"):
        return 0 in shape[: indices.shape[-1]]
    return shape[helper.get_node_attr_value(node, "axis")] == 0


def evaluate(model, feeds):
    """Every value by name. Raises clusterjit.Error if the graph is invalid for these feeds."""
    graph = model.graph
    weights = {w.name: numpy_helper.to_array(w) for w in graph.initializer}
    values = {name: Bounded.exactly(array) for name, array in {**weights, **feeds}.items()}
    dtypes = {
        info.name: helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        for info in graph.value_info
    }
    with np.errstate(all="ignore"):
        for node in graph.node:
            operands = [values[name] for name in node.input if name]
            if indexes_an_empty_axis(node, operands):
                raise clusterjit.InputError(f"node {node.name} indexes an empty axis")
            types = [dtypes[name] for name in node.output]
            results = NodeOracle(node, operands, types, model.opset_import).results()
            values.update(zip(node.output, results, strict=True))
    return values
