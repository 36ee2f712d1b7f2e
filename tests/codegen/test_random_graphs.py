"""A seeded sample of the differential test. `./dev fuzz graphs` runs it at length."""

import dataclasses

import numpy as np
import pytest

import clusterjit
from differential import oracle, second_opinion, shrink, trial

SEEDS = range(200)


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_code_matches_the_oracle(seed):
    case = trial.random_trial(seed)
    counts = trial.run(case)
    assert counts["graphs discarded"] == case.is_discarded
    second_opinion.ask(case, seed)


@pytest.mark.parametrize("seed", range(200, 300))
def test_general_code_matches_the_oracle(seed):
    trial.run(trial.random_trial(seed, "general"))


def test_the_sample_has_tiled_attention_and_results_in_place_under_guard_pages():
    cases = (trial.random_trial(seed) for seed in SEEDS)
    guarded = [case for case in cases if case.in_place and case.options["guard_pages"] != "off"]
    ops = {"Attention", "TensorScatter"}
    cached = [case for case in guarded if ops <= {node.op_type for node in case.model.graph.node}]
    assert sum(trial.run(case)["kernel attention"] for case in cached) > 0


def test_few_graphs_are_discarded():
    discarded = sum(trial.random_trial(seed).is_discarded for seed in SEEDS)
    assert discarded <= trial.MOST_DISCARDED * len(SEEDS)


def test_a_graph_whose_oracle_fails_is_discarded(monkeypatch):
    def fail(model, feeds):
        raise clusterjit.RunError("no answer")

    case = next(case for case in map(trial.random_trial, SEEDS) if not case.is_discarded)
    monkeypatch.setattr(oracle, "evaluate", fail)
    counts = trial.run(dataclasses.replace(case))
    assert (counts["graphs discarded"], counts["elements checked"]) == (1, 0)


def test_the_bounds_are_tight_enough_to_show_a_small_error():
    """Float32 outputs are all changed by a thousandth of their largest value."""
    changed = caught = 0
    for seed in SEEDS:
        case = trial.random_trial(seed)
        if (values := case.values[0]) is None:
            continue
        for want in (values[output.name] for output in case.model.graph.output):
            if want.dtype == np.float32 and (size := oracle.largest(want.center)):
                changed += 1
                caught += want.violations(want.center + 1e-3 * size).any()
    assert changed > 100 and caught > 0.85 * changed


def test_a_failure_shrinks_to_its_node():
    def has_matmul(case):
        compiled = case.options.get("auto_jit") != "off" and "cpu" in case.options
        return compiled and any(node.op_type == "MatMul" for node in case.model.graph.node)

    cases = map(trial.random_trial, range(100))
    large = next(case for case in cases if has_matmul(case) and len(case.model.graph.node) > 8)
    small = shrink.shrink(large, has_matmul)
    assert [node.op_type for node in small.model.graph.node] == ["MatMul"]
    assert list(small.options) == ["cpu"] and len(small.runs) == 1
    assert trial.run(dataclasses.replace(small, options={}))["runs"] == 1
