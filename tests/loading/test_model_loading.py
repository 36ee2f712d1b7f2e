"""Tensor encodings, external data, functions, scopes, and files that must be refused."""

import contextlib

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import clusterjit
from helpers import assert_close, parse, random

X = np.array([1, -2], np.float32)


def load(model):
    return clusterjit.InferenceSession(model, auto_jit="off")


def run(model, **feeds):
    return load(model).run(None, feeds)


def returning(*tensors, sparse=()):
    """A model whose output is its initializer `w`."""
    graph = helper.make_graph(
        [], "g", [], [onnx.ValueInfoProto(name="w")], tensors, sparse_initializer=sparse
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)])


def with_functions(graph, *functions):
    model = parse(graph, domains={"f": 1})
    header = '<domain: "f", opset_import: ["" : 21, "f" : 1]>'
    model.functions.extend(onnx.parser.parse_function(f"{header} {text}") for text in functions)
    return model


NARROW = [ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn, ml_dtypes.uint4, ml_dtypes.int2]
DTYPES = [*"?bBhHiIlLefd", ml_dtypes.bfloat16, *NARROW]


@pytest.mark.parametrize("size", [0, 7, 4099])
@pytest.mark.parametrize("raw", [False, True])
def test_tensor_encodings(size, raw):
    for dtype in map(np.dtype, DTYPES):
        want = (np.arange(size) % 4 - 2).astype(dtype)
        number = helper.np_dtype_to_tensor_dtype(dtype)
        tensor = (
            numpy_helper.from_array(want, "w")
            if raw
            else helper.make_tensor("w", number, [size], want)
        )
        (got,) = run(returning(tensor))
        assert (got.dtype, got.tolist()) == (dtype, want.tolist())


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(indices):
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(X, "w"), numpy_helper.from_array(np.array(indices)), [2, 3]
    )
    assert run(returning(sparse=[sparse]))[0].tolist() == [[0, 1, 0], [0, 0, -2]]
    sparse.dims[1] = 2
    with pytest.raises(clusterjit.ModelError, match="initializer 'w'.*out of range"):
        load(returning(sparse=[sparse]))


def test_constant_nodes():
    model = parse("""() => (a, b, c, d, e, f) {
        a = Constant<value_int = 3>()  b = Constant<value_ints = [1, 2]>()
        c = Constant<value_float = 0.5>()  d = Constant<value_floats = [1.5]>()
        e = Constant<value_string = "s">()  f = Constant<value_strings = ["t", "u"]>() }""")
    assert [value.tolist() for value in run(model)] == [3, [1, 2], 0.5, [1.5], "s", ["t", "u"]]


def external(location, **entries):
    tensor = onnx.TensorProto(name="w", data_type=1, dims=[20], data_location="EXTERNAL")
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return returning(tensor).SerializeToString()


def test_external_data_in_a_hub_snapshot(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    (blobs / "1").write_bytes(external("data", offset=3))
    (blobs / "2").write_bytes(b"odd" + random(20).tobytes())
    (snapshot / "model.onnx").symlink_to(blobs / "1")
    (snapshot / "data").symlink_to(blobs / "2")
    assert_close(run(snapshot / "model.onnx"), [random(20)], 0)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("../model_other", {}, "outside the model's folder"),
        ("link", {}, "outside the model's folder"),
        ("/data", {}, "relative to the model"),
        ("missing", {}, "No such file"),
        (".", {}, "a folder"),
        ("data", {"offset": 1}, "too few"),
        ("data", {"offset": 2**64 - 1}, "too few"),
        ("data", {"offset": -1}, "invalid offset"),
        ("data", {"length": 4}, "need 80"),
    ],
)
def test_bad_external_data(tmp_path, location, entries, message):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "data").write_bytes(bytes(80))
    (tmp_path / "model_other").write_bytes(bytes(80))
    (folder / "link").symlink_to(tmp_path / "model_other")
    (folder / "m.onnx").write_bytes(external(location, **entries))
    with pytest.raises(clusterjit.Error, match=f"m.onnx.*initializer 'w'.*{message}"):
        load(folder / "m.onnx")


def test_external_data_needs_a_file():
    with pytest.raises(clusterjit.ModelError, match="loaded from its file"):
        load(external("data"))


