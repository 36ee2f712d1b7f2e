"""Where float16 and bfloat16 values are rounded, and where they stay in float32."""

import re

import numpy as np
import pytest

import clusterjit
from helpers import assert_close, onnxruntime_session, parse, random
from single_op import MODES

SETTINGS = [*MODES, {"max_cluster_size": 1}, {"exclude_ops": "Mul"}]
X = np.float16([300, 400])
INFINITE = np.float16([np.inf, np.inf])
BRANCH = "g () => (float16[2] r) { r = Sqrt(p) }"


def run(body, outputs="y", **options):
    model = parse(
        f"(float16[2] x) => ({outputs}) <bool yes = {{1}}> {{ p = Mul(x, x)  {body} }}", opset=26
    )
    return clusterjit.InferenceSession(model, cache_dir="", **options).run(None, {"x": X})


@pytest.mark.parametrize("options", SETTINGS)
def test_a_spelled_out_layer_norm_survives_an_outlier(options):
    model = parse(
        """(float16[n,64] x) => (float16[n,64] y) {
          m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean<axes=[-1]>(p)
          e = Add(v, eps)  s = Sqrt(e)  y = Div(d, s) }""",
        opset=14,
        weights={"two": np.float16(2), "eps": np.float16(1e-5)},
    )
    feeds = {"x": random(2, 64, dtype=np.float16)}
    feeds["x"][:, 3] = 700
    got = clusterjit.InferenceSession(model, **options).run(None, feeds)
    assert_close(got, onnxruntime_session(model).run(None, feeds), 1e-3)


@pytest.mark.parametrize("options", SETTINGS)
@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("y = Sqrt(p)", X),
        ("t = Transpose(p)  y = Sqrt(t)", X),
        ("c = Concat<axis = 0>(p, x)  r = Sqrt(c)  y, z = Split<num_outputs = 2>(r)", X),
        ("q = Add(p, x)  y = Greater(q, p)", np.array([True, True])),
        ("l = CastLike(x, p)  y = Div(p, l)", X),
        ("c = Cast<to = 10>(p)  y = Sqrt(c)", INFINITE),
        ("r = Sqrt(p)  b = BitCast<to = 5>(p)  c = BitCast<to = 10>(b)  y = Add(c, r)", INFINITE),
        (f"y = If(yes) <then_branch = {BRANCH}, else_branch = {BRANCH}>", INFINITE),
    ],
)
def test_only_nodes_that_compute_take_the_unrounded_value(options, body, want):
    np.testing.assert_array_equal(run(body, **options)[0], want, strict=True)


@pytest.mark.parametrize("options", SETTINGS)
def test_an_output_is_rounded_apart_from_its_other_uses(options):
    y, p = run("y = Sqrt(p)", "y, p", **options)
    np.testing.assert_array_equal(y, X, strict=True)
    np.testing.assert_array_equal(p, INFINITE, strict=True)


@pytest.mark.parametrize("options", MODES)
def test_every_node_can_be_rounded(options):
    (y,) = run("y = Sqrt(p)", precision="per_node", **options)
    np.testing.assert_array_equal(y, INFINITE, strict=True)


def test_explain_accounts_for_the_added_cast():
    model = parse("(float16[2] x) => (p, y) { p = Mul(x, x)  y = Sqrt(p) }")
    assert re.search(r"keep-halves-wide +\+1 node", clusterjit.explain(model))
