"""Times loading and clustering seeded random graphs, with branches and unclusterable nodes.

./dev exec python -m benchmarks.large_graphs [NODES...]
"""

import argparse
import pathlib
import random
import tempfile
import time

import onnx
from onnx import helper

import clusterjit

# Each op's number of inputs and its share of the nodes. The last has only a host kernel.
OPS = {"Add": (2, 35), "Mul": (2, 25), "Tanh": (1, 20), "Softmax": (1, 9), "MatMul": (2, 10)}
OPS["RandomNormalLike"] = (1, 1)
REPEATS = 5


def random_graph(size: int) -> onnx.ModelProto:
    """Most inputs are recent values, and some come from anywhere. No node is dead."""
    rng = random.Random(0)
    nodes = []
    unused = {0}
    ops = rng.choices(list(OPS), [share for _, share in OPS.values()], k=size)
    for value, op in enumerate(ops, start=1):
        inputs = [
            rng.randrange(0 if rng.random() < 0.1 else max(value - 8, 0), value)
            for _ in range(OPS[op][0])
        ]
        nodes.append(helper.make_node(op, [f"v{i}" for i in inputs], [f"v{value}"]))
        unused.difference_update(inputs)
        unused.add(value)

    def declare(value: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(f"v{value}", onnx.TensorProto.FLOAT, ["batch", 8, 8])

    graph = helper.make_graph(nodes, "random", [declare(0)], [declare(v) for v in sorted(unused)])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def seconds_to_open(path: pathlib.Path) -> float:
    start = time.perf_counter()
    with clusterjit.InferenceSession(path):
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", nargs="*", type=int, default=[5000, 50000], metavar="NODES")
    print(f"{'nodes':>8} {'clusters':>9} {'unclustered':>12} {'seconds':>8} {'growth':>7}")
    times = []
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder) / "model.onnx"
        for size in parser.parse_args().sizes:
            onnx.save(random_graph(size), path)
            report = clusterjit.InferenceSession(path).clustering()
            times.append(min(seconds_to_open(path) for _ in range(REPEATS)))
            counts = f"{size:8} {len(report.clusters):9} {len(report.unclustered):12}"
            print(f"{counts} {times[-1]:8.3f} {times[-1] / times[0]:6.1f}x")


if __name__ == "__main__":
    main()
