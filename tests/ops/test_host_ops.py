"""Control flow, sequences, strings and random ops."""

import numpy as np
import pytest
from onnx.helper import make_attribute

import clusterjit
from helpers import assert_close, assert_matches_onnxruntime, parse, random
from single_op import Op, floats, ints, strings

NESTED = """(float[N] x, float[N] outer, int64 trips) => (float[N] y, float[?,N] history)
<bool go = {1}, float limit = {6}> {
  scaled = Tanh(outer)
  y, history = Loop(trips, go, x) <body = turn (int64 i, bool again, float[N] state)
      => (bool more, float[N] next, float[N] seen) {
    total = ReduceSum<keepdims=0>(state)
    small = Less(total, limit)
    next = If(small) <
      then_branch = grow () => (float[N] grown) { e = Exp(scaled) grown = Add(state, e) },
      else_branch = shrink () => (float[N] shrunk) { step = Cast<to=1>(i) shrunk = Sub(outer, step) }>
    more = Identity(again)
    seen = Mul(next, x)
  }>
}"""


@pytest.mark.parametrize("auto_jit", ["on", "off"])
def test_nested_bodies_capture_outer_values(auto_jit):
    feeds = {"x": random(5), "outer": random(5, seed=1), "trips": np.array(9)}
    session = assert_matches_onnxruntime(parse(NESTED), feeds, auto_jit=auto_jit)
    if auto_jit == "on":
        assert {left.node.op for left in session.clustering().unclustered} <= {"Loop", "If"}
        assert all(c.runs > 0 and c.evaluator_runs == 0 for c in session.stats().clusters)


def test_a_loop_that_never_runs_gives_its_initial_state():
    feeds = {"x": random(5), "outer": random(5), "trips": np.array(0)}
    assert_matches_onnxruntime(parse(NESTED), feeds)


def test_a_loop_grows_its_state_until_its_condition_fails():
    model = parse(
        """(float[1] x) => (float[?] y) <bool go = {1}, int64 limit = {20}> {
          y = Loop("", go, x) <body = turn (int64 i, bool again, float[?] state) => (bool more, float[?] next) {
            negated = Neg(state)
            next = Concat<axis=0>(state, negated)
            size = Size(next)
            more = Less(size, limit)
          }>
        }"""
    )
    assert_matches_onnxruntime(model, {"x": floats(3)})


def test_scan_along_other_axes_and_backwards():
    model = parse(
        """(float[2] s, float[2,T] a, float[T,2] b) => (float[2] y, float[2,T] z) {
          y, z = Scan(s, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
              scan_output_axes = [1], scan_output_directions = [1],
              body = step (float[2] state, float[2] u, float[2] v) => (float[2] next, float[2] out) {
            product = Mul(state, u)
            next = Add(product, v)
            out = Sub(next, s)
          }>
        }"""
    )
    assert_matches_onnxruntime(model, {"s": random(2), "a": random(2, 7), "b": random(7, 2)})


def test_batched_scan_pads_short_samples():
    model = parse(
        """(int64[2] lengths, float[2,3] s, float[2,4,3] x) => (float[2,3] y, float[2,4,3] z) {
          y, z = Scan(lengths, s, x) <num_scan_inputs = 1, directions = [1],
              body = step (float[3] state, float[3] u) => (float[3] next, float[3] out) {
            next = Add(state, u)
            out = Neg(next)
          }>
        }""",
        opset=8,
    )
    feeds = {"lengths": ints(4, 2), "s": random(2, 3), "x": random(2, 4, 3)}
    assert_matches_onnxruntime(model, feeds)


SEQUENCES = """(float[N,3] x, int64 at) => (float[?,3] y, int64 length, seq(float) pieces)
<int64 size = {2}> {
  pieces = SplitToSequence(x, size)
  moved = SequenceAt(pieces, at)
  rest = SequenceErase(pieces, at)
  rotated = SequenceInsert(rest, moved)
  mapped = SequenceMap(rotated) <body = each (float[?,3] piece) => (float[?,3] out) {
    top = ReduceMax(x)
    out = Sub(piece, top)
  }>
  y = ConcatFromSequence<axis=0>(mapped)
  length = SequenceLength(mapped)
}"""


def test_sequences():
    assert_matches_onnxruntime(parse(SEQUENCES), {"x": random(7, 3), "at": np.array(-3)})


def test_a_position_outside_a_sequence_is_an_error():
    with pytest.raises(clusterjit.Error, match="position 4 is out of range for a sequence of 4"):
        clusterjit.InferenceSession(parse(SEQUENCES)).run(
            None, {"x": random(7, 3), "at": np.array(4)}
        )


def test_an_empty_optional_has_no_element():
    model = parse("(optional(float[2]) x) => (float[2] y) { y = OptionalGetElement(x) }")
    with pytest.raises(clusterjit.Error, match="the optional is empty"):
        clusterjit.InferenceSession(model).run(None, {"x": None})


