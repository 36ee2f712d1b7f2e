"""The example transformer, from clustering to the persistent cache."""

import re
import sys

import numpy as np
import pytest

import clusterjit
import demo
import transformer
from helpers import (
    Events,
    assert_close,
    assert_matches_onnxruntime,
    assert_ran_compiled,
    onnxruntime_session,
    run_command,
)


def tokens(batch, length):
    rng = np.random.default_rng(0)
    return {"tokens": rng.integers(transformer.VOCABULARY, size=(batch, length))}


def test_demo_compiles_and_then_hits_the_cache(cache_dir):
    output = run_command(sys.executable, demo.__file__).stdout
    _, first, second, third = output.split("$ clusterjit ")
    assert re.search(r"^cluster_0 +\d+ ", first, re.MULTILINE)
    assert re.search(r"^MatMul +16 +0 +#+$", first, re.MULTILINE)
    assert re.findall("^(compiled|cache hit) ", first, re.MULTILINE) == ["compiled"]
    assert re.findall("^(compiled|cache hit) ", second, re.MULTILINE) == ["cache hit"]
    assert "matches ONNX Runtime; 1 cluster ran compiled code" in third
    assert not cache_dir.exists()


@pytest.mark.parametrize(("mode", "compiles"), [("strict", 3), ("dynamic", 1), ("auto", 2)])
def test_compiles_for_changing_shapes(mode, compiles):
    model, events = transformer.build(), Events()
    session = clusterjit.InferenceSession(model, compile_mode=mode, listeners=[events])
    reference = onnxruntime_session(model)
    for feeds in (tokens(2, 48), tokens(4, 37), tokens(3, 5), tokens(2, 48)):
        assert_close(session.run(None, feeds), reference.run(None, feeds))
    assert_ran_compiled(session)
    assert len(events.compilations) == compiles


def test_a_copy_with_other_names_and_weights_shares_the_code():
    assert_matches_onnxruntime(transformer.build(), tokens(1, 19))
    copy, events = transformer.build(seed=1), Events()
    for position, node in enumerate(copy.graph.node):
        node.name = f"renamed/{position}"
    assert_matches_onnxruntime(copy, tokens(1, 19), listeners=[events])
    assert [event.used_persistent_cache for event in events.compilations] == [True]
