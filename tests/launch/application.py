"""Stands for an application whose library uses ONNX Runtime, and has never heard of clusterjit.

It runs `encoder.onnx` from its file and `head.onnx` from bytes, and prints JSON.
"""

import importlib.metadata
import json
import multiprocessing
import pathlib
import subprocess
import sys

import numpy as np
import onnxruntime as ort
from onnxruntime import GraphOptimizationLevel, InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument


class Head(InferenceSession):
    def __init__(self):
        super().__init__(pathlib.Path("head.onnx").read_bytes(), unknown_keyword=1)


def open_encoder():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    return InferenceSession("encoder.onnx", options, providers=ort.get_available_providers())


def encode(rows, encoder=None):
    x = np.linspace(-1, 1, rows * 8, dtype=np.float32).reshape(rows, 8)
    encoder = encoder or open_encoder()
    return encoder.run(None, {encoder.get_inputs()[0].name: x})[0]


def main():
    assert importlib.metadata.version("onnxruntime") == ort.__version__
    assert tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 23)
    encoder, head = open_encoder(), Head()
    assert isinstance(head, ort.InferenceSession)
    scores = [head.run(["y"], {"x": encode(rows, encoder)})[0] for rows in (1, 3, 3, 5)]
    try:
        encoder.run(None, {"x": np.zeros((1, 7), np.float32)})
    except InvalidArgument:
        pass
    else:
        sys.exit("a bad input was taken")
    if "--workers" in sys.argv:
        for method in ("fork", "spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:  # It kills its workers.
                scores += pool.map(encode, [2])
        subprocess.run([sys.executable, "-c", "import application as a; a.encode(2)"], check=True)
    print(json.dumps([score.tolist() for score in scores]))


if __name__ == "__main__":
    main()
