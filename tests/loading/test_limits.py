"""Past a limit comes a quick refusal that names it. Within them, large things work."""

import os
import resource

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import clusterjit
from helpers import assert_close, assert_ran_compiled, parse, run_command, run_python

X, Y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("f", 1)]
PAST_2_GIB = 2**31 + 2**16


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def model_of(nodes, inputs=(X,), functions=(), **fields):
    graph = helper.make_graph(nodes, "g", inputs, [Y], **fields)
    return helper.make_model(graph, ir_version=10, opset_imports=OPSETS, functions=functions)


def field(number, payload):
    """Protobuf's encoding, for what Python's protobuf would refuse or be slow to build."""
    return field_header(number, len(payload)) + payload


def field_header(number, length):
    header = bytearray([number << 3 | 2])
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])


def many_nodes(count):
    node = field(1, helper.make_node("Neg", ["x"], ["y"]).SerializeToString())
    return model_of([]).SerializeToString() + field(7, node * count)


def nested_ifs(depth):
    def branch(name, graph):
        attribute = onnx.AttributeProto(name=name, type=onnx.AttributeProto.GRAPH)
        return field(5, attribute.SerializeToString() + field(6, graph))

    def body(name, nodes):
        outputs = [onnx.ValueInfoProto(name=name)]
        return helper.make_graph(nodes, "b", [], outputs).SerializeToString()

    graph = body("v0", [helper.make_node("Neg", ["x"], ["v0"])])
    other = body("same", [helper.make_node("Identity", ["x"], ["same"])])
    for level in range(1, depth + 1):
        name = "y" if level == depth else f"v{level}"
        node = helper.make_node("If", ["c"], [name]).SerializeToString()
        node = field(1, node + branch("then_branch", graph) + branch("else_branch", other))
        graph = body(name, []) + node
    condition = helper.make_tensor("c", TensorProto.BOOL, [], [True])
    return model_of([], initializer=[condition]).SerializeToString() + field(7, node)


def doubling_functions(levels, leaf):
    """Each function calls the one before it twice."""
    functions = [helper.make_function("f", "F0", ["a"], ["b"], leaf, OPSETS)]
    for level in range(1, levels + 1):
        calls = [helper.make_node(f"F{level - 1}", [a], [b], domain="f") for a, b in ("at", "tb")]
        functions.append(helper.make_function("f", f"F{level}", ["a"], ["b"], calls, OPSETS))
    call = helper.make_node(f"F{levels}", ["x"], ["y"], domain="f")
    return model_of([call], functions=functions).SerializeToString()


def large_leaf():
    constant = helper.make_node("Constant", [], ["unused"], value_floats=[1.0] * 2**18)
    return [constant, helper.make_node("Neg", ["a"], ["b"])]


def sparse(elements):
    values = helper.make_tensor("w", TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("i", TensorProto.INT64, [1], [0])
    weight = helper.make_sparse_tensor(values, indices, [elements])
    nodes = [helper.make_node("Neg", ["x"], ["y"])]
    return model_of(nodes, sparse_initializer=[weight]).SerializeToString()


def of_rank(rank):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1] * (rank - 1) + [2])
    shape = helper.make_tensor("shape", TensorProto.INT64, [1], [2])
    nodes = [helper.make_node("Reshape", ["x", "shape"], ["y"])]
    return model_of(nodes, [x], initializer=[shape]).SerializeToString()


