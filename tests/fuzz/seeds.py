"""Valid inputs for each target to start from."""

import pathlib
import tempfile

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from onnx.backend.test.loader import load_model_tests

import clusterjit
from clusterjit import _native
from differential.generator import random_model
from helpers import parse

MAX_BYTES = 8192
SMALL_MODEL = parse(
    "(float[N,3] x) => (float[N,3] y) <float k = {2}> { t = Mul(x, k) y = Softmax(t) }"
)


def with_constant_operands(model, folder):
    """Many ops read their later inputs only if those are constants."""
    for position, declared in reversed(list(enumerate(model.graph.input))):
        path = folder / "test_data_set_0" / f"input_{position}.pb"
        if position and declared.type.HasField("tensor_type") and path.exists():
            model.graph.initializer.append(onnx.load_tensor(path))
            model.graph.initializer[-1].name = declared.name
            del model.graph.input[position]
    return model


def model():
    for case in load_model_tests(kind="node") + load_model_tests(kind="simple"):
        folder = pathlib.Path(case.model_dir)
        if "expanded" not in case.name:
            yield with_constant_operands(
                onnx.load(folder / "model.onnx"), folder
            ).SerializeToString()
    for seed in range(100):
        yield random_model(seed)[0].SerializeToString()
    for print_as in (onnx.printer.to_text, text_format.MessageToString, json_format.MessageToJson):
        yield print_as(SMALL_MODEL).encode()


def cache_entry():
    with tempfile.TemporaryDirectory() as folder:
        for mode in ("strict", "dynamic"):
            session = clusterjit.InferenceSession(
                SMALL_MODEL, cache_dir=folder, compile_mode=mode, cpu="x86-64-v2"
            )
            session.warmup(dims={"N": 2})
        square = np.ones((4, 4), np.float32)
        clusterjit.einsum_plan("ij,jk", square, square, strategy="timed", cache_dir=folder)
        for path in pathlib.Path(folder).iterdir():
            yield from (path.name.encode(), path.read_bytes())


def einsum():
    cases = [
        "ij,jk->ik 23 34",
        "ij,jk,kl 2? ?4 45",
        "...ii->...i 1233",
        "a...b,...bC->C...a 2134 534",
        "ab,bc,cd,de,ef,fg,gh,hi,ij,jk,kl,la-> 22 22 22 22 22 22 22 22 22 22 22 22",
        "i,j,->ji 0 1 ",
    ]
    return (case.replace(" ", "\n").encode() for case in cases)


def options():
    for name, _, is_flag, choices, default, _ in _native.describe_options():
        for value in ["true"] if is_flag else choices or [default, "7", "2G", "a,b"]:
            yield f"threads=2 --{name.replace('_', '-')}='{value}' profile".encode()


TARGETS = {function.__name__: function for function in (model, cache_entry, einsum, options)}


def write(target, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(TARGETS[target]()):
        if len(content) <= MAX_BYTES:
            (folder / f"seed-{number}").write_bytes(content)
