"""The execution provider, inside ONNX Runtime's current wheel and inside its 1.24 library."""

import concurrent.futures
import gc
import json
import os
import pathlib
import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import ort_cases
import pytest

import clusterjit
import clusterjit.ort
import transformer
from helpers import (
    Events,
    assert_close,
    onnxruntime_session,
    parse,
    random,
    run_command,
    run_python,
)
from single_op import Op, floats, ints

pytestmark = pytest.mark.needs("libraries")

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"
CONTRIB = {"com.microsoft": 1}

AROUND_A_CONTRIB_OP = parse(
    """(float[N,19] x) => (float[N,37] y) {
      product = MatMul(x, w)  squashed = Tanh(product)
      [gelu] active = com.microsoft.FastGelu(squashed)
      scaled = Mul(active, g)  y = Softmax(scaled)
    }""",
    weights={"w": random(19, 37), "g": random(37)},
    domains=CONTRIB,
)
WITH_BRANCHES = parse(
    """(float[N,19] x) => (float[N,19] y) <float zero = {0}> {
      e = Exp(x)  total = ReduceSum<keepdims = 0>(e)  positive = Greater(total, zero)
      y = If(positive) <
        then_branch = yes () => (float[N,19] t) { p = MatMul(e, w)  t = Tanh(p) },
        else_branch = no () => (float[N,19] f) { q = Mul(e, x)  f = Sin(q) }>
    }""",
    weights={"w": random(19, 19)},
)
CHAIN = parse("(float[N,19] x) => (float[N,19] y) { a = Tanh(x)  y = Mul(a, x) }")


def run_both(model, *feeds, sess_options=None, **options):
    """Checks the provider's results against plain ONNX Runtime's, and returns its events."""
    events = Events()
    session = clusterjit.ort.InferenceSession(model, sess_options, listeners=[events], **options)
    plain = onnxruntime_session(model)
    for feed in feeds:
        assert_close(session.run(None, feed), plain.run(None, feed))
    return events


def placement(events):
    """The ops of each cluster, and those that were left to ONNX Runtime."""
    (clustering,) = events.clusterings
    summary = clustering.summary
    clusters = sorted([entry.op for entry in cluster.op_histogram] for cluster in summary.clusters)
    return clusters, [entry.op for entry in summary.unclustered_op_histogram]


def test_runs_clusters_around_a_contrib_op(tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "profile")
    events = run_both(AROUND_A_CONTRIB_OP, {"x": random(7, 19)}, sess_options=options)

    assert placement(events) == ([["MatMul", "Tanh"], ["Mul", "Softmax"]], ["FastGelu"])
    assert [(event.cluster_name, event.signature) for event in events.compilations] == [
        ("cluster_0", "x: float32[7,19]"),
        ("cluster_1", "active: float32[7,37]"),
    ]
    assert all(event.kernel_count > 0 for event in events.compilations)
    assert [(remark.node_name, remark.op) for remark in events.remarks] == [("gelu", "FastGelu")]
    assert len({(e.context.session_id, e.context.model_fingerprint) for e in events}) == 1
    assert {e.context.model_name for e in events} == {"g"}

    (profile,) = tmp_path.glob("profile*.json")
    kernels = [e["args"] for e in json.loads(profile.read_text()) if e["name"].endswith("_time")]
    ours, theirs = clusterjit.ort.PROVIDER, "CPUExecutionProvider"
    assert [kernel["provider"] for kernel in kernels] == [ours, theirs, ours]


def test_our_own_refusal_points_to_the_provider():
    model = parse("(float[N] x) => (float[N] y) { y = com.microsoft.MoE(x) }", domains=CONTRIB)
    with pytest.raises(clusterjit.UnsupportedError, match=r"MoE.*clusterjit\.ort"):
        clusterjit.InferenceSession(model)


def test_a_transformer_is_one_cluster_for_all_shapes_and_is_cached():
    rng = np.random.default_rng(0)
    shapes = [(2, 9), (3, 14), (4, 21)]
    feeds = [{"tokens": rng.integers(transformer.VOCABULARY, size=shape)} for shape in shapes]
    for is_cached in (False, True):
        events = run_both(transformer.build(), *feeds, compile_mode="dynamic")
        clusters, left = placement(events)
        assert len(clusters) == 1 and not left
        assert [e.used_persistent_cache for e in events.compilations] == [is_cached]


