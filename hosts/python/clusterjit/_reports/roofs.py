"""Measures the roofs of a roofline plot, by timing kernels that do nothing else."""

import numpy as np

from clusterjit import _native
from clusterjit._reports import profile as _profile
from clusterjit.session import InferenceSession

_MATRIX_ROWS = 768
_ROW = 1024  # Floats.
_CACHED_ROWS_PER_THREAD = 96
_UNCACHED_ROWS = 32768
_SECONDS = 0.1


def _field(number: int, content: bytes | str | int) -> bytes:
    """In protobuf's wire format, for values and lengths below 128."""
    if isinstance(content, int):
        return bytes([number << 3, content])
    data = content.encode() if isinstance(content, str) else content
    return bytes([number << 3 | 2, len(data)]) + data


def _one_node_model(op: str, inputs: str) -> bytes:
    """On float32 tensors, each named by a letter. Spelled out, since `onnx` is optional."""

    def value(name: str) -> bytes:
        return _field(1, name) + _field(2, _field(1, _field(1, 1)))

    node = b"".join(_field(1, name) for name in inputs) + _field(2, "y") + _field(4, op)
    graph = _field(1, node) + b"".join(_field(11, value(name)) for name in inputs)
    return _field(1, 8) + _field(7, graph + _field(12, value("y"))) + _field(8, _field(2, 17))


def _best_seconds(op: str, inputs: str, shape: tuple[int, ...], threads: int, cpu: str) -> float:
    feeds = dict.fromkeys(inputs, np.ones(shape, np.float32))
    quiet = dict.fromkeys(["cache_dir", "activity_log", "dump_dir", "disable", "exclude_ops"], "")
    with InferenceSession(
        _one_node_model(op, inputs),
        **quiet,  # type: ignore[arg-type]
        threads=threads,
        cpu=cpu,
        auto_jit="on",
        min_cluster_size=1,
        compile_mode="strict",
        profile=True,
    ) as session:
        calls = _profile.record(session, feeds, _SECONDS)
    runs = {call.run for call in calls}
    return min(sum(c.duration_ns for c in calls if c.run == run) for run in runs) / 1e9


def measure(threads: int, cpu: str) -> dict[str, float]:
    """The rates of a float32 matrix product, and of reading from the cache and from memory."""

    def read_rate(rows: int) -> float:
        seconds = _best_seconds("GlobalAveragePool", "x", (1, rows, _ROW), threads, cpu)
        return rows * _ROW * 4 / seconds / 1e9

    product = _best_seconds("MatMul", "ab", (_MATRIX_ROWS,) * 2, threads, cpu)
    cores = threads or _native.default_threads()
    return {
        "roof_gflops_per_second": 2 * _MATRIX_ROWS**3 / product / 1e9,
        "roof_cache_gb_per_second": read_rate(_CACHED_ROWS_PER_THREAD * cores),
        "roof_memory_gb_per_second": read_rate(_UNCACHED_ROWS),
    }
