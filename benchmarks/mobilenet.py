"""MobileNetV2 (width 1.0, 224 by 224) with seeded weights, and batch norm folded as exporters do."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from benchmarks.workloads import HEADER

# Expansion, output channels, repeats and the first block's stride.
STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


class _Network:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.weights: list[onnx.TensorProto] = []
        self._rng = np.random.default_rng(0)

    def node(self, text: str) -> str:
        self.lines.append(f"t{len(self.lines)} = {text}")
        return f"t{len(self.lines) - 1}"

    def weight(self, shape: tuple[int, ...], deviation: float) -> str:
        values = self._rng.normal(0, deviation, shape).astype(np.float32)
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x: str, inputs: int, outputs: int, size: int, stride: int, group: int) -> str:
        fan_in = inputs // group * size * size
        kernel = self.weight((outputs, inputs // group, size, size), (1.5 / fan_in) ** 0.5)
        attributes = f"group = {group}, strides = {[stride] * 2}, pads = {[size // 2] * 4}"
        return self.node(f"Conv<{attributes}>({x}, {kernel}, {self.weight((outputs,), 0.1)})")

    def relu6(self, x: str) -> str:
        return self.node(f"Clip({x}, zero, six)")

    def block(self, x: str, inputs: int, outputs: int, expansion: int, stride: int) -> str:
        wide = inputs * expansion
        y = x if expansion == 1 else self.relu6(self.conv(x, inputs, wide, 1, 1, 1))
        y = self.relu6(self.conv(y, wide, wide, 3, stride, wide))
        y = self.conv(y, wide, outputs, 1, 1, 1)
        return self.node(f"Add({x}, {y})") if inputs == outputs and stride == 1 else y


def build() -> onnx.ModelProto:
    net = _Network()
    x, channels = net.relu6(net.conv("pixel_values", 3, 32, 3, 2, 1)), 32
    for expansion, outputs, repeats, stride in STAGES:
        for repeat in range(repeats):
            x = net.block(x, channels, outputs, expansion, 1 if repeat else stride)
            channels = outputs
    x = net.relu6(net.conv(x, channels, 1280, 1, 1, 1))
    x = net.node(f"Flatten({net.node(f'GlobalAveragePool({x})')})")
    classifier = f"{net.weight((1000, 1280), 1280**-0.5)}, {net.weight((1000,), 0.1)}"
    model = onnx.parser.parse_model(
        f"{HEADER} mobilenet_v2 (float[batch,3,224,224] pixel_values) => (float[batch,1000] logits)"
        f"<float zero = {{0}}, float six = {{6}}>"
        f"{{ {' '.join(net.lines)} logits = Gemm<transB = 1>({x}, {classifier}) }}"
    )
    model.graph.initializer.extend(net.weights)
    return model
