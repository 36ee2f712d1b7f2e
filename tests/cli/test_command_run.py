"""`clusterjit run` and `clusterjit --version`."""

import contextlib
import json
import os
import pty
import re
import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import clusterjit
from helpers import assert_close, parse, random, run_command

MODEL = parse(
    """(float[n,3] a, float[n,3] b) => (float[n,3] file, int64[2,?] where) {
      s = Add(a, b)  file = Relu(s)  [finder] where = NonZero(file)
    }"""
)
A, B = random(4, 3), random(4, 3, seed=1)


@pytest.fixture(autouse=True)
def in_folder_with_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")


def run(arguments="", **kwargs):
    return run_command("clusterjit", "run", "model.onnx", *arguments.split(), **kwargs)


def test_version():
    output = run_command("clusterjit", "--version").stdout
    assert re.fullmatch(
        rf"clusterjit {clusterjit.__version__} \(compiler \w+, CPU x86-64.*\)\n", output
    )


def test_help_lists_every_option():
    text = run_command("clusterjit", "run", "--help").stdout
    for name in clusterjit.InferenceSession(MODEL).options():
        assert "--" + name.replace("_", "-") in text


def test_prints_the_activity():
    process = run("--dim n=6")
    assert process.stderr == ""
    for pattern in (
        "3 nodes in the file, 3 after simplification: 2 in 1 cluster, 1 left out",
        r"cluster_0 +2 +1 Add, 1 Relu",
        r"NonZero +0 +1 +\.",
        r"finder +NonZero +\w+",
        r"compiled +cluster_0 ",
        r"UNIMPLEMENTED_OPERATION .*finder",
        r"file +float32\[6,3\]",
    ):
        assert re.search(pattern, process.stdout), process.stdout


def test_json_and_options():
    result = json.loads(run("--json --exclude-ops Relu --check-numerics --threads=1").stdout)
    clustering = result["events"][0]["XlaAutoClusteringActivity"]
    assert clustering["summary"]["clustered_node_count"] == 1
    assert clustering["options"]["check_numerics"] == "true"
    assert result["inputs"] == {"a": "float32[1,3]", "b": "float32[1,3]"}
    assert len(result["clustering"]["unclustered"]) == 2


def test_reads_and_writes_files():
    np.save("a.npy", np.asfortranarray(A))
    onnx.save_tensor(numpy_helper.from_array(B), "b.pb")
    np.savez_compressed("both.npz", a=A, b=B)
    want = (A + B).clip(0)
    for inputs in ("--input a=a.npy --input b=b.pb", "--inputs both.npz"):
        run(f"{inputs} --output out.npz")
        with np.load("out.npz") as saved:
            assert_close([saved["file"], saved["where"]], [want, np.array(want.nonzero())])
        os.remove("out.npz")


def test_saves_values_that_numpy_has_no_type_for():
    model = parse(
        """(bfloat16[2] h, string[2] s) => (bfloat16[2] h2, string[2] s2, seq(string[2]) both) {
          h2 = Identity(h)  s2 = Identity(s)  both = SequenceConstruct(s, s)
        }"""
    )
    onnx.save(model, "model.onnx")
    halves, words = np.array([1.5, -3], ml_dtypes.bfloat16), np.array(["é", "word"])
    np.savez("in.npz", h=halves, s=words)
    run("--inputs in.npz --output out.npz")
    with np.load("out.npz") as saved:
        assert list(saved) == ["h2", "s2", "both/0", "both/1"]
        assert_close([saved["h2"].view(halves.dtype), saved["both/1"]], [halves, words])


def test_random_inputs_follow_the_seed():
    def result(seed):
        run(f"--dim n=5 --seed {seed} --output out.npz")
        with np.load("out.npz") as saved:
            return saved["file"].tobytes()

    assert result(1) == result(1) != result(2)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--input a=absent.npy", 1, "cannot read absent.npy: No such file"),
        ("--input a=notes.txt", 1, "notes.txt is not a .npy file"),
        ("--input a=pickled.npy", 1, "pickled.npy is not"),
        ("--inputs notes.txt", 1, "notes.txt is not a .npz archive"),
        ("--dim m=2", 1, "'m'"),
        ("--output absent/out.npz", 1, "cannot write absent/out.npz"),
        ("--output ./model.onnx", 2, "would overwrite the model"),
        ("--dim n=-1", 2, "is not NAME=N"),
        ("--input a", 2, "is not NAME=FILE"),
        ("other.onnx", 2, "unexpected argument 'other.onnx'"),
    ],
)
def test_failure_leaves_the_old_output(arguments, status, message, tmp_path):
    (tmp_path / "notes.txt").write_text("some words")
    (tmp_path / "out.npz").write_text("old")
    np.save("pickled.npy", np.array([{}]))
    before = sorted(os.listdir())
    process = run(f"--output out.npz {arguments}", status=status)
    assert message in process.stderr and process.stdout == ""
    assert (tmp_path / "out.npz").read_text() == "old" and sorted(os.listdir()) == before


def test_a_full_standard_output_is_one_error():
    process = run_command("sh", "-c", "clusterjit run model.onnx >/dev/full", status=1)
    (line,) = process.stderr.splitlines()
    assert "cannot write the result" in line


def test_names_are_shown_as_text():
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    model.graph.node[2].name = "[bold]节点\x1b[2J"
    onnx.save(model, "model.onnx")
    output = run().stdout
    assert r"[bold]节点\x1b[2J" in output and "\x1b" not in output
    assert r"[bold]\u8282" in run(env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout


def test_shows_progress_on_a_terminal():
    reader, terminal = pty.openpty()
    command = ["clusterjit", "run", "model.onnx", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=environment
    ) as child:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # Linux's way to say that the other end has closed.
            while chunk := os.read(reader, 4096):
                shown += chunk
        os.close(reader)
        assert json.load(child.stdout)["outputs"]
    assert b"Compiling cluster_0 (2 nodes)" in shown
