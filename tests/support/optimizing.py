"""Optimises a model, and checks what must hold of every result."""

import collections

import numpy as np
import onnx
import onnxruntime

from clusterjit._base.rewriting import rewrite
from helpers import assert_close


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def op_types(model):
    return [node.op_type for node in all_nodes(model.graph)]


def optimized(model, **options):
    """The result, and how often each pattern applied. Unlike `optimize`, it makes no tables."""
    content, report = rewrite(model, None, **options)
    result = onnx.ModelProto.FromString(content)
    count = len(op_types(model))
    assert report.nodes_before == count
    for row in report.stats:
        count += row.added - row.removed
        assert row.n_nodes == count
    assert report.nodes_after == count == len(op_types(result))
    assert list(result.graph.output) == list(model.graph.output)
    return result, collections.Counter({row.pattern: row.instances for row in report.stats_agg})


def plain_onnxruntime(model):
    """A session that runs the nodes as they are, without rewrites of its own."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def draw_inputs(model, rng, **extents):
    """Each named dimension that is not in `extents` gets its own, from 2 to 5."""
    defaults = {tensor.name for tensor in model.graph.initializer}
    feeds = {}
    for value in model.graph.input:
        if value.name in defaults:
            continue
        tensor = value.type.tensor_type
        shape = [
            extents.setdefault(dim.dim_param, rng.integers(2, 6))
            if dim.dim_param
            else dim.dim_value
            for dim in tensor.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if dtype.kind == "f":
            numbers = rng.standard_normal(shape)
        else:
            numbers = (
                rng.integers(0, 2, shape) if dtype.kind == "b" else rng.integers(-999, 999, shape)
            )
        feeds[value.name] = np.asarray(numbers).astype(dtype)
    return feeds


def assert_equivalent(before, after, all_feeds, tolerance=1e-5):
    onnx.checker.check_model(after, full_check=True)
    old, new = plain_onnxruntime(before), plain_onnxruntime(after)
    for feeds in all_feeds:
        assert_close(new.run(None, feeds), old.run(None, feeds), tolerance)