def test_case_changes_beyond_ascii():
    words = strings("Été", "ÜBER", "мир")
    op = Op("StringNormalizer", words, case_change_action="UPPER", stopwords=["über"])
    op.gives(strings("ÉTÉ", "МИР"))


def test_strings_are_joined_with_broadcasting():
    a, b = strings("a", "b").reshape(2, 1, 1), strings(["x", "y", ""], ["1", "2", "3"])
    Op("StringConcat", a, b).gives(a + b)


def test_splitting_at_white_space_stops_at_the_limit():
    op = Op("StringSplit", strings(" a\tb  c d", "", "e"), outputs=2, maxsplit=2)
    op.gives(strings(["a", "b", "c d"], ["", "", ""], ["e", "", ""]), ints(3, 0, 1))


def test_a_pattern_that_backtracks_badly_is_quick():
    op = Op("RegexFullMatch", strings("a" * 200_000, "aab"), pattern="(a*)*b")
    op.gives(np.array([False, True]))


def test_an_invalid_pattern_is_an_error():
    Op("RegexFullMatch", strings("a"), pattern="(a").fails("pattern is invalid")


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams_of_strings(mode):
    op = Op(
        "TfIdfVectorizer",
        strings([*"abcabxab"], [*"ccbacbca"]),
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        pool_strings=[*"ac", *"ab", *"ca", *"abc"],
        ngram_counts=[0, 2, 6],
        ngram_indexes=[0, 1, 2, 3, 4],
    )
    op.model.graph.node[0].attribute.append(make_attribute("weights", [0.5, 2.0, 3.0, 0.25, 7.0]))
    op.matches_onnxruntime()


@pytest.mark.parametrize(
    ("op", "mean", "deviation"),
    [
        (Op("RandomNormal", shape=[200, 200], mean=3.0, scale=2.0, seed=1.0), 3, 2),
        (Op("RandomUniform", shape=[40_000], low=-1.0, high=5.0, seed=1.0), 2, 3**0.5),
        (Op("RandomNormalLike", np.zeros(40_000), seed=2.0), 0, 1),
        (Op("RandomUniformLike", np.zeros(40_000, np.int8), dtype=10, seed=2.0), 0.5, 12**-0.5),
        (Op("Bernoulli", np.full(40_000, 0.2), dtype=9, seed=3.0), 0.2, 0.4),
        (Op("Multinomial", floats([1000, -np.inf, 1000 + np.log(3)]), sample_size=40_000, seed=4.0), 1.5, 0.75**0.5),
    ],
    ids=repr,
)  # fmt: skip
def test_a_seed_repeats_a_stream_of_the_right_distribution(op, mean, deviation):
    session = clusterjit.InferenceSession(op.model)
    (first,), (second,) = session.run(None, op.feeds), session.run(None, op.feeds)
    assert not np.array_equal(first, second)
    assert_close(op.run(), [first], tolerance=0)
    assert first.astype(float).mean() == pytest.approx(mean, abs=0.03 * deviation)
    assert first.astype(float).std() == pytest.approx(deviation, rel=0.03)


@pytest.mark.parametrize("name", ["Normal", "Uniform"])
def test_float32_draws_are_independent_and_the_same_on_any_threads(name):
    from scipy import stats

    op = Op(f"Random{name}", shape=[1_000_003], seed=5.0)
    (x,), (again,) = op.run(threads=1), op.run(threads=3)
    np.testing.assert_array_equal(x, again)
    assert (
        stats.kstest(x.astype(float), {"Normal": "norm", "Uniform": "uniform"}[name]).pvalue > 1e-3
    )
    for y in (x, x * x):
        assert max(abs(np.corrcoef(y[:-lag], y[lag:])[0, 1]) for lag in (1, 2, 128, 256)) < 5e-3


def test_inserting_leaves_a_sequence_that_is_used_again():
    model = parse(
        """(float[1] x, int64 n) => (a, b, c) <bool go = {1}> {
          s = SequenceConstruct(x)  kept = Optional(s)  t = SequenceInsert(s, x)  u = SequenceInsert(t, x)
          v = Loop(n, go, u) <body = b (int64 i, bool c, seq(float[1]) p) => (bool d, seq(float[1]) q) {
            d = Identity(c)  q = SequenceInsert(p, x) }>
          w = OptionalGetElement(kept)  e = SequenceErase(t)
          a = SequenceLength(w)  b = SequenceLength(e)  l = SequenceLength(u)  m = SequenceLength(v)  c = Sub(m, l)
        }"""
    )
    session = clusterjit.InferenceSession(model)
    for _ in range(2):
        assert session.run(None, {"x": floats(1), "n": np.array(50)}) == [1, 1, 50]


def test_equal_random_nodes_draw_apart():
    model = parse(
        "() => (float[9] a, float[9] b) { a = RandomNormal<shape=[9]>() b = RandomNormal<shape=[9]>() }"
    )
    a, b = clusterjit.InferenceSession(model).run(None, {})
    assert not np.array_equal(a, b)
