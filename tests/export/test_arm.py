"""Arm code, under emulation. CLUSTERJIT_TEST_ALL_CASES=1 takes every one of ONNX's node cases."""

import os
import pathlib

import numpy as np
import onnx
import pytest

import clusterjit
import exported
from benchmarks import arm_loops
from conformance import EXCEPTIONS, NODE_CASES, assert_similar, load_values
from differential import trial
from helpers import assert_close, parse, random

pytestmark = pytest.mark.needs("commands", "exporter", "onnx", "qemu")

LEVELS = list(exported.ARM_CORES)
CASES = sorted(NODE_CASES, key=lambda case: case.name)
CASES = CASES if os.environ.get("CLUSTERJIT_TEST_ALL_CASES") else CASES[::20]
DOMAINS = {"com.microsoft": 1}
TIERS = [{}, {"general_code": "always"}]


def on_each_level(model, folder, runs, **options):
    """The outputs of each run, on one level and then the other."""
    result = clusterjit.export(model, folder, cpu=LEVELS, inputs=runs, probe=False, **options)
    inputs = [list(feeds.values()) for feeds in runs]
    for level in LEVELS:
        for outputs in exported.run_library(result.files[0], inputs, level, "after", threads=2):
            assert not isinstance(outputs, str), outputs
            yield outputs


def assert_matches_the_evaluator(model, folder, runs, tolerance, **options):
    evaluator = clusterjit.InferenceSession(model, auto_jit="off")
    wanted = [evaluator.run(None, feeds) for feeds in runs] * len(LEVELS)
    assert_close(list(on_each_level(model, folder, runs, **options)), wanted, tolerance)


def is_compiled(path):
    session = clusterjit.InferenceSession(path, cache_dir="")
    reasons = [(left.node.op, left.reason) for left in session.clustering().unclustered]
    values = session.get_inputs() + session.get_outputs()
    has_numbers = all(x.type.startswith("tensor") and "string" not in x.type for x in values)
    return has_numbers and all(op in ("If", "Loop") or "shape" in why for op, why in reasons)


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.name not in EXCEPTIONS], ids=lambda case: case.name
)
def test_node_case(case, tmp_path):
    path = pathlib.Path(case.model_dir, "model.onnx")
    if not is_compiled(path):
        with pytest.raises(clusterjit.UnsupportedError, match="cannot be exported"):
            clusterjit.export(path, tmp_path, cpu=LEVELS)
        return
    graph, data = onnx.load(path).graph, path.with_name("test_data_set_0")
    inputs = load_values(data, "input", graph.input)
    feeds = {info.name: value for info, value in zip(graph.input, inputs, strict=True)}
    for outputs in on_each_level(path, tmp_path, [feeds]):
        assert_similar(outputs, load_values(data, "output", graph.output), case)


@pytest.mark.parametrize("seed", range(400, 440))
def test_random_graphs_match_the_oracle(seed):
    trial.run(trial.random_trial(seed, "arm"))


@pytest.mark.parametrize("options", TIERS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("terms", [3, 70, 1031])
def test_products_of_odd_sizes(tmp_path, dtype, terms, options):
    name = {np.float32: "float", np.float64: "double", np.int32: "int32"}[dtype]
    weights = {"w": (4 * random(terms, 53)).astype(dtype)}
    model = parse(f"({name}[N,{terms}] x) => (y) {{ y = MatMul(x, w) }}", weights=weights)
    runs = [{"x": (4 * random(rows, terms)).astype(dtype)} for rows in (29, 1, 6)]
    assert_matches_the_evaluator(model, tmp_path, runs, 1e-5, **options)


@pytest.mark.parametrize("options", TIERS)
@pytest.mark.parametrize("signs", ["ui", "ii", "uu", "iu"])
def test_byte_products_are_exact_at_the_extremes(tmp_path, signs, options):
    def extremes(sign, *shape):
        dtype = np.uint8 if sign == "u" else np.int8
        return np.where(random(*shape) > 1, np.iinfo(dtype).max, np.iinfo(dtype).min).astype(dtype)

    x = extremes(signs[0], 23, 134)
    text = f"({x.dtype}[N,134] x) => (y) {{ y = MatMulInteger(x, w) }}"
    model = parse(text, weights={"w": extremes(signs[1], 134, 41)})
    assert_matches_the_evaluator(model, tmp_path, [{"x": x}, {"x": x[:1]}], 0, **options)


@pytest.mark.parametrize("options", TIERS)
@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(("bits", "block"), [(4, 16), (4, 32), (4, 128), (8, 32), (2, 32)])
def test_packed_weights(tmp_path, bits, block, level, options):
    blocks = 256 // block
    codes = np.random.default_rng(0).integers(0, 256, (45, blocks, block * bits // 8), np.uint8)
    text = f"""(float[N,256] x) => (y) {{ y = com.microsoft.MatMulNBits<K = 256, N = 45, bits = {bits},
        block_size = {block}, accuracy_level = {level}>(x, codes, scales) }}"""
    model = parse(text, weights={"codes": codes, "scales": random(45 * blocks)}, domains=DOMAINS)
    runs = [{"x": random(rows, 256)} for rows in (19, 1)]
    assert_matches_the_evaluator(model, tmp_path, runs, 1e-4, **options)


@pytest.mark.parametrize("tier", [[], ["--general"]], ids=["own", "general"])
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", arm_loops.GRAPHS)
def test_inner_loops_keep_a_simulated_core_busy(name, level, tier):
    _, spills, shares = arm_loops.estimate(arm_loops.GRAPHS[name], level, *tier)
    # The cores that are simulated would take the other level's code for these.
    least = 0.8 if (name, level) == ("4-bit weights, int8", "armv8-a") else 0.85
    assert spills == 0 and min(shares) >= least


@pytest.mark.parametrize("op", ["Exp", "Log", "Tanh", "Erf", "Sin", "Sigmoid"])
def test_elementary_functions_are_vectorised(op):
    text = arm_loops.assembly(f"(float[1001] x) => (y) {{ y = {op}(x) }}", "armv8-a")
    assert len([line for line in text.splitlines() if "fmla" in line and ".4s" in line]) >= 8
