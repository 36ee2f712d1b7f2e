"""`clusterjit.optimize` and its command: what the export keeps, its files, options and report."""

import json
import os
import resource
import signal

import numpy as np
import onnx
import openpyxl
import pandas
import pytest
from onnx import helper, numpy_helper

import clusterjit
from clusterjit.optimize import optimization_report
from helpers import assert_close, onnxruntime_session, parse, random, run_command
from optimizing import assert_equivalent, draw_inputs, op_types, optimized

X = {"x": random(3, 64)}


def mlp(opset=17):
    return parse(
        """(float[N,64] x) => (float[N,8] y) {
            half = Constant <value = float {0.5}> ()
            t = Transpose(w1) a = MatMul(x, t) b = Add(a, b1) c = Identity(b) d = Relu(c)
            e = MatMul(d, w2) y = Mul(e, half)
        }""",
        opset,
        {"w1": random(48, 64), "b1": random(48), "w2": random(48, 8)},
    )


def assert_is_mlp(model):
    assert_close(onnxruntime_session(model).run(None, X), onnxruntime_session(mlp()).run(None, X))


def save_with_data(path, location):
    onnx.save(mlp(), path, save_as_external_data=True, location=location)
    return path


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_returns_the_model_and_a_report_that_loads_into_pandas():
    model = mlp()
    result, report = clusterjit.optimize(model)
    assert model == mlp()
    assert op_types(result) == ["Gemm", "Relu", "MatMul", "Mul"]
    assert_is_mlp(result)
    stats = pandas.DataFrame(report["stats"])
    assert (stats.removed - stats.added).sum() == 8 - 4
    assert list(stats.match_index) == list(range(len(stats)))
    totals = pandas.DataFrame(report["stats_agg"])
    assert list(totals.removed) == sorted(totals.removed, reverse=True)
    assert totals.pattern[0] == "matmul-add-to-gemm"
    assert optimization_report(model).nodes_after == 4


def test_optimizing_again_changes_nothing():
    once, _ = optimized(mlp())
    twice, applied = optimized(once)
    assert not applied and twice == once


def test_command_writes_the_model_and_the_workbook(tmp_path):
    onnx.save(mlp(), tmp_path / "in.onnx")
    command = "clusterjit", "optimize", "in.onnx", "-o", "out.onnx"
    text = run_command(*command, cwd=tmp_path).stdout
    assert "8 nodes became 4" in text and "matmul-add-to-gemm" in text
    assert_is_mlp(tmp_path / "out.onnx")
    workbook = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert {"stats", "stats_agg", "extra", "node_stats"} <= set(workbook.sheetnames)
    assert "build_stats" not in workbook.sheetnames

    flags = "--json", "--no-workbook", "--external-data", "--only", "remove-identities"
    summary = json.loads(run_command(*command, *flags, cwd=tmp_path).stdout)
    assert [os.path.basename(file) for file in summary["files"]] == ["out.onnx", "out.onnx.data"]
    assert (summary["nodes_before"], summary["nodes_after"]) == (8, 6)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["in.onnx"], 2, "needs MODEL and -o"),
        (["in.onnx", "-o", "out.onnx", "--disable", "gelo"], 2, "gelu"),
        (["in.onnx", "-o", "out.onnx", "--opset", "99"], 2, "opset must be from 7 to"),
        (["in.onnx", "-o", "out.xlsx"], 2, "the workbook would replace the model"),
        (["missing.onnx", "-o", "out.onnx"], 1, "missing.onnx"),
        (["in.onnx", "-o", "missing/out.onnx"], 1, "cannot write"),
        (["in.onnx", "-o", "."], 1, "it is a folder"),
    ],
)
def test_command_errors_leave_no_file(tmp_path, arguments, status, message):
    onnx.save(mlp(), tmp_path / "in.onnx")
    process = run_command("clusterjit", "optimize", *arguments, status=status, cwd=tmp_path)
    assert message in process.stderr and "Traceback" not in process.stderr
    assert list(files(tmp_path)) == ["in.onnx"]


