"""Real models after `optimize`, against ONNX Runtime and onnxslim."""

import inputs
import numpy as np
import onnx
import onnxslim
import pytest

import clusterjit
from fetch_models import fetch
from helpers import assert_close, onnxruntime_session, random
from optimizing import op_types


def gpt2(batch, length, past):
    mask = np.ones((batch, past + length), np.int64)
    mask[1:, 0] = 0
    names = [f"past.{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    return {
        "input_ids": inputs.tokens(batch, length),
        "attention_mask": mask,
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
        **{name: random(batch, 12, past, 64, seed=i) for i, name in enumerate(names)},
    }


FEEDS = {
    "minilm": (inputs.minilm, [(1, 128), (4, 37), (1, 1)]),
    "distilgpt2": (gpt2, [(2, 7, 0), (1, 1, 9), (3, 2, 5)]),
    "resnet50": (inputs.images, [(1,), (2,)]),
}


def optimize_and_compare(name, output, **options):
    """The ops of the result."""
    model, report = clusterjit.optimize(fetch(name), output, **options)
    ops = op_types(model)
    before = len(op_types(onnx.load(fetch(name))))
    assert sum(row["removed"] - row["added"] for row in report["stats"]) == before - len(ops)
    onnx.checker.check_model(output, full_check=True)
    make, sizes = FEEDS[name]
    old, new = onnxruntime_session(fetch(name)), onnxruntime_session(output)
    for size in sizes:
        assert_close(new.run(None, make(*size)), old.run(None, make(*size)), 1e-5)
    output.unlink()
    return ops


@pytest.mark.parametrize("name", FEEDS)
def test_leaves_no_more_nodes_than_onnxslim(name, tmp_path):
    ours = len(optimize_and_compare(name, tmp_path / "out.onnx"))
    theirs = len(op_types(onnxslim.slim(onnx.load(fetch(name)))))
    print(f"{name}: {ours} nodes, and {theirs} after onnxslim")
    assert ours <= theirs


@pytest.mark.parametrize("name", ["minilm", "distilgpt2"])
def test_transformers_fuse_at_opset_23(name, tmp_path):
    ops = optimize_and_compare(name, tmp_path / "out.onnx", opset=23)
    print(f"{name}: {len(ops)} nodes at opset 23")
    assert [ops.count(op) for op in ("Attention", "Gelu", "LayerNormalization")] == [6, 6, 13]
