"""Compares compiled results with a reference, and finds the first node that differs."""

import bisect
import copy
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import onnx

from clusterjit._compat.settings import DATA_FOLDER_ENTRY, SessionOptions
from clusterjit._export.library import ExportedModel
from clusterjit._variants.fixed_draws import with_fixed_draws
from clusterjit._variants.float64 import in_float64
from clusterjit._variants.graphs import read_model
from clusterjit.errors import Error, OptionError, RunError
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
    # Each side's error against a float64 run, if there was one and this output has floats.
    float64_error: float | None = None
    reference_float64_error: float | None = None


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
    random_nodes: list[str] = dataclasses.field(default_factory=list)  # Their draws were fixed.
    nearer_float64: str | None = None  # "compiled", "reference" or "neither".
    no_float64_run: str | None = None  # Why one that was tried failed.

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


class _Model:
    """A model's file, or a changed copy that shares its external data."""

    def __init__(self, path: str, changed: onnx.ModelProto | None = None) -> None:
        self.path = path
        self.changed = changed
        self.folder = os.path.dirname(os.path.abspath(path))

    def copy(self) -> onnx.ModelProto:
        return copy.deepcopy(self.changed) if self.changed else read_model(self.path)

    def open(self, **options: Any) -> InferenceSession:
        if self.changed is None:
            return InferenceSession(self.path, **options)
        settings = SessionOptions()
        settings.add_session_config_entry(DATA_FOLDER_ENTRY, self.folder)
        return InferenceSession(self.changed, settings, **options)


def _run_onnxruntime(
    model: _Model, feeds: Mapping[str, Any], extra_outputs: Iterable[str]
) -> Values:
    try:
        import onnxruntime
    except ImportError:
        raise RunError("ONNX Runtime is not installed: pip install onnxruntime") from None

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        proto = model.copy()
        # Values inside functions have names only here.
        extra = set(extra_outputs) & {name for node in proto.graph.node for name in node.output}
        for name in sorted(extra - {output.name for output in proto.graph.output}):
            proto.graph.output.add(name=name)
        source = proto.SerializeToString()
        options.add_session_config_entry(DATA_FOLDER_ENTRY, model.folder)
        session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, dict(feeds)), strict=True))
    except Exception as error:  # Its exceptions have no common base.
        raise RunError(f"ONNX Runtime cannot run {model.path}: {error}") from None


def _error_from_exact(value: Any, exact: Any) -> float | None:
    """As `Comparison.error`, but a NaN or an infinity that only one has is a whole error of 1."""
    if isinstance(value, list) and isinstance(exact, list) and len(value) == len(exact):
        errors = map(_error_from_exact, value, exact)
        return max((error for error in errors if error is not None), default=None)
    if not isinstance(value, np.ndarray) or "float" not in value.dtype.name:
        return None
    if value.shape != np.shape(exact):
        return 1
    found = compare("", value.astype(np.float64), exact.astype(np.float64), tolerance=np.inf)
    return max(found.error, 1) if found.mismatch else found.error


def _judge(result: CheckResult, got: Values, want: Values, exact: Values) -> None:
    """By the worst of the outputs that differ, or if none does, of all."""
    for output in result.outputs:
        output.float64_error = _error_from_exact(got[output.name], exact[output.name])
        output.reference_float64_error = _error_from_exact(want[output.name], exact[output.name])
    floats = [output for output in result.outputs if output.float64_error is not None]
    if judged := [output for output in floats if output.mismatch or result.passed]:
        ours = max(output.float64_error or 0 for output in judged)
        theirs = max(output.reference_float64_error or 0 for output in judged)
        result.nearer_float64 = (
            "neither" if ours == theirs else "compiled" if ours < theirs else "reference"
        )


def _judge_if_wanted(
    result: CheckResult,
    got: Values,
    want: Values,
    run_exactly: Callable[[], Values],
    float64: bool | None,
) -> None:
    if not result.passed if float64 is None else float64:
        try:
            _judge(result, got, want, run_exactly())
        except Error as error:
            result.no_float64_run = str(error)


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

    def check(self, run_exactly: Callable[[], Values], float64: bool | None) -> CheckResult:
        session = self._open()
        got = _run(session, self._feeds)
        want = self._run_reference([])
        compiled = sum(c.runs > c.evaluator_runs for c in session.stats().clusters)
        result = CheckResult(list(self._compare(got, want).values()), compiled)
        if not result.passed:
            result.first_difference = self._inspect_values(session) or self._bisect(session, want)
        _judge_if_wanted(result, got, want, run_exactly, float64)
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


def _check_export(
    folder: str | os.PathLike[str],
    feeds: Mapping[str, Any],
    want: Values,
    tolerance: float | None,
    threads: int,
) -> tuple[CheckResult, Values]:
    with ExportedModel(folder, threads=threads) as library:
        got = dict(zip(want, library.run(list(want), feeds), strict=True))
    return CheckResult([compare(name, got[name], want[name], tolerance) for name in want], 0), got


def check_model(
    path: str | os.PathLike[str],
    feeds: Mapping[str, Any],
    reference: str = "evaluator",
    tolerance: float | None = None,
    *,
    float64: bool | None = None,
    seed: int = 0,
    exported: str | os.PathLike[str] | None = None,
    **options: Any,
) -> CheckResult:
    """Runs a model with `options`, and on `reference`: "evaluator" or "onnxruntime".

    Args:
        float64: whether to measure both sides against a float64 run. By default, if they differ.
        seed: of the draws that stand in for the model's random ops, on both sides.
        exported: an export of the model, which then runs in place of a session.
    """
    if reference not in ("evaluator", "onnxruntime"):
        raise OptionError(f"the reference must be evaluator or onnxruntime, not '{reference}'")
    model = _Model(os.fspath(path))
    # A bad file gets a session's own error.
    model.open(**options | {"auto_jit": "off", "activity_log": "", "listeners": ()}).close()
    fixed, random_nodes = with_fixed_draws(model.copy(), seed)
    if random_nodes:
        model = _Model(model.path, fixed)
        options.setdefault("model_name", os.path.basename(model.path))

    def open_session(**changes: Any) -> InferenceSession:
        return model.open(**options | changes)

    def run_reference(extra_outputs: list[str]) -> Values:
        if reference == "onnxruntime":
            return _run_onnxruntime(model, feeds, extra_outputs)
        return _run(model.open(auto_jit="off", extra_outputs=extra_outputs), feeds)

    def run_exactly() -> Values:
        wide, wide_feeds = in_float64(fixed, feeds)
        return _run(_Model(model.path, wide).open(auto_jit="off", activity_log=""), wide_feeds)

    if exported is not None:
        want = run_reference([])
        result, got = _check_export(
            exported, feeds, want, tolerance, int(options.get("threads", 0))
        )
        _judge_if_wanted(result, got, want, run_exactly, float64)
        return result
    result = _Checker(open_session, run_reference, feeds, tolerance).check(run_exactly, float64)
    result.random_nodes = random_nodes
    return result
