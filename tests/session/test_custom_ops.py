"""Ops that the caller defines, by a Python kernel or a decomposition."""

import concurrent.futures
import gc
import pickle
import weakref

import numpy as np
import onnx.parser
import pytest

import clusterjit
from clusterjit import InferenceSession, Op, TensorType
from helpers import Events, assert_close, assert_ran_compiled, parse, random

MY = {"my": 1}
SANDWICH = parse(
    "(float[n,5] x) => (y) { a = Exp(x) [mine] b = my.Op <k = 2> (a) y = Sqrt(b) }", domains=MY
)
WITH_K = (
    "F <k> (x) => (y) { c = Constant <value_int: int = @k> () f = CastLike(c, x) y = %s(x, f) }"
)


def top(x, k):
    return np.sort(x)[:, -k:]


def top_shape(x, k):
    return TensorType(x.dtype, (x.shape[0], k))


def run(*ops, model=SANDWICH, x=None):
    x = random(3, 5) if x is None else x
    return InferenceSession(model, ops=ops).run(None, {"x": x})


def test_a_kernel_runs_between_clusters_whose_types_its_shape_function_gives():
    session = InferenceSession(SANDWICH, ops=[Op("my", "Op", top, top_shape)])
    (output,) = session.get_outputs()
    assert (output.type, output.shape) == ("tensor(float)", ["n", 2])
    for rows in (3, 0, 700):
        x = random(rows, 5)
        assert_close(session.run(None, {"x": x}), [np.sqrt(top(np.exp(x), 2))])
    assert [node.node.name for node in session.clustering().unclustered] == ["mine"]
    assert [(c.runs, c.evaluator_runs) for c in session.stats().clusters] == [(3, 0), (3, 0)]


def test_without_a_shape_function_the_data_decides():
    x = random(3, 5)
    assert_close(
        run(Op("my", "Op", lambda a, k: a[a > k]), x=x), [np.sqrt(np.exp(x)[np.exp(x) > 2])]
    )


def test_a_shape_function_may_refuse_trial_extents():
    def only_three_rows(x, k):
        assert x.shape[0] == 3
        return top_shape(x, k)

    assert run(Op("my", "Op", top, only_three_rows))[0].shape == (3, 2)


def test_attributes_omitted_inputs_and_several_outputs():
    def kernel(x, omitted, words, **attributes):
        assert omitted is None and attributes.pop("t").tolist() == [[1, 2]]
        assert attributes == {"i": 1, "f": 0.5, "s": "é", "ints": [1, 2], "strings": ["a"]}
        return x.T.astype(">f8"), np.char.upper(words.astype(str)), "not asked for"

    model = parse(
        """(float[2,3] x) => (a, b) <string[2] words = {"x", "yz"}> {
          a, b = my.Op <i = 1, f = 0.5, s = "é", ints = [1, 2], strings = ["a"], t = int8[1,2] {1, 2}>
            (x, "", words) }""",
        domains=MY,
    )
    x = random(2, 3)
    want = [x.T.astype(np.float64), np.array(["X", "YZ"], object)]
    assert_close(run(Op("my", "Op", kernel), model=model, x=x), want)


def test_a_kernel_may_keep_its_inputs_and_reuse_its_output_but_not_write_to_an_input():
    kept, buffer = [], np.zeros(1000, np.float32)

    def kernel(x, w):
        kept.extend([x, w])
        assert not x.flags.writeable and not w.flags.writeable
        return np.add(x, w, out=buffer)

    w, x = random(1000, seed=1), random(1000)
    model = parse("(float[1000] x) => (y) { y = my.Op(x, w) }", weights={"w": w}, domains=MY)
    (y,) = run(Op("my", "Op", kernel), model=model, x=x)
    x[:] = buffer[:] = 0
    gc.collect()
    assert_close([y, *kept], [random(1000) + w, random(1000), w], tolerance=0)


def test_equal_calls_on_constants_are_neither_merged_nor_folded():
    calls = iter(np.arange(1, 9, dtype=np.float32))
    model = parse(
        "(float x) => (y) <float c = {1}> { a = my.Op(c) b = my.Op(c) y = Add(a, b) }", domains=MY
    )
    session = InferenceSession(model, ops=[Op("my", "Op", lambda c: next(calls))])
    assert [session.run(None, {"x": 0})[0] for _ in range(2)] == [3, 7]