def test_nested_functions_with_references_and_defaults():
    model = with_functions(
        "(float[2] x) => (y, z, same) { y = f.Outer<slope = 0.5>(x)  z, same = f.Outer(x) }",
        "Outer <slope> (a) => (b, a) { b = f.Inner<k: float = @slope>(a) }",
        "Inner <k: float = 0.25> (a, top) => (b) "
        "{ r = LeakyRelu<alpha: float = @k>(a)  b = Clip(r, , top) }",
    )
    assert [value.tolist() for value in run(model, x=X)] == [[1, -1], [1, -0.5], [1, -2]]


def test_a_graph_given_to_a_function_keeps_its_own_names():
    model = with_functions(
        "(bool c, float[2] x) => (y) { y = f.Either<first = t () => (r) { r = Neg(x) }>(c) }",
        "Either <first> (x) => (y) { y = If(x) <then_branch: graph = @first, "
        "else_branch: graph = @first> }",
    )
    assert_close(run(model, c=np.array(True), x=X), [-X])


def test_functions_without_end():
    call = "(float[2] x) => (y) { y = f.F0(x) }"
    loop = ["F0 (a) => (b) { b = f.F1(a) }", "F1 (a) => (b) { b = f.F0(a) }"]
    with pytest.raises(clusterjit.ModelError, match="function 'F0' calls itself"):
        load(with_functions(call, *loop))
    deep = [f"F{i} (a) => (b) {{ b = f.F{i + 1}(a) }}" for i in range(200)]
    with pytest.raises(clusterjit.ModelError, match="limit of 128 levels of nested functions"):
        load(with_functions(call, *deep))


def test_a_value_captured_two_graphs_down_and_defined_late():
    model = parse("""(bool c, float[2] x) => (y) <float k = {3}> {
        y = If(c) <else_branch = e () => (x) {}, then_branch = t () => (r) {
            r = If(c) <then_branch = t () => (s) { s = Mul(late, k) },
                       else_branch = e () => (k) {}> }>
        late = Neg(x) }""")
    assert_close(run(model, c=np.array(True), x=X), [-3 * X])
    assert_close(run(model, c=np.array(False), x=X), [X])


def test_initializers_are_not_inputs_before_ir_version_4():
    model = parse("(float[2] x, float w) => (y) <float w = {2}> { y = Mul(x, w) }", opset=8)
    assert [value.name for value in load(model).get_overridable_initializers()] == ["w"]
    model.ir_version = 3
    assert not load(model).get_overridable_initializers()
    assert_close(run(model, x=X), [2 * X])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Neg(z)", "'z' is not an input, an initializer or the output of a node"),
        ("z = Neg(x)", "output: 'y' is not"),
        ("y = Neg(x)  y = Abs(x)", "'y' is defined more than once"),
        ("x = Constant<value_int = 1>()", "'x' is defined more than once"),
        ("y = Add(x, z)  z = Neg(y)", "cycle"),
        ("y = Add(x)", r"'Add_0' \(Add\): it has 1 input, but needs 2"),
        ("y, z = Neg(x)", "it has 2 outputs, but needs 1"),
        ('y = Clip("", x)', "its input 'input' is required"),
        ("y = Elu<beta = 1.0>(x)", "no attribute 'beta'"),
        ("y = Elu<alpha = 1>(x)", "'alpha' has type int, but needs float"),
        ("y = Cast(x)", "attribute 'to' is required"),
        ("y = Swish(x)", "does not exist yet in opset 21"),
        ("y = Constant()", "exactly one attribute"),
    ],
)
def test_invalid_graph(nodes, message):
    with pytest.raises(clusterjit.ModelError, match=message):
        load(parse(f"(float[2] x) => (y) {{ {nodes} }}"))


def test_a_newer_opset_warns(caplog):
    assert_close(run(parse("(float[2] x) => (y) { y = Neg(x) }", opset=99), x=X), [-X])
    assert "opset 99" in caplog.text


def test_cut_or_altered_files_never_crash():
    model = parse(
        """(float[n,20] x, bool c) => (y) <int64[2] s = {-1, 4}> {
        m = MatMul(x, w)  r = Reshape(m, s)
        y = If(c) <then_branch = t () => (a) { a = Softmax<axis = 0>(r) },
                   else_branch = e () => (r) {}> }""",
        weights={"w": random(20, 16)},
    ).SerializeToString()
    for size in range(len(model)):
        with pytest.raises(clusterjit.ModelError):
            load(model[:size])
    rng = np.random.default_rng(0)
    for position in range(len(model)):
        altered = bytearray(model)
        altered[position] = rng.integers(128)
        with contextlib.suppress(clusterjit.Error):
            clusterjit.InferenceSession(bytes(altered))
