"""How Python's values become a model's, and back."""

import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import clusterjit
from helpers import assert_close, parse, random

TYPES = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn",
    "int4",
    "uint4",
    "int2",
    "uint2",
]


def identity(declared):
    model = parse(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}", opset=25)
    session = clusterjit.InferenceSession(model)
    return lambda value: session.run(None, {"x": value})[0]


@pytest.mark.parametrize("rows", [3, 700], ids=["copied", "shared"])
@pytest.mark.parametrize("name", TYPES)
def test_every_element_type_makes_the_round_trip(name, rows):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    number = helper.np_dtype_to_tensor_dtype(dtype)
    text = helper.tensor_dtype_to_string(number).removeprefix("TensorProto.").lower()
    model = parse(f"({text}[r,c] x) => ({text}[c,r] y) {{ y = Transpose(x) }}", opset=25)
    x = np.random.default_rng(0).integers(-2, 4, (rows, 5)).astype(dtype)
    session = clusterjit.InferenceSession(model)
    (y,) = session.run(None, {"x": x})
    assert (y.dtype, y.shape, y.tobytes()) == (dtype, (5, rows), x.T.tobytes())
    assert y.flags.writeable
    assert session.get_inputs()[0].type == f"tensor({text})"


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


class ArrayLike:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


CLOTHES = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": unaligned,
    "list": lambda x: x.tolist(),
    "list of arrays": list,
    "array-like": ArrayLike,
}


@pytest.mark.parametrize("clothes", CLOTHES)
def test_other_layouts_give_the_same_result(clothes):
    model = parse("(float[7,19] x) => (float[7,19] y) { y = Neg(x) }")
    x = random(7, 19)
    got = clusterjit.InferenceSession(model).run(None, {"x": CLOTHES[clothes](x)})
    assert_close(got, [-x], tolerance=0)


def test_scalars_and_empty_lists_take_the_declared_type():
    assert_close(identity("float")(1.5), np.array(1.5, np.float32))
    assert_close(identity("float")(np.float32(2)), np.array(2, np.float32))
    assert_close(identity("int32")(7), np.array(7, np.int32))
    assert_close(identity("bool")(True), np.array(True))
    assert_close(identity("int64[n]")([]), np.zeros(0, np.int64))
    assert_close(identity("uint64[n]")([2**64 - 1, 1]), np.array([2**64 - 1, 1], np.uint64))


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("int64[n]", [1.5]),
        ("uint8[n]", [256]),
        ("uint8[n]", [-1]),
        ("bool[n]", [2]),
        ("float[n]", ["1"]),
        ("float[n]", [None]),
        ("float[n,m]", [[1], [2, 3]]),
        ("float[n]", np.ones(2, np.complex64)),
        ("float[n]", np.array([1.0], object)),
        ("seq(float[n])", np.ones((2, 2), np.float32)),
    ],
)
def test_refuses_a_value_that_would_change(declared, value):
    with pytest.raises(clusterjit.InputError, match="input 'x'"):
        identity(declared)(value)


def test_a_dense_input_is_neither_copied_nor_kept():
    model = parse("(float[n] x) => (float[1] y) { y = ReduceMax(x) }")
    session, x = clusterjit.InferenceSession(model), random(1 << 20)
    references = sys.getrefcount(x)

    def allocated(value):
        tracemalloc.start()
        session.run(None, {"x": value})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert allocated(x) < x.nbytes / 100 and allocated(x[::-1]) >= x.nbytes
    assert sys.getrefcount(x) == references


def test_an_output_never_aliases_an_input():
    x = random(1000)
    assert not np.shares_memory(identity("float[n]")(x), x)


def test_strings():
    run = identity("string[n]")
    words = ["", "naïve", "日本語", "nul\0inside"]
    want = np.array(words, object)
    encoded = [word.encode() for word in words]
    for value in (words, want, np.array(words), np.array(words, "T"), encoded, np.array(encoded)):
        assert_close(run(value), want)
    assert run([b"\xff"])[0].encode(errors="surrogateescape") == b"\xff"


def test_sequences_are_lists():
    tensors = [random(2), random(500), random(0)]
    assert_close(identity("seq(float[?])")(tensors), tensors)
    assert identity("seq(float[?])")([]) == []


def test_an_empty_optional_is_none():
    run = identity("optional(float[2])")
    assert run(None) is None
    assert_close(run(random(2)), random(2))


def test_maps_are_dicts():
    model = parse(
        """(map(string, float) x) => (seq(map(int64, float)) y) {
          row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b", "c"]>(x)
          y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 8, 9]>(row)
        }""",
        domains={"ai.onnx.ml": 1},
    )
    got = clusterjit.InferenceSession(model).run(None, {"x": {"c": 0.5, "a": 2}})
    assert got == [[{7: 2.0, 8: 0.0, 9: 0.5}]]
