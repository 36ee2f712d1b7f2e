"""Ready-made listeners, for Python's logging and for Prometheus."""

from __future__ import annotations

import logging
import threading
import weakref
from typing import TYPE_CHECKING, Any

from clusterjit._base import optional
from clusterjit._text.wording import fingerprint
from clusterjit.listeners import Event
from clusterjit.proto.xla_activity_pb2 import (
    XlaAutoClusteringActivity,
    XlaJitCompilationActivity,
    XlaOptimizationRemark,
)

if TYPE_CHECKING:
    import prometheus_client


class LoggingListener:
    """Logs remarks as warnings, and clusterings, compiles and cache hits as information.

    Each record has the event itself as its `clusterjit_event` attribute.

    Args:
        logger: a logger or its name.
        model: what to call the model. By default, its name and fingerprint.
    """

    def __init__(
        self, logger: logging.Logger | str = "clusterjit.events", *, model: str | None = None
    ) -> None:
        self._logger = logging.getLogger(logger) if isinstance(logger, str) else logger
        self._model = model

    def __call__(self, event: Event) -> None:
        level = logging.WARNING if isinstance(event, XlaOptimizationRemark) else logging.INFO
        if not self._logger.isEnabledFor(level):
            return
        name, number = event.context.model_name, fingerprint(event.context.model_fingerprint)
        model = self._model or _on_one_line(f"{name} ({number})" if name else number)
        text = _on_one_line(_describe(event))
        self._logger.log(level, "model %s: %s", model, text, extra={"clusterjit_event": event})


def _on_one_line(text: str) -> str:
    """A name in a model must not start a line of its own in the log."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _describe(event: Event) -> str:
    if isinstance(event, XlaOptimizationRemark):
        return f"{event.Warning.Name(event.warning)}: {event.debug_information}"
    if isinstance(event, XlaAutoClusteringActivity):
        summary = event.summary
        return (
            f"clusters: {len(summary.clusters)}, nodes in them: {summary.clustered_node_count}, "
            f"left out: {summary.unclustered_node_count}, CPU: {event.cpu_level}"
        )
    done = "loaded from the cache" if event.used_persistent_cache else "compiled"
    done += " in the background" if event.in_background else ""
    causes = "; ".join(filter(None, [event.reason_detail, event.disk_miss_reason]))
    return (
        f"{event.cluster_name} {done} in {event.compile_time_us / 1e3:.1f} ms "
        f"for ({event.signature}): {causes or event.Reason.Name(event.reason)}"
    )


class _Metrics:
    """A registry takes each metric once, so its listeners share them."""

    _by_registry: weakref.WeakKeyDictionary[Any, _Metrics] = weakref.WeakKeyDictionary()
    _lock = threading.Lock()

    def __init__(self, prometheus: Any, registry: Any) -> None:
        def metric(kind: Any, name: str, text: str, *labels: str, **keywords: Any) -> Any:
            return kind(
                f"clusterjit_{name}", text, ["model", *labels], registry=registry, **keywords
            )

        self.info = metric(
            prometheus.Gauge,
            "model_info",
            "Always 1. Its labels give a model's name and fingerprint.",
            "name",
            "fingerprint",
            multiprocess_mode="max",
        )
        self.own_hits = metric(
            prometheus.Counter,
            "own_cache_hits",
            "Executables loaded from entries that the same process had written.",
        )
        self.sessions = metric(prometheus.Counter, "sessions", "Sessions created.")
        self.clusters = metric(
            prometheus.Gauge,
            "clusters",
            "Clusters in the model's latest session.",
            multiprocess_mode="mostrecent",
        )
        self.nodes = metric(
            prometheus.Gauge,
            "nodes",
            "Nodes in the model's latest session, inside and outside clusters.",
            "clustered",
            multiprocess_mode="mostrecent",
        )
        self.executables = metric(
            prometheus.Counter,
            "executables",
            "Executables compiled or loaded from the persistent cache.",
            "source",
            "reason",
            "waited",
        )
        self.seconds = metric(
            prometheus.Histogram,
            "compile_seconds",
            "Time taken to compile an executable, or to load it from the persistent cache.",
            "source",
            buckets=(0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100),
        )
        self.remarks = metric(prometheus.Counter, "remarks", "Optimization remarks.", "warning")

    @classmethod
    def of(cls, registry: Any) -> _Metrics:
        prometheus = optional.require("prometheus_client", "PrometheusListener")
        registry = prometheus.REGISTRY if registry is None else registry
        with cls._lock:
            if registry not in cls._by_registry:
                cls._by_registry[registry] = cls(prometheus, registry)
            return cls._by_registry[registry]


class PrometheusListener:
    """Counts sessions, compiles, cache hits and remarks; docs/events.md lists the metrics.

    With PROMETHEUS_MULTIPROC_DIR set, the counts of all processes add up.

    Args:
        registry: by default, prometheus_client's own.
        model: the value of the `model` label. By default, the model's fingerprint.
        by_name: makes the model's name that default.
    """

    def __init__(
        self,
        registry: prometheus_client.CollectorRegistry | None = None,
        *,
        model: str | None = None,
        by_name: bool = False,
    ) -> None:
        self._metrics = _Metrics.of(registry)
        self._by_name = by_name
        self._model = model

    def __call__(self, event: Event) -> None:
        name, number = event.context.model_name, fingerprint(event.context.model_fingerprint)
        metrics, model = self._metrics, self._model or (name if self._by_name else "") or number
        metrics.info.labels(model, name, number).set(1)
        if isinstance(event, XlaAutoClusteringActivity):
            metrics.sessions.labels(model).inc()
            metrics.clusters.labels(model).set(len(event.summary.clusters))
            metrics.nodes.labels(model, "true").set(event.summary.clustered_node_count)
            metrics.nodes.labels(model, "false").set(event.summary.unclustered_node_count)
        elif isinstance(event, XlaJitCompilationActivity):
            source = "cache" if event.used_persistent_cache else "compiler"
            reason = event.Reason.Name(event.reason).lower()
            waited = "false" if event.in_background else "true"
            metrics.executables.labels(model, source, reason, waited).inc()
            metrics.own_hits.labels(model).inc(int(event.own_entry))
            metrics.seconds.labels(model, source).observe(event.compile_time_us / 1e6)
        else:
            metrics.remarks.labels(model, event.Warning.Name(event.warning).lower()).inc()
