"""Quantised graphs that are made on the spot."""

import pathlib
import tempfile
import types

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from benchmarks.workloads import Feeds


def in_qdq_form(model: onnx.ModelProto, feeds: Feeds) -> onnx.ModelProto:
    """With weights of 7 bits, on which the peers do not saturate."""
    from onnxruntime import quantization

    batches = iter([feeds])
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder) / "model.onnx"
        quantization.quantize_static(
            model,
            path,
            types.SimpleNamespace(get_next=lambda: next(batches, None)),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
        )
        return onnx.load(path)


def block_product(rows: int, depth: int, columns: int) -> tuple[onnx.ModelProto, Feeds]:
    """One MatMulNBits of 4 bits, in blocks of 32, at accuracy level 4."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        product (float[{rows},{depth}] x) => (float[{rows},{columns}] y) {{
          y = com.microsoft.MatMulNBits<K = {depth}, N = {columns}, bits = 4, block_size = 32,
                                        accuracy_level = 4>(x, codes, scales)
        }}""")
    rng = np.random.default_rng(0)
    weights = {
        "codes": rng.integers(0, 256, (columns, depth // 32, 16), np.uint8),
        "scales": rng.standard_normal((columns, depth // 32), np.float32),
    }
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model, {"x": rng.standard_normal((rows, depth), np.float32)}
