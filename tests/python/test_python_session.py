"""InferenceSession: its models, options, metadata, threads and lifetime."""

import concurrent.futures
import threading
import time

import numpy as np
import onnx
import pytest

import clusterjit
from helpers import Events, assert_close, onnxruntime_session, parse, random, run_python

MODEL = parse(
    """(float[batch,3] x, float[3] bias) => (float[batch,3] y, float[batch,3] z)
    <float[3] bias = {1, 2, 3}> { [add] y = Add(x, bias)  [relu] z = Relu(y) }"""
)
X = random(5, 3)
Y = X + np.float32([1, 2, 3])


@pytest.fixture
def model_file(tmp_path):
    path = tmp_path / "modèle à essayer.onnx"
    onnx.save(MODEL, path)
    return path


def test_takes_a_path_bytes_or_a_proto(model_file):
    serialized = MODEL.SerializeToString()
    for source in (model_file, str(model_file), serialized, bytearray(serialized), MODEL):
        assert_close(clusterjit.InferenceSession(source).run(None, {"x": X}), [Y, Y.clip(0)])


def test_returns_the_outputs_asked_for():
    session = clusterjit.InferenceSession(MODEL)
    assert_close(session.run(["z"], {"x": X}), [Y.clip(0)])
    assert_close(session.run(output_names=("z", "y"), input_feed={"x": X}), [Y.clip(0), Y])
    assert_close(session.run([], {"x": X}), [Y, Y.clip(0)])


def test_overrides_a_default_for_one_run():
    session = clusterjit.InferenceSession(MODEL)
    assert_close(session.run(["y"], {"x": X, "bias": np.zeros(3, np.float32)}), [X])
    assert_close(session.run(["y"], {"x": X}), [Y])


def test_exposes_intermediate_values():
    model = parse("(float[5,3] x) => (float[5,3] y) { n = Neg(x)  y = Relu(n) }")
    session = clusterjit.InferenceSession(model, extra_outputs=["n"])
    assert_close(session.run(["n"], {"x": X}), [-X])
    assert [(node.op, node.outputs) for node in session.nodes()] == [
        ("Neg", ["n"]),
        ("Relu", ["y"]),
    ]


def test_describes_the_model_as_onnx_runtime_does():
    model = parse(
        """(double[n,?,2] a, seq(int64[2]) b, optional(float[1]) c, map(string, float) d, bool e)
        => (double[n,?,2] y, bool[] z) <bool e = {1}> { y = Neg(a)  z = Not(e) }"""
    )
    model.producer_name, model.domain, model.doc_string, model.model_version = "me", "a.b", "Hi", 7
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    ours, theirs = clusterjit.InferenceSession(model), onnxruntime_session(model)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        want = [(value.name, value.type) for value in getattr(theirs, method)()]
        assert [(value.name, value.type) for value in getattr(ours, method)()] == want
    assert ours.get_inputs()[0].shape == theirs.get_inputs()[0].shape == ["n", None, 2]
    for field, value in ours.get_modelmeta()._asdict().items():
        assert value == getattr(theirs.get_modelmeta(), field)


def test_runs_a_script_written_for_onnx_runtime(model_file):
    ort = clusterjit
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(
        model_file, sess_options=options, providers=ort.get_available_providers()
    )
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.options()["threads"] == "3"
    feeds = {session.get_inputs()[0].name: X}
    assert_close(session.run([session.get_outputs()[0].name], feeds, ort.RunOptions()), [Y])


def test_warns_of_a_provider_that_it_lacks(caplog):
    clusterjit.InferenceSession(MODEL, providers=[("CUDAExecutionProvider", {})])
    assert "'CUDAExecutionProvider' is not available" in caplog.text


def test_keywords_override_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("CLUSTERJIT_FLAGS", "threads=5 min_cluster_size=2")
    options = clusterjit.InferenceSession(
        MODEL, threads=1, exclude_ops=["Add", "Mul"], check_numerics=True, cache_dir=tmp_path
    ).options()
    want = {
        "threads": "1",
        "min_cluster_size": "2",
        "exclude_ops": "Add,Mul",
        "check_numerics": "true",
        "cache_dir": str(tmp_path),
    }
    assert {name: options[name] for name in want} == want


