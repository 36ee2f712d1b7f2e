"""Fills, checks and tidies the persistent cache.

Each function takes the cache's options as keywords, such as `cache_dir`, as a session does. Those
that delete touch only clusterjit's own files, and none of them runs an entry but `verify_model`
and `precompile`, which run a model.
"""

from __future__ import annotations

import dataclasses
import datetime
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from clusterjit import _native
from clusterjit._base.arguments import (
    Dims,
    ModelSource,
    model_content,
    named_shapes,
    resolve_options,
)
from clusterjit.errors import OptionError
from clusterjit.ops import Op, describe_ops
from clusterjit.session import CompileProgress, InferenceSession

if TYPE_CHECKING:
    from clusterjit._logs.reader import LogFiles

__all__ = [
    "CacheFile",
    "DeployCheck",
    "Listing",
    "Precompiled",
    "PrecompiledEntry",
    "Problem",
    "clear",
    "list_files",
    "precompile",
    "prune",
    "verify",
    "verify_model",
]

_OnCompile: TypeAlias = Callable[[CompileProgress], object]
# The arguments that the library's `precompile` and `check_deployment` share.
_Deployment: TypeAlias = tuple[
    str | bytes,
    _native.Options,
    dict[str, Any],
    list[dict[str, int]],
    list[Any],
    Callable[[str, int, int], None],
    list[bytes] | None,
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CacheFile:
    """One of the cache's files. What only a sound entry has is otherwise empty."""

    name: str
    kind: str  # entry, plan, lock or temporary.
    state: str  # docs/cache.md lists them.
    detail: str  # Why it is not usable.
    bytes: int
    last_used: datetime.datetime
    summary: str
    format_version: int
    prefix: str
    compiler: str
    target: str
    options: str
    signature: str

    @property
    def is_faulty(self) -> bool:
        return self.state in ("damaged", "untrusted", "unreadable")


@dataclasses.dataclass(frozen=True)
class Listing:
    folder: pathlib.Path
    files: list[CacheFile]


class Problem(NamedTuple):
    cluster: str
    signature: str  # Empty if it concerns the whole cluster.
    reason: str


class PrecompiledEntry(NamedTuple):
    cluster: str
    cpu: str
    signature: str
    path: str
    symbolic: bool
    compiled: bool  # Otherwise the cache had it already.


@dataclasses.dataclass(frozen=True)
class Precompiled:
    entries: list[PrecompiledEntry]
    gaps: list[Problem]  # What may still need the compiler.


@dataclasses.dataclass(frozen=True)
class DeployCheck:
    """It is true if nothing would be compiled."""

    hits: int
    misses: list[Problem]
    unchecked: list[Problem]  # Clusters that no run reached.

    def __bool__(self) -> bool:
        return not self.misses


def list_files(**options: object) -> Listing:
    """Every file of the cache, checked, the least recently used first."""
    return _listing(*_native.list_cache(resolve_options(options)))


def verify(**options: object) -> list[CacheFile]:
    """The files that are damaged, untrusted or unreadable."""
    return [file for file in list_files(**options).files if file.is_faulty]


def prune(
    *,
    unused_for: datetime.timedelta | None = None,
    keep_other_builds: bool = False,
    dry_run: bool = False,
    **options: object,
) -> Listing:
    """Deletes what is damaged, abandoned, another build's, long unused or past `cache_max_bytes`.

    Returns the files that it deleted, or with `dry_run` would have.
    """
    if unused_for is not None and unused_for < datetime.timedelta():
        raise OptionError("unused_for cannot be negative")
    seconds = None if unused_for is None else unused_for.total_seconds()
    resolved = resolve_options(options)
    return _listing(*_native.prune_cache(resolved, bool(keep_other_builds), seconds, bool(dry_run)))


def clear(*, dry_run: bool = False, **options: object) -> Listing:
    """Deletes every entry and plan, and returns them."""
    return _listing(*_native.clear_cache(resolve_options(options), bool(dry_run)))


def precompile(
    model: ModelSource,
    *,
    dims: Dims | Iterable[Dims] = (),
    inputs: Mapping[str, Any] | None = None,
    from_log: LogFiles | None = None,
    cpu: str | Iterable[str] | None = None,
    ops: Iterable[Op] = (),
    on_compile: _OnCompile | None = None,
    **options: object,
) -> Precompiled:
    """Stores a model's symbolic executables, and specialised ones for `dims`, for all users.

    Args:
        dims: named shapes, such as `{"batch": [1, 8], "sequence": 128}`, or a list of such.
        inputs: values for the inputs that cannot be drawn at random.
        from_log: one or more activity logs. It then stores what their runs of this model needed,
            under their sessions' options for clustering, `precision` and `disable`.
        cpu: values of the `cpu` option, which this machine need not be able to run.
        ops, on_compile: as for a session.
    """
    checked = resolve_options(options)
    cpus = cpu.split(",") if isinstance(cpu, str) else list(cpu or [checked.get("cpu")])
    for name in cpus:
        checked.set("cpu", name)  # Refuses a name that it does not know.
    entries: dict[str, PrecompiledEntry] = {}
    gaps: list[Problem] = []
    for arguments, unlogged in _deployments(
        model, dims, inputs, from_log, ops, on_compile, options
    ):
        stored, problems = _native.precompile(*arguments, cpus)
        for entry in map(PrecompiledEntry._make, stored):
            entries.setdefault(entry.path, entry)
        gaps += _problems(problems) + unlogged
    return Precompiled(list(entries.values()), list(dict.fromkeys(gaps)))


def verify_model(
    model: ModelSource,
    *,
    dims: Dims | Iterable[Dims] = (),
    inputs: Mapping[str, Any] | None = None,
    from_log: LogFiles | None = None,
    ops: Iterable[Op] = (),
    on_compile: _OnCompile | None = None,
    **options: object,
) -> DeployCheck:
    """Whether this machine would compile anything for the shapes that `precompile` covers, and why."""
    total = DeployCheck(0, [], [])
    for arguments, unlogged in _deployments(
        model, dims, inputs, from_log, ops, on_compile, options
    ):
        hits, misses, unchecked = _native.check_deployment(*arguments)
        total = DeployCheck(
            total.hits + hits,
            total.misses + _problems(misses),
            total.unchecked + _problems(unchecked) + unlogged,
        )
    return total


def _deployments(
    model: ModelSource,
    dims: Dims | Iterable[Dims],
    inputs: Mapping[str, Any] | None,
    from_log: LogFiles | None,
    ops: Iterable[Op],
    on_compile: _OnCompile | None,
    options: Mapping[str, object],
) -> Iterator[tuple[_Deployment, list[Problem]]]:
    """One for each set of options that the logs have, with the clusters that they fall short on."""
    content, own_ops = model_content(model), tuple(ops)
    common = (
        dict(inputs or {}),
        named_shapes(dims),
        describe_ops(own_ops),
        relay_progress(on_compile),
    )
    if from_log is None:
        yield (content, resolve_options(options), *common, None), []
        return
    from clusterjit._logs.traffic import read_traffic

    with InferenceSession(content, ops=own_ops, auto_jit="off", activity_log="") as session:
        fingerprint = session._fingerprint()
    for traffic in read_traffic(from_log, fingerprint):
        resolved = resolve_options({"activity_log": "", **traffic.options, **options})
        unlogged = [
            Problem(cluster, "", f"the log may lack some of its runs: {remark}")
            for cluster, remark in traffic.unlogged.items()
        ]
        yield (content, resolved, *common, list(traffic.events)), unlogged


def relay_progress(on_compile: _OnCompile | None) -> Callable[[str, int, int], None]:
    def report(cluster: str, nodes: int, finished: int) -> None:
        if on_compile:
            on_compile(CompileProgress(cluster, nodes, bool(finished), in_background=False))

    return report


def _listing(folder: str, files: list[dict[str, Any]]) -> Listing:
    for file in files:
        file["last_used"] = datetime.datetime.fromtimestamp(file["last_used"], datetime.UTC)
    return Listing(pathlib.Path(folder), [CacheFile(**file) for file in files])


def _problems(problems: list[tuple[str, str, str]]) -> list[Problem]:
    return [Problem(*problem) for problem in problems]
