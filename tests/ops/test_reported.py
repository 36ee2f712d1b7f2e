"""Small valid models of the kinds that other ONNX compilers have got wrong, with the right answers.

Each runs with its inputs fed and with them frozen as initializers, so that constant folding,
generated code and the evaluator must all agree.
"""

import dataclasses
from typing import Any

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

import clusterjit

NAN, INF = float("nan"), float("inf")
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


@dataclasses.dataclass
class Case:
    name: str
    graph: str
    feeds: dict[str, Any]
    want: list[Any]
    opset: int = 17

    def model(self, frozen: bool) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["" : {self.opset}]> g {self.graph}'
        )
        feeds = {}
        for info in [i for i in model.graph.input if i.name in self.feeds]:
            value = np.asarray(
                self.feeds[info.name],
                helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type),
            )
            if frozen:
                model.graph.input.remove(info)
                if info.name not in {t.name for t in model.graph.initializer}:
                    model.graph.initializer.append(numpy_helper.from_array(value, info.name))
                    continue
                next(t for t in model.graph.initializer if t.name == info.name).CopyFrom(
                    numpy_helper.from_array(value, info.name)
                )
            else:
                feeds[info.name] = value
        return model, feeds


def _slice(start: int, end: int, step: int, want: list[int]) -> Case:
    graph = "(float[8] x, int64[1] s, int64[1] e, int64[1] t) => (float[?] y) <int64[1] a = {0}> { y = Slice(x, s, e, a, t) }"
    return Case(
        f"slice {start}:{end}:{step}",
        graph,
        {"x": range(8), "s": [start], "e": [end], "t": [step]},
        [want],
    )


