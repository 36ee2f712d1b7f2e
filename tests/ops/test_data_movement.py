"""Shape, slicing and indexing ops, in the variants that ONNX's own cases leave out."""

import itertools

import numpy as np
import pytest

import clusterjit
from helpers import Events, assert_close, onnxruntime_session, parse, random
from single_op import Op, floats, ints, strings

LOWEST, HIGHEST = -(2**63), 2**63 - 1
X = random(3, 5, 7)
WORDS = strings("a", "", "ccc", "dd", "a", "é").reshape(2, 3)


@pytest.mark.parametrize(
    "op",
    [
        Op("Reshape", X, ints(0, -1, 1), weights=[1]),
        Op("Reshape", X[:0], ints(0, 7, 5)),
        Op("Flatten", X, axis=3),
        Op("Squeeze", X[:1, :, :1]),
        Op("Squeeze", X[:1], opset=11, axes=[-3]),
        Op("Unsqueeze", X, opset=11, axes=[-1, 1]),
        Op("Transpose", WORDS),
        Op("Expand", X[:, :1], ints(2, 1, 4, 1)),
        Op("Tile", X.astype(np.int8), ints(2, 0, 3)),
        Op("Tile", WORDS, ints(2, 3), weights=[1]),
        Op("Concat", X, X[:, :0], X[:, :2], axis=-2),
        Op("Split", X, outputs=3, axis=2, num_outputs=3),
        Op("Split", X, opset=11, outputs=2, axis=1, split=[0, 5]),
        Op("Slice", X, opset=9, starts=[1, -3], ends=[1000, -1]),
        Op("Pad", X, ints(1, -2, 0, -1, 3, 2), np.float32(7)),
        Op("Pad", X, ints(0, -1, 2, 0, 2, -3), weights=[1], mode="edge"),
        Op("Pad", X, opset=10, pads=[0, 1, 2, 0, 0, 1], value=1.5),
        Op("Gather", X, np.int32(-2), weights=[1], axis=1),
        Op("Gather", X.astype(np.float16), ints(0, -1, 6, 2).reshape(2, 2), axis=2),
        Op("Gather", WORDS, ints(2, 0), axis=1),
        Op("Gather", X, ints()),
        Op("GatherElements", X, ints(4, -5, 1, 2).reshape(2, 1, 2), axis=1),
        Op("GatherND", X, ints(4, -1, 0, 3, -5, 0).reshape(3, 1, 2), batch_dims=1),
        Op("ScatterND", X, ints(1, -2, 1).reshape(3, 1), random(3, 5, 7, seed=1), reduction="mul"),
        Op("ScatterElements", WORDS, ints(2, 0).reshape(2, 1), strings(["x"], ["y"]), axis=1),
        Op("ReverseSequence", X, ints(0, 5, 2), batch_axis=0, time_axis=1),
        Op("CenterCropPad", X, ints(8, 2), axes=[0, -1]),
        Op("DepthToSpace", random(2, 18, 3, 1), blocksize=3, mode="CRD"),
        Op("SpaceToDepth", random(2, 3, 6, 9), blocksize=3),
        Op("Col2Im", random(2, 12, 12), ints(5, 6), ints(2, 3), weights=[1, 2], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 2]),
        Op("Trilu", X, np.int64(-1), upper=0),
        Op("EyeLike", X[0], k=-2, dtype=7),
        Op("OneHot", ints(-1, 7, 2, -9), np.int64(4), floats(2, 5), axis=0),
        Op("Range", np.int64(10), np.int64(-3), np.int64(-4)),
        Op("Range", np.int32(5), np.int32(2), np.int32(2)),
        Op("Range", np.float32(0.5), np.float32(2), np.float32(0.4)),
        Op("NonZero", np.round(X)),
        Op("Compress", WORDS, np.array([False, True]), axis=1),
        Op("Unique", WORDS, outputs=4, sorted=0),
        Op("Unique", (X > 1).astype(np.int64)[:2, :2], outputs=4, axis=-1),
        Op("NonMaxSuppression", random(2, 40, 4), random(2, 3, 40), ints(9), floats(0.3), floats(0)),
    ],
    ids=repr,
)  # fmt: skip
def test_matches_onnxruntime(op):
    op.matches_onnxruntime()


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge"])
def test_padding_may_be_wider_than_the_input(mode):
    x = random(1, 3)
    Op("Pad", x, ints(2, 7, 1, 8), mode=mode).gives(np.pad(x, [(2, 1), (7, 8)], mode))


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge"])
def test_padding_along_many_axes(mode):
    x, amounts = random(3, 2, 5, 19), [(1, 0), (2, 1), (0, 3), (4, 2)]
    Op("Pad", x, ints(*np.transpose(amounts).flat), mode=mode).gives(np.pad(x, amounts, mode))


@pytest.mark.parametrize("mode", ["linear", "circular"])
def test_tensor_scatter(mode):
    cache, update, starts = random(2, 5, 3), random(2, 2, 3), ints(1, 3 if mode == "linear" else 9)
    want = cache.copy()
    for sample, start in enumerate(starts):
        want[sample, (start + np.arange(2)) % 5] = update[sample]
    Op("TensorScatter", cache, update, starts, opset=24, mode=mode).gives(want)


