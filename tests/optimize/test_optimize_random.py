"""Random chains of data movement and shape arithmetic give the same results once optimised.

Set CLUSTERJIT_TEST_SEEDS=FIRST:END for more of them.
"""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import clusterjit
from helpers import assert_close
from optimizing import optimized

SEEDS = range(*map(int, os.environ.get("CLUSTERJIT_TEST_SEEDS", "0:100").split(":")))
INPUTS = {"a": ["N", "M", 4], "b": ["N", 1, 4], "c": ["K", 1]}


class Chain:
    """Follows only each value's rank. Runs that its extents make invalid are left out."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants = [], []
        self.ranks = {name: len(shape) for name, shape in INPUTS.items()}
        self.outputs = []
        steps = [self.reshape, self.unsqueeze, self.transpose, self.slice, self.concat]
        steps += [self.expand, self.add_other, self.split, self.cast, self.measure, self.flatten]
        x = self.pick(list(INPUTS))
        for _ in range(self.rng.integers(2, 8)):
            x, rank = self.pick(steps)(x, self.ranks[x])
            self.ranks[x] = rank
        self.outputs.append(x)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def ints(self, *values):
        self.constants.append(numpy_helper.from_array(np.int64(values), f"k{len(self.constants)}"))
        return self.constants[-1].name

    def axis(self, rank):
        return int(self.rng.integers(-rank, rank))

    def extent(self, x, axis):
        return self.add("Gather", self.add("Shape", x), self.ints(axis))

    def any_extent(self):
        x = self.pick(list(self.ranks))
        extent = self.extent(x, self.axis(self.ranks[x]))
        op = self.pick([None, None, None, "Add", "Sub", "Mul", "Div", "Min", "Max", "Mod"])
        return self.add(op, extent, self.ints(self.pick([1, 2, 3]))) if op else extent

    def reshape(self, x, rank):
        parts = [self.extent(x, int(axis)) for axis in self.rng.permutation(rank)]
        if self.pick([True, False]):
            parts = [self.pick([self.extent(x, axis), self.ints(0)]) for axis in range(rank)]
        if rank > 1 and self.pick([True, False]):
            parts[-2:] = [self.pick([self.ints(-1), self.add("Mul", *parts[-2:])])]
        elif rank < 5:
            parts.append(self.ints(self.pick([1, -1])))
        return self.add("Reshape", x, self.add("Concat", *parts, axis=0)), len(parts)

    def flatten(self, x, rank):
        return self.add("Flatten", x, axis=self.axis(rank)), 2

    def unsqueeze(self, x, rank):
        axis = self.ints(self.axis(rank + 1))
        longer = self.add("Unsqueeze", x, axis)
        return self.pick([(longer, rank + 1), (self.add("Squeeze", longer, axis), rank)])

    def transpose(self, x, rank):
        return self.add("Transpose", x, perm=self.rng.permutation(rank).tolist()), rank

    def slice(self, x, rank):
        start = self.pick([self.ints(self.pick([0, 0, 1, 2, -1, -3])), self.any_extent()])
        end = self.pick([self.ints(self.pick([2, 4, -1, 99, 2**63 - 1, -99])), self.any_extent()])
        step = self.ints(self.pick([1, 1, 1, 2, -1]))
        return self.add("Slice", x, start, end, self.ints(self.axis(rank)), step), rank

    def concat(self, x, rank):
        return self.add("Concat", x, self.add("Neg", x), axis=self.axis(rank)), rank

    def split(self, x, rank):
        axis = self.axis(rank)
        halves = self.add("Split", x, outputs=2, axis=axis, num_outputs=2)
        joined = self.add("Concat", *self.pick([halves, halves[::-1]]), axis=axis)
        return self.pick([*halves, joined]), rank

    def expand(self, x, rank):
        other = self.pick(list(self.ranks))
        return self.add("Expand", x, self.add("Shape", other)), max(rank, self.ranks[other])

    def add_other(self, x, rank):
        other = self.pick(list(self.ranks))
        return self.add("Add", x, other), max(rank, self.ranks[other])

    def cast(self, x, rank):
        return self.add("Cast", self.add("Cast", x, to=self.pick([1, 6, 10, 11])), to=1), rank

    def measure(self, x, rank):
        op = self.pick(["Equal", "Less", "GreaterOrEqual", "Sub"])
        result = self.add(op, self.extent(x, self.axis(rank)), self.any_extent())
        self.outputs.append(self.add("Cast", result, to=1))
        return x, rank

    def model(self):
        inputs = [helper.make_tensor_value_info(name, 1, shape) for name, shape in INPUTS.items()]
        outputs = [helper.make_tensor_value_info(name, 1, None) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "chain", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


@pytest.fixture
def cache_dir():
    """The evaluator needs no cache."""


def compare(seed):
    """Returns how many runs were valid."""
    chain = Chain(seed)
    model = chain.model()
    result, _ = optimized(model)
    try:
        before = clusterjit.InferenceSession(model, auto_jit="off", cache_dir="", threads=1)
    except clusterjit.ModelError:
        return 0
    valid, after = 0, None
    for extents in [(1, 1, 1), (2, 3, 3), (4, 4, 4), (1, 5, 1), (3, 1, 2), (2, 2, 1)]:
        sizes = dict(zip("NMK", extents, strict=True))
        feeds = {
            name: (chain.rng.standard_normal([sizes.get(d, d) for d in shape]) * 9).astype("f")
            for name, shape in INPUTS.items()
        }
        try:
            wanted = before.run(None, feeds)
        except clusterjit.Error:
            continue
        try:
            after = after or clusterjit.InferenceSession(
                result, auto_jit="off", cache_dir="", threads=1
            )
            assert_close(after.run(None, feeds), wanted, 0)
        except Exception as error:
            error.add_note(
                f"seed {seed}, {sizes}\n{onnx.printer.to_text(model)}\n{onnx.printer.to_text(result)}"
            )
            raise
        valid += 1
    return valid


def test_random_chains():
    assert sum(map(compare, SEEDS)) > 2 * len(SEEDS)
