"""Sums up the activity logs of many processes."""

from __future__ import annotations

import collections
import dataclasses
import datetime
import re

from clusterjit._base.tables import Table, ratio
from clusterjit._logs.reader import LogFiles, SkippedLine, distinct_files, read_log
from clusterjit._reports.report import Report
from clusterjit._text.wording import fingerprint
from clusterjit.listeners import Event
from clusterjit.proto import xla_activity_pb2 as activity

Compilation = activity.XlaJitCompilationActivity

_CHANGE = re.compile(r"(.*) changed from .* to .*", re.DOTALL)


@dataclasses.dataclass
class _Cost:
    """Of some compiles and loads from the cache."""

    compiles: int = 0
    cache_hits: int = 0
    own_hits: int = 0  # Those of them on entries that the same process had written.
    compile_us: int = 0
    waited_us: int = 0
    longest_us: int = 0
    load_us: int = 0
    signatures: set[int] = dataclasses.field(default_factory=set)
    processes: set[int] = dataclasses.field(default_factory=set)

    def add(self, event: Compilation, is_own: bool) -> None:
        self.signatures.add(event.signature_fingerprint)
        self.processes.add(event.context.process_id)
        if event.used_persistent_cache:
            self.cache_hits += 1
            self.own_hits += is_own
            self.load_us += event.compile_time_us
        else:
            self.compiles += 1
            self.compile_us += event.compile_time_us
            self.waited_us += 0 if event.in_background else event.compile_time_us
            self.longest_us = max(self.longest_us, event.compile_time_us)

    @property
    def hit_rate(self) -> float | None:
        hits = self.cache_hits - self.own_hits
        return ratio(hits, self.compiles + hits)


def _dearest_first(costs: dict[tuple[str, ...], _Cost]) -> list[tuple[tuple[str, ...], _Cost]]:
    return sorted(costs.items(), key=lambda entry: (-entry[1].compile_us, entry[0]))


def _cause(event: Compilation) -> str:
    """Without the old and new values, so that like causes are counted together."""
    if event.reason not in (Compilation.SIGNATURE_CHANGED, Compilation.GUARD_FAILED):
        return "" if event.reason == Compilation.HOT_SHAPE else event.reason_detail
    return "; ".join(_CHANGE.sub(r"\1 changed", part) for part in event.reason_detail.split("; "))


def _enum_name(event: Event, field: str) -> str:
    """A later version may log a number that has no name here."""
    number, enum = getattr(event, field), event.DESCRIPTOR.fields_by_name[field].enum_type
    known = enum.values_by_number.get(number) if enum else None
    return known.name if known else str(number)