def test_no_cache_dir_turns_the_cache_off(cache_dir):
    clusterjit.InferenceSession(MODEL, cache_dir=None).run(None, {"x": X})
    assert not cache_dir.exists()
    clusterjit.InferenceSession(MODEL).run(None, {"x": X})
    assert list(cache_dir.glob("*.pb"))


def test_reports_clusters_reasons_and_statistics():
    session = clusterjit.InferenceSession(MODEL, exclude_ops="Relu")
    for _ in range(3):
        session.run(None, {"x": X})
    report, stats = session.clustering(), session.stats()
    assert [[node.name for node in cluster.nodes] for cluster in report.clusters] == [["add"]]
    (left_out,) = report.unclustered
    assert left_out.node.name == "relu" and "exclude_ops" in left_out.reason
    assert (stats.runs, stats.clusters[0].runs, stats.clusters[0].compiles) == (3, 3, 1)


def test_warmup_compiles_ahead_of_the_first_run():
    progress = []
    session = clusterjit.InferenceSession(MODEL, compile_mode="strict", on_compile=progress.append)
    session.warmup(dims={"batch": 5})
    assert progress == [("cluster_0", 2, False, False), ("cluster_0", 2, True, False)]
    session.run(None, {"x": X})
    assert len(progress) == 2


def test_completes_inputs_from_a_seed():
    model = parse("(float[n,k] a, float[n,1] b) => (float[n,k] y) { y = Add(a, b) }")
    session = clusterjit.InferenceSession(model)
    given = {"b": random(4, 1)}
    first, again, other = (session.complete_inputs(given, {"k": 7}, seed) for seed in (1, 1, 2))
    assert first["b"] is given["b"] and first["a"].shape == (4, 7)
    assert np.array_equal(first["a"], again["a"]) and not np.array_equal(first["a"], other["a"])


def test_outputs_outlive_later_runs_and_the_session():
    large = random(4000, 3)
    with clusterjit.InferenceSession(MODEL) as session:
        y, z = session.run(None, {"x": large})
        session.run(None, {"x": -large})
    z[:] = 0
    assert_close(y, large + np.float32([1, 2, 3]))
    with pytest.raises(clusterjit.RunError, match="closed"):
        session.run(None, {"x": X})
    session.close()


def test_many_threads_share_one_compile():
    events = Events()
    session = clusterjit.InferenceSession(MODEL, listeners=[events])

    def work(offset):
        for _ in range(200):
            assert_close(session.run(["y"], {"x": X + offset}), [Y + offset])

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert len(events.compilations) == 1


def test_a_run_releases_the_gil_and_survives_close():
    model = parse("(float[1500,1500] a) => (float[1500,1500] y) { y = MatMul(a, a) }")
    in_run = threading.Event()
    session = clusterjit.InferenceSession(model, threads=1, on_compile=lambda _: in_run.set())
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        result = pool.submit(session.run, None, {"a": np.ones((1500, 1500), np.float32)})
        assert in_run.wait(60)
        session.close()
        turns = 0
        while not result.done():
            turns += 1
            time.sleep(0.001)
    assert turns > 5
    assert (result.result()[0] == 1500).all()


def test_import_and_run_need_only_numpy(model_file):
    run_python(
        """
import sys, clusterjit
clusterjit.InferenceSession(sys.argv[1]).run(None, {"x": [[1, 2, 3]]})
loaded = {"onnx", "google.protobuf", "rich", "ml_dtypes"} & set(sys.modules)
assert not loaded, loaded
""",
        model_file,
    )


def test_backend_runs_models_and_nodes():
    backend = clusterjit.backend
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    prepared = backend.prepare(MODEL, auto_jit="off")
    for inputs in ([X], {"x": X}, X):
        assert_close(prepared.run(inputs)["y"], Y)
    assert_close(backend.run_model(MODEL, [X, np.zeros(3, np.float32)])[0], X)
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_close(backend.run_node(node, [X, np.float32(0.5)])[0], X.clip(None, 0.5))
    with pytest.raises(clusterjit.InputError, match="got 3 inputs"):
        prepared.run([X, X, X])
