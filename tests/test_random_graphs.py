"""Compares generated code with the evaluator on random graphs.

To try other graphs: CLUSTERJIT_TEST_SEEDS=1000:3000 ./dev test tests/test_random_graphs.py
"""

import os
import random

import numpy as np
import onnx.printer
import pytest

import clusterjit
from helpers import HOST_CPU_LEVELS, assert_ran_compiled
from random_graphs import MAX_SYMBOL, SYMBOLS, RandomGraph

SEEDS = range(*map(int, os.environ.get("CLUSTERJIT_TEST_SEEDS", "0:150").split(":")))


def assert_same(output, got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), output.name
    if output.is_float:
        got, want = got.astype(np.float64), want.astype(np.float64)
        np.testing.assert_allclose(got, want, rtol=0, atol=output.error, err_msg=output.name)
    else:
        np.testing.assert_array_equal(got, want, err_msg=output.name)


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_code_matches_the_evaluator(seed):
    graph = RandomGraph(seed)
    model = graph.model()
    choose = random.Random(seed)
    options = {
        "compile_mode": choose.choice(["strict", "dynamic"]),
        "cpu": choose.choice(["native", *HOST_CPU_LEVELS]),
        "threads": choose.choice([1, 2]),
    }
    print(options, onnx.printer.to_text(model)[:5000])
    evaluated = clusterjit.InferenceSession(model, auto_jit="off", cache_dir="")
    compiled = clusterjit.InferenceSession(model, cache_dir="", **options)

    sizes = (
        [(5, MAX_SYMBOL), (1, 16), (0, 3)] if options["compile_mode"] == "dynamic" else [(5, 19)]
    )
    for low, high in sizes:
        symbols = {name: choose.choice([low, choose.randint(low, high)]) for name in SYMBOLS}
        print(symbols)
        feeds = graph.feeds(symbols)
        try:
            wanted = evaluated.run(None, feeds)
        except clusterjit.Error:
            # Only an axis that has shrunk to nothing, and is then indexed, makes a graph invalid.
            assert low < 5
            continue
        try:
            results = compiled.run(None, feeds)
        except clusterjit.InputError:
            # The evaluator does not check the indices of a gather whose result is empty.
            assert low < 5 and any(node.op_type == "Gather" for node in model.graph.node)
            continue
        for output, got, want in zip(graph.outputs, results, wanted, strict=True):
            assert_same(output, got, want)
        if low == 5:
            assert_ran_compiled(compiled)