def test_external_data_stays_external(tmp_path):
    source = save_with_data(tmp_path / "in.onnx", "weights")
    for _ in range(2):
        result, report = clusterjit.optimize(source, tmp_path / "out.onnx")
    assert set(files(tmp_path)) == {"in.onnx", "weights", "out.onnx", "out.onnx.data", "out.xlsx"}
    assert (tmp_path / "out.onnx").stat().st_size < 1000
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert_is_mlp(tmp_path / "out.onnx")
    assert_is_mlp(result)
    assert {row["key"]: row["value"] for row in report["build_stats"]}["external_tensors"] == 2

    clusterjit.optimize(source, tmp_path / "whole.onnx", external_data=False, workbook=False)
    assert_is_mlp(onnx.load(tmp_path / "whole.onnx", load_external_data=False))


@pytest.mark.parametrize("output", ["in.onnx", "out.onnx"])
def test_the_inputs_data_is_never_written_over(tmp_path, output):
    source = save_with_data(tmp_path / "in.onnx", f"{output}.data")
    data = files(tmp_path)[f"{output}.data"]
    clusterjit.optimize(source, tmp_path / output, workbook=False)
    assert files(tmp_path)[f"{output}.data"] == data
    assert len(onnx.load(tmp_path / output).graph.node) == 4
    assert_is_mlp(tmp_path / output)
    assert_is_mlp(source)
    with pytest.raises(clusterjit.Error, match="holds the input's external data"):
        clusterjit.optimize(source, tmp_path / f"{output}{'.1' * (output == 'in.onnx')}.data")


@pytest.mark.parametrize("external", [False, True])
def test_a_failed_write_in_place_leaves_the_input_whole(tmp_path, external):
    onnx.save(mlp(), tmp_path / "in.onnx", save_as_external_data=external, location="in.onnx.data")
    before = files(tmp_path)

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    command = "clusterjit", "optimize", "in.onnx", "-o", "in.onnx"
    process = run_command(*command, status=1, cwd=tmp_path, preexec_fn=limit_file_size)
    assert "cannot write" in process.stderr
    assert files(tmp_path) == before


def test_keeps_metadata_and_all_of_an_unknown_op():
    model = parse(
        """(float[N,2] x) => (float[N,2] y) {
            a = Identity(x) b = custom.Mystery(a) c = custom.Mystery(a) y = Add(b, c)
        }""",
        domains={"custom": 3},
    )
    model.doc_string, model.producer_name, model.model_version = "About", "someone", 7
    helper.set_model_props(model, {"licence": "free"})
    model.graph.input[0].doc_string = "Features"
    model.graph.value_info.append(helper.make_tensor_value_info("b", 1, ["N", 2]))
    node = model.graph.node[1]
    node.name, node.doc_string = '=1+1 "名"', "What it does"
    node.metadata_props.add(key="line", value="12")
    ones = numpy_helper.from_array(np.ones(300, np.float32), "")
    nested = helper.make_sequence_type_proto(
        helper.make_sequence_type_proto(model.graph.input[0].type)
    )
    attributes = {"f": 0.5, "s": [b"\xff"], "t": ones, "tensors": [ones, ones], "type": nested}
    node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())

    result, _ = optimized(model)
    onnx.checker.check_model(result)
    assert op_types(result) == ["Mystery", "Mystery", "Add"]
    kept = result.graph.node[0]
    assert (kept.name, kept.doc_string, kept.metadata_props) == (
        node.name,
        node.doc_string,
        node.metadata_props,
    )
    given = {a.name: helper.get_attribute_value(a) for a in kept.attribute}
    np.testing.assert_array_equal(numpy_helper.to_array(given.pop("t")), np.ones(300))
    assert given == {name: value for name, value in attributes.items() if name != "t"}
    assert result.graph.value_info[0] == model.graph.value_info[0]
    for field in "doc_string", "producer_name", "model_version", "metadata_props", "opset_import":
        assert getattr(result, field) == getattr(model, field)
    assert result.graph.input == model.graph.input


def test_refuses_what_it_could_not_write_again():
    model = parse("(float[2] x) => (float[2] y) { y = custom.Mystery(x) }", domains={"custom": 1})
    model.graph.node[0].attribute.append(helper.make_attribute("cases", [mlp().graph]))
    with pytest.raises(clusterjit.UnsupportedError, match="Mystery.*'cases' cannot be exported"):
        clusterjit.optimize(model)


