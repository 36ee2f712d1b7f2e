"""Runs a small transformer in two processes: the first compiles it, the second finds it cached."""

import pathlib
import shlex
import subprocess
import sys
import tempfile

import numpy as np
import onnx

import transformer

SHARED = ["transformer.onnx", "--input", "tokens=tokens.npy", "--cache-dir", "cache"]
STEPS = [
    ("The first process clusters the graph and compiles it.", ["run", *SHARED]),
    ("A second process loads the machine code from the cache.", ["run", *SHARED, "--brief"]),
    ("The result is ONNX Runtime's.", ["check", *SHARED, "--reference", "onnxruntime"]),
]


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        onnx.save(transformer.build(), folder / "transformer.onnx")
        tokens = np.random.default_rng(0).integers(transformer.VOCABULARY, size=(2, 48))
        np.save(folder / "tokens.npy", tokens)
        for number, (title, arguments) in enumerate(STEPS, 1):
            command = ["clusterjit", *arguments]
            print(f"\n{number}. {title}\n\n$ {shlex.join(command)}", flush=True)
            if status := subprocess.call(command, cwd=folder):
                return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
