"""The tutorial's application: finds the document nearest a query. It knows only ONNX Runtime.

usage: search.py MODEL.onnx, where the model is from transformer.py
"""

import sys

import numpy as np
import onnxruntime


def main() -> None:
    session = onnxruntime.InferenceSession(sys.argv[1])
    rng = np.random.default_rng(0)
    documents = [rng.integers(1000, size=rng.integers(20, 60)) for _ in range(40)]
    query = documents[17][:-3]
    *vectors, wanted = (
        session.run(None, {"tokens": text[None]})[0][0] for text in (*documents, query)
    )
    distances = np.linalg.norm(np.array(vectors) - wanted, axis=1)
    print(f"The nearest document is number {distances.argmin()}")


if __name__ == "__main__":
    main()
