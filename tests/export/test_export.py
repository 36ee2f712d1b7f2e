"""Exported libraries on this machine, through Python and the commands."""

import concurrent.futures
import json
import os
import pathlib

import numpy as np
import onnx
import pytest
from onnx import helper

import clusterjit
from differential import trial
from helpers import HOST_CPU_LEVELS, assert_close, onnxruntime_session, parse, random, run_command

pytestmark = pytest.mark.needs("exporter")

DENSE = """(float[N,L,24] x) => (float[N,L,37] y) {
    t = MatMul(x, w)  u = Add(t, b)  y = Softmax(u)
}"""


def dense(seed=0):
    return parse(DENSE, weights={"w": random(24, 37, seed=seed), "b": random(37, seed=1)})


def load(model, folder, **options):
    clusterjit.export(model, folder, **options)
    return clusterjit.ExportedModel(folder, guard_pages="after")


def assert_matches(library, model, *runs):
    peer = onnxruntime_session(model)
    for feeds in runs:
        assert_close(library.run(None, feeds), peer.run(None, feeds))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("dense")
    clusterjit.export(dense(), path, name="dense", cpu=HOST_CPU_LEVELS, dims={"N": 2, "L": 9})
    return path


def test_writes_the_files_and_no_others(folder):
    names = "dense.h dense.weights denseConfig.cmake dense_example.c libdense.a libdense.so"
    assert sorted(os.listdir(folder)) == names.split()


@pytest.mark.parametrize("cpu", HOST_CPU_LEVELS)
def test_open_dimensions_stay_open_at_every_level(folder, cpu):
    library = clusterjit.ExportedModel(folder, cpu=cpu, guard_pages="after", threads=3)
    assert library.cpu == cpu
    shapes = [(2, 9), (1, 1), (1, 77), (5, 1), (3, 1000), (0, 4), (4, 0)]
    assert_matches(library, dense(), *({"x": random(*shape, 24)} for shape in shapes))


def test_the_best_level_is_chosen(folder):
    assert clusterjit.ExportedModel(folder).cpu == max(HOST_CPU_LEVELS)
    with pytest.raises(clusterjit.OptionError, match="no code for 'armv8-a', but for: x86-64"):
        clusterjit.ExportedModel(folder, cpu="armv8-a")


def test_describes_its_inputs_and_outputs(folder):
    library = clusterjit.ExportedModel(folder)
    assert library.get_inputs() == [("x", "tensor(float)", ["N", "L", 24])]
    assert library.get_outputs() == [("y", "tensor(float)", ["N", "L", 37])]


def test_named_shapes_get_the_code_of_a_session_too(tmp_path):
    result = clusterjit.export(dense(), tmp_path, dims={"N": 2, "L": [9, 64]})
    named = {code.signature for code in result.executables if not code.symbolic}
    assert named == {"x: float32[2,9,24]", "x: float32[2,64,24]"}
    assert any(code.symbolic for code in result.executables) and not result.gaps
    feeds = {"x": random(2, 64, 24)}
    session = clusterjit.InferenceSession(dense(), compile_mode="strict")
    got = clusterjit.ExportedModel(tmp_path).run(None, feeds)
    np.testing.assert_array_equal(got, session.run(None, feeds))


def test_strict_code_refuses_other_shapes(tmp_path):
    library = load(dense(), tmp_path, dims={"N": 2, "L": 9}, compile_mode="strict")
    assert_matches(library, dense(), {"x": random(2, 9, 24)})
    with pytest.raises(clusterjit.InputError, match=r"no code for x: float32\[2,8,24\]"):
        library.run(None, {"x": random(2, 8, 24)})


def test_guards_refuse_shapes_that_do_not_agree(tmp_path):
    library = load(parse("(float[A,B] x, float[C,D] z) => (y) { y = MatMul(x, z) }"), tmp_path)
    assert library.run(None, {"x": random(3, 5), "z": random(5, 2)})[0].shape == (3, 2)
    with pytest.raises(clusterjit.InputError, match="rejects these shapes"):
        library.run(None, {"x": random(3, 5), "z": random(6, 2)})


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        (
            {"x": random(2, 9, 25)},
            r"'x' is float32\[2,9,25\], but the model takes float32\[N,L,24\]",
        ),
        ({"x": random(9, 24)}, r"'x' is float32\[9,24\]"),
        ({"x": np.zeros((2, 9, 24))}, "'x' is float64"),
        ({}, "'x' is missing"),
        ({"z": 1}, "unknown input 'z'"),
    ],
)
def test_bad_inputs(folder, feeds, message):
    with pytest.raises(clusterjit.InputError, match=message):
        clusterjit.ExportedModel(folder).run(None, feeds)


