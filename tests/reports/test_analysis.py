"""`clusterjit.analyze`: what it says must be what a session does."""

import numpy as np
import onnx
import pytest

import clusterjit
from clusterjit.analysis import walk
from helpers import Events, parse, random

SIMPLIFIED = parse(
    """(float[n,3] x) => (float[n,3] y) <float[2] unused = {1, 2}> {
      [two] two = Constant<value_float=2.0>()
      [folded] four = Mul(two, two)
      [copy] c = Identity(x)
      [first] a = Exp(c)
      [twin] b = Exp(x)
      [dead] d = Sin(x)
      [sum] s = Add(a, b)
      [scale] y = Mul(s, four)
    }"""
)
CHAIN = parse(
    """(float[n,8] x) => (y) {
      [a] a = Relu(x)  [product] b = MatMul(a, w)  [c] c = Exp(b)  [d] d = Neg(c)  [e] y = Add(d, a)
    }""",
    weights={"w": random(8, 8)},
)
LOOP = parse(
    """(float[n,4] x, int64 trips) => (y) {
      [outer] e = Exp(x)
      [loop] y = Loop(trips, "", x) <body = step (int64 i, bool go, float[n,4] v) => (bool again, w) {
        again = Identity(go)  [inner] s = Add(v, e)  [last] w = Tanh(s)
      }>
    }"""
)


def by_name(analysis):
    return {node.name: node for node in [*walk(analysis.file_graph), *analysis.absorbed_nodes]}


def test_each_removed_node_names_its_pass_and_successor():
    analysis = clusterjit.analyze(SIMPLIFIED)
    nodes = by_name(analysis)
    assert {name: node.removed_by or node.cluster for name, node in nodes.items()} == {
        "two": "import",
        "folded": "fold-constants",
        "copy": "remove-identities",
        "first": "cluster_0",
        "twin": "merge-common-nodes",
        "dead": "remove-dead-nodes",
        "sum": "cluster_0",
        "scale": "cluster_0",
    }
    assert nodes["twin"].removal.endswith("now comes from node 'first'")
    assert nodes["copy"].removal.endswith("now the input 'x'")
    assert nodes["folded"].removal.endswith("now the constant 'four'")
    assert nodes["dead"].outputs[0].type == "float32[n,3]"
    assert {value.name: value.preview for value in analysis.file_graph.constants} == {
        "two": "2.0",
        "unused": "[1.0, 2.0]",
    }
    assert [(n.id, n.name) for n in analysis.graph.nodes] == [
        (nodes[name].id, name) for name in ["first", "sum", "scale"]
    ]


def with_function():
    model = parse("(float[3] x) => (y) { [call] y = my.Twice(x) }", domains={"my": 1})
    model.functions.append(
        onnx.parser.parse_function(
            """<domain: "my", opset_import: ["" : 21]>
            Twice (a) => (b) { [k] k = Constant<value_float=2.0>()  [times] b = Mul(a, k) }"""
        )
    )
    return model


@pytest.mark.parametrize("model", [SIMPLIFIED, LOOP, with_function()])
def test_passes_add_up(model):
    analysis = clusterjit.analyze(model, kernels=False)
    nodes = analysis.model.file_node_count
    for entry in analysis.passes:
        nodes += entry.nodes_added - entry.nodes_removed
        assert nodes == entry.nodes_after
    assert nodes == analysis.node_count == len(list(walk(analysis.graph)))


def test_a_function_call_is_inlined():
    nodes = by_name(clusterjit.analyze(with_function()))
    assert nodes["call"].removed_by == "import" and "'call/'" in nodes["call"].removal
    assert nodes["call/times"].cluster == "cluster_0"


def test_nodes_of_one_name_are_told_apart():
    model = parse("(float[3] x) => (y) { [n] a = Exp(x)  [n] b = Exp(x)  [n] y = Add(a, b) }")
    for position, node in enumerate(model.graph.node):
        node.doc_string = f"doc {position}"
    nodes = clusterjit.analyze(model).file_graph.nodes
    assert [(node.doc, node.removed_by) for node in nodes] == [
        ("doc 0", ""),
        ("doc 1", "merge-common-nodes"),
        ("doc 2", ""),
    ]


def test_subgraphs_use_outer_values_by_id():
    analysis = clusterjit.analyze(LOOP, dims={"n": 5})
    nodes = {node.name: node for node in walk(analysis.graph)}
    (body,) = nodes["loop"].subgraphs
    assert (body.attribute, [value.name for value in body.inputs]) == ("body", ["i", "go", "v"])
    assert [v.id for v in nodes["inner"].inputs] == [
        body.inputs[2].id,
        nodes["outer"].outputs[0].id,
    ]
    assert nodes["loop"].inputs[1].kind == nodes["loop"].inputs[1].OMITTED
    assert nodes["loop"].uncompilable and not nodes["loop"].HasField("remedy")
    assert [cluster.signature for cluster in analysis.clusters] == [
        "x: float32[5,4]",
        "v: float32[5,4], e: float32[5,4]",
    ]
    assert all(cluster.kernels for cluster in analysis.clusters)


