"""Replaces a model's random ops by ordinary ones on numbers that are drawn here.

Each node gets a pool of draws, which is repeated to the shape that a run asks for. So any engine
gives the same results, in subgraphs and on shapes that depend on data too.
"""

from typing import Any

import numpy as np
import onnx
import onnx.version_converter
from onnx import TensorProto, helper, numpy_helper

from clusterjit._variants.graphs import graphs_in, replace_nodes, unique_name, without_functions
from clusterjit.errors import ModelError

_POOL_SIZE = 65521  # A prime, so that the rows of a tensor do not repeat.
_OLDEST_OPSET = 10  # Whose Slice takes its bounds as inputs.
_RANDOM_OPS = (
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
)


class _Writer:
    """Writes the nodes that stand for one random node."""

    def __init__(self, node: onnx.NodeProto, opset: int, generator: np.random.Generator) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._node = node
        self._opset = opset
        self._generator = generator
        self._settings = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}

    def write(self, dtype: int) -> None:
        """`dtype` is that of its first output."""
        op, x = self._node.op_type, next(iter(self._node.input), "")
        if op == "Dropout":
            result = self._dropout(x, dtype)
        elif op == "Bernoulli":
            chances = self._add("Cast", x, to=TensorProto.FLOAT)
            result = self._add("Less", self._shaped(self._uniform(), x), chances)
        elif op == "Multinomial":
            result = self._multinomial(x)
        else:
            get = self._settings.get
            pool = (
                self._generator.normal(get("mean", 0), get("scale", 1), _POOL_SIZE)
                if "Normal" in op
                else get("low", 0) + (get("high", 1) - get("low", 0)) * self._uniform()
            )
            like = x or self._add("ConstantOfShape", self._constant(get("shape", []), np.int64))
            result = self._shaped(pool, like)
        self.nodes.append(
            helper.make_node("Cast", [result], self._node.output[:1], self._node.name, to=dtype)
        )

    def _add(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = unique_name()
        name = f"{self._node.name or self._node.op_type}/draws_{output}"
        self.nodes.append(helper.make_node(op, inputs, [output], name, **attributes))
        return output

    def _constant(self, values: Any, dtype: type) -> str:
        return self._add("Constant", value=numpy_helper.from_array(np.asarray(values, dtype)))

    def _uniform(self) -> Any:
        return self._generator.random(_POOL_SIZE, np.float32)

    def _shaped(self, pool: Any, like: str) -> str:
        zero, one = self._constant([0], np.int64), self._constant([1], np.int64)
        size = self._add("Reshape", self._add("Size", like), one)
        repeats = self._add(
            "Add", self._add("Div", size, self._constant([len(pool)], np.int64)), one
        )
        enough = self._add("Tile", self._constant(pool, np.float32), repeats)
        flat = self._add("Slice", enough, zero, size)
        keeps_zeros = {"allowzero": 1} if self._opset >= 14 else {}
        return self._add("Reshape", flat, self._add("Shape", like), **keeps_zeros)

    def _multinomial(self, logits: str) -> str:
        """The largest of the logits plus Gumbel noise has their distribution."""
        wide = self._add("Cast", logits, to=TensorProto.FLOAT)
        rows = self._add("Reshape", wide, self._constant([0, 1, -1], np.int64))
        samples = self._constant([1, self._settings.get("sample_size", 1), 1], np.int64)
        repeated = self._add("Tile", rows, samples)
        noise = self._shaped(self._generator.gumbel(size=_POOL_SIZE), repeated)
        return self._add("ArgMax", self._add("Add", repeated, noise), axis=2, keepdims=0)

    def _dropout(self, x: str, dtype: int) -> str:
        def as_float(value: str) -> str:
            return self._add("Cast", value, to=TensorProto.FLOAT)

        _, given, training = self._node.input
        ratio = as_float(given) if given else self._constant(0.5, np.float32)
        ratio = self._add("Mul", ratio, as_float(training))
        mask = self._add("Not", self._add("Less", self._shaped(self._uniform(), x), ratio))
        if any(self._node.output[1:]):
            self.nodes.append(helper.make_node("Identity", [mask], self._node.output[1:]))
        kept = self._add("Sub", self._constant(1, np.float32), ratio)
        scale = self._add("Div", as_float(mask), kept)
        if dtype == TensorProto.DOUBLE:
            return self._add("Mul", x, self._add("Cast", scale, to=dtype))
        return self._add("Mul", as_float(x), scale)


def _is_random(node: onnx.NodeProto, constant_false: set[str]) -> bool:
    if node.domain not in ("", "ai.onnx"):
        return False
    if node.op_type == "Dropout":
        return len(node.input) > 2 and node.input[2] not in {"", *constant_false}
    return node.op_type in _RANDOM_OPS


def _output_types(model: onnx.ModelProto) -> dict[str, int]:
    inferred = onnx.shape_inference.infer_shapes(model)
    return {
        value.name: value.type.tensor_type.elem_type
        for graph in graphs_in(inferred.graph)
        for value in (*graph.value_info, *graph.output)
        if value.type.tensor_type.elem_type
    }


def _false_constants(model: onnx.ModelProto) -> set[str]:
    tensors: dict[str, TensorProto] = {}
    for graph in graphs_in(model.graph):
        tensors |= {tensor.name: tensor for tensor in graph.initializer}
        tensors |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    return {
        name
        for name, tensor in tensors.items()
        if tensor.data_type == TensorProto.BOOL
        and tensor.data_location == TensorProto.DEFAULT
        and not numpy_helper.to_array(tensor).any()
    } - {value.name for value in model.graph.input}


def with_fixed_draws(model: onnx.ModelProto, seed: int) -> tuple[onnx.ModelProto, list[str]]:
    """A copy, and the nodes that were replaced; or `model` itself, if none is random."""
    never_true = _false_constants(model)
    holders: list[Any] = [*graphs_in(model.graph), *model.functions]
    if not any(_is_random(node, never_true) for holder in holders for node in holder.node):
        return model, []
    model = without_functions(model)
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < _OLDEST_OPSET:
        try:
            model, opset = (
                onnx.version_converter.convert_version(model, _OLDEST_OPSET),
                _OLDEST_OPSET,
            )
        except Exception as error:  # Its exceptions have no common base.
            raise ModelError(f"cannot fix the draws of a model of opset {opset}: {error}") from None

    types, generator, replaced = _output_types(model), np.random.default_rng(seed % 2**64), []
    for graph in graphs_in(model.graph):
        nodes = []
        for node in graph.node:
            if not _is_random(node, never_true):
                nodes.append(node)
                continue
            declared = next((entry.i for entry in node.attribute if entry.name == "dtype"), 0)
            usual = TensorProto.INT32 if node.op_type == "Multinomial" else TensorProto.FLOAT
            writer = _Writer(node, opset, generator)
            writer.write(declared or types.get(node.output[0], usual))
            nodes += writer.nodes
            replaced.append(node.name or node.op_type)
        replace_nodes(graph, nodes)
    return model, replaced
