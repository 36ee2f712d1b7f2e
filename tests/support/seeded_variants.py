"""Sweeps a node against ONNX Runtime, on seeded choices of its attributes and optional inputs."""

import random

import numpy as np

from helpers import assert_close, onnxruntime_session
from single_op import Op


class Draw:
    def __init__(self, seed):
        self.pick = random.Random(seed).choice
        self.numbers = np.random.default_rng(seed)

    def flip(self):
        return self.pick([False, True])

    def maybe(self, value):
        return self.pick([None, value])

    def some(self, **choices):
        """Attributes, each left out or with one of its values."""
        drawn = {name: self.pick([None, *values]) for name, values in choices.items()}
        return {name: value for name, value in drawn.items() if value is not None}

    def floats(self, *shape):
        return np.asarray(self.numbers.standard_normal(shape), np.float32)

    def integers(self, low, high, *shape, dtype=np.int32):
        """Uniform in [low, high]."""
        return np.asarray(self.numbers.integers(low, high + 1, shape), dtype)


def contrib(op, *inputs, **options):
    """A node of ONNX Runtime's own domain."""
    return Op(op, *inputs, opset=1, domain="com.microsoft", **options)


def theirs(op):
    return onnxruntime_session(op.model).run(None, op.feeds)


def sweep(variant, seeds=range(40), compiled=2, tolerance=1e-5):
    """`variant` makes an Op from a Draw. All are evaluated, and the first few compiled too."""
    for count, seed in enumerate(seeds):
        op = variant(Draw(seed))
        try:
            if count < compiled:
                op.matches_onnxruntime(tolerance)
            else:
                assert_close(op.run(auto_jit="off", cache_dir=""), theirs(op), tolerance)
        except Exception as error:
            error.add_note(f"seed {seed}: {op.model.graph.node[0]}")
            raise
