"""Compares compiled results with a reference, and finds the first node that differs."""

import bisect
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from clusterjit import _native
from clusterjit.errors import OptionError, RunError
from clusterjit.metadata import describe_value
from clusterjit.session import InferenceSession

Values = dict[str, Any]

TOLERANCE = 1e-4
HALF_TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2}


@dataclasses.dataclass
class Comparison:
    name: str
    error: float  # The largest finite difference, over the reference's largest finite value.
    mismatch: str | None  # None if the values agree.


@dataclasses.dataclass
class Difference:
    node: str
    op: str
    detail: str


@dataclasses.dataclass
class CheckResult:
    outputs: list[Comparison]
    compiled_clusters: int
    first_difference: Difference | None = None

    @property
    def passed(self) -> bool:
        return not any(output.mismatch for output in self.outputs)


def compare(name: str, got: Any, want: Any, tolerance: float | None = None) -> Comparison:
    """Floats agree to `tolerance` of the largest value, with the same NaNs and infinities."""
    if describe_value(got) != describe_value(want):
        return Comparison(name, 0, f"is {describe_value(got)}, not {describe_value(want)}")
    if want is None:
        return Comparison(name, 0, None)
    if isinstance(want, dict):
        if got.keys() != want.keys():
            return Comparison(name, 0, "has other keys")
        got, want = np.array([got[key] for key in want]), np.array(list(want.values()))
    if isinstance(want, list):
        parts = [compare(name, *pair, tolerance) for pair in zip(got, want, strict=True)]
        mismatches = (f"element {i}: {p.mismatch}" for i, p in enumerate(parts) if p.mismatch)
        return Comparison(name, max((p.error for p in parts), default=0), next(mismatches, None))

    error, wrong = 0.0, got != want
    if "float" in want.dtype.name:
        if tolerance is None:
            tolerance = HALF_TOLERANCES.get(want.dtype.name, TOLERANCE)
        ours, theirs = got.astype(np.float64), want.astype(np.float64)
        finite = np.isfinite(ours) & np.isfinite(theirs)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) or 1
        errors = np.abs(np.where(finite, ours, 0) / scale - np.where(finite, theirs, 0) / scale)
        error = float(errors.max(initial=0))
        wrong = np.where(finite, errors > tolerance, wrong & ~(np.isnan(ours) & np.isnan(theirs)))
    if not np.any(wrong):
        return Comparison(name, error, None)
    first = np.unravel_index(np.argmax(wrong), want.shape)
    return Comparison(
        name,
        error,
        f"{np.count_nonzero(wrong)} of {want.size} values differ; "
        f"at {[int(i) for i in first]} it is {got[first]!s}, not {want[first]!s}",
    )


def _run(session: InferenceSession, feeds: Mapping[str, Any]) -> Values:
    if session.options()["compile_mode"] == "async":
        session.warmup(feeds)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def _run_onnxruntime(path: str, feeds: Mapping[str, Any], extra_outputs: Iterable[str]) -> Values:
    import onnx

    try:
        import onnxruntime
    except ImportError:
        raise RunError("ONNX Runtime is not installed: pip install onnxruntime") from None

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        source: str | bytes = path
        with open(path, "rb") as file:
            is_binary = file.read(1) == b"\x08"  # The tag of ir_version.
        if (extra := set(extra_outputs)) or not is_binary:
            model = (
                onnx.load(path, "protobuf", load_external_data=False)
                if is_binary
                else onnx.ModelProto.FromString(_native.read_source(path)[0])
            )
            # Values inside functions have names only here.
            extra &= {name for node in model.graph.node for name in node.output}
            for name in sorted(extra - {output.name for output in model.graph.output}):
                model.graph.output.add(name=name)
            source = model.SerializeToString()
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path",
                os.path.dirname(os.path.abspath(path)),
            )
        session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, dict(feeds)), strict=True))
    except Exception as error:  # Its exceptions have no common base.
        raise RunError(f"ONNX Runtime cannot run {path}: {error}") from None


class _Checker:
    def __init__(
        self,
        open_session: Callable[..., InferenceSession],
        run_reference: Callable[[list[str]], Values],
        feeds: Mapping[str, Any],
        tolerance: float | None,
    ) -> None:
        self._open = open_session
        self._run_reference = run_reference
        self._feeds = feeds
        self._tolerance = tolerance

    def check(self) -> CheckResult:
        session = self._open()
        got = _run(session, self._feeds)
        want = self._run_reference([])
        compiled = sum(c.runs > c.evaluator_runs for c in session.stats().clusters)
        result = CheckResult(list(self._compare(got, want).values()), compiled)
        if not result.passed:
            result.first_difference = self._inspect_values(session) or self._bisect(session, want)
        return result

    def _compare(self, got: Values, want: Values) -> dict[str, Comparison]:
        return {name: compare(name, got[name], want[name], self._tolerance) for name in want}

    def _inspect_values(self, session: InferenceSession) -> Difference | None:
        """Makes every node's results outputs, on both sides."""
        names = [name for node in session.nodes() for name in node.outputs if name]
        got = _run(self._open(extra_outputs=names), self._feeds)
        comparisons = self._compare(got, self._run_reference(names))
        if not any(comparisons[output.name].mismatch for output in session.get_outputs()):
            return None
        for node in session.nodes():
            for name in node.outputs:
                if name in comparisons and (mismatch := comparisons[name].mismatch):
                    return Difference(node.name, node.op, f"its output '{name}': {mismatch}")
        return None

    def _bisect(self, session: InferenceSession, want: Values) -> Difference | None:
        """For a fault that needs nodes to be fused: finds the one whose clustering brings it."""

        def differs(fuel: int) -> bool:
            got = _run(self._open(clustering_fuel=fuel), self._feeds)
            return any(c.mismatch for c in self._compare(got, want).values())

        def clustered(fuel: int) -> dict[str, str]:
            clusters = self._open(clustering_fuel=fuel).clustering().clusters
            return {node.name: node.op for cluster in clusters for node in cluster.nodes}

        report = session.clustering()
        nodes = len(report.unclustered) + sum(len(cluster.nodes) for cluster in report.clusters)
        fuel = bisect.bisect_left(range(nodes), True, key=differs)
        before = clustered(fuel - 1) if fuel else {}
        for name, op in clustered(fuel).items():
            if name not in before:
                detail = f"the outputs differ once it is clustered, from clustering_fuel={fuel}"
                return Difference(name, op, detail)
        return None


def check_model(
    path: str | os.PathLike[str],
    feeds: Mapping[str, Any],
    reference: str = "evaluator",
    tolerance: float | None = None,
    **options: Any,
) -> CheckResult:
    """Runs a model with `options`, and on `reference`: "evaluator" or "onnxruntime"."""
    if reference not in ("evaluator", "onnxruntime"):
        raise OptionError(f"the reference must be evaluator or onnxruntime, not '{reference}'")

    def open_session(**changes: Any) -> InferenceSession:
        return InferenceSession(path, **options | changes)

    def run_reference(extra_outputs: list[str]) -> Values:
        if reference == "onnxruntime":
            return _run_onnxruntime(os.fspath(path), feeds, extra_outputs)
        return _run(InferenceSession(path, auto_jit="off", extra_outputs=extra_outputs), feeds)

    return _Checker(open_session, run_reference, feeds, tolerance).check()