@pytest.mark.parametrize(
    "options", [{}, {"exclude_ops": "Exp"}, {"max_cluster_size": 2}, {"compile_mode": "dynamic"}]
)
def test_clusters_and_kernels_are_those_of_a_session(options):
    session = clusterjit.InferenceSession(CHAIN, profile=True, **options)
    session.run(None, {"x": random(19, 8)})
    for analysis in [
        clusterjit.analyze(CHAIN, dims={"n": 19}, **options),
        clusterjit.analyze(session, dims={"n": 19}),
    ]:
        names = {node.id: node.name for node in analysis.graph.nodes}
        assert [(c.name, [names[i] for i in c.node_ids]) for c in analysis.clusters] == [
            (c.name, [node.name for node in c.nodes]) for c in session.clustering().clusters
        ]
        assert [
            (c.name, k.step, k.symbol, k.flops, k.bytes, [names[i] for i in k.node_ids])
            for c in analysis.clusters
            for k in c.kernels
            if not k.prologue
        ] == [
            (k.cluster, k.step, k.kernel, k.flops, k.bytes, [node.name for node in k.nodes])
            for k in session.stats().kernel_calls
            if k.cluster
        ]
        assert len(analysis.refused_merges) == len(session.clustering().refused_merges)


def test_a_shared_constant_does_not_put_a_node_in_another_kernel():
    model = parse(
        """(float[64,64] x) => (y) <float k = {3}> {
          [early] a = Add(x, k)  p = MatMul(a, a)  t = Transpose(p)  q = MatMul(t, p)
          [late] y = Add(q, k)
        }"""
    )
    analysis = clusterjit.analyze(model, disable="kernel_fusion")
    early = by_name(analysis)["early"].id
    assert sum(early in kernel.node_ids for kernel in analysis.clusters[0].kernels) == 1


@pytest.mark.parametrize(
    ("options", "option", "value"),
    [
        ({"auto_jit": "off"}, "auto_jit", "on"),
        ({"auto_jit": "fusible"}, "auto_jit", "on"),
        ({"exclude_ops": "MatMul,Neg"}, "exclude_ops", "Neg"),
        ({"ops_to_cluster": "Relu"}, "ops_to_cluster", "Relu,MatMul"),
        ({"exclude_nodes": "pro*,d,*duct"}, "exclude_nodes", "d"),
        ({"clustering_fuel": 1}, "clustering_fuel", None),
        ({"min_cluster_size": 9}, "min_cluster_size", "1"),
    ],
)
def test_a_remedy_puts_the_node_in_a_cluster(options, option, value):
    node = by_name(clusterjit.analyze(CHAIN, kernels=False, **options))["product"]
    assert (node.cluster, node.remedy.option) == ("", option)
    assert value in (None, node.remedy.value)
    changed = options | {option: node.remedy.value}
    assert by_name(clusterjit.analyze(CHAIN, kernels=False, **changed))["product"].cluster


def test_a_refused_merge_has_a_remedy_only_if_an_option_refused_it():
    cut = clusterjit.analyze(CHAIN, kernels=False, max_cluster_size=4).refused_merges
    assert {merge.remedy.option for merge in cut} == {"max_cluster_size"}
    (cycle,) = clusterjit.analyze(CHAIN, kernels=False, exclude_ops="Exp").refused_merges
    assert "re-enter" in cycle.reason and not cycle.HasField("remedy")


def test_an_unknown_op_is_described_and_its_neighbours_compiled():
    model = parse(
        """(float[n,4] x) => (y) <float[n,4] b> {
          a = Relu(x)  [odd] b = com.microsoft.Odd<mode="fast", sizes=[1, 2], rate=0.1>(a)
          c = Exp(b)  d = com.microsoft.Odd(c)  y = Neg(d)
        }""",
        domains={"com.microsoft": 1},
    )
    analysis = clusterjit.analyze(model)
    node = by_name(analysis)["odd"]
    assert (node.supported, node.reason) == (False, "the op is not supported")
    attributes = {entry.name: entry.text for entry in node.attributes}
    assert attributes == {"mode": '"fast"', "sizes": "[1, 2]", "rate": "0.1"}
    assert "com.microsoft.Odd" in analysis.unrunnable and not analysis.invalid
    assert [bool(cluster.kernels) for cluster in analysis.clusters] == [True, True, False]
    assert analysis.clusters[2].not_compiled == "the shape of 'd' is not known before a run"


def test_an_invalid_node_is_marked():
    model = parse("(float[3] a, float[4] b) => (y) { [bad] s = Add(a, b)  y = Neg(s) }")
    analysis = clusterjit.analyze(model)
    assert analysis.invalid and not analysis.clusters
    assert "'bad'" in by_name(analysis)["bad"].error == analysis.unrunnable


