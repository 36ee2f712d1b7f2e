"""Questions about a functional graph of ATen ops, and cutting it in two."""

import operator
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols

from clusterjit.torch._checked import why_unfaithful
from clusterjit.torch._tensors import DTYPES

aten = torch.ops.aten

_ASSERTIONS = (aten._assert_async, aten._assert_scalar)
# These depend on where elements lie in memory, which ONNX has no notion of.
_STRIDED = (aten.as_strided, aten.as_strided_scatter, aten.as_strided_copy, aten.sym_stride)


class Obstacle(NamedTuple):
    """Why a graph runs eagerly, and the node to blame if there is one."""

    reason: str
    node: str = ""
    op: str = ""


class Halves(NamedTuple):
    """`tail(inputs, head(*inputs))` is the whole graph."""

    head: Any
    tail: Any


def value_of(node: Any) -> Any:
    """The fake tensor, symbolic number or list of them that tracing gave the node."""
    return node.meta.get("val")


def is_dynamic(node: Any) -> bool:
    value = value_of(node)
    return isinstance(value, torch.Tensor | torch.SymInt) and bool(free_symbols(value))


def placeholders(module: Any) -> list[Any]:
    return list(module.graph.find_nodes(op="placeholder"))


def results(module: Any) -> list[Any]:
    return list(module.graph.output_node().args[0])


def split(module: Any) -> Halves:
    """The head computes distinct new tensors. The tail takes the views of them that the graph
    returns, so that those share memory as they do in PyTorch, and it checks the assertions."""
    tail = fx.Graph()
    inputs, computed = tail.placeholder("inputs"), tail.placeholder("computed")
    positions = {node: i for i, node in enumerate(placeholders(module))}
    roots: list[Any] = []
    copies: dict[Any, Any] = {}

    def bring(node: Any) -> Any:
        if node in copies:
            return copies[node]
        if node in positions:
            copies[node] = tail.call_function(operator.getitem, (inputs, positions[node]))
        elif _makes_no_tensor(node):
            copies[node] = tail.node_copy(node, bring)
        else:
            copies[node] = tail.call_function(operator.getitem, (computed, len(roots)))
            roots.append(node)
        return copies[node]

    for node in module.graph.nodes:
        if _packet(node) in _ASSERTIONS:
            bring(node)
    tail.output(fx.map_arg(results(module), bring))

    head = fx.Graph()
    in_head: dict[Any, Any] = {}
    head.graph_copy(module.graph, in_head)
    head.output([in_head[root] for root in roots])
    head.eliminate_dead_code(lambda node: node.op != "call_function" or _is_random(node))
    return Halves(fx.GraphModule(module, head), fx.GraphModule(module, tail))


def find_obstacle(module: Any) -> Obstacle | None:
    """The first node that ONNX would not compute as PyTorch does."""
    graphs = (part.graph for part in module.modules() if isinstance(part, fx.GraphModule))
    for node in (node for graph in graphs for node in graph.nodes):
        if reason := why_eager(node):
            return Obstacle(
                reason, node.name, str(node.target) if _packet(node) else node.op.strip("_")
            )
    return None


def why_eager(node: Any) -> str | None:
    if _is_random(node):
        return "it draws from PyTorch's random generator"
    if _packet(node) in _STRIDED:
        return "it depends on the layout of a tensor"
    value = value_of(node)
    for tensor in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(tensor, torch.Tensor):
            continue
        if tensor.device.type != "cpu":
            return f"its tensor is on device '{tensor.device}'"
        if tensor.layout != torch.strided:
            return f"its tensor has layout {tensor.layout}"
        if tensor.dtype not in DTYPES:
            return f"its tensor has type {tensor.dtype}"
    return why_unfaithful(node) if node.op == "call_function" else None


def _packet(node: Any) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _is_random(node: Any) -> bool:
    if _packet(node) is aten._scaled_dot_product_flash_attention_for_cpu:
        return False  # It is tagged for a dropout that it refuses to do.
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _makes_no_tensor(node: Any) -> bool:
    if node.op != "call_function":
        return False
    if node.target is operator.getitem:
        return bool(getattr(node.args[0].target, "is_view", False))
    return getattr(node.target, "is_view", False) or not isinstance(value_of(node), torch.Tensor)