CASES = [
    Case("a cast through int32 truncates",
         "(float[4] x) => (float[4] y, bool[4] b) { i = Cast<to=6>(x) y = Cast<to=1>(i) b = Cast<to=9>(i) }",
         {"x": [-1.75, -0.5, 0.5, 2.5]}, [[-1, 0, 0, 2], [True, False, False, True]]),
    Case("a cast through float16 rounds",
         "(float[3] x) => (float[3] y) { h = Cast<to=10>(x) y = Cast<to=1>(h) }",
         {"x": [0.1, 2049, 100000]}, [[0.0999755859375, 2048, INF]]),
    Case("zeros from Pad win a MaxPool",
         "(float[1,1,2,2] x) => (float[1,1,2,2] y) <int64[8] p = {0,0,1,1,0,0,1,1}>"
         "{ z = Pad(x, p) y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(z) }",
         {"x": [[[[-1, -2], [-3, -4]]]]}, [np.zeros((1, 1, 2, 2))]),
    Case("Pad before a VALID Conv",
         "(float[1,1,3] x) => (float[1,1,3] y) <int64[6] p = {0,0,1,0,0,1}, float[1,1,3] w = {1,1,1}>"
         '{ z = Pad(x, p) y = Conv<auto_pad="VALID">(z, w) }',
         {"x": [[[1, 2, 3]]]}, [[[[3, 6, 5]]]]),
    Case("Relu and Clip on float64",
         "(double[4] x, double lo) => (double[4] y) <double hi = {2}> { r = Relu(x) y = Clip(r, lo, hi) }",
         {"x": [-3, -0.5, 0.5, 3], "lo": -1}, [[0, 0, 0.5, 2]]),
    Case("a value inside a fusion is also an output",
         "(float[3] x) => (float[3] y, float[3] d) <float r = {1.4142135}, float one = {1}, float half = {0.5}>"
         "{ d = Div(x, r) e = Erf(d) s = Add(e, one) m = Mul(x, s) y = Mul(m, half) }",
         {"x": [-1, 0, 2]}, [[-0.1586553, 0, 1.9544997], [-0.7071068, 0, 1.4142136]]),
    Case("a bias that widens a MatMul",
         "(float[2,3] a) => (float[2,4] y) <float[3,1] w = {1,1,1}, float[1,4] c = {0,10,20,30}> { m = MatMul(a, w) y = Add(m, c) }",
         {"a": [[1, 2, 3], [4, 5, 6]]}, [[[6, 16, 26, 36], [15, 25, 35, 45]]]),
    Case("NaN and infinity can be tested for",
         "(float[3] a, float[3] b) => (bool[3] n, bool[3] i) { q = Div(a, b) n = IsNaN(q) i = IsInf(q) }",
         {"a": [0, 1, 1], "b": [0, 0, 2]}, [[True, False, False], [False, True, False]]),
    Case("Max, Min and Relu keep NaN, in vectors and in tails",
         "(float[51] a, float[51] b) => (float[51] hi, float[51] lo, float[51] r) { hi = Max(a, b) lo = Min(a, b) r = Relu(a) }",
         {"a": [NAN, 2, -1] * 17, "b": [2, NAN, 3] * 17}, [[NAN, NAN, 3] * 17, [NAN, NAN, -1] * 17, [NAN, 2, 0] * 17]),
    Case("Softplus does not overflow",
         "(float[4] x) => (float[4] y) { y = Softplus(x) }", {"x": [0, 20, 100, 300]}, [[0.6931472, 20, 100, 300]]),
    Case("variance around a large mean",
         "(float[1,4] x) => (float[1,4] y) <float[4] g = {1,1,1,1}> { y = LayerNormalization(x, g) }",
         {"x": [[50000, 50001, 50002, 50003]]}, [[[-1.3416354, -0.4472118, 0.4472118, 1.3416354]]]),
    Case("a long float32 sum does not stall",
         "(float[16777216] x) => (float y) { y = ReduceSum<keepdims=0>(x) }", {"x": np.full(2**24, 0.1)}, [1677721.625]),
    Case("integer Mod follows the divisor, Div truncates",
         "(int64[5] a, int64[5] b) => (int64[5] m, int64[5] d) { m = Mod(a, b) d = Div(a, b) }",
         {"a": [7, -7, 7, -7, 2**40], "b": [3, 3, -3, -3, 7]}, [[1, 2, -2, -1, 2], [2, -2, -2, 2, 157073089682]]),
    Case("an empty contraction gives zeros",
         "(float[2,0] a, float[0,3] b) => (float[2,3] y) { y = MatMul(a, b) }",
         {"a": np.zeros((2, 0)), "b": np.zeros((0, 3))}, [np.zeros((2, 3))]),
    Case("the sum of nothing", "(float[0] x) => (float[1] y) { y = ReduceSum(x) }", {"x": []}, [[0]]),
    Case("two Reshapes keep allowzero",
         "(float[0,4,2] x) => (float[0,0,5] y) <int64[3] a = {2,4,-1}, int64[3] b = {0,0,5}>"
         "{ r = Reshape(x, a) y = Reshape<allowzero=1>(r, b) }",
         {"x": np.zeros((0, 4, 2))}, [np.zeros((0, 0, 5))]),
    _slice(7, 0, -3, [7, 4, 1]),
    _slice(-1, INT64_MIN, -1, [7, 6, 5, 4, 3, 2, 1, 0]),
    _slice(INT64_MAX, INT64_MIN, -2, [7, 5, 3, 1]),
    _slice(2, INT64_MAX, 3, [2, 5]),
    _slice(0, 5, -1, []),
    Case("Softmax flattens before opset 13",
         "(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax(x) }",
         {"x": np.zeros((2, 3, 4))}, [np.full((2, 3, 4), 1 / 12)], opset=11),
    Case("Einsum sums and permutes one operand",
         '(float[2,3,2] x) => (float[2,2] y) { y = Einsum<equation="ijk->ki">(x) }',
         {"x": np.arange(12).reshape(2, 3, 2)}, [[[6, 24], [9, 27]]]),
    Case("Einsum with an implicit output",
         '(float[2,2] x) => (float[2,2] t, float d) { t = Einsum<equation="ba">(x) d = Einsum<equation="ii">(x) }',
         {"x": [[1, 2], [3, 4]]}, [[[1, 3], [2, 4]], 5]),
    Case("an input's default is used",
         "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1,2}> { n = Neg(w) y = Add(x, n) }", {"x": [10, 10]}, [[9, 8]]),
    Case("an input's default is overridden",
         "(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1,2}> { n = Neg(w) y = Add(x, n) }",
         {"x": [10, 10], "w": [5, 6]}, [[5, 4]]),
    Case("nodes out of order",
         "(float[1,2] x) => (float[1,2] y) <float[2,2] w = {1,2,3,4}, float[2] b = {10,20}> { y = Add(t, b) t = MatMul(x, w) }",
         {"x": [[1, 1]]}, [[[14, 26]]]),
    Case("unnamed dimensions are not equal",
         "(float[?] a, float[?] b) => (float[?] ya, float[?] yb) { p = Abs(a) ya = Neg(p) q = Abs(b) yb = Neg(q) }",
         {"a": [1, -2], "b": [1, 2, 3, 4, -5]}, [[-1, -2], [-1, -2, -3, -4, -5]]),
]  # fmt: skip


@pytest.mark.parametrize("auto_jit", ["on", "off"])
@pytest.mark.parametrize("frozen", [False, True], ids=["fed", "frozen"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_gives_the_right_answer(case, frozen, auto_jit):
    model, feeds = case.model(frozen)
    session = clusterjit.InferenceSession(model, auto_jit=auto_jit)
    got = session.run(None, feeds)
    for value, want, info in zip(got, case.want, model.graph.output, strict=True):
        want = np.asarray(want, helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type))
        if want.dtype.kind == "f":
            np.testing.assert_allclose(value, want, rtol=1e-4, atol=1e-6, strict=True)
        else:
            np.testing.assert_array_equal(value, want, strict=True)
    assert not any(cluster.evaluator_runs for cluster in session.stats().clusters)