NEGATE = [helper.make_node("Neg", ["a"], ["b"])]
REFUSALS = {
    "nodes": (lambda: many_nodes(1_000_001), "1000000 nodes"),
    "expanded nodes": (lambda: doubling_functions(60, NEGATE), "1000000 nodes"),
    "expanded bytes": (
        lambda: doubling_functions(15, large_leaf()),
        "1073741824 bytes of expanded",
    ),
    "one subgraph too deep": (lambda: nested_ifs(31), "30 levels of nested subgraphs"),
    "too deep for protobuf": (lambda: nested_ifs(35), "30 levels of nested subgraphs"),
    "far too deep": (lambda: nested_ifs(2000), "30 levels of nested subgraphs"),
    "rank": (lambda: of_rank(65), "64 axes"),
    "sparse": (lambda: sparse(2**40), "1073741824 bytes of sparse"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_model_past_a_limit_is_refused(case, tmp_path):
    make, limit = REFUSALS[case]
    (path := tmp_path / "m.onnx").write_bytes(make())
    error = run_command("clusterjit", "run", path, status=1, preexec_fn=capped).stderr
    assert f"exceeds the limit of {limit}" in error and str(path) in error


def test_models_at_the_limits_run():
    x = np.float32([1, -2])
    assert_close(clusterjit.InferenceSession(nested_ifs(30)).run(None, {"x": x}), [-x])
    feeds = {"x": x.reshape([1] * 63 + [2])}
    assert_close(clusterjit.InferenceSession(of_rank(64)).run(None, feeds), [x])


def test_folding_does_not_make_large_constants(tmp_path):
    graph = """(float[2] x) => (float[2] y) <int64[2] shape = {1000000, 1000000}, int64[1] first = {0}> {
        big = ConstantOfShape<value = float[1] {3}>(shape)
        row = Gather(big, first)  one = Gather<axis = 1>(row, first)  flat = Squeeze(one)
        y = Add(x, flat)
    }"""
    onnx.save(parse(graph), path := tmp_path / "m.onnx")
    source = """if True:
        import sys, clusterjit, numpy
        print(clusterjit.InferenceSession(sys.argv[1]).run(None, {"x": numpy.float32([1, 2])})[0])"""
    assert run_python(source, path, preexec_fn=capped).stdout == "[4. 5.]\n"


@pytest.mark.parametrize("auto_jit", ["on", "off"])
def test_a_chain_of_100000_nodes_runs_on_a_small_stack(auto_jit, tmp_path):
    length = 100_000
    names = ["x", *(f"v{i}" for i in range(1, length)), "y"]
    ops = [("Add", ["one"]), ("Max", ["x"])]
    nodes = [
        helper.make_node(ops[i % 2][0], [names[i], *ops[i % 2][1]], [names[i + 1]])
        for i in range(length)
    ]
    one = helper.make_tensor("one", TensorProto.FLOAT, [], [1])
    onnx.save(model_of(nodes, initializer=[one]), path := tmp_path / "m.onnx")
    source = """if True:
        import sys, threading, clusterjit, numpy
        def main():
            session = clusterjit.InferenceSession(sys.argv[1], auto_jit=sys.argv[2])
            print(session.run(None, {"x": numpy.float32([1, 2])})[0], session.stats().evaluated_nodes)
        threading.stack_size(1 << 20)
        threading.Thread(target=main).start()"""
    evaluated = length if auto_jit == "off" else 0
    printed = run_python(source, path, auto_jit, preexec_fn=capped).stdout
    assert printed == f"[50001. 50002.] {evaluated}\n"


@pytest.mark.parametrize("compile_mode", ["strict", "dynamic"])
def test_a_tensor_over_2_gib(compile_mode):
    graph = """(uint8[R,C] x) => (uint8[R,C] y, uint8[C] top, int64[1] at, uint8 last)
    <uint8 one = {1}, int64[1] rows = {0}, int64[1] flat = {-1}, int64 end = {-1}> {
        y = Add(x, one)  top = ReduceMax<keepdims = 0>(x, rows)
        line = Reshape(x, flat)  at = ArgMax(line)  last = Gather(line, end)
    }"""
    x = np.zeros((PAST_2_GIB // 2**16, 2**16), np.uint8)
    x[-1, -3:] = 7, 9, 8
    session = clusterjit.InferenceSession(parse(graph), compile_mode=compile_mode)
    y, top, at, last = session.run(None, {"x": x})
    assert_ran_compiled(session)
    assert (y[0, 0], y[-1, 0], y[-1, -2], top[-2], top[0]) == (1, 1, 10, 9, 0)
    assert (at[0], last) == (PAST_2_GIB - 2, 8)


@pytest.mark.parametrize("external", [True, False])
def test_a_model_over_2_gb(external, tmp_path):
    """The table's file has a hole in place of all but its last row."""
    rows, last_row = PAST_2_GIB // 16, np.float32([1, 2, 3, 4])
    model = parse("(int64[2] i) => (float[2,4] y) { y = Gather(table, i) }")
    table = TensorProto(name="table", data_type=TensorProto.FLOAT, dims=[rows, 4])
    path = tmp_path / "m.onnx"
    if external:
        table.data_location = TensorProto.EXTERNAL
        table.external_data.add(key="location", value="table.bin")
        model.graph.initializer.append(table)
        path.write_bytes(model.SerializeToString())
    else:
        head = table.SerializeToString() + field_header(9, PAST_2_GIB)
        for number in (5, 7):
            head = field_header(number, len(head) + PAST_2_GIB) + head
        path.write_bytes(model.SerializeToString() + head)
    with open(tmp_path / "table.bin" if external else path, "ab") as file:
        file.truncate(os.fstat(file.fileno()).st_size + PAST_2_GIB - last_row.nbytes)
        file.write(last_row.tobytes())
    (y,) = clusterjit.InferenceSession(path).run(None, {"i": np.int64([0, rows - 1])})
    assert_close(y, np.stack([0 * last_row, last_row]))