def _time_text(time_us: int) -> str | None:
    try:
        time = datetime.datetime.fromtimestamp(time_us // 10**6, datetime.UTC)
    except (ValueError, OverflowError, OSError):
        return None
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


class _Summary:
    """Keeps sums and no events, so that logs may be larger than memory."""

    def __init__(self) -> None:
        self.skipped: list[SkippedLine] = []
        self._events = 0
        self._sessions: collections.Counter[str] = collections.Counter()
        self._processes: set[int] = set()
        self._names: dict[str, set[str]] = collections.defaultdict(set)  # By fingerprint.
        self._written: dict[int, set[tuple[int, int]]] = collections.defaultdict(set)  # By process.
        self._models: dict[tuple[str, ...], _Cost] = {}
        self._versions: set[str] = set()
        self._period: list[int] = []
        self._sizes: dict[tuple[str, ...], int] = {}
        self._total = _Cost()
        self._clusters: dict[tuple[str, ...], _Cost] = collections.defaultdict(_Cost)
        self._recompiles: dict[tuple[str, ...], _Cost] = collections.defaultdict(_Cost)
        self._misses: dict[tuple[str, ...], _Cost] = collections.defaultdict(_Cost)
        self._remarks: collections.Counter[tuple[str, ...]] = collections.Counter()

    def add(self, event: Event) -> None:
        context = event.context
        model = fingerprint(context.model_fingerprint)
        self._events += 1
        self._processes.add(context.process_id)
        self._models.setdefault((model,), _Cost())
        self._names[model].add(context.model_name)
        self._versions.add(context.version)
        if context.time_us:
            times = [*self._period, context.time_us]
            self._period = [min(times), max(times)]
        if isinstance(event, activity.XlaAutoClusteringActivity):
            self._sessions[model] += 1
            if context.session_id == 1:  # The process is new, though its id may not be.
                self._written.pop(context.process_id, None)
            self._sizes |= {(model, c.name): c.size for c in event.summary.clusters}
        elif isinstance(event, Compilation):
            self._add_compilation(model, event)
        else:
            warning = _enum_name(event, "warning")
            self._remarks[model, warning, event.debug_information] += 1

    def _is_own_hit(self, event: Compilation) -> bool:
        """Release 0.1.0 does not say, so its process's earlier compiles do."""
        if event.HasField("own_entry"):
            return event.own_entry
        written = self._written[event.context.process_id]
        entry = (event.cluster_fingerprint, event.signature_fingerprint)
        if not event.used_persistent_cache:
            written.add(entry)
        return event.used_persistent_cache and entry in written

    def _name(self, model: str) -> str | None:
        """Copies that differ only in their weights share a fingerprint, and so their code."""
        return ", ".join(sorted(self._names[model] - {""})) or None

    def _add_compilation(self, model: str, event: Compilation) -> None:
        is_own = self._is_own_hit(event)
        for cost in (self._total, self._models[model,], self._clusters[model, event.cluster_name]):
            cost.add(event, is_own)
        if not event.used_persistent_cache:
            self._misses[event.disk_miss_reason,].add(event, is_own)
        if event.reason not in (Compilation.FIRST_RUN, Compilation.UNKNOWN):
            reason = _enum_name(event, "reason")
            self._recompiles[model, event.cluster_name, reason, _cause(event)].add(event, is_own)

    def tables(self, files: int) -> dict[str, Table]:
        total = self._total
        first, last = map(_time_text, self._period) if self._period else (None, None)
        summary = Table.of_entries(
            {
                "files": files,
                "events": self._events,
                "skipped_lines": len(self.skipped),
                "first_event": first,
                "last_event": last,
                "versions": ", ".join(sorted(self._versions - {""})),
                "processes": len(self._processes),
                "sessions": self._sessions.total(),
                "models": len(self._models),
                "compiles": total.compiles,
                "cache_hits": total.cache_hits,
                "own_hits": total.own_hits,
                "hit_rate": total.hit_rate,
                "compile_seconds": total.compile_us / 1e6,
                "waited_seconds": total.waited_us / 1e6,
                "load_seconds": total.load_us / 1e6,
            }
        )
        models = Table(
            "model model_name sessions compiles cache_hits own_hits hit_rate compile_seconds "
            "waited_seconds",
            (
                (
                    model,
                    self._name(model),
                    self._sessions[model],
                    cost.compiles,
                    cost.cache_hits,
                    cost.own_hits,
                    cost.hit_rate,
                    cost.compile_us / 1e6,
                    cost.waited_us / 1e6,
                )
                for (model,), cost in _dearest_first(self._models)
            ),
        )
        clusters = Table(
            "model cluster nodes processes signatures compiles cache_hits hit_rate "
            "compile_seconds longest_seconds load_seconds own_hits model_name",
            (
                (
                    *key,
                    self._sizes.get(key),
                    len(cost.processes),
                    len(cost.signatures),
                    cost.compiles,
                    cost.cache_hits,
                    cost.hit_rate,
                    cost.compile_us / 1e6,
                    cost.longest_us / 1e6,
                    cost.load_us / 1e6,
                    cost.own_hits,
                    self._name(key[0]),
                )
                for key, cost in _dearest_first(self._clusters)
            ),
        )
        recompiles = Table(
            "model cluster reason cause compiles cache_hits compile_seconds model_name",
            (
                (*key, cost.compiles, cost.cache_hits, cost.compile_us / 1e6, self._name(key[0]))
                for key, cost in _dearest_first(self._recompiles)
            ),
        )
        misses = Table(
            "disk_miss_reason compiles compile_seconds",
            ((*key, c.compiles, c.compile_us / 1e6) for key, c in _dearest_first(self._misses)),
        )
        remarks = Table(
            "model warning detail count model_name",
            ((*key, n, self._name(key[0])) for key, n in self._remarks.most_common()),
        )
        return {
            "summary": summary,
            "models": models,
            "clusters": clusters,
            "recompiles": recompiles,
            "disk_misses": misses,
            "remarks": remarks,
            "skipped": Table("file line cause", self.skipped),
        }


def summarize_logs(files: LogFiles) -> Report:
    """Compile time by model and cluster, the cache's hit rate, the causes of recompiles, and the remarks.

    Args:
        files: one or more files that the `activity_log` option wrote.
    """
    distinct = distinct_files(files)
    summary = _Summary()
    for path in distinct.values():
        for item in read_log(path):
            if isinstance(item, SkippedLine):
                summary.skipped.append(item)
            else:
                summary.add(item)
    return Report("Activity log", summary.tables(len(distinct)), sources=distinct)
