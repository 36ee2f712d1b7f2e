"""What the runtime reports: clustering events, remarks, the activity log and check_numerics."""

import json
import os
import pickle

import numpy as np
import onnx
import pytest
from google.protobuf import json_format

import clusterjit
from helpers import Events, assert_close, parse, random, run_command

pytestmark = pytest.mark.needs("commands")

Remark = clusterjit.XlaOptimizationRemark

SPLIT = """(float[N] x) => (int64[1,M] y) {
    a = Neg(x) b = Neg(a) c = Relu(b) [find] n = NonZero(c) y = Add(n, n)
}"""


def open_session(model, **options):
    events = Events()
    return clusterjit.InferenceSession(model, listeners=[events], **options), events


def remarks_of(events, warning):
    return [remark for remark in events.remarks if remark.warning == warning]


def test_the_clustering_event_counts_ops_and_has_its_context():
    _, events = open_session(parse(SPLIT.replace("b = Neg", "b = Sin")), threads=3)
    (event,) = events.clusterings
    summary = event.summary
    assert (summary.clustered_node_count, summary.unclustered_node_count) == (4, 1)
    histograms = [[(e.op, e.count) for e in c.op_histogram] for c in summary.clusters]
    assert histograms == [[("Neg", 1), ("Relu", 1), ("Sin", 1)], [("Add", 1)]]
    assert [(e.op, e.count) for e in summary.unclustered_op_histogram] == [("NonZero", 1)]
    assert event.options["threads"] == "3" and event.cpu_level.startswith("x86-64-v")
    assert event.context.process_id == os.getpid() and event.context.model_fingerprint
    assert event.context.version == clusterjit.__version__


@pytest.mark.parametrize(("auto_jit", "level"), [("off", -1), ("fusible", 1), ("on", 2)])
def test_auto_jit_sets_tensorflows_level(auto_jit, level):
    (event,) = open_session(parse(SPLIT), auto_jit=auto_jit)[1].clusterings
    assert (event.global_jit_level, event.cpu_global_jit_enabled) == (level, level > 0)


def test_the_activity_log_is_appended_with_what_listeners_hear(tmp_path):
    log = tmp_path / "activity.jsonl"
    heard = []
    for _ in range(2):
        session, events = open_session(parse(SPLIT), activity_log=log)
        session.run(None, {"x": random(9)})
        heard += events
    logged = []
    for line in log.read_text().splitlines():
        ((name, fields),) = json.loads(line).items()
        logged.append(json_format.ParseDict(fields, getattr(clusterjit, name)()))
    assert logged == heard and len({type(event) for event in logged}) == 3


def test_a_listener_may_run_the_session_that_calls_it():
    results = []
    session = clusterjit.InferenceSession(parse("(float[N] x) => (float[N] y) { y = Neg(x) }"))
    session.add_listener(lambda _: results.append(session.run(None, {"x": random(3)})))
    session.run(None, {"x": random(3)})
    assert_close(results, [[-random(3)]])


def test_unimplemented_for_a_node_that_cannot_be_compiled():
    (remark,) = open_session(parse(SPLIT))[1].remarks
    assert (remark.warning, remark.node_name) == (Remark.UNIMPLEMENTED_OPERATION, "find")


@pytest.mark.parametrize("mode", ["auto", "dynamic", "async"])
def test_unimplemented_for_a_failed_compile_which_runs_on_the_evaluator(mode):
    model = parse("(string[N,2] x) => (string[2,N] y) { y = Transpose(x) }")
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = 0  # Nothing shows before the run that these are strings.
    session, events = open_session(model, compile_mode=mode)
    x = np.array([["a", "b"], ["c", "d"]], dtype=object)
    session.warmup({"x": x})
    failures = session.stats().clusters[0].failed_compiles
    assert_close(session.run(None, {"x": x}), [x.T])
    (remark,) = remarks_of(events, Remark.UNIMPLEMENTED_OPERATION)
    assert "its compile failed" in remark.debug_information and remark.cluster_name
    (cluster,) = session.stats().clusters
    assert cluster.evaluator_runs == 2 and cluster.failed_compiles == failures > 0


def test_slow_once_for_real_work_on_the_evaluator():
    model = parse("(float[N,N] x) => (float[N,N] y) { [product] y = MatMul(x, x) }")
    session, events = open_session(model, exclude_ops=["MatMul"])
    session.warmup(dims={"N": 4})
    assert not events.remarks
    session.warmup(dims={"N": 80})
    session.warmup(dims={"N": 81})
    (remark,) = events.remarks
    assert (remark.warning, remark.node_name) == (Remark.SLOW_OPERATION, "product")


@pytest.mark.parametrize(
    ("warning", "graph"),
    [
        (
            Remark.SLOW_IMAGE_RESIZE_DIMENSIONS,
            "(float[1,600] x) => (float[1,2] y) <int64[2] s = {1,2}>"
            '{ [node] y = Resize<mode="linear", antialias=1>(x, , , s) }',
        ),
        (
            Remark.INACCURATE_OPERATION,
            "(int64[1,4] x) => (int64[1,8] y) <int64[2] s = {1,8}>"
            '{ [node] y = Resize<mode="linear">(x, , , s) }',
        ),
        (Remark.INACCURATE_OPERATION, "(int64[4] x) => (int64[1] y) { [node] y = ReduceL2(x) }"),
    ],
    ids=["slow resize", "inaccurate resize", "inaccurate norm"],
)
def test_an_ops_remark_comes_from_the_compiler_the_cache_and_the_evaluator(warning, graph):
    for auto_jit, hits in (("on", [False]), ("on", [True]), ("off", [])):
        session, events = open_session(parse(graph), auto_jit=auto_jit)
        session.warmup()
        assert [remark.node_name for remark in remarks_of(events, warning)] == ["node"]
        assert [event.used_persistent_cache for event in events.compilations] == hits