def test_clusters_the_branches_of_an_if():
    events = run_both(WITH_BRANCHES, {"x": random(5, 19)}, {"x": random(0, 19)})
    clusters = [["Exp", "Greater", "ReduceSum"], ["MatMul", "Tanh"], ["Mul", "Sin"]]
    assert placement(events) == (clusters, ["If"])
    assert len({event.cluster_name for event in events.compilations}) == 3


def test_clusters_the_inside_of_a_function():
    model = parse("(float[N,19] x) => (float[N,19] y) { y = my.Swirl(x) }", domains={"my": 1})
    header = '<domain: "my", opset_import: ["" : 21]>'
    body = "Swirl (a) => (c) { b = Sin(a)  c = Mul(a, b) }"
    model.functions.append(onnx.parser.parse_function(header + body))
    assert placement(run_both(model, {"x": random(5, 19)})) == ([["Mul", "Sin"]], [])


def test_leaves_what_it_would_not_speed_up():
    model = parse("(float[N,4,5] x) => (float[N,20] y) { a = Flatten(x)  y = Relu(a) }")
    feeds = {"x": random(3, 4, 5)}
    events = run_both(model, feeds)
    assert placement(events) == ([], ["Flatten", "Relu"]) and len(events) == 1
    assert placement(run_both(model, feeds, claim_all=True)) == ([["Flatten", "Relu"]], [])


@pytest.mark.parametrize(
    ("dtype", "nodes"), [("float", "c, i = TopK(b, k)"), ("double", "c = Exp(b)")]
)
def test_claims_sorts_and_float64_functions(dtype, nodes):
    signature = f"({dtype}[N,19] x) => ({dtype}[N,?] c) <int64[1] k = {{3}}>"
    model = parse(f"{signature} {{ a = Abs(x)  b = Add(a, x)  {nodes} }}")
    events = run_both(model, {"x": random(3, 19, dtype={"float": "f", "double": "d"}[dtype])})
    assert placement(events)[1] == [] and not events.remarks


def test_claims_a_quantised_convolutional_network():
    weights = {"q": (random(4, 3, 3, 3) * 9).astype(np.int8), "s": np.float32(0.125)}
    model = parse(
        """(uint8[1,3,7,7] x) => (float[1,4,5,5] y) {
          a = DequantizeLinear(x, s)  w = DequantizeLinear(q, s)  c = Conv(a, w)  y = Relu(c)
        }""",
        weights=weights,
    )
    (cluster,), left = placement(run_both(model, {"x": np.ones((1, 3, 7, 7), np.uint8)}))
    assert "Conv" in cluster and not left


@pytest.mark.parametrize("level", [0, 4])
def test_claims_a_product_of_blocks(level):
    codes = np.random.default_rng(0).integers(256, size=(72, 2, 16)).astype(np.uint8)
    node = f"MatMulNBits<K = 64, N = 72, block_size = 32, accuracy_level = {level}>"
    model = parse(
        f"(float[N,64] x) => (float[N,72] y) {{ y = com.microsoft.{node}(x, b, s) }}",
        weights={"b": codes, "s": random(72, 2)},
        domains={"com.microsoft": 1},
    )
    assert placement(run_both(model, {"x": random(3, 64)})) == ([["MatMulNBits"]], [])


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2", "uint2"])
def test_leaves_a_product_with_packed_weights(dtype):
    codes = np.random.default_rng(0).integers(4, size=(32, 8)).astype(getattr(ml_dtypes, dtype))
    weights = {"q": codes, "s": np.float32(0.5)}
    model = parse(
        """(float[N,32] x) => (float[N,8] y) {
          w = DequantizeLinear(q, s)  p = MatMul(x, w)  a = Tanh(p)  y = Mul(a, p)
        }""",
        opset=25,
        weights=weights,
    )
    events = run_both(model, {"x": random(3, 32)})
    assert placement(events) == ([["Mul", "Tanh"]], ["DequantizeLinear", "MatMul"])


def test_leaves_onnx_runtimes_fused_ops_even_with_claim_all():
    codes = np.random.default_rng(0).integers(256, size=(8, 1, 16), dtype=np.uint8)
    model = parse(
        """(float[N,32] x) => (float[N,8] y) {
          n = SimplifiedLayerNormalization(x, g)
          p = com.microsoft.MatMulNBits<K = 32, N = 8, bits = 4, block_size = 32>(n, q, s)
          a = Tanh(p)  y = Mul(a, p)
        }""",
        weights={"g": random(32), "q": codes, "s": random(8)},
        domains=CONTRIB,
    )
    events = run_both(model, {"x": random(3, 32)}, claim_all=True)
    assert placement(events) == ([["MatMulNBits", "Mul", "Tanh"]], ["SimplifiedLayerNormalization"])


