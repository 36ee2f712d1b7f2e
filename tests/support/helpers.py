"""Builds models from ONNX's text syntax, runs them and compares their results."""

import pathlib
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

import clusterjit

_CPU_FLAGS = set(pathlib.Path("/proc/cpuinfo").read_text().split())
# The values of the `cpu` option that this machine can run.
HOST_CPU_LEVELS = [
    level
    for level, flag in {"x86-64-v2": "sse4_2", "x86-64-v3": "avx2", "x86-64-v4": "avx512vl"}.items()
    if flag in _CPU_FLAGS
]
# The same, with the code for byte dot products both real, if the CPU has them, and emulated.
INTEGER_CPUS = [*HOST_CPU_LEVELS, "native", "emulated-vnni"]
HOST_HAS_VNNI = bool({"avx512_vnni", "avx_vnni"} & _CPU_FLAGS)


def parse(graph, opset=21, weights=None, domains=None):
    """A model from text such as "(float[N] x) => (float[N] y) { y = Neg(x) }".

    `weights` maps names to arrays that become initializers, and `domains` names to versions.
    """
    imports = ", ".join(f'"{name}" : {v}' for name, v in {"": opset, **(domains or {})}.items())
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {graph}")
    for name, value in (weights or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def random(*shape, dtype=np.float32, seed=0):
    """Standard normal values, which depend on the shape and the seed."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def onnxruntime_session(model):
    """Takes a ModelProto or a path."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def assert_close(got, want, tolerance=1e-4):
    """Types and shapes match, floats to `tolerance` of the largest value, and the rest exactly."""
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for got_element, want_element in zip(got, want, strict=True):
            assert_close(got_element, want_element, tolerance)
    elif isinstance(want, dict):
        assert sorted(got) == sorted(want)
        assert_close(np.array([got[k] for k in want]), np.array(list(want.values())), tolerance)
    elif want is None:
        assert got is None
    elif "float" in want.dtype.name:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        got, want = got.astype(np.float64), want.astype(np.float64)
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def assert_matches_onnxruntime(model, feeds, tolerance=1e-4, **options):
    """Returns clusterjit's session, for further checks."""
    session = clusterjit.InferenceSession(model, **options)
    assert_close(session.run(None, feeds), onnxruntime_session(model).run(None, feeds), tolerance)
    return session


def assert_ran_compiled(session):
    """Every node is in a cluster, and every cluster has run, as machine code only."""
    assert not session.clustering().unclustered
    for cluster in session.stats().clusters:
        assert cluster.runs > 0 and cluster.evaluator_runs == 0, cluster


class Events(list):
    """A listener that keeps what it hears."""

    def __call__(self, event):
        self.append(event)

    def _of(self, message):
        return [event for event in self if isinstance(event, message)]

    @property
    def clusterings(self):
        return self._of(clusterjit.XlaAutoClusteringActivity)

    @property
    def compilations(self):
        return self._of(clusterjit.XlaJitCompilationActivity)

    @property
    def remarks(self):
        return self._of(clusterjit.XlaOptimizationRemark)


def run_command(*command, status=0, **kwargs):
    """Runs a program, checks its exit status and returns the finished process."""
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=300, check=False, **kwargs
    )
    assert process.returncode == status, process.stdout + process.stderr
    return process


def run_python(source, *arguments, **kwargs):
    return run_command(sys.executable, "-c", source, *arguments, **kwargs)
