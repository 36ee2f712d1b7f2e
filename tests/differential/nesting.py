"""Moves the middle of a graph into a body or a function, which must not change its results."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from differential.builder import declare

KINDS = ("If", "Loop", "Scan", "function")


def _body(nodes, results, suffix, inputs=()):
    """A subgraph of `nodes`, with new names for what they make. `results` are its outputs."""
    graph = helper.make_graph(nodes, suffix, inputs, results)
    made = {name for node in nodes for name in node.output}
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name + suffix * (name in made) for name in names]
    for result in graph.output:
        result.name += suffix
    return graph


def _branch(model, nodes, results):
    branches = {name: _body(nodes, results, name) for name in ("then_branch", "else_branch")}
    node = helper.make_node("If", ["control"], [y.name for y in results], **branches)
    return [node], np.array(len(nodes) % 2 == 0)


def _repeated(op, inputs, model, body, results):
    """The last of each stack of results stands for the result."""
    model.graph.initializer.append(numpy_helper.from_array(np.array(-1), "last"))
    stacks = [f"{y.name}_stack" for y in results]
    attributes = {"num_scan_inputs": 1} if op == "Scan" else {}
    lasts = [helper.make_node("Gather", [f"{y.name}_stack", "last"], [y.name]) for y in results]
    return [helper.make_node(op, inputs, stacks, body=body, **attributes), *lasts]


def _loop(model, nodes, results):
    go = declare("go", np.dtype(bool), [])
    body = _body(nodes, results, "_body", [declare("trip", np.dtype("int64"), []), go])
    body.output.insert(0, go)
    return _repeated("Loop", ["control", ""], model, body, results), np.array(2, np.int64)


def _scan(model, nodes, results):
    body = _body(nodes, results, "_body", [declare("item", np.dtype("int64"), [])])
    return _repeated("Scan", ["control"], model, body, results), np.arange(2, dtype=np.int64)


def _function(model, nodes, results):
    made = {name for node in nodes for name in node.output}
    inputs = sorted({name for node in nodes for name in node.input if name} - made)
    outputs = [y.name for y in results]
    function = helper.make_function("local", "Middle", inputs, outputs, nodes, model.opset_import)
    model.functions.append(function)
    model.opset_import.append(helper.make_opsetid("local", 1))
    return [helper.make_node("Middle", inputs, outputs, domain="local")], None


def nest(flat, kind):
    """Returns a model, and the feeds that it needs besides those of `flat`."""
    if not kind:
        return flat, {}
    model = onnx.ModelProto()
    model.CopyFrom(flat)
    nodes = list(flat.graph.node)
    first, end = len(nodes) // 4, len(nodes) - len(nodes) // 4
    needed = {y.name for y in flat.graph.output} | {x for node in nodes[end:] for x in node.input}
    made = {name for node in nodes[first:end] for name in node.output}
    results = [y for y in flat.graph.value_info if y.name in made & needed]
    wrap = dict(zip(KINDS, (_branch, _loop, _scan, _function), strict=True))[kind]
    middle, control = wrap(model, nodes[first:end], results)
    del model.graph.node[:]
    model.graph.node.extend([*nodes[:first], *middle, *nodes[end:]])
    if control is None:
        return model, {}
    model.graph.input.append(declare("control", control.dtype, control.shape))
    return model, {"control": control}
