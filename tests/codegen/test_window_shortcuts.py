"""Windows that leave out their padding."""

import pytest

from helpers import random
from single_op import Op


@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [2, 0, 0, 2], [0, 1, 2, 0]])
@pytest.mark.parametrize("strides", [[1, 1], [2, 2], [3, 2]])
def test_a_padded_maximum_of_planar_rows(strides, pads):
    for height, ceil in [(3, 0), (10, 1)]:
        x = random(2, 3, height, 71)
        Op(
            "MaxPool", x, kernel_shape=[3, 3], strides=strides, pads=pads, ceil_mode=ceil
        ).matches_onnxruntime(0)


@pytest.mark.parametrize(
    ("dilations", "pads", "strides"),
    [
        ([12, 12], [12] * 4, [1, 1]),
        ([7, 2], [14, 1, 0, 3], [1, 2]),
        ([5, 9], [0, 9, 9, 9], [2, 1]),
        ([1, 1], [1] * 4, [9, 9]),
    ],
)
def test_taps_that_read_only_padding(dilations, pads, strides):
    x, w = random(1, 5, 7, 8), random(6, 5, 3, 3)
    Op(
        "Conv", x, w, weights=[1], dilations=dilations, pads=pads, strides=strides
    ).matches_onnxruntime()
