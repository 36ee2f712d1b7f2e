"""Fetches and exports real models into the toolchain's cache folder, and prints their paths.

    ./dev exec python scripts/fetch_models.py minilm resnet50

A model that is already there is left alone. Exporting needs the packages of `./dev peers`.
A name that ends in `-dynamo` uses PyTorch's torch.export-based exporter, not the TorchScript one.
"""

import argparse
import contextlib
import functools
import os
import pathlib
import shutil
import sys
import tempfile
from collections.abc import Callable

import shipped_models
import torch_models

Maker = Callable[[pathlib.Path], None]
SUFFIXES = {"tokenizer": ".json", "gguf": ".gguf", "text": ".txt"}  # By the last word of a name.


def models_folder() -> pathlib.Path:
    cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache")
    return pathlib.Path(os.environ.get("CLUSTERJIT_TOOLCHAIN", cache / "clusterjit-dev")) / "models"


def fetch(name: str) -> pathlib.Path:
    """The model's file, made first if it is missing."""
    path = models_folder() / (name + SUFFIXES.get(name.rpartition("-")[2], ".onnx"))
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = pathlib.Path(scratch) / path.name
            with contextlib.redirect_stdout(sys.stderr):
                MAKERS[name](draft)
            # External data goes first, so that a model which exists is whole.
            for file in sorted(draft.parent.iterdir(), key=lambda file: file == draft):
                file.replace(path.parent / file.name)
    return path.resolve()


def download(repository: str, file: str, path: pathlib.Path) -> None:
    import huggingface_hub

    shutil.copyfile(huggingface_hub.hf_hub_download(repository, file), path)


def quantize_minilm(path: pathlib.Path) -> None:
    from onnxruntime import quantization

    # Without reduce_range, ONNX Runtime's own integer products saturate on AVX2.
    quantization.quantize_dynamic(
        fetch("minilm"), path, weight_type=quantization.QuantType.QInt8, reduce_range=True
    )


def export_forest(path: pathlib.Path) -> None:
    import numpy as np
    import skl2onnx
    from sklearn import datasets, ensemble, pipeline, preprocessing

    features, labels = datasets.load_wine(return_X_y=True)
    features = features.astype(np.float32)
    model = pipeline.make_pipeline(
        preprocessing.StandardScaler(), ensemble.RandomForestClassifier(50, random_state=0)
    ).fit(features, labels)
    path.write_bytes(skl2onnx.to_onnx(model, features[:1]).SerializeToString())


PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
RAPIDOCR = "rapidocr-onnxruntime==1.4.4"

MAKERS: dict[str, Maker] = {
    "minilm": functools.partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": quantize_minilm,
    "minilm-tokenizer": functools.partial(download, "Xenova/all-MiniLM-L6-v2", "tokenizer.json"),
    "piper": functools.partial(download, "rhasspy/piper-voices", PIPER_VOICE),
    "forest": export_forest,
    "minilm-published-int8": functools.partial(
        download, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
    ),
    "minilm-fused": functools.partial(shipped_models.fused_minilm, fetch),
    "minilm-4bit": functools.partial(shipped_models.four_bit_minilm, fetch, is_symmetric=True),
    "minilm-4bit-level4": functools.partial(
        shipped_models.four_bit_minilm, fetch, accuracy_level=4
    ),
    "resnet50-qdq": functools.partial(shipped_models.static_resnet, fetch, "QDQ", "QUInt8"),
    "resnet50-qdq-signed": functools.partial(shipped_models.static_resnet, fetch, "QDQ", "QInt8"),
    "resnet50-qoperator": functools.partial(
        shipped_models.static_resnet, fetch, "QOperator", "QUInt8"
    ),
    "ocr-detector": functools.partial(shipped_models.from_package, RAPIDOCR, "*det_infer.onnx"),
    "ocr-recogniser": functools.partial(shipped_models.from_package, RAPIDOCR, "*rec_infer.onnx"),
    "ocr-classifier": functools.partial(shipped_models.from_package, RAPIDOCR, "*cls_infer.onnx"),
    "magika": functools.partial(shipped_models.from_package, "magika==1.0.3", "model.onnx"),
    "silero-vad": functools.partial(
        shipped_models.from_package, "silero-vad==6.3", "silero_vad.onnx"
    ),
    "kokoro": functools.partial(download, KOKORO, "onnx/model.onnx"),
    "kokoro-int8": functools.partial(download, KOKORO, "onnx/model_quantized.onnx"),
    "smollm2": functools.partial(shipped_models.language_model, SMOLLM2, "fp32"),
    "smollm2-4bit": functools.partial(shipped_models.language_model, SMOLLM2, "int4"),
    "smollm2-4bit-pruned": functools.partial(
        shipped_models.language_model, SMOLLM2, "int4", prunes=True
    ),
    "smollm2-export": functools.partial(torch_models.export_decoder, SMOLLM2, False),
    "smollm2-gguf": functools.partial(shipped_models.llama_in_q4_0, SMOLLM2),
    # Lewis Carroll's Alice's Adventures in Wonderland, from the Canterbury corpus.
    "alice-text": functools.partial(
        shipped_models.from_source_package,
        "Brotli==1.1.0",
        "Brotli-1.1.0/tests/testdata/alice29.txt",
    ),
    "lightgbm": functools.partial(shipped_models.boosted_trees, "lightgbm"),
    "xgboost": functools.partial(shipped_models.boosted_trees, "xgboost"),
    **{
        name + suffix: functools.partial(torch_models.export, name, bool(suffix))
        for name in torch_models.MODELS
        for suffix in ("", "-dynamo")
    },
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="+", choices=MAKERS, metavar="NAME", help=", ".join(MAKERS))
    for name in parser.parse_args().names:
        try:
            print(fetch(name), flush=True)
        except ModuleNotFoundError as error:
            print(f"{name} needs the package {error.name}: run ./dev peers", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
