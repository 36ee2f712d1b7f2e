"""Runs a model with one of ONNX Runtime's own ops in it: clusterjit compiles the rest."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import clusterjit
import clusterjit.ort

MODEL = """
<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>
scores (float[rows, 64] x, float[rows, 64] skip) => (float[rows, 64] y) <float scale = {0.125}> {
  sum = Add(x, skip)
  squashed = Tanh(sum)
  active = com.microsoft.SampleOp(squashed)
  scaled = Mul(active, scale)
  y = Softmax(scaled)
}
"""


def show(event: object) -> None:
    if isinstance(event, clusterjit.XlaAutoClusteringActivity):
        for cluster in event.summary.clusters:
            print(f"{cluster.name} has", ", ".join(entry.op for entry in cluster.op_histogram))
    elif isinstance(event, clusterjit.XlaJitCompilationActivity):
        source = "loaded from the cache" if event.used_persistent_cache else "compiled"
        print(f"{event.cluster_name} was {source} for {event.signature}")
    elif isinstance(event, clusterjit.XlaOptimizationRemark):
        print(event.debug_information)


def main() -> None:
    model = onnx.parser.parse_model(MODEL).SerializeToString()
    x, skip = np.random.default_rng(0).standard_normal((2, 8, 64), np.float32)

    session = clusterjit.ort.InferenceSession(model, listeners=[show])
    (y,) = session.run(None, {"x": x, "skip": skip})

    (expected,) = onnxruntime.InferenceSession(model).run(None, {"x": x, "skip": skip})
    np.testing.assert_allclose(y, expected, rtol=1e-4)
    print("The result is plain ONNX Runtime's.")


if __name__ == "__main__":
    main()
