"""Describes a model of one node, whose size grows with a factor `n`."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper

RNG = np.random.default_rng(0)


@dataclasses.dataclass
class Weight:
    value: np.ndarray


class Node:
    """An input is an array, a list of arrays, a Weight, or None if it is omitted."""

    def __init__(self, *inputs: Any, outputs: int = 1, opset: int = 0, **attributes: Any) -> None:
        self.inputs, self.outputs, self.opset, self.attributes = inputs, outputs, opset, attributes

    def with_attributes(self, **attributes: Any) -> Self:
        """For those whose names are taken."""
        self.attributes |= attributes
        return self

    def build(self, domain: str, op: str) -> tuple[onnx.ModelProto, dict[str, Any]]:
        given = {f"x{i}": x for i, x in enumerate(self.inputs) if x is not None}
        feeds = {name: x for name, x in given.items() if not isinstance(x, Weight)}
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        results = [f"y{i}" for i in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(op, names, results, domain=domain, **self.attributes)],
            op,
            [_declare(name, x) for name, x in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in results],
            [
                numpy_helper.from_array(x.value, name)
                for name, x in given.items()
                if name not in feeds
            ],
        )
        versions = {"": 24, "ai.onnx.ml": 3, "com.microsoft": 1}
        versions[domain] = self.opset or versions[domain]
        imports = [helper.make_opsetid(name, versions[name]) for name in {"", domain}]
        return helper.make_model(graph, ir_version=11, opset_imports=imports), feeds


Maker = Callable[[int], Node]


def _declare(name: str, x: Any) -> onnx.ValueInfoProto:
    if isinstance(x, list):
        dtype = helper.np_dtype_to_tensor_dtype(x[0].dtype)
        return helper.make_tensor_sequence_value_info(name, dtype, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def expand(table: dict[str, Maker]) -> Iterator[tuple[str, Maker]]:
    """A key names several ops. After a slash comes the name of a variant."""
    return ((name, make) for names, make in table.items() for name in names.split())


def f(*shape: int) -> np.ndarray:
    """Between 0.1 and 0.9, where nearly every function is defined."""
    return RNG.uniform(0.1, 0.9, shape).astype(np.float32)


def signed(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def below(limit: int, *shape: int, dtype: Any = np.int64) -> np.ndarray:
    return RNG.integers(0, limit, shape).astype(dtype)


def u8(*shape: int) -> np.ndarray:
    return below(256, *shape, dtype=np.uint8)


def bools(*shape: int) -> np.ndarray:
    return below(2, *shape, dtype=bool)


def words(*shape: int) -> np.ndarray:
    return np.char.add("word", below(500, *shape).astype(str)).astype(object)


def w(*shape: int) -> Weight:
    return Weight(signed(*shape) / 16)


def w8(*shape: int) -> Weight:
    return Weight(RNG.integers(-63, 64, shape).astype(np.int8))


def const(value: Any, dtype: Any = np.int64) -> Weight:
    return Weight(np.array(value, dtype))


SCALE, ZERO, SIGNED_ZERO = const(0.05, np.float32), const(120, np.uint8), const(0, np.int8)
QUANTIZED = (SCALE, ZERO)
