"""The library that every host shares."""

import ctypes
import pathlib
import shutil

import onnx
import pytest

import clusterjit
from helpers import parse, random, run_command

pytestmark = pytest.mark.needs("commands")


def test_exports_our_namespace_and_hides_llvm():
    core = ctypes.CDLL(str(pathlib.Path(clusterjit.__file__).with_name("libclusterjit_core.so")))
    assert hasattr(core, "_ZN10clusterjit7VersionEv")
    assert not hasattr(core, "LLVMContextCreate") and not hasattr(core, "_ZN4llvm4errsEv")


def test_the_native_runner_finds_what_python_compiled(tmp_path, cache_dir):
    model = parse(
        "(float[3,5] x) => (float[3,19] y) { y = MatMul(x, w) }", 21, {"w": random(5, 19)}
    )
    onnx.save(model, tmp_path / "model.onnx")
    clusterjit.InferenceSession(model).run(None, {"x": random(3, 5)})
    command = [shutil.which("clusterjit-run"), tmp_path / "model.onnx", "--cache-dir", cache_dir]
    assert "cache hit" in run_command(*command, env={}).stdout
