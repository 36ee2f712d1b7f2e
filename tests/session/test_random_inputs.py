"""Models that reject random inputs of extent 1 get the extents that their guards suggest."""

import json

import numpy as np
import onnx
import pytest

import clusterjit
from helpers import parse, random, run_command

pytestmark = pytest.mark.needs("commands")

# Like a voice detector: no dimension has a name, the frame must be long, and the batches agree.
FRAMES = """(float[?,?] x, float[2,?,8] state) => (float[?,8] y)
    <int64[1] one = {1}, int64 first = {0}> {
    channel = Unsqueeze(x, one)  frames = Conv<strides = [100]>(channel, w)
    frame = Gather<axis = 2>(frames, first)  hidden = Gather<axis = 0>(state, first)
    both = Concat<axis = 1>(frame, hidden)  y = MatMul(both, mix) }"""
# Like a text recogniser: its height must come out as 1, and its width as 1 or more.
LINES = """(float[N,1,H,W] x) => (float[N,8,?] y) <int64[1] two = {2}> {
    a = Conv<strides = [4, 2]>(x, k)  b = Conv<strides = [3, 2]>(a, m)  y = Squeeze(b, two) }"""
MULTIPLES = """(float[N] x) => (float[?,101] y) <int64[2] shape = {-1, 101}, float[1] one = {1}> {
    longer = Concat<axis = 0>(x, one)  y = Reshape(longer, shape) }"""
MODELS = {
    "frames": (
        parse(FRAMES, weights={"w": random(8, 1, 300), "mix": random(16, 8)}),
        {"x": random(1, 700), "state": random(2, 1, 8)},
    ),
    "lines": (
        parse(LINES, weights={"k": random(8, 1, 40, 70), "m": random(8, 8, 3, 9)}),
        {"x": random(3, 1, 50, 200)},
    ),
    "multiples": (parse(MULTIPLES), {"x": random(504)}),
}
each_model = pytest.mark.parametrize(("model", "real"), MODELS.values(), ids=MODELS.keys())


@each_model
def test_run_finds_extents(model, real, tmp_path):
    onnx.save(model, tmp_path / "m.onnx")
    process = run_command("clusterjit", "run", tmp_path / "m.onnx", "--json")
    result = json.loads(process.stdout)
    assert result["inputs"]["x"] in process.stderr and ",0" not in result["outputs"]["y"]
    assert result["outputs"]["y"] in run_command("clusterjit-run", tmp_path / "m.onnx").stdout


@each_model
def test_precompile_covers_real_shapes(model, real):
    assert not clusterjit.precompile(model).gaps
    (y,) = clusterjit.InferenceSession(model, compile_mode="cache_only").run(None, real)
    (want,) = clusterjit.InferenceSession(model, auto_jit="off").run(None, real)
    np.testing.assert_allclose(y, want, atol=1e-4 * np.abs(want).max())


@each_model
@pytest.mark.parametrize("mode", ["auto", "strict"])
def test_warmup_compiles(model, real, mode):
    session = clusterjit.InferenceSession(model, compile_mode=mode)
    session.warmup()
    assert session.stats().clusters[0].compiles > 0


def test_given_extents_stay_and_unnamed_ones_can_be_given():
    session = clusterjit.InferenceSession(MODELS["frames"][0], auto_jit="off")
    feeds = session.complete_inputs(dims={"?0": 5}, runnable=True)
    assert feeds["x"].shape[0] == 5 and feeds["state"].shape == (2, 5, 8)
    feeds = session.complete_inputs({"state": random(2, 3, 8)}, runnable=True)
    assert feeds["x"].shape[0] == 3


@pytest.mark.parametrize("command", ["run", "precompile", "check", "bench"])
def test_lists_what_to_give(command, tmp_path):
    onnx.save(MODELS["lines"][0], tmp_path / "m.onnx")
    process = run_command("clusterjit", command, tmp_path / "m.onnx", "--dim", "H=5", status=1)
    assert (
        "give its dimensions or inputs: 'x' float32[N,1,H,W]. It failed with H=5" in process.stderr
    )
    assert "floordiv" not in process.stderr


def test_a_bad_given_input_is_blamed_itself():
    session = clusterjit.InferenceSession(MODELS["frames"][0])
    with pytest.raises(clusterjit.InputError, match="^input 'state'"):
        session.warmup({"state": random(3, 1, 8)})