def test_an_index_out_of_range_names_its_node(tmp_path):
    model = parse("(int64[N] i) => (y) { y = Gather(w, i) }", weights={"w": random(10, 8)})
    model.graph.node[0].name = "lookup %s%n"
    library = load(model, tmp_path)
    with pytest.raises(clusterjit.InputError, match=r"'lookup %s%n' \(Gather\): an index is out"):
        library.run(None, {"i": [3, 10]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "is truncated"),
        (lambda data: data[:20], "is truncated"),
        (lambda data: b"", "is truncated"),
        (lambda data: data + b"x", "is too long"),
        (lambda data: bytes(len(data)), "is not a file of clusterjit's weights"),
        (
            lambda data: data[:8] + b"\2" + data[9:],
            "has format version 2, and this library reads 1",
        ),
    ],
)
def test_bad_weights(folder, tmp_path, change, message):
    (tmp_path / "bad").write_bytes(change((folder / "dense.weights").read_bytes()))
    with pytest.raises(clusterjit.ModelError, match=f"bad' {message}"):
        clusterjit.ExportedModel(folder, weights=tmp_path / "bad")


def test_weights_of_another_model_or_none(folder, tmp_path):
    clusterjit.export(dense(seed=5), tmp_path, cpu=HOST_CPU_LEVELS, dims={"N": 2, "L": 9})
    os.mkfifo(tmp_path / "pipe")
    assert (tmp_path / "model.weights").stat().st_size == (folder / "dense.weights").stat().st_size
    causes = {
        "model.weights": "another model",
        "no": "No such file",
        ".": "directory",
        "pipe": "read",
    }
    for file, cause in causes.items():
        with pytest.raises(clusterjit.ModelError, match=cause):
            clusterjit.ExportedModel(folder, weights=tmp_path / file)


def test_a_stored_export_runs_and_its_weights_have_todays_format(folder):
    """It is of y = x * [0, 1, ... 19], for x86-64-v2."""
    stored = pathlib.Path(__file__).parents[1] / "stored/v2/export"
    (y,) = clusterjit.ExportedModel(stored / "libramp.so").run(
        None, {"x": np.full((3, 20), 2, "f")}
    )
    np.testing.assert_array_equal(y, [2 * np.arange(20)] * 3)
    with pytest.raises(clusterjit.ModelError, match="another model"):
        clusterjit.ExportedModel(folder, weights=stored / "ramp.weights")


def test_embedded_weights_need_no_file(tmp_path):
    library = load(dense(), tmp_path, embed_weights=True)
    assert not list(tmp_path.glob("*.weights"))
    assert_matches(library, dense(), {"x": random(2, 3, 24)})


def test_an_export_is_the_same_bytes_each_time(tmp_path):
    first, second = (clusterjit.export(dense(), tmp_path / name).files for name in "ab")
    assert [file.read_bytes() for file in first] == [file.read_bytes() for file in second]


def test_a_new_export_replaces_one_that_is_in_use(tmp_path):
    old, new = load(dense(), tmp_path), load(dense(seed=5), tmp_path)
    assert_matches(old, dense(), {"x": random(2, 3, 24)})
    assert_matches(new, dense(seed=5), {"x": random(2, 3, 24)})
    with old:
        pass
    with pytest.raises(clusterjit.RunError, match="closed"):
        old.run(None, {})


def test_many_threads_run_it_at_once(folder):
    library = clusterjit.ExportedModel(folder, threads=3)
    runs = [{"x": random(1 + i % 5, 40 * i + 1, 24, seed=i)} for i in range(60)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(lambda feeds: library.run(None, feeds)[0], runs))
    alone = clusterjit.ExportedModel(folder, threads=1)
    for feeds, output in zip(runs, outputs, strict=True):
        np.testing.assert_array_equal(output, alone.run(None, feeds)[0])


def test_both_branches_of_an_if_on_data(tmp_path):
    text = """(float[N,24] x, int64 rate) => (y) {
        wanted = Constant<value = int64 {16000}>()  c = Equal(rate, wanted)
        t = If(c) <then_branch = a () => (p) { p = MatMul(x, w) },
                   else_branch = b () => (q) { q = Neg(x) }>
        y = Relu(t)
    }"""
    model = parse(text, weights={"w": random(24, 5)})
    runs = ({"x": random(n, 24), "rate": np.array(r)} for n in (1, 7) for r in (8000, 16000))
    assert_matches(load(model, tmp_path), model, *runs)


def test_a_loop_with_state_a_scan_output_and_a_condition(tmp_path):
    text = """(float[N] x, int64 most) => (grown, sums) {
        go = Constant<value = bool {1}>()
        grown, sums = Loop(most, go, x) <body = b (int64 i, bool c, float[?] s)
                                               => (bool more, float[?] longer, float total) {
            longer = Concat<axis = 0>(s, x)  total = ReduceSum<keepdims = 0>(longer)
            limit = Constant<value = float {1000}>()  more = Less(total, limit)
        }>
    }"""
    runs = ({"x": np.ones(n, np.float32), "most": np.array(m)} for n in (1, 9) for m in (0, 1, 500))
    assert_matches(load(parse(text), tmp_path), parse(text), *runs)