def gives_the_same(op, want):
    try:
        got = op.run(auto_jit="off", cache_dir="", threads=1)
        # ONNX Runtime returns the bytes of an 8-bit float.
        assert_close([y.view(np.uint8) if "float8" in y.dtype.name else y for y in got], want)
    except (AssertionError, clusterjit.Error):
        return False
    return True


@pytest.mark.parametrize("family", ort_cases.FAMILIES, ids=lambda family: family.__name__)
def test_leaves_each_node_whose_result_would_differ(family):
    from differential.second_opinion import REFUSALS

    compared, claimed = 0, []
    for op in family():
        try:
            want = onnxruntime_session(op.model).run(None, op.feeds)
        except REFUSALS:
            continue
        compared += 1
        if gives_the_same(op, want):
            continue
        events = events_of_claiming(op)
        if not any("its result may differ" in r.debug_information for r in events.remarks):
            claimed.append(onnx.printer.to_text(op.model.graph))
    assert compared > 15 and not claimed, "\n".join(claimed)


def events_of_claiming(op):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    events = Events()
    session = clusterjit.ort.InferenceSession(op.model, options, listeners=[events], claim_all=True)
    session.run(None, op.feeds)
    return events


@pytest.mark.parametrize(
    "op",
    [
        Op("Resize", random(1, 2, 5, 7), None, floats(1, 1, 2, 2), weights=[2]),
        Op("Resize", random(1, 2, 5, 7), None, None, ints(1, 2, 10, 21), weights=[3], fixed=[0]),
        Op("Resize", random(1, 2, 5, 7), None, None, ints(1, 2, 9, 4), weights=[3], mode="linear"),
        Op("Conv", random(1, 2, 8, 8), random(3, 2, 1, 1), auto_pad="SAME_UPPER", strides=[2, 2]),
        Op("Attention", *[random(1, 2, 5, 8)] * 3, opset=23, is_causal=1),
        Op("LayerNormalization", random(3, 7), random(7), opset=14),
        Op("Cast", random(3, 7), to=onnx.TensorProto.INT64),
    ],
    ids=repr,
)
def test_claims_the_usual_forms_of_ops_that_may_differ(op):
    assert placement(run_both(op.model, op.feeds, claim_all=True)) == ([[repr(op)]], [])


def test_declared_shapes_inside_the_graph_are_only_advice():
    model = parse(
        """(float[?,?] x) => (int64[2] y, float[?,?] z) <float[?,5] a> {
          a = com.microsoft.FastGelu(x)  b = Tanh(a)  z = Mul(b, a)  y = Shape(z)
        }""",
        domains=CONTRIB,
    )
    options = onnxruntime.SessionOptions()
    options.enable_mem_reuse = False
    assert run_both(
        model, {"x": random(2, 5)}, {"x": random(3, 7)}, sess_options=options
    ).compilations


def test_an_input_overrides_its_default():
    graph = "(float[3,19] x, float[19,5] w) => (float[3,5] y) { y = MatMul(x, w) }"
    model, x = parse(graph, weights={"w": random(19, 5)}), random(3, 19)
    assert run_both(model, {"x": x}, {"x": x, "w": random(19, 5, seed=1)}).compilations


@pytest.mark.parametrize("mode", ["async", "strict"])
def test_writes_to_bound_outputs(mode):
    x, y = random(300, 19), np.zeros((300, 19), np.float32)
    session = clusterjit.ort.InferenceSession(CHAIN, compile_mode=mode)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(y))
    session.run_with_iobinding(binding)
    assert_close(y, np.tanh(x) * x)


def test_options_arrive_as_provider_options(monkeypatch):
    monkeypatch.setenv("CLUSTERJIT_FLAGS", "max_hot_shapes=7 min_cluster_size=9")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    clusterjit.ort.add_provider(options, exclude_ops=["Tanh", "Mul"], min_cluster_size=1)
    with clusterjit.add_listener(events := Events()):
        onnxruntime.InferenceSession(AROUND_A_CONTRIB_OP.SerializeToString(), options)
    assert placement(events) == ([["MatMul"]], ["FastGelu", "Mul", "Softmax", "Tanh"])
    resolved = events.clusterings[0].options
    assert (resolved["threads"], resolved["max_hot_shapes"]) == ("3", "7")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thraeds": 1}, "threads"),
        ({"exclude_ops": "Rellu"}, "did you mean 'Relu'"),
        ({"claim_all": "perhaps"}, "claim_all"),
        ({"disable": "gravity"}, "gravity"),
    ],
)
def test_refuses_a_bad_option(options, message):
    with pytest.raises(Exception, match=message):
        clusterjit.ort.InferenceSession(CHAIN, **options)