def test_inlines_local_functions_and_rewrites_across_them():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18, "local" : 1]>
        g (float[N,2] x, float[2,2] w, float[2] b) => (float[N,2] y) {
            h = local.Layer <slope = 0.5> (x, w, b)
            y = local.Layer(h, w, b)
        }
        <domain: "local", opset_import: ["" : 18]>
        Layer <slope: float = 0.25> (x, w, b) => (y) {
            p = MatMul(x, w) s = Add(p, b) y = LeakyRelu <alpha: float = @slope> (s)
        }""")
    result, applied = optimized(model)
    assert op_types(result) == ["Gemm", "LeakyRelu"] * 2 and not result.functions
    assert applied["inline-functions"] == 2
    assert_equivalent(model, result, [draw_inputs(model, np.random.default_rng(0))])


def test_rewrites_within_bodies_and_stores_a_shared_weight_once():
    model = parse(
        """(float[N,32] x, bool flag) => (float[?,?] y, float[?,?,?] all) {
            t = Transpose(w)
            outer = Neg(x)
            trips = Constant <value = int64 {3}> ()
            y, all = Loop(trips, "", x) <body = b (int64 i, bool go, float[N,32] h)
                    => (bool again, float[N,32] next, float[N,32] same) {
                again = Identity(go)
                same = Reshape(outer, keep)
                next = If(flag) <
                    then_branch = a () => (float[N,32] r) { p = MatMul(h, t) r = Add(p, half) },
                    else_branch = c () => (float[N,32] r) { p = MatMul(outer, t) r = Identity(p) }>
            }>
        }""",
        weights={"w": random(32, 32), "half": np.float32(0.5), "keep": np.array([0, 32])},
    )
    result, applied = optimized(model)
    assert applied["matmul-add-to-gemm"] == applied["reshape-no-op"] == applied["name-outputs"] == 1
    assert result.ByteSize() < 2 * 32 * 32 * 4
    feeds = [{"x": random(3, 32), "flag": np.array(flag)} for flag in (True, False)]
    assert_equivalent(model, result, feeds)


def test_outputs_keep_their_names():
    model = parse(
        """(float[N] x) => (float[N] x, float[N] a, float[N] b, float[N] c, float k) {
            a = Cast <to = 1> (x) b = Neg(x) c = Cast <to = 1> (b) k = Neg(one)
        }""",
        weights={"one": np.float32(1)},
    )
    assert_equivalent(model, optimized(model)[0], [{"x": random(4)}])


def test_an_old_models_constants_stop_being_inputs():
    model = parse(
        "(float[2] x, float[2] w) => (float[2] y) { v = Neg(w) y = Mul(x, v) }", 7, {"w": random(2)}
    )
    model.ir_version = 3
    result, _ = optimized(model)
    assert op_types(result) == ["Mul"] and [value.name for value in result.graph.input] == ["x"]
    assert_equivalent(model, result, [{"x": random(2, seed=1)}])


def test_an_inputs_default_can_still_be_overridden():
    model = parse(
        "(float[2] x, float[2] w) => (float[2] y) { v = Neg(w) y = Mul(x, v) }",
        weights={"w": random(2)},
    )
    x = {"x": random(2, seed=1)}
    assert_equivalent(model, optimized(model)[0], [x, {**x, "w": random(2, seed=2)}])


def test_dimension_names_need_not_be_trusted():
    text = "(float[N] x, float[N] z) => (float[?] y) { s = Shape(z) y = Expand(x, s) }"
    model = parse(text)
    assert op_types(optimized(model)[0]) == ["Identity"]
    result, _ = optimized(model, trust_dim_names=False)
    assert_equivalent(model, result, [{"x": random(1), "z": random(3)}])
    assert op_types(optimized(parse(text.replace("N", "None")))[0]) == ["Shape", "Expand"]


def test_a_newer_opset_lets_more_fuse():
    model = parse(
        """(float[N,64] x) => (float[N,64] y) {
            h = MatMul(x, w) m = ReduceMean <axes = [-1]> (h) d = Sub(h, m) q = Mul(d, d)
            v = ReduceMean <axes = [-1]> (q) s = Sqrt(v) y = Div(d, s)
        }""",
        11,
        {"w": random(64, 64)},
    )
    model.ir_version = 6
    assert "LayerNormalization" not in op_types(optimized(model)[0])
    result, _ = optimized(model, opset=23)
    assert op_types(result) == ["MatMul", "LayerNormalization"]
    assert (result.opset_import[0].version, result.ir_version) == (23, 11)
    assert_equivalent(model, result, [X])
    assert_equivalent(model, optimized(result, opset=13)[0], [X])


def test_an_older_opset():
    result, _ = optimized(mlp(21), opset=17)
    assert result.opset_import[0].version == 17
    assert_equivalent(mlp(), result, [X])
