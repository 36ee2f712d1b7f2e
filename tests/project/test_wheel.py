"""`pip install` of this checkout, whose build it reuses. tests/models/test_install.py goes further."""

import os
import pathlib
import re
import sys
import sysconfig

import onnx

from helpers import parse, random, run_command

ROOT = pathlib.Path(__file__).parents[2]
USE_THE_PACKAGE = """
import pathlib, clusterjit
assert clusterjit.InferenceSession("model.onnx").run(None, {"x": [[0] * 3]})[0].shape == (1, 20)
print(pathlib.Path("/proc/self/maps").read_text())
"""


def test_an_installed_package_stands_alone(tmp_path):
    venv = tmp_path / "new environment"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        return run_command(*command, env=environment, cwd=tmp_path).stdout

    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    run(*pip, "install", "--no-deps", "--no-index", ROOT)
    (site,) = venv.glob("lib/*/site-packages")
    # With no network, the dependencies are those of the tests.
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    weights = {"w": random(3, 20)}
    model = parse("(float[n,3] x) => (float[n,20] y) { y = MatMul(x, w) }", weights=weights)
    onnx.save(model, tmp_path / "model.onnx")
    maps = run(venv / "bin/python", "-c", USE_THE_PACKAGE)
    libraries = re.findall(r" (/.*/lib(?:clusterjit|protobuf|absl|onnx|re2).*)", maps)
    assert libraries and all(library.startswith(str(site)) for library in libraries)
    for binary in [
        *site.glob("clusterjit/*.so"),
        *site.glob("clusterjit/lib/*"),
        *site.glob("clusterjit/bin/*"),
    ]:
        found = run("ldd", binary)
        assert "not found" not in found and os.environ["CLUSTERJIT_TOOLCHAIN"] not in found

    version = run(venv / "bin/clusterjit", "--version")
    assert re.fullmatch(r"clusterjit \S+ \(compiler [0-9a-f]{16}, CPU x86-64.*\)\n", version)
    assert version == run_command("clusterjit", "--version").stdout
    assert "cache hit" in run(venv / "bin/clusterjit-run", "model.onnx")
    assert "MatMul" in run(venv / "bin/clusterjit-opt", "model.onnx")
    run(venv / "bin/clusterjit", "report", "model.onnx", "--output", "report.html")
    assert "MatMul" in (tmp_path / "report.html").read_text()

    run(venv / "bin/clusterjit", "export", "model.onnx", "-o", "out")
    assert "matches" in run(venv / "bin/clusterjit", "check", "model.onnx", "--exported", "out")

    find = "import clusterjit as c; print(c.get_include(), c.get_library_dir(), sep='\\n')"
    include, library = map(pathlib.Path, run(venv / "bin/python", "-c", find).splitlines())
    assert (include / "clusterjit.h").exists() and (library / "libclusterjit.so").exists()
    for name in ["py.typed", "_native.pyi", "proto/xla_activity_pb2.pyi"]:
        assert (site / "clusterjit" / name).exists()