def test_extents_that_depend_on_data_get_names():
    model = parse("(float[?,4] x) => (y) { i = NonZero(x)  y = Neg(i) }")
    analysis = clusterjit.analyze(model, dims={"?1": 7})
    assert [(d.name, d.example, d.given) for d in analysis.dimensions] == [
        ("?0", 1, False),
        ("?1", 7, True),
    ]
    assert analysis.graph.inputs[0].type == "float32[?0,4]"
    assert (analysis.flops.expression, analysis.clusters[0].signature) == ("2*?1", "i: int64[2,7]")


def test_code_that_depends_on_elements_needs_them():
    text = "(float[n,6] x, int64[2] to) => (y) { r = Reshape(x, to)  y = Relu(r) }"
    (cluster,) = clusterjit.analyze(parse(text)).clusters
    assert "elements of 'to'" in cluster.not_compiled
    with_default = clusterjit.analyze(parse(text, weights={"to": np.array([-1, 3])}), dims={"n": 5})
    assert with_default.graph.outputs[0].type == "float32[2*n,3]"
    assert with_default.clusters[0].kernels


def test_a_shape_from_another_cluster_is_worked_out():
    model = parse(
        "(float[n,6] x, float[m] z) => (y) { s = Shape(x)  r = Reshape(z, s)  y = Relu(r) }"
    )
    (cluster,) = clusterjit.analyze(model, dims={"n": 2, "m": 12}, exclude_ops="Shape").clusters
    assert cluster.signature == "z: float32[12], s: int64[2]{2,6}" and cluster.kernels


def conv(size, channels=32):
    return parse(
        f"(float[1,{channels},{size},{size}] x) => (y) {{ [conv] y = Conv<pads=[1,1,1,1]>(x, w) }}",
        weights={"w": random(32, channels, 3, 3)},
    )


def product(left, right, op="MatMul", dtypes=("float", np.float32)):
    weights = {"w": np.ones(right, dtypes[1])}
    return parse(f"({dtypes[0]}{left} x) => (y) {{ [conv] y = {op}(x, w) }}", weights=weights)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (conv(56), None),
        (conv(55), "not known to be even"),
        (conv(56, channels=8), "fewer than 16"),
        (conv(2), "too few pixels"),
        (product([64, 512], (512, 64)), None),
        (product([3, 30000], (30000, 2)), "no register tiling"),
    ],
)
def test_missed_fast_paths(model, message):
    missed = clusterjit.analyze(model, cpu="x86-64-v3").missed_fast_paths
    assert [(entry.node_name, message in entry.message) for entry in missed] == (
        [("conv", True)] if message else []
    )


def test_remarks_are_those_of_a_session():
    model = parse(
        """(float[600,600] x, int64[3] k) => (y, i, p) {
          [slow] y = Exp(x)  [host] i = NonZero(k)  [rounded] p = ReduceL2(k)
        }"""
    )
    events = Events()
    session = clusterjit.InferenceSession(model, listeners=[events], exclude_ops="Exp")
    session.run(None, session.complete_inputs())
    heard = {(event.Warning.Name(event.warning), event.node_name) for event in events.remarks}
    assert len(heard) == 3
    assert {(r.kind, r.node_name) for r in clusterjit.analyze(session).remarks} == heard


def test_it_sends_no_event_and_fills_no_cache(cache_dir):
    events = Events()
    with clusterjit.add_listener(events):
        assert clusterjit.analyze(CHAIN).clusters[0].kernels
    assert not events and not list(cache_dir.rglob("*"))


def test_names_that_are_not_utf8_are_escaped():
    data = CHAIN.SerializeToString().replace(b"product", b"pro\xff\xfest")
    assert "pro\\xff\\xfest" in by_name(clusterjit.analyze(data))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dims": {"m": 1}}, clusterjit.InputError, "unknown dimension 'm'"),
        ({"dims": {"n": -1}}, clusterjit.InputError, "cannot be -1"),
        ({"stages": ["hlo"]}, clusterjit.OptionError, "unknown stage 'hlo'"),
        ({"thread": 1}, clusterjit.OptionError, "threads"),
        ({"exclude_ops": "Rellu"}, clusterjit.Error, "did you mean 'Relu'"),
        ({"disable": "winogard"}, clusterjit.Error, "winograd"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        clusterjit.analyze(CHAIN, **arguments)


def test_a_session_keeps_its_options():
    with pytest.raises(clusterjit.OptionError, match="its own options"):
        clusterjit.analyze(clusterjit.InferenceSession(CHAIN), threads=1)


def test_stats_tell_which_code_ran():
    session = clusterjit.InferenceSession(CHAIN, exclude_ops="Exp")
    for rows in (2, 2, 3, 4, 5):
        session.run(None, {"x": random(rows, 8)})
    stats = session.stats()
    assert (stats.runs, stats.evaluated_nodes, len(stats.clusters)) == (5, 5, 2)
    for cluster in stats.clusters:
        assert (cluster.specialized_runs, cluster.symbolic_runs, cluster.runs) == (2, 3, 5)
        assert cluster.run_seconds > 0 and cluster.evaluator_runs == 0
