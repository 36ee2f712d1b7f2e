"""A seeded sample of the differential test. `./dev fuzz graphs` runs it at length."""

import dataclasses

import numpy as np
import pytest

from differential import oracle, second_opinion, shrink, trial


@pytest.mark.parametrize("seed", range(200))
def test_compiled_code_matches_the_oracle(seed):
    case = trial.random_trial(seed)
    assert trial.run(case)["graphs"] == 1
    second_opinion.ask(case, seed)


def test_the_bounds_are_tight_enough_to_show_a_small_error():
    """Float32 outputs are all changed by a thousandth of their largest value."""
    changed = caught = 0
    for seed in range(120):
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
