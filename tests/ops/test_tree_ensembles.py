"""Each way of walking trees, against a plain walk."""

import operator

import numpy as np
import pytest

from single_op import Op

MODES = {"LEQ": operator.le, "LT": operator.lt, "GTE": operator.ge, "GT": operator.gt}
ODD = np.float32([np.nan, np.inf, -np.inf, 0])


class Forest:
    def __init__(self, trees, leaves, features, targets, modes=MODES):
        self.rng = rng = np.random.default_rng(0)
        self.values = np.append(rng.standard_normal(700, np.float32), ODD)
        self.features, self.targets, self.modes = features, targets, modes
        self.trees = [
            self.grow(count) for count in [1, leaves, *rng.integers(1, leaves, trees - 2)]
        ]

    def grow(self, leaves):
        rng = self.rng
        if leaves == 1:
            return int(rng.integers(self.targets)), float(rng.standard_normal(dtype=np.float32))
        left = rng.integers(1, leaves)
        test = (
            rng.choice(list(self.modes)),
            int(rng.integers(self.features)),
            float(rng.choice(self.values)),
        )
        return *test, int(rng.integers(2)), self.grow(left), self.grow(leaves - left)

    def score(self, row):
        scores = np.zeros(self.targets)
        for node in self.trees:
            while len(node) > 2:
                mode, feature, threshold, nan_holds, yes, no = node
                x = row[feature]
                node = yes if self.modes[mode](x, threshold) or (nan_holds and np.isnan(x)) else no
            scores[node[0]] += node[1]
        return scores

    def op(self, x):
        nodes, votes = [], []

        def add(tree, node):
            nodes.append(entry := [tree, number := len(nodes), "LEAF", 0, 0.0, 0, 0, 0])
            if len(node) == 2:
                votes.append([tree, number, *node])
            else:
                entry[2:] = [
                    f"BRANCH_{node[0]}",
                    *node[1:4],
                    add(tree, node[4]),
                    add(tree, node[5]),
                ]
            return number

        for tree, root in enumerate(self.trees):
            add(tree, root)
        names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
        lists = dict(
            zip((f"nodes_{n}" for n in names.split()), zip(*nodes, strict=True), strict=True)
        )
        names = "treeids nodeids ids weights"
        lists |= zip((f"target_{n}" for n in names.split()), zip(*votes, strict=True), strict=True)
        return Op(
            "TreeEnsembleRegressor",
            x,
            domain="ai.onnx.ml",
            opset=3,
            n_targets=self.targets,
            **lists,
        )


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param((70, 30, 20, 1), id="small trees"),
        pytest.param((40, 256, 2, 1), id="more thresholds than a byte holds"),
        pytest.param((33, 40, 150, 3), id="many features and targets"),
        pytest.param((5, 257, 9, 2), id="a tree too large for bytes"),
        pytest.param((9, 20, 3, 1, MODES | {"EQ": operator.eq}), id="equality"),
    ],
)
def test_a_row_gets_the_same_bits_in_any_batch_on_any_threads(shape):
    forest = Forest(*shape)
    x = forest.rng.choice(np.append(forest.values, np.tile(ODD, 20)), (301, forest.features))
    want = np.float32([forest.score(row) for row in x])
    for rows, threads in [(1, 1), (19, 1), (20, 1), (301, 1), (301, 3)]:
        np.testing.assert_array_equal(forest.op(x[:rows]).run(threads=threads)[0], want[:rows])
