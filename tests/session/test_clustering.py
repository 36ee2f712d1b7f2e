"""Clustering as a session shows it. passes/test has each pass by itself."""

import numpy as np
import pytest

import clusterjit
from helpers import assert_close, assert_matches_onnxruntime, parse, random


def test_outputs_keep_their_names_and_order():
    model = parse("""(float[2] x) => (x, a, b, k, same, folded, a, c) <float k = {3}> {
        n = Neg(x)  a = Identity(n)  b = Identity(n)  c = Neg(x)
        same = Identity(k)  folded = Abs(k) }""")
    session = clusterjit.InferenceSession(model)
    x, k = random(2), np.array(3, np.float32)
    want = {"x": x, "a": -x, "b": -x, "c": -x, "k": k, "same": k, "folded": k}
    assert_close(session.run(None, {"x": x}), [want[output.name] for output in model.graph.output])
    assert_close(session.run(list(want), {"x": x}), list(want.values()))


def test_a_shape_from_data_splits_the_model_and_says_why():
    model = parse("""(float[n] x) => (float[?] y) <int64[1] zero = {0}> {
        [best] i = ArgMax(x)  [head] y = Slice(x, zero, i) }""")
    for seed in range(3):
        session = assert_matches_onnxruntime(model, {"x": random(9, seed=seed)})
    (merge,) = session.clustering().refused_merges
    assert (merge.producer, merge.consumer) == ("best", "head")
    assert "depends on tensor data" in merge.reason


@pytest.mark.parametrize("seed", range(20))
def test_clusters_of_random_graphs_are_acyclic_and_cannot_be_merged(seed):
    rng = np.random.default_rng(seed)
    producers = {i: [int(rng.integers(max(-1, i - 6), i)) for _ in "ab"] for i in range(40)}
    nodes = " ".join(
        f'["{i}"] "v{i}" = {rng.choice(["Add", "Mul", "Sub"], p=[0.4, 0.4, 0.2])}("v{a}", "v{b}")'
        for i, (a, b) in producers.items()
    )
    outputs = ", ".join(f'"v{i}"' for i in producers)
    model = parse(f'(float[2] "v-1") => ({outputs}) {{ {nodes} }}')
    report = clusterjit.InferenceSession(model, exclude_ops="Sub").clustering()

    unit = {int(node.name): cluster.name for cluster in report.clusters for node in cluster.nodes}
    assert len(unit) + len(report.unclustered) == len(producers)
    edges = {(unit.get(p, p), unit.get(i, i)) for i in producers for p in producers[i]}
    edges = {(a, b) for a, b in edges if a != b}
    detours = set()
    while more := {(a, d) for a, b in edges | detours for c, d in edges if b == c} - detours:
        detours |= more
    assert all(a != b for a, b in detours)
    names = [cluster.name for cluster in report.clusters]
    assert all({(a, b), (b, a)} & detours for a in names for b in names if a != b)


def test_a_deep_unsorted_graph():
    chain = [f"v{i + 1} = {'Sub' if i % 100 == 0 else 'Add'}(v{i}, v0)" for i in range(50_000)]
    model = parse(f"(float[n] v0) => (v50000) {{ {' '.join(reversed(chain))} }}")
    report = clusterjit.InferenceSession(model, exclude_ops="Sub").clustering()
    assert [len(cluster.nodes) for cluster in report.clusters] == [99] * 500


def test_passes_are_recorded_and_dumped(tmp_path):
    model = parse("""(float[2] x) => (y) <float k = {2}> {
        dead = Exp(x)  i = Identity(x)  n = Neg(k)  a = Mul(i, n)  b = Mul(x, n)  y = Add(a, b) }""")
    passes = clusterjit.InferenceSession(model, dump_dir=tmp_path).clustering().passes
    assert [(p.name, p.nodes_after) for p in passes if p.nodes_removed == 1] == [
        ("remove-dead-nodes", 5),
        ("remove-identities", 4),
        ("fold-constants", 3),
        ("merge-common-nodes", 2),
    ]
    (last,) = tmp_path.rglob("graph.*.outline-clusters.mlir")
    assert 'graph.cluster "cluster_0"' in last.read_text()
