"""Attention in tiles against NumPy, however it is spelled and masked."""

import numpy as np
import pytest

import clusterjit
from helpers import HOST_CPU_LEVELS, assert_close, parse, random

TIERS = {
    "specialised": {"compile_mode": "strict"},
    "symbolic": {"compile_mode": "dynamic", "general_code": "never"},
    "general": {"compile_mode": "dynamic", "general_code": "always"},
}
in_each_tier = pytest.mark.parametrize("tier", TIERS)
TYPES = {"float32": "float", "float16": "float16", "bool": "bool", "int64": "int64"}
LOWEST = np.finfo(np.float32).min
# Queries and keys: one and a few against several parts, ragged tiles, and whole ones.
LENGTHS = [(1, 700), (5, 300), (13, 33), (77, 231), (128, 128)]
# Where no mask hides a key, specialised code uses tiles only past 512 of them.
LONG = [(1, 700), (5, 1100), (77, 531), (128, 640)]


def attend(q, k, v, added=0, scale=None, cap=0):
    k, v = (np.repeat(x.astype(float), q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.astype(float) @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    scores = (cap * np.tanh(scores / cap) if cap else scores) + added
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(3, keepdims=True))
        return (weights / weights.sum(3, keepdims=True) @ v).astype(np.float32)


def hiding(visible, fill=-np.inf):
    return np.where(visible, 0, fill).astype(np.float32)


def causal(queries, keys, offset=0):
    return np.arange(keys) <= np.arange(queries)[:, None] + offset


def open_session(nodes, feeds, tier, weights=None, **options):
    """The last two axes of a mask are free, as are the lengths of q, k and v."""
    free = {"q": "B,{},S,{}", "k": "B,{},T,{}", "v": "B,{},T,{}"}
    inputs = [
        f"{TYPES[x.dtype.name]}[{free[name].format(*x.shape[1::2]) if name in free else ','.join('?' * x.ndim)}] {name}"
        for name, x in feeds.items()
    ]
    model = parse(f"({', '.join(inputs)}) => (y) {{ {nodes} }}", 25, weights=weights)
    return clusterjit.InferenceSession(
        model, profile=True, **{"guard_pages": "after"} | TIERS[tier] | options
    )


def check(nodes, make_case, tier, lengths=LENGTHS, tolerance=1e-5, **options):
    session = None
    for queries, keys in lengths:
        feeds, want = make_case(queries, keys)
        session = session or open_session(nodes, feeds, tier, **options)
        assert_close(session.run(None, feeds)[0].astype(np.float32), want, tolerance)
    calls = session.stats().kernel_calls
    assert len({call.run for call in calls if "attention" in call.kernel}) == len(lengths)


def heads(queries, keys, count=4, shared=4, depth=24, width=20):
    return {
        "q": random(2, count, queries, depth),
        "k": random(2, shared, keys, depth, seed=1),
        "v": random(2, shared, keys, width, seed=2),
    }


@in_each_tier
@pytest.mark.parametrize("cpu", HOST_CPU_LEVELS)
def test_grouped_causal_heads(cpu, tier):
    def make_case(queries, keys):
        feeds = heads(queries, keys, 6, 2, 64, 64)
        lengths = np.array([keys, keys - 3])
        visible = np.array([causal(queries, keys, n - queries) for n in lengths])[:, None]
        want = np.nan_to_num(attend(*feeds.values(), hiding(visible)))
        feeds["k"][1, :, -3:] = feeds["v"][1, :, -3:] = np.nan  # What no query sees is not read.
        return feeds | {"n": lengths}, want

    check("y = Attention<is_causal = 1>(q, k, v, , , , n)", make_case, tier, cpu=cpu)


@in_each_tier
def test_a_window_and_a_cap(tier):
    def make_case(queries, keys):
        feeds = heads(queries, keys)
        visible = causal(queries, keys, 9) & ~causal(queries, keys, -41)
        return feeds, attend(*feeds.values(), hiding(visible), cap=2)

    attributes = "left_window_size = 40, right_window_size = 9, softcap = 2.0"
    check(f"y = Attention<{attributes}>(q, k, v)", make_case, tier)


BY_HAND = """t = Transpose<perm = [0, 1, 3, 2]>(k)  p = MatMul(q, t)  {masking}
    w = Softmax(s)  y = MatMul(w, v)"""


@in_each_tier
@pytest.mark.parametrize("fill", [-np.inf, LOWEST, -3.0])
@pytest.mark.parametrize("selects", [False, True])
def test_a_mask_that_is_fed(selects, fill, tier):
    def make_case(queries, keys):
        feeds = heads(queries, keys)
        visible = causal(queries, keys, keys // 2) & (random(2, 1, queries, keys) > -1)
        visible[..., : keys // 4] = visible[0, 0, 0] = False  # One query sees nothing.
        scores = feeds["q"] @ feeds["k"].swapaxes(2, 3)
        added = np.where(visible, 0, fill - scores.astype(float) if selects else fill)
        want = attend(*feeds.values(), added, scale=1)
        if fill == LOWEST:
            want[0, :, 0] = feeds["v"][0].mean(1)
        return feeds | {"m": visible if selects else hiding(visible, fill)}, want

    masking = "s = Where(m, p, fill)" if selects else "s = Add(p, m)"
    check(
        BY_HAND.format(masking=masking),
        make_case,
        tier,
        LENGTHS if selects else LONG,
        weights={"fill": np.float32(fill)},
    )


@in_each_tier
def test_pytorchs_spelling_with_its_guard_against_nan(tier):
    nodes = """t = Transpose<perm = [0, 1, 3, 2]>(k)  p = MatMul(q, t)  n = Shape<start = 2>(p)
        ones = ConstantOfShape<value = bool[1] {1}>(n)  m = Trilu<upper = 0>(ones, below)
        s = Where(m, p, hidden)  top = ReduceMax(s, last)  d = Sub(s, top)  e = Exp(d)
        total = ReduceSum(e, last)  w = Div(e, total)  bad = IsNaN(w)  g = Where(bad, zero, w)  y = MatMul(g, v)"""
    weights = {"below": np.array(-1), "last": np.array([-1])}
    weights |= {"hidden": np.float32(-np.inf), "zero": np.float32(0)}

    def make_case(queries, keys):
        feeds = heads(queries + 1, keys)
        return feeds, np.nan_to_num(
            attend(*feeds.values(), hiding(causal(queries + 1, keys, -1)), scale=1)
        )

    check(nodes, make_case, tier, weights=weights)


@in_each_tier
def test_float16(tier):
    def make_case(queries, keys):
        feeds = {name: x.astype(np.float16) for name, x in heads(queries, keys, 4, 1).items()}
        return feeds, attend(*feeds.values())

    check("y = Attention(q, k, v)", make_case, tier, LONG, tolerance=1e-3)


@in_each_tier
def test_scores_that_keep_growing_and_a_nan(tier):
    def make_case(queries, keys):
        feeds = heads(queries, keys)
        feeds["k"] *= np.linspace(1, 8, keys, dtype=np.float32)[:, None]
        feeds["q"][1, 2, 0, 3] = np.nan
        return feeds, attend(*feeds.values())

    check("y = Attention(q, k, v)", make_case, tier, LONG)


def test_no_queries_or_no_keys():
    session = open_session("y = Attention(q, k, v)", heads(40, 50), "general")
    for queries, keys in [(40, 50), (0, 50), (3, 0), (40, 0)]:
        (y,) = session.run(None, heads(queries, keys))
        assert y.shape == (2, 4, queries, 20) and y.any() == (queries * keys > 0)


@in_each_tier
@pytest.mark.parametrize("queries", [1, 100])
def test_any_number_of_threads_gives_the_same_bits(queries, tier):
    feeds = heads(queries, 5000, 4, 1, 64, 64)
    sessions = [open_session("y = Attention(q, k, v)", feeds, tier, threads=n) for n in (1, 2, 5)]
    assert len({session.run(None, feeds)[0].tobytes() for session in sessions}) == 1
    assert max(call.threads for call in sessions[2].stats().kernel_calls) > 1


@in_each_tier
def test_memory_is_linear(tier):
    """The scores of one head alone would take 64 MiB."""
    feeds = heads(4096, 4096, 1, 1, 16, 16)
    session = open_session(
        "y = Attention<is_causal = 1>(q, k, v)", feeds, tier, memory_limit="4M", guard_pages="off"
    )
    (y,) = session.run(None, feeds)
    assert_close(y[:, :, -1:], attend(feeds["q"][:, :, -1:], feeds["k"], feeds["v"]), 1e-5)
