"""Times exported libraries: their runs beside the JIT's, and their start beside ONNX Runtime's.

./dev bench export [MODEL...] [--threads 1,2]

A run's ratio is the library's time over that of a warmed-up session, with code for the very shapes
and with code for any. The first result's is over ONNX Runtime's, from loading the library or opening
the session, in a new process with the files in memory. The best of the rounds counts.
"""

import concurrent.futures
import ctypes
import multiprocessing
import os
import pathlib
import tempfile
import time
from collections.abc import Callable

import numpy as np

import clusterjit
from benchmarks import arguments, cases, engines, report
from benchmarks.workloads import Feeds
from clusterjit._export import library
from clusterjit.cli import timing


def _speech() -> Feeds:
    sound = np.random.default_rng(0).random((1, 576), np.float32) - 0.5
    return {"input": sound, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}


def _pixels(name: str, height: int, width: int) -> Feeds:
    return {name: np.random.default_rng(0).random((1, 3, height, width), np.float32) - 0.5}


REQUESTS: dict[str, Callable[[], Feeds]] = {
    "minilm": lambda: cases.sentences(1, 32),
    "ocr-detector": lambda: _pixels("x", 480, 640),
    "resnet50-qdq": lambda: _pixels("pixel_values", 224, 224),
    "silero-vad": _speech,
    "smollm2-4bit": lambda: cases.smollm2(1, 128),
}


def _as_from_c(folder: str, feeds: Feeds, threads: int) -> Callable[..., object]:
    """A call on tensors that are described once, into buffers that are kept."""
    model = clusterjit.ExportedModel(folder, threads=threads)
    inputs = (library._Tensor * len(model.get_inputs()))()
    outputs = (library._Tensor * len(model.get_outputs()))()
    arrays = [model._read(i, feeds, tensor) for i, tensor in enumerate(inputs)]

    def call(*unused: object) -> None:
        error = library._Error()
        model._run(model._handle, inputs, len(arrays), outputs, len(outputs), ctypes.byref(error))
        error.raise_if_set()

    return call


def first_result(name: str, path: str, threads: int) -> float:
    """Of an export's folder, or of ONNX Runtime on a file."""
    feeds = REQUESTS[name]()
    engines.load("onnxruntime")
    start = time.perf_counter()
    if os.path.isdir(path):
        call = _as_from_c(path, feeds, threads)
    else:
        call = engines.prepare("onnxruntime", path, feeds, threads, "")
    call()
    return time.perf_counter() - start


def _export(path: str, feeds: Feeds, folder: str, is_named: bool) -> list[int]:
    """The sizes of the shared library and of the weights."""
    with clusterjit.InferenceSession(path) as session:
        axes = [(x.shape, feeds[x.name].shape) for x in session.get_inputs()]
    declared = (dim for shape, _ in axes for dim in shape)
    extents = (extent for _, shape in axes for extent in shape)
    open_dims = [
        pair for pair in zip(declared, extents, strict=True) if not isinstance(pair[0], int)
    ]
    unnamed = (f"?{number}" for number in range(len(open_dims)))
    dims = {str(dim or next(unnamed)): extent for dim, extent in open_dims}
    files = clusterjit.export(path, folder, inputs=feeds, dims=dims if is_named else ()).files
    return [files[0].stat().st_size, files[2].stat().st_size]


def row(name: str, threads: int, rounds: int, scratch: pathlib.Path) -> list[str]:
    path, feeds = str(cases.fetch(name)), REQUESTS[name]()
    named, any_shape = str(scratch / "named"), str(scratch / "any")
    _export(path, feeds, named, is_named=True)
    code, weights = _export(path, feeds, any_shape, is_named=False)
    with clusterjit.InferenceSession(path, threads=threads, cache_dir="") as session:
        session.warmup(feeds)
        calls = {folder: _as_from_c(folder, feeds, threads) for folder in (named, any_shape)}
        medians = timing.latencies(calls | {"jit": session.run}, feeds, seconds=rounds)
    jit, *ours = (medians[key]["median_seconds"] for key in ("jit", named, any_shape))
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        *firsts, peer = (
            min(pool.submit(first_result, name, source, threads).result() for _ in range(rounds))
            for source in (named, any_shape, path)
        )
    return [
        name,
        f"{code / 1e6:.2f} MB",
        f"{weights / 1e6:.1f} MB",
        f"{jit * 1e3:.3g} ms",
        *(f"{seconds / jit:.2f}×" for seconds in ours),
        f"{peer * 1e3:.0f} ms",
        *(f"{seconds / peer:.2f}×" for seconds in firsts),
    ]


def main() -> None:
    options = arguments.parse("export", __doc__, "model", REQUESTS)
    print(f"{report.describe_cpu()}.")
    headings = [
        "Library",
        "Weights",
        "JIT's run",
        "Named",
        "Any",
        "ONNX Runtime's first",
        "Named",
        "Any",
    ]
    for threads in map(int, options.threads.split(",")):
        lines = [[report.on_threads(threads), *headings]]
        for name in options.names:
            with tempfile.TemporaryDirectory() as scratch:
                lines.append(row(name, threads, options.rounds, pathlib.Path(scratch)))
        print("\n" + report.table(lines), flush=True)


if __name__ == "__main__":
    main()
