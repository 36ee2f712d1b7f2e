"""Seeded variants of ONNX Runtime's quantised ops."""

import copy

import numpy as np
import pytest

from helpers import onnxruntime_session
from single_op import Op


class MicrosoftOp(Op):
    def __init__(self, op, *inputs, **arguments):
        super().__init__(op, *inputs, domain="com.microsoft", opset=1, **arguments)

    def run_onnxruntime(self):
        """With fixed extents, since its inference refuses some inputs whose extents are open."""
        model = copy.deepcopy(self.model)
        for declared in model.graph.input:
            dims = declared.type.tensor_type.shape.dim
            for dim, extent in zip(dims, self.feeds[declared.name].shape, strict=True):
                dim.dim_value = extent
        return onnxruntime_session(model).run(None, self.feeds)

    def matches_onnxruntime(self, tolerance=1e-5):
        self.gives(*self.run_onnxruntime(), tolerance=tolerance)


class Variant:
    """The choices that make one."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def maybe(self, value):
        return self.pick(None, value)

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def scales(self, *shape):
        return np.asarray(self.rng.uniform(0.01, 0.05, shape), np.float32)

    def bytes(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return np.asarray(self.rng.integers(limits.min, limits.max + 1, shape), dtype)

    def small_bytes(self, dtype, *shape):
        """Without VNNI, ONNX Runtime's products saturate on larger weights."""
        return np.asarray(self.bytes(dtype, *shape) // 2)

    def op(self, op, *inputs, **arguments):
        """Either all the inputs after the first are weights, or none is."""
        later = [i for i, x in enumerate(inputs) if i and x is not None]
        return MicrosoftOp(op, *inputs, weights=self.pick(later, later, ()), **arguments)


def sweep(count):
    """Runs a test on `count` variants, as its argument `v`."""
    return pytest.mark.parametrize("v", [*map(Variant, range(count))], ids=[*range(count)])
