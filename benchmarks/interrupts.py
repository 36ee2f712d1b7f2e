"""Times how long Ctrl-C takes to stop a compile, an endless loop and one very long kernel.

./dev exec python -m benchmarks.interrupts
"""

import signal
import time
from collections.abc import Iterable

import onnx.parser

import clusterjit
from benchmarks import cases
from clusterjit.session import ModelSource

HEADER = '<ir_version: 10, opset_import: ["" : 21]> g '
LOOP = """(float x) => (float y) <bool go = {1}> {
  y = Loop("", go, x) <body = b (int64 i, bool c, float s) => (bool c, float t) { t = Neg(s) }> }"""
PRODUCT = (
    """(float x) => (y) <int64[2] shape = {8192, 8192}> { e = Expand(x, shape) y = MatMul(e, e) }"""
)


def longest_wait(model: ModelSource, delays: Iterable[float]) -> float:
    """Interrupts the first run of a new session after each delay, unless it has ended."""
    waits = []
    for delay in delays:
        session = clusterjit.InferenceSession(model, cache_dir=None, threads=2)
        feeds = session.complete_inputs()
        due = time.perf_counter() + delay
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            session.run(None, feeds)
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            waits.append(time.perf_counter() - due)
    return max(waits)


def main() -> None:
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    models: dict[str, ModelSource] = {
        "compiling ResNet-50": cases.fetch("resnet50"),
        "an endless Loop": onnx.parser.parse_model(HEADER + LOOP),
        "a product of 8192×8192 matrices": onnx.parser.parse_model(HEADER + PRODUCT),
    }
    for name, model in models.items():
        wait = longest_wait(model, [0.1 + 0.057 * step for step in range(10)])
        print(f"{name}: at most {wait * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
