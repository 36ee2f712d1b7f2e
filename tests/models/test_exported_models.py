"""Real models, exported by an installed wheel and run by a program that the system's GCC builds."""

import os
import pathlib
import subprocess

import inputs
import numpy as np
import pytest

import exported
from fetch_models import fetch
from helpers import assert_close, onnxruntime_session, random, run_command

pytestmark = pytest.mark.needs("qemu")

ROOT = pathlib.Path(__file__).resolve().parents[2]
HIDE = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'


def speech(batch, rate):
    sound = random(batch, rate * 36 // 1000) / 8
    return {"input": sound, "state": random(2, batch, 128) / 8, "sr": np.array(rate)}


# The inputs, their sizes, and the tolerance that a session has.
CASES = {
    "minilm": (inputs.minilm, [(1, 17), (1, 1), (3, 40), (1, 512)], 1e-4),
    "resnet50-qdq": (inputs.images, [(1,), (2,), (3,)], 0.1),
    "ocr-detector": (inputs.text_lines, [(1, 480, 640), (2, 96, 160), (1, 64, 64)], 1e-3),
    "silero-vad": (speech, [(1, 16000), (1, 8000), (5, 16000), (2, 8000)], 1e-4),
    "smollm2-4bit": (inputs.smollm2, [(7, 0), (1, 128), (128, 0), (1, 0)], 0.2),
}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Runs the command where there is no checkout, no toolchain and nothing on PATH."""
    folder = tmp_path_factory.mktemp("installed")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    python = os.environ.get("CLUSTERJIT_TEST_PYTHON", "/usr/bin/python3")

    def output(*command):
        return subprocess.check_output(command, env=environment, text=True).strip()

    output(python, "-m", "venv", folder)
    version = output(python, "-c", "import sysconfig; print(sysconfig.get_python_version())")
    wheel = output(ROOT / "dev", "wheel", "--python", version, "--output", folder)
    output(folder / "bin/pip", "install", wheel)

    def run(name, target, *flags):
        hidden = [exported.SDK, ROOT]
        hide = ["unshare", "--map-root-user", "--mount", "sh", "-c", HIDE, "sh", *hidden]
        command = [folder / "bin/clusterjit", "export", fetch(name), "-o", target, "--name", "net"]
        run_command(*hide, "env", "-i", *command, *flags, cwd=folder)
        return target / "libnet.so"

    return run


def check(name, library, count, **options):
    make, sizes, tolerance = CASES[name]
    peer = onnxruntime_session(fetch(name))
    runs = [make(*size) for size in sizes[:count]]
    ordered = [[feeds[x.name] for x in peer.get_inputs()] for feeds in runs]
    got = exported.run_library(library, ordered, threads=2, **options)
    assert not [outputs for outputs in got if isinstance(outputs, str)]
    assert_close(got, [peer.run(None, feeds) for feeds in runs], tolerance)


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(name, export, tmp_path):
    library = export(name, tmp_path)
    check(name, library, None, command=["gcc"])
    assert name != "minilm" or library.stat().st_size < 1_000_000


@pytest.mark.parametrize("name", ["minilm", "resnet50-qdq", "silero-vad", "smollm2-4bit"])
def test_matches_onnxruntime_on_emulated_arm(name, export, tmp_path):
    library = export(name, tmp_path, "--cpu", ",".join(exported.ARM_CORES))
    for level in exported.ARM_CORES:
        check(name, library, 2, level=level)