def test_no_remark_on_exact_integer_work_or_a_cast_that_the_model_asks_for():
    graph = """(float[4] x, int32[4] n) => (int64[4] y, int32[1] z) <int64[1] s = {4}> {
        i = Cast<to=7>(x) r = Reshape(i, s) y = Mul(r, r) z = ReduceL2(n)
    }"""
    session, events = open_session(parse(graph))
    session.warmup()
    assert not events.remarks


def test_megamorphic_once_naming_what_changes_and_not_for_disk_hits():
    model = parse("(float[N] x) => (float[N] y) { y = Neg(x) }")
    for expected in (1, 0):
        session, events = open_session(model, compile_mode="strict")
        for n in range(1, 14):
            assert n > 11 or not events.remarks
            session.warmup(dims={"N": n})
        assert len(events.remarks) == expected
        for remark in events.remarks:
            assert remark.warning == Remark.MEGAMORPHIC_FUNCTION
            assert "input 'x' dimension 0 changed 10 times" in remark.debug_information


def test_auto_stops_compiling_a_cheap_megamorphic_cluster():
    graph = "(float e) => (float[?] y) <float s = {0}, float d = {1}> { y = Range(s, e, d) }"
    session, events = open_session(parse(graph))
    for end in range(1, 30):
        got = session.run(None, {"e": np.array(end, np.float32)})
        assert_close(got, [np.arange(end, dtype=np.float32)])
    (remark,) = events.remarks
    assert "input 'e' value" in remark.debug_information
    (cluster,) = session.stats().clusters
    assert (cluster.compiles, cluster.evaluator_runs) == (11, 18)


def test_check_numerics_names_the_first_cluster_and_its_node():
    graph = """(float[3] x) => (float[3] y) {
        a = Abs(x) b = Floor(a) [log] c = Log(b) d = Neg(c) e = Ceil(d) y = Relu(e)
    }"""
    session, _ = open_session(parse(graph), check_numerics=True, exclude_ops=["Floor", "Ceil"])
    session.run(None, {"x": np.float32([1, 2, 3])})
    second = session.clustering().clusters[1].name
    message = f"cluster '{second}' made an infinity at element 1 of 'd'; within it, node 'log'"
    with pytest.raises(clusterjit.RunError, match=message):
        session.run(None, {"x": np.float32([1, 0.5, 3])})
    with pytest.raises(clusterjit.RunError, match="its input 'x' already had a NaN"):
        session.run(None, {"x": np.float32([1, 2, np.nan])})


def test_events_name_their_model(tmp_path):
    model = parse(SPLIT)
    model.graph.name = "graph"
    onnx.save(model, path := tmp_path / "file.onnx")

    def names(open_one):
        events = []
        with clusterjit.add_listener(events.append):
            session = open_one()
            session.run(None, session.complete_inputs())
        assert len({type(event) for event in events}) == 3
        return {event.context.model_name for event in events}

    assert names(lambda: clusterjit.InferenceSession(model)) == {"graph"}
    assert names(lambda: clusterjit.InferenceSession(path)) == {"file.onnx"}
    assert names(lambda: clusterjit.InferenceSession(path, model_name="mine")) == {"mine"}
    pickled = pickle.dumps(clusterjit.InferenceSession(path))
    assert names(lambda: pickle.loads(pickled)) == {"file.onnx"}
    assert '"modelName":"file.onnx"' in run_command("clusterjit-run", path, "--json").stdout


def test_alike_nodes_share_a_remark():
    nodes = " ".join(f"[find{i}] y{i} = NonZero(x{i}) x{i + 1} = Neg(x{i})" for i in range(300))
    outputs = ", ".join(f"y{i}" for i in range(300))
    (remark,) = open_session(parse(f"(float[4] x0) => ({outputs}) {{ {nodes} }}"))[1].remarks
    assert remark.node_names == [f"find{i}" for i in range(300)] and remark.node_name == "find0"
    assert "nodes 'find0', 'find1', 'find2' and 297 more (NonZero): " in remark.debug_information


def test_a_remark_gives_its_nodes_share_of_the_work():
    model = parse(
        """(float[N,64] x) => (y) {
            [small] a = MatMul(x, u)  [large] b = MatMul(a, v)  [compiled] y = MatMul(b, w) }""",
        weights={"u": random(64, 64), "v": random(64, 128), "w": random(128, 96)},
    )
    session, events = open_session(model, exclude_nodes="small,large")
    session.run(None, {"x": random(100, 64)})
    (remark,) = events.remarks
    assert remark.node_names == ["small", "large"] and remark.work_share == pytest.approx(0.5, 0.01)
    assert remark.debug_information.endswith("they do about 50% of the model's work")


def test_compiled_nodes_of_several_clusters_share_a_remark():
    graph = "(int64[4] x) => (y) { [one] a = ReduceL2(x)  [two] y = ReduceL2(a) }"
    session, events = open_session(parse(graph), max_cluster_size=1)
    session.run(None, {"x": np.int64([1, 2, 3, 4])})
    (remark,) = events.remarks
    assert (remark.warning, remark.node_names) == (Remark.INACCURATE_OPERATION, ["one", "two"])


def test_the_work_of_a_host_kernel_includes_the_weights_in_its_attributes():
    keys = list(range(1000))
    model = parse(
        f"""(int64[2] x) => (y) {{
            a = ai.onnx.ml.LabelEncoder<keys_int64s = {keys}, values_int64s = {keys}>(x)
            y = Mul(a, a) }}""",
        domains={"ai.onnx.ml": 2},
    )
    (remark,) = open_session(model)[1].remarks
    assert remark.work_share > 0.99
