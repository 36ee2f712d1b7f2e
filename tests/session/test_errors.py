"""A bad model, input, option or cache gets one clear message from every way in."""

import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import clusterjit
from helpers import Events, assert_close, parse, random, run_command

pytestmark = pytest.mark.needs("commands")

MODEL = parse(
    "(float[n,3] x) => (float[n,20] y) { y = MatMul(x, w) }", weights={"w": random(3, 20)}
)
COMMANDS = {"python": ["clusterjit", "run"], "native": ["clusterjit-run"]}


def serialized(graph, **kwargs):
    return parse(f"(float[2] x) => (float[2] y) {graph}", **kwargs).SerializeToString()


# The file's content, the exception, and what its message must say.
BAD_MODELS = {
    "missing": (None, FileNotFoundError, ["model.onnx", "No such file"]),
    "empty": (b"", clusterjit.ModelError, ["model.onnx", "empty"]),
    "truncated": (
        MODEL.SerializeToString()[:-100],
        clusterjit.ModelError,
        ["model.onnx", "truncated"],
    ),
    "not a model": (b"just some words\n", clusterjit.ModelError, ["model.onnx", "ONNX"]),
    "undefined value": (
        serialized("{ [sum] y = Add(x, ghost) }"),
        clusterjit.ModelError,
        ["sum", "ghost"],
    ),
    "cycle": (serialized("{ a = Add(x, y)  y = Neg(a) }"), clusterjit.ModelError, ["cycle"]),
    "unsupported ops": (
        serialized("{ [one] a = my.Frob(x)  [two] y = my.Twiddle(a) }", domains={"my": 1}),
        clusterjit.UnsupportedError,
        ["Frob", "one", "Twiddle", "two"],
    ),
}

BAD_INPUTS = {
    "name": ({"z": random(2, 3)}, ["'z'", "x"]),
    "type": ({"x": random(2, 3, dtype=np.float64)}, ["'x'", "float64", "float32"]),
    "rank": ({"x": random(3)}, ["'x'", "[3]"]),
    "extent": ({"x": random(2, 4)}, ["'x'", "4", "3"]),
}


def assert_says(message, words):
    assert all(word in message for word in words), message


def assert_fails(way_in, arguments, words, status=1):
    process = run_command(*COMMANDS[way_in], *arguments, status=status)
    assert process.stdout == ""
    assert len(re.findall("error:", process.stderr)) == 1 and "Traceback" not in process.stderr
    assert_says(process.stderr, words)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("case", BAD_MODELS)
def test_bad_model(case, path):
    content, error_class, words = BAD_MODELS[case]
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(error_class) as error:
        clusterjit.InferenceSession(path)
    assert isinstance(error.value, clusterjit.Error)
    assert_says(str(error.value), words)
    for way_in in COMMANDS:
        assert_fails(way_in, [path], words)


@pytest.mark.parametrize("case", BAD_INPUTS)
def test_bad_input(case, path):
    feeds, words = BAD_INPUTS[case]
    with pytest.raises(clusterjit.InputError) as error:
        clusterjit.InferenceSession(MODEL).run(None, feeds)
    assert_says(str(error.value), words)

    onnx.save(MODEL, path)
    ((name, value),) = feeds.items()
    onnx.save_tensor(numpy_helper.from_array(value), path.with_suffix(".pb"))
    for way_in in COMMANDS:
        assert_fails(way_in, [path, "--input", f"{name}={path.with_suffix('.pb')}"], words)


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {}, "'x'"),
        (None, {"x": None}, "'x'"),
        (["nope"], {"x": random(2, 3)}, "'nope'"),
        ("y", {"x": random(2, 3)}, "list of output names"),
        (None, [random(2, 3)], "must be a dict"),
        (None, {0: random(2, 3)}, "must be a str"),
    ],
)
def test_bad_call_leaves_the_session_usable(names, feeds, message):
    session = clusterjit.InferenceSession(MODEL)
    with pytest.raises(clusterjit.InputError, match=message):
        session.run(names, feeds)
    assert_close(session.run(None, {"x": random(2, 3)}), [random(2, 3) @ random(3, 20)])


@pytest.mark.parametrize("auto_jit", ["on", "off"])
def test_an_index_out_of_range_names_the_node(auto_jit):
    model = parse("(float[4] x, int64[2] i) => (float[2] y) { [pick] y = Gather(x, i) }")
    session = clusterjit.InferenceSession(model, auto_jit=auto_jit)
    with pytest.raises(clusterjit.InputError, match="pick"):
        session.run(None, {"x": random(4), "i": [0, 4]})


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("thread", "2", ["thread", "threads"]),
        ("threads", "many", ["threads", "many"]),
        ("compile_mode", "fast", ["compile_mode", "strict"]),
    ],
)
def test_bad_option(name, value, words, path):
    with pytest.raises(clusterjit.OptionError) as error:
        clusterjit.InferenceSession(MODEL, **{name: value})
    assert_says(str(error.value), words)
    onnx.save(MODEL, path)
    for way_in in COMMANDS:
        assert_fails(way_in, [path, f"--{name.replace('_', '-')}={value}"], words, status=2)


def test_a_model_of_another_type():
    with pytest.raises(TypeError, match="a path, bytes or a ModelProto, not int"):
        clusterjit.InferenceSession(3)


def used_cache(**options):
    events = Events()
    session = clusterjit.InferenceSession(MODEL, listeners=[events], **options)
    assert_close(session.run(None, {"x": random(2, 3)}), [random(2, 3) @ random(3, 20)])
    (compilation,) = events.compilations
    return compilation.used_persistent_cache


def test_a_damaged_cache_costs_a_warning_and_heals(cache_dir, caplog):
    assert not used_cache()
    (entry,) = cache_dir.glob("*.pb")
    entry.write_bytes(entry.read_bytes()[:-50])
    assert not used_cache()
    assert entry.name in caplog.text
    assert used_cache()


def test_an_unwritable_cache_costs_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert not used_cache(cache_dir=tmp_path / "file" / "cache")
    assert str(tmp_path / "file") in caplog.text
