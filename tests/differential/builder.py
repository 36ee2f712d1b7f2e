"""Grows a graph node by node. ONNX's own inference checks each node and gives its types.

For an op that ONNX lacks, clusterjit's inference does, and the second opinion checks the types.
"""

import dataclasses
import itertools
import math
import random

import numpy as np
import onnx
from onnx import helper, numpy_helper

import clusterjit
from differential import data
from differential.rules import RESCALED, keeps_exactness

OPSET = 26
# Only graphs that need a later opset get it, so that ONNX Runtime can be asked about the rest.
LATER_OPS = {
    **{"CausalConvWithState": 27, "LinearAttention": 27, "SwiGLU": 28},
    **dict.fromkeys(["DequantizePacked", "Expm1", "GeGLU", "GroupedMatMul", "Log1p"], 29),
    **dict.fromkeys(["LogCumSumExp", "Pack", "Unpack"], 29),
}
# Around the widths of vectors.
SIZES = (0, 1, 7, 8, 9, 15, 17, 63, 65)
EXTENTS = (1, 1, 1, 2, 2, 3, 3, 4, 5, 7, 7, 8, 8, 9, 15, 16, 17, 32, 33, 63, 65)
# Past the sizes of tiles, and of the blocks and parts in which sums are taken.
LONG_EXTENTS = (96, 127, 129, 200, 257, 384, 513, 1025, 4099)
MAX_ELEMENTS = 150_000
MAX_RANK = 5


@dataclasses.dataclass(frozen=True)
class Varying:
    """An extent that depends on the symbols, known by its value at two samples of them."""

    small: int
    large: int


SYMBOLS = {Varying(11, 65): "A", Varying(13, 61): "B"}


class Rejected(Exception):
    """The step does not apply to the value that it was given."""


def require(condition):
    if not condition:
        raise Rejected


def is_static(*extents):
    return all(isinstance(n, int) for n in extents)


def is_declarable(*extents):
    return all(is_static(n) or n in SYMBOLS for n in extents)


def sample(shape, which):
    return [n if is_static(n) else getattr(n, which) for n in shape]


def count(shape):
    return math.prod(sample(shape, "large"))


@dataclasses.dataclass(frozen=True)
class Value:
    name: str
    dtype: np.dtype
    shape: tuple
    exact: bool = True  # No rounding has led to it.

    @property
    def rank(self):
        return len(self.shape)

    @property
    def is_float(self):
        return self.dtype in data.FLOATS


