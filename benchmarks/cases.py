"""What is timed: the workloads, and real models at fixed input sizes."""

import dataclasses
import functools
import math
import pathlib
import subprocess
import sys
from collections.abc import Callable

import numpy as np
import onnx
import onnx.parser

from benchmarks import mobilenet, quantized, workloads
from benchmarks.workloads import Feeds

FETCHER = pathlib.Path(__file__).parent.parent / "scripts" / "fetch_models.py"


@dataclasses.dataclass
class Case:
    name: str
    suite: str
    make: Callable[[], tuple[onnx.ModelProto | pathlib.Path, Feeds]]
    tolerance: float = 1e-4  # Of the largest output. Infinite checks only sizes, roughly, and that values are finite.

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


def smollm2(length: int, past: int) -> Feeds:
    cache = [f"past_key_values.{layer}.{part}" for layer in range(30) for part in ("key", "value")]
    rng = np.random.default_rng(0)
    return _text(1, length, past) | {
        n: rng.random((1, 3, past, 64), np.float32) - 0.5 for n in cache
    }


def _speech() -> Feeds:
    return {
        "input_ids": np.random.default_rng(0).integers(5, 150, (1, 24)),
        "style": np.zeros((1, 256), np.float32),
        "speed": np.ones(1, np.float32),
    }


def _uniform(*shape: int) -> Feeds:
    return {"x": np.random.default_rng(0).random(shape, np.float32) - 0.5}


def _page() -> Feeds:
    """Lines of dark strokes, so that a text detector has something to find."""
    image, rng = np.ones((1, 3, 480, 640), np.float32), np.random.default_rng(0)
    for top in range(40, 440, 50):
        strokes = np.sign(rng.random((4, 130)) - 0.4)
        image[..., top : top + 20, 60:580] = np.kron(strokes, np.ones((5, 4)))
    return {"x": image}


def _file_bytes() -> Feeds:
    return {"bytes": np.random.default_rng(0).integers(0, 256, (1, 2048), np.int32)}


def _causal_attention(length: int) -> tuple[onnx.ModelProto, Feeds]:
    heads = f"float[1,4,{length},64]"
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 23]>
        attention ({heads} q, {heads} k, {heads} v) => ({heads} y) {{ y = Attention<is_causal = 1>(q, k, v) }}""")
    return model, dict(zip("qkv", _normal(3, 1, 4, length, 64), strict=True))


def _model(
    name: str, file: str, feeds: Callable[[], Feeds], suite: str = "models", tolerance: float = 1e-4
) -> Case:
    return Case(name, suite, lambda: (fetch(file), feeds()), tolerance)


CASES = [
    *(
        Case(name, suite, functools.partial(workloads.build, text))
        for suite, suite_text in workloads.SUITES.items()
        for name, text in workloads.graphs(suite_text).items()
    ),
    Case("causal_attention_4096", "long", functools.partial(_causal_attention, 4096)),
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
    _model("minilm_1x512", "minilm", lambda: sentences(1, 512), "float"),
    _model("minilm_fused", "minilm-fused", lambda: sentences(1, 128), "float"),
    _model("ocr_detector", "ocr-detector", _page, "float", 1e-3),
    _model("ocr_recogniser", "ocr-recogniser", lambda: _uniform(2, 3, 48, 320), "float"),
    _model("ocr_classifier", "ocr-classifier", lambda: _uniform(6, 3, 48, 192), "float"),
    _model("magika", "magika", _file_bytes, "float"),
    # It takes the phase of nearly empty bins of an STFT, so any rounding changes its waveform.
    _model("kokoro", "kokoro", _speech, "float", math.inf),
    _model("lightgbm_row", "lightgbm", lambda: {"x": 3 * _normal(1, 40)}, "trees"),
    _model("lightgbm_batch", "lightgbm", lambda: {"x": 3 * _normal(2000, 40)}, "trees"),
    _model("xgboost_batch", "xgboost", lambda: {"x": 3 * _normal(2000, 40)}, "trees"),
    # A last-bit difference moves an activation to the next quantisation step, and that spreads.
    _model("resnet50_qdq", "resnet50-qdq", _image, "int8", 0.1),
    _model("resnet50_qdq_signed", "resnet50-qdq-signed", _image, "int8", 0.1),
    _model("resnet50_qoperator", "resnet50-qoperator", _image, "int8", 0.1),
    Case(
        "mobilenet_v2_qdq",
        "int8",
        lambda: (quantized.in_qdq_form(mobilenet.build(), _image()), _image()),
        0.1,
    ),
    _model("minilm_int8", "minilm-int8", lambda: sentences(1, 128), "int8", 0.1),
    _model("minilm_dynamic", "minilm-published-int8", lambda: sentences(1, 128), "int8", 0.3),
    _model("kokoro_dynamic", "kokoro-int8", _speech, "int8", math.inf),
    _model("minilm_q4", "minilm-4bit", lambda: sentences(1, 128), "4bit", 1e-3),
    _model("minilm_q4_level4", "minilm-4bit-level4", lambda: sentences(1, 128), "4bit", 0.1),
    _model("smol_int4_prompt", "smollm2-4bit", lambda: smollm2(128, 0), "4bit", 0.2),
    _model("smol_int4_step", "smollm2-4bit", lambda: smollm2(1, 128), "4bit", 0.2),
    *(
        Case(name, "blocks", functools.partial(quantized.block_product, *sizes), 0.03)
        for name, sizes in {
            "q4_128x576x1536": (128, 576, 1536),
            "q4_128x1536x576": (128, 1536, 576),
            "q4_1x4096x65536": (1, 4096, 65536),
        }.items()
    ),
]
MODEL_SUITES = ("models", "float", "trees", "int8", "4bit")
QUANTIZED_SUITES = ("int8", "4bit", "blocks")