def test_shapes_that_pass_between_clusters(tmp_path):
    text = """(float[N,6] x, int64[N] lengths) => (y, again, same) {
        most = ReduceMax(lengths)  zero = Constant<value = int64[1] {0}>()
        one = Constant<value = int64[1] {1}>()  two = Constant<value = int64[1] {2}>()
        end = Add(most, two)  t = Slice(x, zero, end, one)  y = Exp(t)
        again = Identity(y)  same = Identity(x)
    }"""
    result = clusterjit.export(parse(text), tmp_path)
    assert len({code.cluster for code in result.executables}) > 1
    assert any("depends on the values in 'end'" in gap.reason for gap in result.gaps)
    runs = ({"x": random(2, 6), "lengths": np.array([1, n])} for n in (1, 3))
    assert_matches(clusterjit.ExportedModel(tmp_path), parse(text), *runs)


def test_a_default_is_a_constant_unless_it_is_given(tmp_path):
    model = parse("(float[20] x, float[20] w) => (y) { y = Mul(x, w) }", weights={"w": random(20)})
    x, w = random(20, seed=1), random(20, seed=2)
    assert_matches(load(model, tmp_path), model, {"x": x})
    assert_matches(load(model, tmp_path, inputs={"w": x}), model, {"x": x, "w": w})


def test_host_kernels_are_refused_by_name(tmp_path):
    model = parse("(float[N] x) => (y, z) { y = NonZero(x)  z = Unique(x) }")
    model.graph.node[0].name, model.graph.node[1].name = "first", "second"
    with pytest.raises(
        clusterjit.UnsupportedError, match=r"'first' \(NonZero\).*'second' \(Unique\)"
    ):
        clusterjit.export(model, tmp_path)
    assert not os.listdir(tmp_path)
    with pytest.raises(clusterjit.UnsupportedError, match="'x' is not a tensor of numbers"):
        clusterjit.export(parse("(string[N] x) => (y) { y = Identity(x) }"), tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cpu": "x86-64-v3,armv8-a"}, "cannot have both"),
        ({"cpu": "armv9"}, "'armv9' is not one of"),
        ({"cpu": "armv8-a+avxvnni"}, "no use for 'avxvnni'"),
        ({"name": "../up"}, "is not a letter"),
        ({"name": "c"}, "the system's"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(clusterjit.OptionError, match=message):
        clusterjit.export(dense(), tmp_path, **options)


def test_the_models_own_data_is_not_overwritten(tmp_path):
    path = tmp_path / "net.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="net.weights", size_threshold=0)
    with pytest.raises(clusterjit.OptionError, match=r"would overwrite .*net\.weights"):
        clusterjit.export(path, tmp_path)


def test_text_from_the_model_reaches_no_source(tmp_path):
    odd = 'x*/ "\n#error \\'
    value = helper.make_tensor_value_info
    graph = helper.make_graph(
        [helper.make_node("Neg", [odd], ["y"])], odd, [value(odd, 1, [odd])], [value("y", 1, [odd])]
    )
    onnx.save(
        helper.make_model(graph, ir_version=10, opset_imports=dense().opset_import),
        tmp_path / "3 é;.onnx",
    )
    result = clusterjit.export(tmp_path / "3 é;.onnx", tmp_path)
    assert result.name == "model_3"
    assert not any("#error" in file.read_text() for file in result.files[3:])
    assert clusterjit.ExportedModel(tmp_path).get_inputs() == [(odd, "tensor(float)", [odd])]


def test_the_commands_export_check_and_time_it(tmp_path):
    path, other, out = tmp_path / "m.onnx", tmp_path / "other.onnx", tmp_path / "out"
    onnx.save(dense(), path)
    onnx.save(dense(seed=5), other)
    printed = run_command("clusterjit", "export", path, "-o", out, "--dim", "L=8,16", "--json")
    described = json.loads(printed.stdout)
    assert (described["architecture"], len(described["files"])) == ("x86_64", 6)
    check = ["--exported", out, "--dim", "L=5", "--reference", "onnxruntime"]
    assert "matches ONNX Runtime" in run_command("clusterjit", "check", path, *check).stdout
    assert "differs" in run_command("clusterjit", "check", other, *check, status=1).stdout
    bench = run_command("clusterjit", "bench", path, "--exported", out, "--seconds", "0", "--json")
    timed = json.loads(bench.stdout)["engines"]["exported"]
    assert timed["calls"] > 0 and timed["warm_start_seconds"] > 0 and not timed["mismatches"]


@pytest.mark.parametrize("seed", range(300, 330))
def test_random_graphs_match_the_oracle(seed):
    trial.run(trial.random_trial(seed, "exported"))
