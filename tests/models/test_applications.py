"""Libraries from PyPI, unedited, under `clusterjit launch`. silero-vad needs `./dev peers`."""

import json
import pathlib
import sys

import numpy as np
import pytest

import clusterjit
import fetch_models
from environments import python_with
from helpers import assert_close, run_command

PROGRAM = pathlib.Path(__file__).with_name("applications.py")
REQUIREMENTS = ["rapidocr==3.10.0", "fastembed==0.10.0", "piper-tts==1.8.0", "magika==1.0.3"]
# How many models each opens, and the tolerance as a share of the largest value.
APPLICATIONS = {
    "rapidocr": (3, 1e-4),
    "fastembed": (1, 1e-4),
    "piper": (1, 1e-3),
    "silero_vad": (1, 1e-4),
    "magika": (1, 1e-4),
}


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    """By whether they have ONNX Runtime."""
    packages = tmp_path_factory.mktemp("packages")
    install = [sys.executable, "-m", "pip", "install", "--no-compile", "--target", packages]
    run_command(*install, *REQUIREMENTS)
    run_command(*install, "--no-deps", "silero-vad==6.3")  # Or it would bring a second PyTorch.
    return {
        installed: python_with(tmp_path_factory.mktemp("venv"), packages, onnxruntime=installed)
        for installed in (True, False)
    }


@pytest.fixture(scope="module")
def files(pythons, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "voice.onnx").symlink_to(fetch_models.fetch("piper"))
    voice = f"{fetch_models.PIPER_VOICE}.json"
    fetch_models.download("rhasspy/piper-voices", voice, folder / "voice.onnx.json")
    (folder / "minilm").mkdir()
    (folder / "minilm/model.onnx").symlink_to(fetch_models.fetch("minilm"))
    for name in ("config", "tokenizer", "tokenizer_config", "special_tokens_map"):
        file = f"{name}.json"
        fetch_models.download("Xenova/all-MiniLM-L6-v2", file, folder / "minilm" / file)
    speak = ["-m", "piper", "-m", folder / "voice.onnx", "-f", folder / "speech.wav"]
    run_command(pythons[True], *speak, "--noise-scale=0", "--noise-w=0", input="This is a test.")
    return folder


@pytest.fixture(scope="module", params=APPLICATIONS)
def application(request, pythons, files):
    """Its name, and what it answers on ONNX Runtime."""
    run_command(pythons[True], PROGRAM, request.param, files, files / "want.npz")
    return request.param, dict(np.load(files / "want.npz"))


@pytest.mark.parametrize("installed", [True, False], ids=["installed", "absent"])
def test_gives_onnxruntimes_results(application, installed, pythons, files, tmp_path):
    name, want = application
    count, tolerance = APPLICATIONS[name]
    launch = [pythons[installed], "-m", "clusterjit", "launch", "--summary-file", tmp_path / "s"]
    launch += ["--compare"] if installed else []
    print(run_command(*launch, PROGRAM, name, files, tmp_path / "got.npz").stderr)
    for key, got in np.load(tmp_path / "got.npz").items():
        assert_close(got, want[key], tolerance)
    models = json.loads((tmp_path / "s").read_text())["models"]
    assert [model["engine"] for model in models] == ["clusterjit"] * count
    assert all(model["runs"] and model["compiles"] for model in models)
    assert all(model["samples"] for model in models) == installed


def test_its_log_builds_a_cache_that_serves_it(application, pythons, files, tmp_path):
    name, want = application
    launch = [pythons[False], "-m", "clusterjit", "launch", "--summary-file", tmp_path / "s"]
    program, log = [PROGRAM, name, files, tmp_path / "got.npz"], tmp_path / "log.jsonl"
    run_command(*launch, "--activity-log", log, *program)
    paths = [model["model"] for model in json.loads((tmp_path / "s").read_text())["models"]]
    logged = {row["model_name"] for row in clusterjit.summarize_logs([log])["models"]}
    assert logged == {pathlib.Path(path).name for path in paths}
    for path in paths:
        clusterjit.precompile(path, from_log=[log], cache_dir=tmp_path / "shipped")
    run_command(*launch, "--cache-dir", tmp_path / "shipped", "--compile-mode=cache_only", *program)
    for key, got in np.load(tmp_path / "got.npz").items():
        assert_close(got, want[key], APPLICATIONS[name][1])
    models = json.loads((tmp_path / "s").read_text())["models"]
    assert all(model["cache_hits"] and not model["compiles"] for model in models)
