"""`clusterjit explain` and `show`, their Python functions, and reading dumps back."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import clusterjit
from helpers import parse, random, run_command

pytestmark = pytest.mark.needs("commands")

MODEL = parse(
    """(float[batch,16] x) => (float[batch,8] y, found) {
      [copy] c = Identity(x)
      [dense] h = Gemm<transB=1>(c, w)
      [half] k = Constant<value_float=0.5>()
      [scale] s = Mul(h, k)
      [act] y = Erf(s)
      [finder] found = NonZero(h)
    }""",
    weights={"w": random(8, 16)},
)


@pytest.fixture
def path(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def words(text):
    return " ".join(text.split())


def test_explain(path):
    printed = run_command("clusterjit", "explain", path, "--dim", "batch=4", "--exclude-ops=Erf")
    assert printed.stdout == clusterjit.explain(path, dims={"batch": 4}, exclude_ops="Erf") + "\n"
    text = words(printed.stdout)
    for expected in [
        "6 in the file, 4 after simplification: 2 in 1 cluster, 2 left out",
        "FLOPs 1120, without 1 node whose work is not known = 280*batch",
        "import -1 Constant remove-identities -1 Identity",
        "cluster_0: 2 nodes, 1088 FLOPs, 97.1% of the model's Inputs x: float32[4,16]",
        "Gemm 1056 97.1% 1 # Mul 32 2.9% 1 #",
        "The op is in exclude_ops (1 node, 2.9% of the FLOPs) To change that: --exclude-ops '' "
        "Erf: act",
        "The op has only a host kernel (1 node) No option changes that. NonZero: finder",
    ]:
        assert expected in text


def test_explain_lists_remarks_and_missed_fast_paths():
    model = parse(
        """(float[1,32,55,55] x) => (y) { [conv] c = Conv<pads=[1,1,1,1]>(x, w)  [slow] y = Gelu(c) }""",
        weights={"w": random(32, 32, 3, 3)},
    )
    text = words(clusterjit.explain(model, exclude_ops="Gelu"))
    assert "Remarks SLOW_OPERATION: about 484000 operations run on the evaluator" in text
    assert "nearly applied No Winograd: the output's height and width are not known" in text
    assert "Nearly no Winograd" in words(clusterjit.explain(model, node="conv"))


def test_every_cluster_of_many_is_listed():
    nodes = " ".join(f"v{i + 1} = Sin(v{i})" for i in range(12))
    text = clusterjit.explain(parse(f"(float[3] v0) => (v12) {{ {nodes} }}"), max_cluster_size=1)
    assert all(f"\ncluster_{i}: 1 node" in text for i in range(12))
    assert "To change that: --max-cluster-size" in text


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("copy", "Removed by remove-identities: Removes Identity nodes"),
        ("half", "Outputs k float32[] = 0.5 Removed by import"),
        ("dense", "Attributes transB=1"),
        ("dense", "FLOPs 264*batch 264 at batch=1 Cluster cluster_0 (3 nodes"),
        ("scale", "with dense, act"),
        ("finder", "Left out the op has only a host kernel Remedy no option"),
        ("found", "Node finder"),
    ],
)
def test_explain_node(node, expected):
    assert expected in words(clusterjit.explain(MODEL, node=node))


def test_explain_as_json(path):
    whole = json.loads(run_command("clusterjit", "explain", path, "--json").stdout)
    assert whole["format_version"] == 1 and whole["clusters"][0]["kernels"]
    (entry,) = json.loads(clusterjit.explain(path, node="act", format="json"))["nodes"]
    assert entry["node"]["id"] in entry["kernels"][0]["node_ids"]


def test_show(path):
    printed = run_command("clusterjit", "show", path).stdout
    assert printed == clusterjit.show(path) + "\n"
    text = words(printed)
    for expected in [
        "IR version 10 Opsets ai.onnx 21",
        "Inputs x float32[batch,16] Outputs y float32[batch,8] found int64[2,?0]",
        "w float32[8,16] 512 B",
        "dense: Gemm<transB=1>(c, w) -> h float32[batch,8] scale: Mul(h, 0.5) -> s float32[batch,8]",
    ]:
        assert expected in text
    shown = json.loads(run_command("clusterjit", "show", path, "--format", "json").stdout)
    assert shown["file_graph"]["nodes"][1]["outputs"][0]["shape"] == ["batch", "8"]


def test_show_nests_subgraphs_and_keeps_docs():
    model = parse(
        """(bool c, float[3] x) => (y) {
          [choice] y = If(c) <then_branch = t () => (r) { [up] r = Exp(x) },
                              else_branch = e () => (r) { [down] r = Neg(x) }>
        }"""
    )
    model.doc_string, model.graph.input[1].doc_string = "About the model", "About x"
    model.graph.node[0].doc_string = "About the node"
    text = clusterjit.show(model)
    assert "Doc About the model" in words(text) and "x float32[3] # About x" in words(text)
    assert text.endswith(
        """
  choice: If(c) -> y float32[3]
      # About the node
      else_branch():
        down: Neg(x) -> r float32[3]
        return r
      then_branch():
        up: Exp(x) -> r float32[3]
        return r"""
    )


def test_a_model_from_2017_is_shown_and_run(tmp_path):
    weight = helper.make_tensor("W", onnx.TensorProto.FLOAT, [3, 2], [1, 2, 3, 4, 5, 6])
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [3, 2]) for name in "XY")
    node = helper.make_node("Mul", ["X", "W"], ["Y"], name="mul_1")
    model = helper.make_model(
        helper.make_graph([node], "mul test", [x], [y], [weight]),
        ir_version=3,
        opset_imports=[helper.make_opsetid("", 7)],
        producer_name="chenta",
    )
    assert weight.float_data
    onnx.save(model, tmp_path / "mul.onnx")
    text = words(run_command("clusterjit", "show", tmp_path / "mul.onnx").stdout)
    assert "IR version 3 Opsets ai.onnx 7 Producer chenta" in text
    assert "W float32[3,2] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]" in text
    assert text.endswith("mul_1: Mul(X, W) -> Y float32[3,2]")
    (got,) = clusterjit.InferenceSession(model).run(None, {"X": np.full((3, 2), 2, np.float32)})
    np.testing.assert_array_equal(got, [[2, 4], [6, 8], [10, 12]])


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ("graph", 'graph.cluster "cluster_0"'),
        ("prim", "prim.contraction"),
        ("stages", "buffers:"),
        ("kernels", "steps:"),
        ("mlir", "vector<"),
        ("llvm", "define "),
        ("asm", "retq"),
    ],
)
def test_stages(stage, expected):
    text = clusterjit.show(MODEL, stage=stage, dims={"batch": 40})
    assert expected in text and "\\t" not in text


@pytest.mark.parametrize("name", ["=1+1", "</script><b>", 'a"b\\N', "[red]节点[/red]"])
def test_names_stay_text(name):
    model = parse("(float[3] x) => (y) { y = NonZero(x) }")
    model.graph.node[0].name = name
    for text in (
        clusterjit.show(model),
        clusterjit.explain(model, node=name),
        clusterjit.explain(model),
    ):
        assert name in text


def test_names_cannot_control_the_terminal():
    model = parse("(float[3] x) => (y) { y = NonZero(x) }")
    model.graph.node[0].name = model.graph.node[0].doc_string = "a\x1b[2J\nb"
    for text in clusterjit.show(model), clusterjit.explain(model):
        assert "\x1b" not in text and "a\\x1b[2J\\nb" in text


def test_a_model_that_cannot_run(tmp_path):
    unknown = parse("(float[3] x) => (y) { y = my.Odd(x) }", domains={"my": 1})
    invalid = parse("(float[3] a, float[4] b) => (y) { [bad] y = Add(a, b) }")
    for model, status, expected in [(unknown, 0, "my.Odd"), (invalid, 1, "node 'bad' (Add)")]:
        onnx.save(model, tmp_path / "model.onnx")
        for command in ("explain", "show"):
            printed = run_command("clusterjit", command, tmp_path / "model.onnx", status=status)
            assert expected in words(printed.stdout).partition("Cannot run")[2]
            assert (expected in printed.stderr) == bool(status)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["explain", "--node", "dence"], 1, "no node 'dence'; did you mean 'dense'?"),
        (["explain", "--dim", "bach=2"], 1, "unknown dimension 'bach'"),
        (["show", "--stage", "hlo"], 2, "invalid choice"),
    ],
)
def test_errors(path, arguments, status, message):
    printed = run_command("clusterjit", arguments[0], path, *arguments[1:], status=status)
    assert message in printed.stderr and not printed.stdout


def test_clusterjit_opt_reads_dumps_back(tmp_path):
    """The model has enough kernels for several modules."""
    layers = " ".join(
        f"m{i} = MatMul(v{i}, w{i})  v{i + 1} = Softmax<axis=0>(m{i})" for i in range(4)
    )
    weights = {f"w{i}": random(5 + 8 * i, 13 + 8 * i) for i in range(4)}
    model = parse(f"(float[n,5] v0) => (v4) {{ {layers} }}", weights=weights)
    options = {"compile_mode": "dynamic", "disable": "kernel_fusion", "cpu": "x86-64-v2"}
    clusterjit.InferenceSession(model, dump_dir=tmp_path, **options).warmup(dims={"n": 9})

    def opt(*arguments, **kwargs):
        return run_command("clusterjit-opt", *arguments, **kwargs)

    graphs = sorted(tmp_path.glob("graph.*.mlir"))
    prim = tmp_path / "cluster_0.0.prim"
    for dump in [*graphs, prim]:
        assert opt(dump).stdout == dump.read_text()
    assert opt(graphs[0], "--cluster", "--outline-clusters").stdout == graphs[-1].read_text()
    lowered = opt(graphs[-1], "--lower-to-prim", "--example-extent=9").stdout
    assert lowered.replace('"cluster_0"', '"cluster"') == prim.read_text()
    middle = ("simplified", "split", "materialized", "stages", "fused", "loops", "tiled")
    for stage in (*middle, "kernels", "routines", "mlir", "llvm", "asm"):
        dump = prim.with_suffix(f".{stage}")
        again = opt(prim, f"--emit={stage}", "--cpu=x86-64-v2", "--disable=kernel_fusion").stdout
        assert again == dump.read_text()
        if stage in ("mlir", "llvm"):
            start = "llvm.func @clusterjit_" if stage == "mlir" else "\ndefine "
            assert "-----" in again and opt(dump).stdout.count(start) == again.count(start) > 6
            dump.write_text(again.replace("ret", "rat"))
            assert "error" in opt(dump, status=1).stderr
        else:
            assert f"--emit={stage}" in opt(dump, status=1).stderr


def test_explain_fills_dump_dir(tmp_path):
    clusterjit.explain(MODEL, dump_dir=tmp_path / "dump")
    names = {path.name for path in (tmp_path / "dump").iterdir()}
    assert {"graph.00.import.mlir", "cluster_0.0.prim", "cluster_0.0.asm"} <= names