@pytest.mark.parametrize("options", [{"auto_jit": "off"}, {"compile_mode": "dynamic"}], ids=str)
@pytest.mark.parametrize("step", [1, 3, -2])
def test_one_session_slices_at_any_bounds(step, options):
    model = Op("Slice", floats(0), ints(0), ints(0), ints(0), ints(step), weights=[3, 4]).model
    session, reference = clusterjit.InferenceSession(model, **options), onnxruntime_session(model)
    starts, ends = [2, -3, HIGHEST, LOWEST], [4, -1, LOWEST, HIGHEST - 1]
    for length, start, end in itertools.product([6, 1, 0], starts, ends):
        feeds = {"x0": random(length), "x1": ints(start), "x2": ints(end)}
        assert_close(session.run(None, feeds), reference.run(None, feeds))


def compiles_for(model, runs):
    """Checks each run against ONNX Runtime, and counts the compiles of the cluster with most."""
    events = Events()
    session = clusterjit.InferenceSession(model, compile_mode="dynamic", listeners=[events])
    reference = onnxruntime_session(model)
    for feeds in runs:
        assert_close(session.run(None, feeds), reference.run(None, feeds))
    return max(event.compile_count for event in events.compilations)


@pytest.mark.parametrize(("shape", "inferred"), [((0, 2, 3), 6), ((0, 2, 0), 0)])
def test_reshaping_nothing_gives_one_shape_in_every_mode(shape, inferred):
    Op("Reshape", random(*shape), ints(0, -1), weights=[1]).gives(np.zeros((0, inferred), "f"))


def test_one_executable_serves_a_transformers_shape_arithmetic():
    model = parse(
        """(float[B,S,8] x) => (float[B,2,S,4] heads, float[B,8] first, float[S] steps)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[2] tail = {-1, 4}, int64 second = {1},
         int64 head = {0}, float start = {0}, float step = {1}> {
          shape = Shape(x)
          length = Gather(shape, second)
          end = Unsqueeze(length, zero)
          positions = Slice(table, zero, end, zero)
          sum = Add(x, positions)
          batch = Slice(shape, zero, one)
          target = Concat<axis=0>(batch, end, tail)
          split = Reshape(sum, target)
          heads = Transpose<perm=[0,2,1,3]>(split)
          first = Gather<axis=1>(sum, head)
          limit = Cast<to=1>(length)
          steps = Range(start, limit, step)
        }""",
        weights={"table": random(512, 8)},
    )
    sizes = [(1, 128), (4, 37), (2, 512), (3, 2)]
    assert compiles_for(model, [{"x": random(*size, 8)} for size in sizes]) == 1


def test_one_executable_serves_a_cache_that_starts_empty():
    model = parse(
        """(float[B,P,4] past, float[B,1,4] x) => (float[B,?,4] all, float[B,?,4] recent, float[B,1,4] last)
        <int64[1] axis = {1}, int64[1] back = {-1}, int64[1] few = {-3}, int64[1] end = {9223372036854775807}> {
          all = Concat<axis=1>(past, x)
          recent = Slice(all, few, end, axis)
          last = Slice(all, back, end, axis)
        }"""
    )
    runs = [{"past": random(2, length, 4), "x": random(2, 1, 4)} for length in (0, 1, 2, 3, 40)]
    assert compiles_for(model, runs) == 1


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Op("Reshape", X, ints(4, -1), weights=[1]), "cannot reshape"),
        (Op("Reshape", X, ints(-1, -1), weights=[1]), "more than one -1"),
        (Op("Reshape", X, ints(-2, 5)), "negative"),
        (Op("Reshape", X[:0], ints(2**32, 2**32), weights=[1]), "too large"),
        (Op("Squeeze", X, ints(1), weights=[1]), "cannot squeeze axis 1"),
        (Op("Unsqueeze", X, ints(1, 1), weights=[1]), "axis"),
        (Op("Transpose", X, perm=[0, 0, 1]), "does not permute"),
        (Op("Expand", X, ints(2, 7), weights=[1]), "broadcast"),
        (Op("Tile", X, ints(1, -1, 1)), "negative"),
        (Op("Concat", X, X[0], axis=0), "cannot join"),
        (Op("Split", X, ints(1, 1), weights=[1], outputs=2), "cannot split"),
        (Op("Slice", X, ints(0), ints(1), ints(0), ints(0), weights=[1, 2, 3, 4]), "step"),
        (Op("Pad", X, ints(0, 0, -5, 0, 0, -5), weights=[1]), "negative"),
        (Op("Pad", X[:0], ints(1, 0, 0, 0, 0, 0), weights=[1], mode="edge"), "nothing to repeat"),
        (Op("Gather", X, np.int64(3), weights=[1]), "out of range"),
        (Op("Gather", X, ints(0, -4)), "out of range"),
        (Op("Gather", X, ints(LOWEST, HIGHEST)), "out of range"),
        (Op("GatherElements", X[0, 0], ints(7)), "out of range"),
        (Op("GatherND", X, ints(0, 5)), "out of range"),
        (Op("ScatterND", X[0, 0], ints([7]), floats(1)), "out of range"),
        (Op("ScatterElements", X[0, 0], ints(1, 2), floats(1)), "updates must be"),
        (Op("TensorScatter", X, X[:, :2], ints(0, 4, 0), opset=24), "out of range"),
        (Op("ReverseSequence", X, ints(1, 1, -1, 1, 1)), "out of range"),
        (Op("ConstantOfShape", ints(2**40, 2**40)), "too large"),
        (Op("Range", np.int64(0), np.int64(5), np.int64(0)), "delta is 0"),
        (Op("Compress", X, floats(1, 0), weights=[1], axis=0), "must be of bool"),
    ],
    ids=repr,
)
def test_bad_input_names_the_node(op, message):
    op.fails(message)
