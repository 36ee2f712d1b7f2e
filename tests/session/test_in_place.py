"""Results in the memory of inputs that the caller gives up."""

import numpy as np
import pytest

import clusterjit
from helpers import assert_close, parse, random

in_each_mode = pytest.mark.parametrize(
    "options",
    [
        {"compile_mode": "strict"},
        {"compile_mode": "dynamic", "general_code": "always"},
        {"compile_mode": "strict", "guard_pages": "after"},
    ],
    ids=["specialised", "general", "guarded"],
)


def run_bound(session, feeds, shared):
    """`shared` maps outputs to the inputs whose arrays they get. Returns the other outputs."""
    binding = session.io_binding()
    values = {name: clusterjit.OrtValue.ortvalue_from_numpy(x) for name, x in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    others = [output.name for output in session.get_outputs() if output.name not in shared]
    for name in others:
        binding.bind_output(name)
    for name, source in shared.items():
        binding.bind_ortvalue_output(name, values[source])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[: len(others)]


def bytes_moved(session, run=None):
    calls = session.stats().kernel_calls
    return sum(call.bytes for call in calls if call.run == (run or calls[-1].run))


@in_each_mode
def test_group_query_attention_writes_only_the_new_positions(options):
    model = parse(
        """(float[1,S,64] q, float[1,S,32] k, float[1,S,32] v, float[1,2,C,16] keys, float[1,2,C,16] values,
            int32[1] last, int32 total) => (y, new_keys, new_values) {
          y, new_keys, new_values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
              q, k, v, keys, values, last, total)
        }""",
        domains={"com.microsoft": 1},
    )
    session = clusterjit.InferenceSession(model, **options)
    evaluator = clusterjit.InferenceSession(model, auto_jit="off")
    cache = {name: np.full((1, 2, 300, 16), np.nan, np.float32) for name in ("keys", "values")}
    length = 0
    for count in (40, 1, 1, 7):
        length += count
        feeds = {
            name: random(1, count, size, seed=length)
            for name, size in [("q", 64), ("k", 32), ("v", 32)]
        }
        feeds |= {"last": np.int32([length - 1]), "total": np.array(length, np.int32), **cache}
        y, *presents = evaluator.run(None, feeds)
        assert_close(run_bound(session, feeds, {"new_keys": "keys", "new_values": "values"}), [y])
        for kept, present in zip(cache.values(), presents, strict=True):
            np.testing.assert_array_equal(kept[:, :, :length], present[:, :, :length])
            assert np.isnan(kept[:, :, length:]).all()


SCATTERS = {
    "TensorScatter": ("y = TensorScatter(x, u, i)", np.array([7]), (1, 2, 50)),
    "ScatterND": ("y = ScatterND(x, i, u)", np.array([[0, 7], [0, 8]]), (2, 50)),
    "ScatterElements": (
        "y = ScatterElements<axis = 1>(x, i, u)",
        np.tile([[[7], [8]]], 50),
        (1, 2, 50),
    ),
}


def scatter_case(op, more="z = ReduceSum(y)", **options):
    nodes, indices, shape = SCATTERS[op]
    feeds = {"x": random(1, 2000, 50), "u": random(*shape), "i": indices}
    inputs = f"float[1,N,50] x, float{list(shape)} u, int64{list(indices.shape)} i"
    model = parse(f"({inputs}) => (y, z) {{ {nodes}  {more} }}", 24)
    want = feeds["x"].copy()
    want[0, 7:9] = feeds["u"]
    return clusterjit.InferenceSession(model, profile=True, **options), feeds, want


@in_each_mode
@pytest.mark.parametrize("op", SCATTERS)
def test_a_scatter_copies_only_what_is_not_given_up(op, options):
    session, feeds, want = scatter_case(op, "z = Neg(u)", **options)
    before = feeds["x"].copy()
    np.testing.assert_array_equal(session.run(None, feeds)[0], want)
    np.testing.assert_array_equal(feeds["x"], before)
    assert bytes_moved(session) > want.nbytes
    run_bound(session, feeds, {"y": "x"})
    np.testing.assert_array_equal(feeds["x"], want)
    assert bytes_moved(session) < want.nbytes / 20


@in_each_mode
@pytest.mark.parametrize("more", ["z = Sub(y, x)", "n = Unique(x)  z = Sub(y, x)"])
def test_an_input_that_is_read_later_keeps_its_value_until_then(more, options):
    session, feeds, want = scatter_case("ScatterND", more, **options)
    difference = want - feeds["x"]
    np.testing.assert_array_equal(run_bound(session, feeds, {"y": "x"})[0], difference)
    np.testing.assert_array_equal(feeds["x"], want)


def test_an_array_that_is_fed_twice_is_not_changed_early():
    model = parse(
        "(float[N] x, float[N] again, int64[1,1] i, float[1] u) => (y, z) { y = ScatterND(x, i, u)  z = Sub(y, again) }"
    )
    x = np.zeros(100, np.float32)
    feeds = {"x": x, "again": x, "i": np.array([[3]]), "u": np.float32([5])}
    (z,) = run_bound(clusterjit.InferenceSession(model), feeds, {"y": "x"})
    assert z[3] == x[3] == 5


# Each pass writes one more than the last position that it wrote.
LOOP = """(float[N] x, int64 n) => (y) <bool yes = {{1}}, int64 one = {{1}}, int64[2] place = {{1, 1}}, int64[1] size = {{1}}, float step = {{1}}> {{
  y = Loop<body = pass (int64 i, bool go, float[N] state) => (bool again, float[N] next) {{
    {again}  last = Gather(state, i)  more = Add(last, step)  j = Add(i, one)
    where = Reshape(j, place)  what = Reshape(more, size)  next = ScatterND(state, where, what)
  }}>(n, {condition}, x)
}}"""


@in_each_mode
@pytest.mark.parametrize("is_counted", [False, True])
def test_a_loop_changes_its_own_state_in_place(is_counted, options):
    again = "again = Identity(go)" if is_counted else "again = Less(i, n)"
    model = parse(LOOP.format(again=again, condition='""' if is_counted else "yes"))
    session = clusterjit.InferenceSession(model, profile=True, **options)
    x = np.zeros(100_000, np.float32)
    (y,) = session.run(None, {"x": x, "n": np.array(50)})
    np.testing.assert_array_equal(y[:52], [*range(51), 0])
    assert not x.any()
    assert 0 < bytes_moved(session) < 10 * x.nbytes
