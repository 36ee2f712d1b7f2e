"""Asks ONNX Runtime about one node, since the evaluator and the compiler share op definitions."""

import collections
import random

import numpy as np
import onnxruntime
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from differential import oracle
from differential.data import BOOL, FLOAT32, FLOAT64, INTEGERS
from differential.trial import Mismatch
from helpers import HOST_HAS_VNNI, onnxruntime_session

# Its elementary functions are approximations, and some float64 ones are computed in float32.
TOLERANCE = 2e-4
REFUSALS = (
    ort_errors.Fail,
    ort_errors.InvalidArgument,
    ort_errors.InvalidGraph,
    ort_errors.NotImplemented,
    ort_errors.RuntimeException,
)
# The position of the weights among the operands of each product of bytes.
BYTE_WEIGHTS = {
    **dict.fromkeys(["ConvInteger", "MatMulInteger", "MatMulIntegerToFloat"], 1),
    **dict.fromkeys(["DynamicQuantizeLSTM", "DynamicQuantizeMatMul"], 1),
    **dict.fromkeys(["QGemm", "QLinearConv", "QLinearMatMul"], 3),
}


def is_settled_elsewhere(node, arrays, dtypes):
    """Whether the specification leaves the result open, or sides with us."""
    integers = arrays[0].dtype in INTEGERS
    if any(array.size == 0 for array in arrays):
        return True  # It leaves some such results uninitialised.
    if any(array.dtype.kind == "f" and not np.all(np.abs(array) < 1e4) for array in arrays):
        return True  # The specification is silent on NaN, and on casts out of range.
    if node.op_type in ("Cast", "CastLike") and not integers and dtypes[0] in INTEGERS:
        limits = np.iinfo(dtypes[0])
        return np.any(
            arrays[0].astype(FLOAT64).clip(float(limits.min), float(limits.max)) != arrays[0]
        )
    if node.op_type.startswith(("Reduce", "Einsum")) and integers:
        # The specification is silent on overflow, where it saturates and NumPy wraps.
        largest = max(np.abs(array.astype(FLOAT64)).max() for array in arrays)
        return largest > (1 if "Prod" in node.op_type else 100)
    if node.op_type == "Pow" and integers:
        powers = np.abs(arrays[0].astype(FLOAT64)) ** arrays[1].clip(0, 64)
        return powers.max() > min(np.iinfo(dtypes[0]).max, 2**53)  # The same.
    if node.op_type == "Shrink" and integers:
        return np.abs(arrays[0].astype(FLOAT64)).max() > 2**24  # It computes in float32.
    if node.op_type == "GroupQueryAttention":
        # Padded queries have no defined result.
        last = arrays[sum(map(bool, node.input[:5]))]
        return last.min() + 1 < arrays[0].shape[1]
    if node.op_type in BYTE_WEIGHTS:
        weights = arrays[BYTE_WEIGHTS[node.op_type]]
        return weights.dtype == np.int8 and not HOST_HAS_VNNI  # Its products then saturate.
    if node.op_type == "MatMulNBits" and any(node.input[4:5]):
        # With g_idx it ignores packed zero points, and reads any codes as 4 bits.
        has_packed_zeros = bool(node.input[3]) and arrays[3].dtype == np.uint8
        return has_packed_zeros or helper.get_node_attr_value(node, "bits") != 4
    if node.op_type in ("Div", "Mod") and integers:
        return bool(np.any(arrays[1] <= 0))  # It traps on division by zero.
    return False


def ask(trial, seed):
    """Raises Mismatch if it disagrees with the oracle. Returns counts."""
    node = random.Random(seed).choice(trial.model.graph.node)
    if (values := trial.values[0]) is None:
        return collections.Counter()
    arrays = [values[name].array() for name in node.input if name]
    dtypes = [values[name].dtype for name in node.output]
    types = {*dtypes, *(array.dtype for array in arrays)}
    if not types <= {FLOAT32, FLOAT64, BOOL, *INTEGERS} or is_settled_elsewhere(
        node, arrays, dtypes
    ):
        return collections.Counter()
    try:
        session = onnxruntime_session(oracle.single_node_model(node, arrays))
        quietly = onnxruntime.RunOptions()
        quietly.log_severity_level = 4
        theirs = session.run(None, oracle.by_position(arrays), quietly)
    except REFUSALS:
        return collections.Counter()
    with np.errstate(all="ignore"):
        ours = oracle.NodeOracle(node, [*map(oracle.Bounded.exactly, arrays)], dtypes).results()
    for got, want in zip(theirs, ours, strict=True):
        if want.is_float:
            want.radius = want.radius + TOLERANCE * max(oracle.largest(want.center), 1)
        if node.domain and node.op_type.startswith("QLinear") and got.shape == want.center.shape:
            # It rearranges their arithmetic, so that a tie may round the other way.
            want.radius = np.where(oracle.distance(got, want.center) <= 1, np.inf, want.radius)
        if node.op_type == "MeanVarianceNormalization":
            # It leaves out the specification's epsilon, and so divides by a variance of 0.
            want.radius = np.where(np.isfinite(got), want.radius, np.inf)
        if (got.dtype, got.shape) != (want.dtype, want.center.shape) or want.violations(got).any():
            shown = ", ".join(f"{array.dtype}{list(array.shape)}" for array in arrays)
            raise Mismatch(f"ONNX Runtime disagrees on {node.op_type}({shown}), node {node.name}")
    return collections.Counter({"second opinions": 1})