def test_a_kernel_runs_in_a_loop_body_and_on_many_threads():
    model = parse(
        """(float x) => (y) <int64 n = {4}> { y = Loop(n, "", x) <body =
          b (int64 i, bool c, float s) => (bool c, float t) { t = my.Op(s) }> }""",
        domains=MY,
    )
    session = InferenceSession(model, ops=[Op("my", "Op", lambda s: s + s, lambda s: s)])
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda x: session.run(None, {"x": x})[0], range(100)))
    assert got == [16 * x for x in range(100)]


def test_an_exception_fails_the_run_and_is_its_cause():
    with pytest.raises(clusterjit.RunError, match=r"'mine' \(Op\): ZeroDivisionError") as caught:
        run(Op("my", "Op", lambda x, k: 1 / 0))
    assert caught.value.__cause__.__traceback__.tb_next.tb_frame.f_code.co_name == "<lambda>"


@pytest.mark.parametrize("role", ["kernel", "shape_function"])
def test_a_request_to_exit_passes_through(role):
    def interrupt(x, k):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(Op("my", "Op", top, top_shape)._replace(**{role: interrupt}))


@pytest.mark.parametrize(
    ("kernel", "shape_function", "message"),
    [
        (lambda x, k: x, top_shape, r"gave float32\[3,5\] .* shape function float32\[3,2\]"),
        (lambda x, k: None, top_shape, "gave no output 0"),
        (lambda x, k: (), None, "gave 0 of the node's 1 outputs"),
        (lambda x, k: x * 1j, None, "complex64"),
        (lambda x: x, None, "unexpected keyword argument 'k'"),
        (top, lambda x, k: x.shape, "gives clusterjit.TensorType, not int"),
        (top, lambda x, k: TensorType("f4", [-1]), r"cannot have the shape \[-1\]"),
        (top, lambda x, k: TensorType(complex, []), "cannot hold complex128"),
    ],
)
def test_what_the_functions_give_is_checked(kernel, shape_function, message):
    with pytest.raises(clusterjit.Error, match=f"node 'mine'.*{message}"):
        run(Op("my", "Op", kernel, shape_function))


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ([Op("my", "Op")], "op 'my.Op': it needs a kernel or a decomposition"),
        ([Op("my", "Op", top)] * 2, "more than once"),
        ([Op("ai.onnx", "Exp", top)], "op 'Exp': clusterjit defines it already"),
        ([Op("my", "Op", top, decomposition=WITH_K % "Mul")], "takes no kernel"),
        ([Op("my", "Op", decomposition="y = x")], "op 'my.Op': .* not an ONNX function"),
        ([Op("my", "Op", decomposition="F (x) => (y) { y = my.Op(x) }")], "calls itself"),
        ([Op("my", "Op", decomposition="F (x) => (y) { y = Neg(z) }")], "'mine'.*'z'"),
        ([Op("my", "Other", top)], "unsupported ops: my.Op"),
    ],
)
def test_bad_definitions_are_refused(ops, message):
    with pytest.raises(clusterjit.ModelError, match=message):
        InferenceSession(SANDWICH, ops=ops)


def test_a_decomposition_is_fused_and_enters_the_fingerprint():
    x = random(3, 5)

    def compile_with(decomposition, want):
        events = Events()
        ops = [Op("my", "Op", decomposition=decomposition)]
        session = InferenceSession(SANDWICH, ops=ops, listeners=[events])
        assert_close(session.run(None, {"x": x}), [np.sqrt(want)])
        assert_ran_compiled(session)
        (event,) = events.compilations
        assert event.kernel_count == 1
        return event.cluster_fingerprint, event.used_persistent_cache

    first, _ = compile_with(WITH_K % "Mul", np.exp(x) * 2)
    second, hit = compile_with(WITH_K % "Add", np.exp(x) + 2)
    assert second != first and not hit
    function = onnx.parser.parse_function('<opset_import: ["" : 21]> ' + WITH_K % "Mul")
    assert compile_with(function, np.exp(x) * 2) == (first, True)


def test_a_pickled_session_keeps_its_ops():
    session = InferenceSession(SANDWICH, ops=[Op("my", "Op", top, top_shape)])
    feeds = {"x": random(3, 5)}
    assert_close(pickle.loads(pickle.dumps(session)).run(None, feeds), session.run(None, feeds))


def test_a_session_that_its_kernel_refers_to_is_collected():
    class Owner:
        def __init__(self):
            self.session = InferenceSession(SANDWICH, ops=[Op("my", "Op", self.kernel)])

        def kernel(self, x, k):
            return x

    owner = weakref.ref(Owner())
    gc.collect()
    assert owner() is None
