"""The work that a case needs and the most that this machine can do, both found without clusterjit."""

import json
import math
import pathlib
import subprocess
import tempfile
from typing import Any

import numpy as np
import onnx

Row = dict[str, Any]

PEAKS = pathlib.Path(__file__).parent.parent / "bazel-bin" / "benchmarks" / "peaks"
INTEGER_CONTRACTIONS = {"MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv", "QGemm"}


def einsum_flops(equation: str, shapes: list[list[int]]) -> int:
    """Of the cheapest order of pairwise products. The equation has "->" and no ellipsis."""
    left, result = equation.replace(" ", "").split("->")
    extents = dict(zip(left.replace(",", ""), (n for shape in shapes for n in shape), strict=True))
    operands = [np.broadcast_to(0, shape) for shape in shapes]
    terms = [set(term) for term in left.split(",")]
    flops = 0
    for step in np.einsum_path(equation, *operands, optimize="optimal")[0][1:]:
        taken = [terms.pop(position) for position in sorted(step, reverse=True)]
        later = set(result).union(*terms)
        # An axis that only one operand has is summed away before any multiplication.
        axes = {a for a in set().union(*taken) if a in later or sum(a in t for t in taken) > 1}
        flops += 2 * (len(taken) - 1) * math.prod(extents[axis] for axis in axes)
        terms.append(axes & later)
    return flops


def _shapes(described: list[dict[str, list[int]]]) -> list[list[int]]:
    return [shape for value in described for shape in value.values()]


def _flops(node: Row, equations: dict[str, str]) -> int:
    inputs, outputs = _shapes(node["input_type_shape"]), _shapes(node["output_type_shape"])
    match node["op_name"]:
        case "MatMul" | "MatMulInteger" | "QLinearMatMul" | "MatMulNBits":
            return 2 * math.prod(outputs[0]) * inputs[0][-1]
        case "Gemm" | "QGemm":
            return 2 * math.prod(inputs[0]) * outputs[0][1]
        case "QLinearConv":
            return 2 * math.prod(outputs[0]) * math.prod(inputs[3][1:])
        case "Conv" | "ConvInteger":
            return 2 * math.prod(outputs[0]) * math.prod(inputs[1][1:])
        case "Attention":  # As if no key were hidden.
            return 2 * (math.prod(inputs[0]) + math.prod(outputs[0])) * inputs[1][-2]
        case "Einsum":
            return einsum_flops(equations[node["name"]], inputs)
    return 0


def _weight_bytes(node: Row) -> int:
    held = int(node["parameter_size"])
    # A look-up reads only the rows that it returns.
    return min(held, int(node["output_size"])) if node["op_name"].startswith("Gather") else held


def _integer_nodes(graph: onnx.GraphProto) -> set[str]:
    """By the names that ONNX Runtime's profile gives them."""
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    return {
        node.name or f"{node.op_type}_{position}"
        for position, node in enumerate(graph.node)
        if node.op_type in INTEGER_CONTRACTIONS
        or dequantized.issuperset(node.input[:2])
        or any(a.name == "accuracy_level" and a.i == 4 for a in node.attribute)
    }


def count_work(model: pathlib.Path, inputs: pathlib.Path) -> Row:
    """The FLOPs of the graph's contractions, and the bytes that a run must read and write.

    The shapes come from ONNX Runtime's profile of the graph as it is written. `byte_ops` counts
    the quantised contractions, and `flops` the others.
    """
    import onnxruntime

    feeds = dict(np.load(inputs))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.enable_profiling = True
    with tempfile.TemporaryDirectory() as folder:
        options.profile_file_prefix = f"{folder}/profile"
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        outputs = session.run(None, feeds)
        events = json.loads(pathlib.Path(session.end_profiling()).read_text())
    nodes = [
        event["args"] | {"name": event["name"].removesuffix("_kernel_time")}
        for event in events
        if event["name"].endswith("_kernel_time")
    ]
    graph = onnx.load(model, load_external_data=False).graph
    integer = _integer_nodes(graph)
    equations = {
        node.name or f"Einsum_{position}": node.attribute[0].s.decode()
        for position, node in enumerate(graph.node)
        if node.op_type == "Einsum"
    }
    return {
        "flops": sum(_flops(n, equations) for n in nodes if n["name"] not in integer),
        "byte_ops": sum(_flops(n, equations) for n in nodes if n["name"] in integer),
        "read_bytes": sum(x.nbytes for x in feeds.values()) + sum(map(_weight_bytes, nodes)),
        "written_bytes": sum(y.nbytes for y in outputs),
    }


def measure_peaks(work: Row, threads: int) -> Row:
    """FLOP/s, and the bytes/s of reading and of copying a working set as large as that of `work`."""
    size = work["read_bytes"] + work["written_bytes"]
    peaks: Row = json.loads(subprocess.check_output([PEAKS, str(threads), str(size)]))
    return peaks


def fma_peaks(rows: list[Row]) -> dict[int, float]:
    """The best FLOP/s that a whole run saw, by thread count."""
    return {
        threads: max(row["peaks"]["flops"] for row in rows if row["threads"] == threads)
        for threads in sorted({row["threads"] for row in rows})
    }


def shares(row: Row, fma_peak: float) -> dict[str, float]:
    """The time that arithmetic alone and memory alone would take, over clusterjit's time."""
    work, peaks = row["work"], row["peaks"]
    if work["flops"] is None or "clusterjit" not in row["seconds"]:
        return {}
    # Each written byte is paired with a read one, as in a copy. The rest are only read.
    total = work["read_bytes"] + work["written_bytes"]
    copied = min(2 * work["written_bytes"], total)
    integer = work["byte_ops"] / peaks["byte_ops"] if work.get("byte_ops") else 0
    least = {
        "integer" if integer else "FMA": work["flops"] / fma_peak + integer,
        "memory": copied / peaks["copy"] + (total - copied) / peaks["read"],
    }
    return {bound: seconds / row["seconds"]["clusterjit"] for bound, seconds in least.items()}
