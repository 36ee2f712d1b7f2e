"""The page of clusterjit report, in headless Chromium."""

import itertools

import pytest

import clusterjit
import report_models as models
from helpers import parse
from viewers import Browser

pytestmark = pytest.mark.needs("viewers")

NODE_NAMES = "#scene .node > .line"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("chromium"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path, monkeypatch):
    """Opens the page of a model, which is made without Graphviz and must load nothing else."""
    path = tmp_path / "page.html"
    monkeypatch.setenv("PATH", str(tmp_path))

    def show(model, **arguments):
        clusterjit.report(model, path, **arguments)
        browser.open(path)
        return browser

    yield show
    assert not browser.problems()
    assert browser.requests() == [path.as_uri()]


def assert_boxes_are_apart(page):
    boxes = page.bounds("#scene .box:not(:has(.box)) > .frame")
    for a, b in itertools.combinations(boxes, 2):
        assert max(a["left"], b["left"]) >= min(a["right"], b["right"]) or (
            max(a["top"], b["top"]) >= min(a["bottom"], b["bottom"])
        )


def test_shows_the_graph_and_a_clicked_node(show):
    page = show(models.mlp("batch"), exclude_ops="Relu")
    assert page.texts("#scene .node > .title") == ["Gemm", "Relu", "Gemm"]
    tops = [box["top"] for box in page.bounds("#scene .node")]
    assert tops == sorted(set(tops))
    assert len(page.texts("#scene .edge[marker-end]")) == 4
    assert page.texts("#scene .shape") == ["[batch,32]", "[batch,32]", "[batch,8]"]

    page.click(NODE_NAMES, "second")
    assert {"cluster_1", "float32[batch,8]", "transB = 1"} <= set(page.texts("#details p"))
    page.click("#details button", "relu")
    assert page.texts("#scene .selected.left-out > .title") == ["Relu"]
    assert "exclude_ops" in page.texts("#details .bad")[0]


def test_pans_and_zooms(show):
    page = show(models.mlp())
    [canvas], before = page.bounds("#canvas"), page.bounds("#scene .node")[0]
    page.drag(canvas["x"] + 20, canvas["y"] + 20, 60, 30)
    moved = page.bounds("#scene .node")[0]
    assert (moved["x"] - before["x"], moved["y"] - before["y"]) == pytest.approx((60, 30), abs=1)
    page.scroll(moved["x"], moved["y"], -200)
    zoomed = page.bounds("#scene .node")[0]
    assert zoomed["width"] > 1.2 * moved["width"] and zoomed["x"] == pytest.approx(
        moved["x"], abs=2
    )
    page.click("#fit")
    assert page.bounds("#scene .node")[0]["width"] == pytest.approx(before["width"], abs=1)


def test_opens_groups_by_click_and_by_search(show):
    page = show(models.layers())
    assert not page.texts(NODE_NAMES)
    page.click("#scene .scope:not(:has(.box)) > .toggle")
    assert page.texts(NODE_NAMES) == [f"/net/layer.0/Sin_{i}" for i in range(20)]

    page.type("#search", "LAYER.4/sin_1")
    assert page.texts("#matches") == ["1 of 11"]
    assert page.texts("#details h2") == ["/net/layer.4/Sin_1"]
    [canvas], [found] = page.bounds("#canvas"), page.bounds("#scene .box.selected")
    assert canvas["top"] < found["top"] < found["bottom"] < canvas["bottom"]

    page.click("#expand")
    assert len(page.texts(NODE_NAMES)) == 120
    page.click("#reset")
    assert not page.texts(NODE_NAMES)


def test_lays_out_subgraphs_and_groups_that_form_a_cycle(show):
    page = show(models.branching())
    assert sorted(page.texts("#scene .subgraph .cluster .node > .title")) == ["Exp", "Neg"]
    assert_boxes_are_apart(page)

    page = show(models.chain([f"/{'ab'[i // 30 % 2]}/Sin_{i}" for i in range(90)]))
    assert page.texts("#scene .scope > .title") == ["a", "b"]
    assert len(page.texts("#scene .edge[marker-end]")) == 4
    page.click("#expand")
    assert len(page.texts("#scene .edge[marker-end]")) == 91
    assert_boxes_are_apart(page)


def test_shows_names_as_they_are(show, tmp_path):
    path = models.saved(models.chain(models.AWKWARD_NAMES), tmp_path / "<b>{{1}}.onnx")
    page = show(path)
    assert page.texts("h1") == ["<b>{{1}}.onnx"]
    assert page.texts(NODE_NAMES) == models.AWKWARD_NAMES
    page.click("#tab-symbolic_flops")
    assert page.texts("#table td:nth-child(2)") == models.AWKWARD_NAMES
    for name in models.AWKWARD_NAMES[:4]:
        page.type("#search", name)
        assert page.texts("#details h2") == [name]
    assert not page.texts("b") and len(page.texts("script")) == 2


def test_has_charts_and_tables(show):
    page = show(models.mlp(), profile=True, threads=1)
    assert page.texts("#op-counts .label, #op-counts .amount") == ["Gemm", "2", "Relu", "1"]
    gemm, relu = page.bounds("#op-counts .track span")
    assert gemm["width"] == pytest.approx(2 * relu["width"], abs=1)
    assert page.texts("#op-flops .amount") == ["6.3 k", "128"]
    assert page.texts("#timeline .label") == ["Load", "First run", "cluster_0: compile"]
    assert len(page.texts("#roofline circle")) == len(page.texts("#table tbody tr")) > 0
    assert len(page.texts("#roofline .roof")) == 2

    page.click("#tab-symbolic_flops")
    page.click("#table th", "symbolic_flops")
    assert page.texts("#table td:last-child") == ["4,224", "2,080", "128"]
    page.type("#filter", "relu")
    page.click("#table button", "relu")
    assert len(page.texts("#table tbody tr")) == 1 and page.texts("#details h2") == ["relu"]


def test_shows_models_that_cannot_run_or_have_no_nodes(show):
    page = show(models.with_unknown_op())
    assert "Mystery" in page.texts("#warning:not([hidden])")[0]
    assert page.texts("#scene .left-out > .title") == ["Mystery"] and not page.texts("#roofline")
    page = show(parse("(float[2] x) => (float[2] x) {}"))
    assert page.texts("#scene .title") == ["x", "x"]
