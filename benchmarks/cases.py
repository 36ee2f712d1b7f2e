"""What is timed: the workloads, and real models at fixed input sizes."""

import dataclasses
import functools
import pathlib
import subprocess
import sys
from collections.abc import Callable

import numpy as np
import onnx

from benchmarks import mobilenet, workloads
from benchmarks.workloads import Feeds

FETCHER = pathlib.Path(__file__).parent.parent / "scripts" / "fetch_models.py"


@dataclasses.dataclass
class Case:
    name: str
    suite: str
    make: Callable[[], tuple[onnx.ModelProto | pathlib.Path, Feeds]]
    tolerance: float = 1e-4  # Of the largest output.

    def write(self, folder: pathlib.Path) -> tuple[pathlib.Path, pathlib.Path]:
        """The files of its model and of its inputs."""
        model, feeds = self.make()
        np.savez(folder / f"{self.name}.npz", **feeds)
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, folder / f"{self.name}.onnx")
            model = folder / f"{self.name}.onnx"
        return model, folder / f"{self.name}.npz"


@functools.cache
def fetch(name: str) -> pathlib.Path:
    output = subprocess.check_output([sys.executable, FETCHER, name], text=True)
    return pathlib.Path(output.splitlines()[-1])


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _text(batch: int, length: int, past: int = 0) -> Feeds:
    return {
        "input_ids": np.random.default_rng(0).integers(1000, 20000, (batch, length)),
        "attention_mask": np.ones((batch, past + length), np.int64),
    }


def sentences(batch: int, length: int) -> Feeds:
    return _text(batch, length) | {"token_type_ids": np.zeros((batch, length), np.int64)}


def _decoding(length: int, past: int) -> Feeds:
    cache = [f"past.{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    return {
        **_text(1, length, past),
        "position_ids": np.arange(past, past + length)[None],
        **{name: _normal(1, 12, past, 64) for name in cache},
    }


def _image() -> Feeds:
    return {"pixel_values": _normal(1, 3, 224, 224)}


def _model(name: str, file: str, feeds: Callable[[], Feeds]) -> Case:
    return Case(name, "models", lambda: (fetch(file), feeds()))


CASES = [
    *(
        Case(name, suite, functools.partial(workloads.build, text))
        for suite, suite_text in workloads.SUITES.items()
        for name, text in workloads.graphs(suite_text).items()
    ),
    _model("minilm_1x16", "minilm", lambda: sentences(1, 16)),
    _model("minilm_1x128", "minilm", lambda: sentences(1, 128)),
    _model("minilm_8x128", "minilm", lambda: sentences(8, 128)),
    _model("distilbert_1x128", "distilbert", lambda: _text(1, 128)),
    _model("distilgpt2_prompt", "distilgpt2", lambda: _decoding(128, 0)),
    _model("distilgpt2_step", "distilgpt2", lambda: _decoding(1, 128)),
    _model("vit_base", "vit", _image),
    _model("whisper_encoder", "whisper-encoder", lambda: {"input_features": _normal(1, 80, 3000)}),
    _model("resnet50", "resnet50", _image),
    Case("mobilenet_v2", "models", lambda: (mobilenet.build(), _image())),
    # A last-bit difference moves an activation to the next quantisation step, and that spreads.
    Case("minilm_int8", "int8", lambda: (fetch("minilm-int8"), sentences(1, 128)), tolerance=0.1),
]
MODEL_SUITES = ("models", "int8")
