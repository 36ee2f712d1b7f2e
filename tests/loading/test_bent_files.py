"""What the specification forbids, exporters write, and ONNX Runtime runs."""

import numpy as np
import onnx
import pytest

import clusterjit
from helpers import assert_close, onnxruntime_session, parse, random
from single_op import MODES, Op, floats, ints

X = random(2, 3, 4)
IMAGE = random(1, 2, 4, 4)
SCALAR = np.float32(2)


def agree(model, *runs):
    peer = onnxruntime_session(model)
    for options in MODES:
        session = clusterjit.InferenceSession(model, cache_dir="", **options)
        for feeds in runs:
            assert_close(session.run(None, feeds), peer.run(None, feeds))


@pytest.mark.parametrize(
    "op",
    [
        Op("Pad", X, ints(0, 0, 1, 0, 0, 1)[None], weights=[1]),
        Op("Expand", X, ints(2, 1, 1, 1)[None], weights=[1]),
        Op("Squeeze", random(1, 3, 1), ints(0, -3)),
        Op("Squeeze", random(1, 3, 1), ints()),
        Op("ReduceSum", SCALAR, ints(0)),
        Op("ReduceL2", -SCALAR, ints(-1), keepdims=0),
        Op("ArgMax", SCALAR),
        Op("Gemm", random(3), random(3, 4), random(4)),
        Op("STFT", random(2, 32), np.int64(4), random(8), weights=[1, 2]),
        Op("PRelu", random(3), random(2, 3)),
        Op("Concat", random(0, 0), random(2, 3), axis=0),
        Op("Concat", random(2, 3), random(5, 0), random(2, 1), axis=1),
        Op("Concat", random(0, 2), random(0, 3), axis=0),
        Op("Compress", X, np.arange(9) > 0, axis=1),
        Op("Compress", X, np.array([[False, True]]), axis=0),
        Op(
            "RoiAlign",
            IMAGE,
            floats(0, 0, 2, 2)[None],
            ints(0),
            opset=16,
            mode="AVG",
            sampling_ratio=2,
        ),
    ],
    ids=repr,
)
def test_an_op_accepts_what_onnxruntime_does(op):
    # Without declared ranks, ONNX Runtime leaves the node to its kernel.
    for value in op.model.graph.input:
        value.type.tensor_type.ClearField("shape")
    agree(op.model, op.feeds)


def test_one_program_does_not_serve_an_empty_operand_and_a_filled_one():
    model = parse("(float[p,q] e, float[n,k] x) => (y) { c = Concat<axis=0>(e, x)  y = Exp(c) }")
    shapes = [(0, 0), (3, 16), (0, 5), (0, 16), (0, 0)]
    agree(model, *({"e": random(*shape), "x": random(2, 16)} for shape in shapes))


def test_an_operand_that_would_leave_a_gap_is_refused():
    """ONNX Runtime returns uninitialised memory."""
    Op("Concat", random(2, 3), random(0, 5), axis=1).fails("cannot join")


def test_an_op_needs_no_import_of_its_domain():
    encoder = "ai.onnx.ml.LabelEncoder<keys_int64s=[0,1], values_int64s=[5,7]>"
    agree(parse(f"(int64[n] x) => (y) {{ y = {encoder}(x) }}", opset=13), {"x": ints(1, 0, 1)})


def test_a_scalar_input_takes_any_shape():
    model = parse("(float[3] x, float s) => (y) { y = Mul(x, s) }")
    agree(model, *({"x": random(3), "s": random(*shape)} for shape in [(1,), (), (2, 3)]))


def test_the_shape_of_a_scalar_input_is_that_of_what_was_fed():
    """ONNX Runtime folds it to the declared one."""
    session = clusterjit.InferenceSession(parse("(float s) => (y) { y = Shape(s) }"))
    assert session.run(None, {"s": random(2, 3)})[0].tolist() == [2, 3]


def adding_a_weight():
    return parse("(float[30] x) => (y) { y = Add(x, w) }", weights={"w": random(30)})


def test_the_last_initializer_of_a_name_counts():
    model = adding_a_weight()
    model.graph.initializer.append(onnx.numpy_helper.from_array(random(30, seed=1), "w"))
    agree(model, {"x": random(30)})


def test_an_unreadable_initializer_matters_only_if_it_is_used():
    model = adding_a_weight()
    model.graph.initializer.add(name="u", data_type=onnx.TensorProto.FLOAT, dims=[4])
    agree(model, {"x": random(30)})
    model.graph.node[0].input[1] = "u"
    with pytest.raises(clusterjit.ModelError, match="initializer 'u': it holds 0 values"):
        clusterjit.InferenceSession(model)