def test_a_failed_run_names_its_node():
    model = parse("(int64[N] i) => (float[N,4] y) { [pick] a = Gather(w, i)  y = Tanh(a) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(random(9, 4), "w"))
    session = clusterjit.ort.InferenceSession(model)
    with pytest.raises(Exception, match=r"clusterjit: .*pick.*out of range"):
        session.run(None, {"i": np.array([9])})
    assert_close(session.run(None, {"i": np.array([8])}), [np.tanh(random(9, 4)[8:])])


def test_a_listener_hears_only_its_own_session():
    first, second = Events(), Events()
    sessions = [clusterjit.ort.InferenceSession(CHAIN, listeners=[e]) for e in (first, second)]
    sessions[1].run(None, {"x": random(2, 19)})
    assert (len(first), len(second)) == (1, 2)


def our_threads():
    names = (task / "comm" for task in pathlib.Path("/proc/self/task").iterdir())
    return sum(name.exists() and name.read_text() == "clusterjit\n" for name in names)


def test_concurrent_runs_use_onnx_runtimes_threads():
    gc.collect()
    before = our_threads()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 7  # Sessions of our own would need a new pool for so many.
    session = clusterjit.ort.InferenceSession(CHAIN, options, compile_mode="dynamic")
    inputs = [random(20_000 + i, 19) for i in range(8)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: session.run(None, {"x": x})[0], inputs))
    assert_close(outputs, [np.tanh(x) * x for x in inputs])
    assert our_threads() == before


def test_closing_during_a_background_compile_does_not_deadlock():
    source = """if True:
        import sys, threading, time, numpy, clusterjit, clusterjit.ort
        entered = threading.Event()
        def listener(event):
            if getattr(event, "in_background", False):
                entered.set()
                time.sleep(0.2)
                print("heard")
        clusterjit.add_listener(listener)
        session = clusterjit.ort.InferenceSession(bytes.fromhex(sys.argv[1]), compile_mode="async")
        session.run(None, {"x": numpy.ones((2, 19), "f")})
        entered.wait()
        del session
    """
    assert run_python(source, CHAIN.SerializeToString().hex()).stdout == "heard\n"


def test_the_python_example():
    output = run_command(sys.executable, EXAMPLES / "onnxruntime_provider.py").stdout
    assert "cluster_1 was compiled" in output and "SampleOp" in output


def test_a_cpp_host_of_the_oldest_supported_version(tmp_path):
    toolchain = pathlib.Path(os.environ["CLUSTERJIT_TOOLCHAIN"])
    libraries, host = toolchain / "tools/lib", tmp_path / "host"
    run_command(
        *(toolchain / "sdk/bin/clang++", EXAMPLES / "onnxruntime_host.cc", "-o", host),
        *("-I", toolchain / "tools/include/onnxruntime/core/session"),
        *(libraries / "libonnxruntime.so", f"-Wl,-rpath,{libraries}"),
    )

    def run(model, *options, status=0):
        onnx.save(model, tmp_path / "model.onnx")
        arguments = [clusterjit.ort.library_path(), tmp_path / "model.onnx", *options]
        return run_command(host, *arguments, status=status)

    def compilations(model, log):
        process = run(model, f"activity_log={tmp_path / log}")
        assert process.stderr.startswith("ONNX Runtime 1.24.")
        x = np.arange(57, dtype=np.float32).reshape(3, 19) / 57
        (expected,) = onnxruntime_session(model).run(None, {"x": x})
        assert_close(np.array(process.stdout.split(), np.float32), expected.ravel())
        events = map(json.loads, (tmp_path / log).read_text().splitlines())
        found = (event.get("XlaJitCompilationActivity") for event in events)
        return [bool(event.get("usedPersistentCache")) for event in found if event]

    assert compilations(AROUND_A_CONTRIB_OP, "cold") == [False, False]
    assert compilations(AROUND_A_CONTRIB_OP, "warm") == [True, True]
    assert compilations(WITH_BRANCHES, "branches") == [False]  # Only the main graph's cluster.
    assert "did you mean 'threads'" in run(CHAIN, "thraeds=1", status=1).stderr
