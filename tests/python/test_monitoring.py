"""The listeners for logging and for Prometheus."""

import logging
import os

import onnx
import prometheus_client
from prometheus_client import multiprocess

import clusterjit
from helpers import parse, random, run_python

MODEL = parse('(float[n] x) => (y) { a = Neg(x)  ["two\nlines"] y = NonZero(a) }')


def open_and_run(listener):
    clusterjit.InferenceSession(MODEL, listeners=[listener]).run(None, {"x": random(5)})


def test_logs_each_event_on_one_line(caplog):
    caplog.set_level(logging.INFO)
    open_and_run(clusterjit.LoggingListener(model="tiny"))
    clustering, remark, compilation = caplog.records
    assert [record.levelname for record in caplog.records] == ["INFO", "WARNING", "INFO"]
    assert clustering.name == "clusterjit.events"
    assert "model tiny: clusters: 1, nodes in them: 1, left out: 1" in clustering.message
    assert "UNIMPLEMENTED_OPERATION" in remark.message and r"two\nlines" in remark.message
    assert "cluster_0 compiled" in compilation.message and "x: float32[5]" in compilation.message
    assert compilation.clusterjit_event.kernel_count == 1

    open_and_run(clusterjit.LoggingListener(logging.getLogger("mine")))
    hit = caplog.records[-1]
    assert hit.name == "mine" and "loaded from the cache" in hit.message
    assert f"{hit.clusterjit_event.context.model_fingerprint:016x}" in hit.message


def executables(registry, source, reason="first_run"):
    labels = {"model": "tiny", "source": source, "reason": reason, "waited": "true"}
    return registry.get_sample_value("clusterjit_executables_total", labels)


def test_listeners_share_a_registrys_metrics():
    registry = prometheus_client.CollectorRegistry()
    for _ in range(3):
        open_and_run(clusterjit.PrometheusListener(registry, model="tiny"))

    def value(name, **labels):
        return registry.get_sample_value(f"clusterjit_{name}", {"model": "tiny", **labels})

    assert (executables(registry, "compiler"), executables(registry, "cache")) == (1, 2)
    assert value("sessions_total") == value("remarks_total", warning="unimplemented_operation") == 3
    assert value("clusters") == value("nodes", clustered="false") == 1
    assert value("compile_seconds_count", source="cache") == 2
    assert 0 < value("compile_seconds_sum", source="compiler") < 60


def test_forked_workers_add_up(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    run_python(
        """
import os, sys, clusterjit
clusterjit.add_listener(clusterjit.PrometheusListener(model="tiny"))
session = clusterjit.InferenceSession(sys.argv[1], compile_mode="strict")
session.run(None, {"x": [1]})
for size in (2, 3):
    if os.fork() == 0:
        session.run(None, {"x": [1] * size})
        os._exit(0)
    os.wait()
""",
        tmp_path / "model.onnx",
        env=os.environ | {"PROMETHEUS_MULTIPROC_DIR": str(tmp_path)},
    )
    registry = prometheus_client.CollectorRegistry()
    multiprocess.MultiProcessCollector(registry, str(tmp_path))
    assert executables(registry, "compiler") == 1
    assert executables(registry, "compiler", "signature_changed") == 2
    assert registry.get_sample_value("clusterjit_clusters", {"model": "tiny"}) == 1


def test_the_models_name_is_shown_and_its_fingerprint_stays_the_label(caplog):
    caplog.set_level(logging.INFO)
    registry = prometheus_client.CollectorRegistry()
    listeners = [
        clusterjit.LoggingListener(),
        clusterjit.PrometheusListener(registry),
        clusterjit.PrometheusListener(registry, by_name=True),
    ]
    for _ in range(2):
        clusterjit.InferenceSession(MODEL, listeners=listeners, model_name="a\nb").run(
            None, {"x": random(5)}
        )
    number = f"{caplog.records[0].clusterjit_event.context.model_fingerprint:016x}"
    assert all(record.message.startswith(rf"model a\nb ({number}): ") for record in caplog.records)
    for model in (number, "a\nb"):
        info = {"model": model, "name": "a\nb", "fingerprint": number}
        assert registry.get_sample_value("clusterjit_model_info", info) == 1
        assert registry.get_sample_value("clusterjit_sessions_total", {"model": model}) == 2
        assert registry.get_sample_value("clusterjit_own_cache_hits_total", {"model": model}) == 1