def declare(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def opset_for(nodes):
    version = max((LATER_OPS.get(node.op_type, OPSET) for node in nodes), default=OPSET)
    return helper.make_opsetid("", version)


def make_model(nodes, inputs, outputs, weights=()):
    graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
    others = [helper.make_opsetid(name, 1) for name in sorted({n.domain for n in nodes} - {""})]
    return helper.make_model(graph, ir_version=13, opset_imports=[opset_for(nodes), *others])


def is_standard(node):
    return not node.domain and onnx.defs.has(node.op_type)


def own_inference(model):
    """The type and shape of each output, by clusterjit. An extent that it leaves open is None."""
    graph = clusterjit.analyze(model, kernels=False).graph
    if errors := [node.error for node in graph.nodes if node.error]:
        raise clusterjit.Error(errors[0])
    return {
        declared.name: (y.dtype, [int(n) if n.isdigit() else None for n in y.shape])
        for declared, y in zip(model.graph.output, graph.outputs, strict=True)
    }


class Builder:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.numbers = np.random.default_rng(seed)
        self.style = self.pick(data.STYLES)
        self.serial = itertools.count()
        self.nodes, self.inputs, self.results, self.weights = [], [], [], {}
        self.kept = set()  # Names of values that are outputs even if they are used.

    def chance(self, probability):
        return self.random.random() < probability

    def extent(self):
        if self.chance(0.07):
            return self.pick(LONG_EXTENTS)
        return 0 if self.chance(0.004) else self.pick([*EXTENTS, *SYMBOLS, *SYMBOLS])

    def shape(self, rank):
        while count(shape := tuple(self.extent() for _ in range(rank))) > MAX_ELEMENTS // 4:
            pass
        return shape

    def axis(self, x):
        require(x.rank)
        return self.random.randrange(x.rank)

    def constant(self, values, dtype=None):
        array = np.asarray(values, dtype)
        name = f"w{next(self.serial)}"
        self.weights[name] = numpy_helper.from_array(array, name)
        return Value(name, array.dtype, array.shape)

    def ints(self, *values):
        return self.constant(values, np.int64)

    def positive(self, dtype, shape):
        require(is_static(*shape))
        return self.constant(self.numbers.uniform(0.25, 2, shape), dtype)

    def input(self, dtype, shape):
        require(is_declarable(*shape) and count(shape) <= MAX_ELEMENTS)
        self.inputs.append(Value(f"x{next(self.serial)}", np.dtype(dtype), tuple(shape)))
        return self.inputs[-1]

    def source(self, dtype, shape):
        """A new input or weight."""
        if not is_static(*shape) or count(shape) > MAX_ELEMENTS or self.chance(0.4):
            return self.input(dtype, shape)
        return self.constant(data.make_array(self.numbers, self.style, np.dtype(dtype), shape))

    def partner(self, x, dtype=None):
        """An old or new value that broadcasts to the shape of `x`."""
        dtype = x.dtype if dtype is None else dtype
        old = [
            y
            for y in self.inputs + self.results
            if y.dtype == dtype
            and y.rank <= x.rank
            and all(n in (1, m) for n, m in zip(y.shape[::-1], x.shape[::-1], strict=False))
        ]
        if old and self.chance(0.5):
            return self.pick(old)
        shape = x.shape[self.pick([0, self.random.randint(0, x.rank)]) :]
        return self.source(
            dtype, [n if is_declarable(n) and self.chance(0.7) else 1 for n in shape]
        )

    def add(self, op, *inputs, outputs=1, domain=None, **attributes):
        """Adds a node, and returns its last output. An input is None if it is omitted.

        A node whose op ONNX lacks must be valid: if clusterjit refuses it, that is an error.
        """
        names = [f"v{next(self.serial)}" for _ in range(outputs)]
        given = [x for x in inputs if x]
        input_names = [x.name if x else "" for x in inputs]
        node = helper.make_node(
            op, input_names, names, f"n{len(self.nodes)}", domain=domain, **attributes
        )
        infer = self._infer if is_standard(node) else self._infer_by_ourselves
        small, large = (infer(node, given, which) for which in ("small", "large"))
        for name in names:
            (dtype, low), (_, high) = small[name], large[name]
            shape = tuple(n if n == m else Varying(n, m) for n, m in zip(low, high, strict=True))
            require(len(shape) <= MAX_RANK and count(shape) <= MAX_ELEMENTS)
            require(min(low + high, default=0) >= 0)
            exact = keeps_exactness(op) or (dtype not in data.FLOATS and op not in RESCALED)
            self.results.append(Value(name, dtype, shape, exact and all(x.exact for x in given)))
        self.nodes.append(node)
        return self.results[-1]

    def _infer(self, node, inputs, which):
        types = {x.name: declare("x", x.dtype, sample(x.shape, which)).type for x in inputs}
        known = {x.name: self.weights[x.name] for x in inputs if x.name in self.weights}
        try:
            inferred = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.op_type, opset_for([node]).version),
                node,
                types,
                known,
                opset_imports=[opset_for([node])],
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise Rejected from error
        results = {}
        for name in node.output:
            # The few normalisations that ONNX has no inference for keep their input's type.
            tensor = inferred[name].tensor_type if name in inferred else None
            if tensor is None or not tensor.HasField("shape"):
                require("Normalization" in node.op_type)
                tensor = types[node.input[0]].tensor_type
            require(all(dim.HasField("dim_value") for dim in tensor.shape.dim))
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            results[name] = dtype, [dim.dim_value for dim in tensor.shape.dim]
        return results

    def _infer_by_ourselves(self, node, inputs, which):
        inputs = {x.name: x for x in inputs}.values()
        fed = [x for x in inputs if x.name not in self.weights]
        model = make_model(
            [node],
            [declare(x.name, x.dtype, sample(x.shape, which)) for x in fed],
            [onnx.ValueInfoProto(name=name) for name in node.output],
            [self.weights[x.name] for x in inputs if x.name in self.weights],
        )
        results = own_inference(model)
        require(all(None not in shape for _, shape in results.values()))
        return {name: (np.dtype(dtype), shape) for name, (dtype, shape) in results.items()}

    def model(self):
        """Values that nothing uses are outputs, and so are a few others."""
        used = {name for node in self.nodes for name in node.input}
        inputs = [
            declare(x.name, x.dtype, [SYMBOLS.get(n, n) for n in x.shape])
            for x in self.inputs
            if x.name in used
        ]
        outputs = [
            declare(y.name, y.dtype, [None] * y.rank)
            for y in self.results
            if y.name not in used or y.name in self.kept or self.chance(0.1)
        ]
        model = make_model(
            self.nodes, inputs, outputs, [self.weights[n] for n in self.weights if n in used]
        )
        model.graph.value_info.extend(declare(y.name, y.dtype, None) for y in self.results)
        return model
