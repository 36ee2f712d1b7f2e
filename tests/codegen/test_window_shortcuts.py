"""Windows that leave out their padding, or share their loads."""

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


@pytest.mark.parametrize("counts_padding", [0, 1])
@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [2, 0, 0, 2]])
@pytest.mark.parametrize("strides", [[1, 1], [3, 2]])
def test_a_padded_mean_of_planar_rows(strides, pads, counts_padding):
    x = random(2, 3, 10, 71)
    Op(
        "AveragePool",
        x,
        kernel_shape=[3, 3],
        strides=strides,
        pads=pads,
        count_include_pad=counts_padding,
    ).matches_onnxruntime()


@pytest.mark.parametrize(("side", "width"), [(5, 5), (5, 19), (7, 14), (7, 33), (13, 12)])
def test_neighbours_share_the_rows_of_a_large_window(side, width):
    x, w = random(1, 37, 6, width), random(37, 1, side, side)
    Op("Conv", x, w, weights=[1], group=37, pads=[side // 2] * 4).matches_onnxruntime()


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
