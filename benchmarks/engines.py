"""Each engine turns a model file and its inputs into a call that returns the outputs."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]
Feeds = dict[str, Any]


def _clusterjit(path: str, feeds: Feeds, threads: int, cache: str) -> Call:
    import clusterjit

    session = clusterjit.InferenceSession(path, threads=threads, cache_dir=cache)
    return lambda: session.run(None, feeds)


def _session_options(threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return options


def _onnxruntime(path: str, feeds: Feeds, threads: int, cache: str) -> Call:
    import onnxruntime

    session = onnxruntime.InferenceSession(
        path, _session_options(threads), ["CPUExecutionProvider"]
    )
    return lambda: session.run(None, feeds)


def _provider(path: str, feeds: Feeds, threads: int, cache: str) -> Call:
    import clusterjit.ort

    session = clusterjit.ort.InferenceSession(path, _session_options(threads), cache_dir=cache)
    return lambda: session.run(None, feeds)


def _xla(path: str, feeds: Feeds, threads: int, cache: str) -> Call:
    """XLA takes its thread count from the process's affinity."""
    import onnx

    from benchmarks import xla_peer

    return xla_peer.prepare(onnx.load(path), feeds)


def _openvino(path: str, feeds: Feeds, threads: int, cache: str) -> Call:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(value.shape) for name, value in feeds.items()})
    config = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "CACHE_DIR": cache,
    }
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


# The module and the function of each. An empty `cache` turns its persistent cache off.
ENGINES: dict[str, tuple[str, Callable[[str, Feeds, int, str], Call]]] = {
    "clusterjit": ("clusterjit", _clusterjit),
    "onnxruntime": ("onnxruntime", _onnxruntime),
    "xla": ("jax", _xla),
    "openvino": ("openvino", _openvino),
}
# With ONNX Runtime and our provider, which has a command of its own.
_ALL = ENGINES | {"provider": ("onnxruntime", _provider)}


def load(engine: str) -> str:
    """Imports an engine and returns its version."""
    # Without this package, importing OpenVINO sends no usage report.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return str(importlib.import_module(_ALL[engine][0]).__version__)


def prepare(engine: str, path: str, feeds: Feeds, threads: int, cache: str = "") -> Call:
    return _ALL[engine][1](path, feeds, threads, cache)
