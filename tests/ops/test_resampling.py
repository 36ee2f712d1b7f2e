"""Resizing, grid sampling and region pooling, on odd sizes and dynamic shapes."""

import numpy as np
import pytest

import clusterjit
from helpers import Events, assert_close, onnxruntime_session, random
from single_op import Op, floats, ints

IMAGE = random(2, 3, 7, 11)
GRID = 1.5 * random(2, 5, 9, 2)
REGIONS = floats([0, 0, 10, 6], [2.3, 1.1, 4.2, 5.9], [-4, -3, 30, 20], [5, 5, 5, 5])
TRANSFORMATIONS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("transformation", TRANSFORMATIONS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_to_sizes(mode, transformation):
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    Op(
        "Resize", IMAGE, None, None, ints(2, 3, 17, 4), fixed=[3], **attributes
    ).matches_onnxruntime()


@pytest.mark.parametrize("transformation", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_by_whole_scales(rounding, transformation):
    attributes = {"nearest_mode": rounding, "coordinate_transformation_mode": transformation}
    Op("Resize", IMAGE, None, floats(1, 1, 2, 3), weights=[2], **attributes).matches_onnxruntime()


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_antialiasing(mode, exclude_outside):
    attributes = {"mode": mode, "antialias": 1, "exclude_outside": exclude_outside}
    op = Op("Resize", IMAGE, None, None, ints(2, 3, 10, 3), weights=[3], **attributes)
    op.matches_reference()


@pytest.mark.parametrize(
    "op",
    [
        Op("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.5, 2.0], mode="linear"),
        Op("Upsample", IMAGE, floats(1, 1, 1.5, 3), weights=[1], opset=9),
        Op("Resize", IMAGE, floats(1, 1, 0.6, 0.6), weights=[1], opset=10),
        Op("Resize", IMAGE, floats(), floats(), ints(2, 3, 3, 5), weights=[1, 2, 3], opset=11, mode="linear"),
        Op("Resize", random(1, 1, 10, 9), None, floats(1, 1, 0.7, 1 / 3), weights=[2], nearest_mode="floor",
           coordinate_transformation_mode="asymmetric"),
        Op("Resize", (40 * IMAGE).astype(np.int8), None, floats(1, 1, 1.5, 0.5), weights=[2]),
        Op("GridSample", IMAGE, GRID, mode="linear", padding_mode="reflection"),
        Op("GridSample", IMAGE, GRID, mode="nearest", padding_mode="reflection", align_corners=1),
        Op("GridSample", IMAGE, GRID, mode="cubic", padding_mode="zeros"),
        Op("GridSample", IMAGE, GRID, mode="cubic", padding_mode="border", align_corners=1),
        Op("GridSample", IMAGE, GRID, opset=16, mode="bicubic", padding_mode="reflection"),
        Op("AffineGrid", random(2, 3, 4), ints(2, 1, 3, 2, 5)),
        *(
            Op("RoiAlign", IMAGE, REGIONS, ints(0, 1, 1, 0), opset=opset, mode=mode,
               sampling_ratio=ratio, on_host=ratio == 0,
               output_height=3, output_width=2, spatial_scale=0.75,
               **({"coordinate_transformation_mode": "half_pixel"} if opset == 16 else {}))
            for opset in (10, 16) for mode in ("avg", "max") for ratio in (0, 2)
        ),
        Op("MaxRoiPool", IMAGE, np.hstack([floats([0], [1], [1], [0]), REGIONS]), opset=21, pooled_shape=[3, 2]),
    ],
    ids=repr,
)  # fmt: skip
def test_matches_onnxruntime(op):
    op.matches_onnxruntime()


def test_blended_integers_are_rounded_and_saturate():
    x = np.array([[0, 255, 255, 0, 3]], np.uint8)
    op = Op("Resize", x, None, floats(1, 2), weights=[2], mode="cubic")
    op.matches_reference()


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_one_executable_resizes_any_image(mode):
    model = Op("Resize", IMAGE, None, floats(1, 1, 2, 0.5), weights=[2], mode=mode).model
    events = Events()
    session = clusterjit.InferenceSession(model, compile_mode="dynamic", listeners=[events])
    for x in (IMAGE, random(3, 2, 20, 6), random(1, 5, 3, 33)):
        assert_close(session.run(None, {"x0": x}), onnxruntime_session(model).run(None, {"x0": x}))
    assert len(events.compilations) == 1


@pytest.mark.parametrize(("width", "remarks"), [(256, 0), (258, 1)])
def test_a_filter_of_over_256_taps_gets_a_remark(width, remarks):
    events = Events()
    op = Op(
        "Resize", random(1, width), None, None, ints(1, 2), weights=[3], mode="linear", antialias=1
    )
    op.run(listeners=[events])
    slow = clusterjit.XlaOptimizationRemark.SLOW_IMAGE_RESIZE_DIMENSIONS
    assert [r.node_name for r in events.remarks if r.warning == slow] == ["tested"] * remarks


def test_a_huge_region_takes_no_longer_than_the_image():
    op = Op("RoiAlign", IMAGE, floats([-1e18, -1e18, 1e18, 1e18]), ints(0))
    assert np.abs(op.run()[0]).max() < 1e-20


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Op("Resize", IMAGE, None, floats(1, 1, 0, 1), weights=[2]), "scale 0"),
        (Op("Resize", IMAGE, None, floats(1, 1, np.nan, 1), weights=[2]), "scale nan"),
        (Op("Resize", IMAGE, None, floats(2, 2), weights=[2]), "expected 4"),
        (Op("Resize", IMAGE), "either scales or sizes"),
        (Op("Resize", IMAGE, None, floats(1, 1, 2, 2), weights=[2], mode="area"), "unknown mode 'area'"),
        (Op("GridSample", IMAGE, GRID[:1]), "does not fit"),
        (Op("RoiAlign", IMAGE, REGIONS, ints(0, 1, 2, 0)), "out of range"),
        (Op("RoiAlign", IMAGE, REGIONS, ints(0, -1, 1, 0), sampling_ratio=1), "out of range"),
        (Op("MaxRoiPool", IMAGE, floats([0, 0, 0, np.inf, 1]), pooled_shape=[1, 1]), "not finite"),
    ],
    ids=repr,
)  # fmt: skip
def test_bad_input_names_the_node(op, message):
    op.fails(message)
