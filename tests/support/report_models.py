"""The models that the tests of pictures, workbooks, pages and comparisons share."""

import onnx
from onnx import helper

from helpers import parse, random

AWKWARD_NAMES = [
    "=1+1",
    "</script><b>",
    'a"b\\N',
    "卷积层",
    "<r><t>x</t></r>",
    "&amp; &#65; ]]> \\\\ \\",
    "{{ 7*7 }} <!-- ' {=A1}",
    "http://example.invalid/",
    "007",
]


def named(model, *names):
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    return model


def mlp(batch=4):
    model = parse(
        f"""(float[{batch},16] x) => (float[{batch},8] y) {{
            h = Gemm(x, w1, b1)  r = Relu(h)  y = Gemm<transB=1>(r, w2, b2) }}""",
        weights={"w1": random(16, 32), "b1": random(32), "w2": random(8, 32), "b2": random(8)},
    )
    return named(model, "first", "relu", "second")


def chain(names, op="Sin"):
    """Each node's result is named after it."""
    values = ["x", *(f"{name}:0" for name in names)]
    nodes = [helper.make_node(op, [values[i]], [values[i + 1]], n) for i, n in enumerate(names)]
    ends = [[helper.make_tensor_value_info(v, onnx.TensorProto.FLOAT, [4])] for v in values]
    graph = helper.make_graph(nodes, "g", ends[0], ends[-1])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def layers(count=6, size=20):
    return chain([f"/net/layer.{i}/Sin_{j}" for i in range(count) for j in range(size)])


def branching():
    model = parse("""(bool c, float[4] x) => (float[4] y) {
        s = Sin(x)
        y = If(c) <then_branch = t () => (float[4] a) { a = Exp(s) },
                   else_branch = e () => (float[4] b) { b = Neg(s) }> }""")
    return named(model, "sine", "choice")


def with_unknown_op():
    graph = "(float[N] x) => (float[N] y) { a = Sin(x)  y = acme.Mystery(a) }"
    return named(parse(graph, domains={"acme": 1}), "sine", "mystery")


def mul_from_2017():
    """IR version 3, opset 7, and a weight in float_data."""
    weight = helper.make_tensor("W", onnx.TensorProto.FLOAT, [3, 2], [1, 2, 3, 4, 5, 6])
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [3, 2]) for name in "XY")
    node = helper.make_node("Mul", ["X", "W"], ["Y"], "mul_1")
    graph = helper.make_graph([node], "mul test", [x], [y], [weight])
    return helper.make_model(graph, ir_version=3, opset_imports=[helper.make_opsetid("", 7)])


def saved(model, path):
    onnx.save(model, path)
    return path
