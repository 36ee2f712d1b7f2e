"""clusterjit draw."""

import json
import xml.etree.ElementTree as ET

import pytest

import clusterjit
import report_models as models
from helpers import parse, random, run_command

pytestmark = pytest.mark.needs("viewers")

SVG = "{http://www.w3.org/2000/svg}"


def texts(svg):
    return [
        text.text.replace("\xa0", " ").strip() for text in ET.fromstring(svg).iter(f"{SVG}text")
    ]


def tooltips(svg):
    links = ET.fromstring(svg).iter(f"{SVG}a")
    return [link.get("{http://www.w3.org/1999/xlink}title").split("\n") for link in links]


def layout(picture):
    """Graphviz's own reading of the picture."""
    return json.loads(run_command("dot", "-Tjson0", input=picture.dot()).stdout)


def with_label(items, text):
    [item] = [item for item in items if f">{text}<" in item["label"]]
    return item


def test_draws_clusters_shapes_and_left_out_nodes():
    model = models.mlp("batch")
    model.graph.node[2].doc_string = "The head."
    picture = clusterjit.draw(model, exclude_ops="Relu")
    objects = layout(picture)["objects"]
    first, second = (item for item in objects if "nodes" in item)
    assert first["nodes"] == [with_label(objects, "first")["_gvid"]]
    assert second["nodes"] == [with_label(objects, "second")["_gvid"]]
    assert first["fillcolor"] != second["fillcolor"]
    assert "dashed" in with_label(objects, "relu")["style"]

    svg = picture.svg()
    assert texts(svg).count("[batch,32]") == 2
    assert any(text.startswith("left out: ") and "exclude_ops" in text for text in texts(svg))
    [tooltip] = [lines for lines in tooltips(svg) if lines[0] == "second"]
    assert {"The head.", "transB = 1", "FLOPs: 520*batch"} <= set(tooltip)


def test_nests_subgraphs():
    drawn = layout(clusterjit.draw(models.branching()))
    objects = drawn["objects"]
    exp, sine = (with_label(objects, text)["_gvid"] for text in ("Exp", "sine"))
    branch = with_label(objects, "then_branch of choice")
    assert exp in branch["nodes"] and sine not in branch["nodes"]
    assert [objects[i]["nodes"] for i in branch["subgraphs"]] == [[exp]]
    assert (sine, exp) in [(edge["tail"], edge["head"]) for edge in drawn["edges"]]


def test_shows_names_as_they_are():
    model = models.chain(models.AWKWARD_NAMES)
    svg = clusterjit.draw(model).svg()
    assert set(models.AWKWARD_NAMES) <= set(texts(svg))
    assert set(models.AWKWARD_NAMES) <= {lines[0] for lines in tooltips(svg)}
    assert {f"{name}:0: float32[4]" for name in models.AWKWARD_NAMES} <= {
        lines[0] for lines in tooltips(svg)
    }


def test_survives_control_characters_and_long_text():
    model = models.chain(["a\0\x1b\nb", " ", "\\" * 50000])
    model.graph.node[0].doc_string = '"&\\' * 50000
    assert "a\\x00\\x1b\\nb" in texts(clusterjit.draw(model).svg())


def test_paints_chinese_with_a_font():
    """Without one, Pango paints a wide box for each character, which is the same for all."""
    fonts = run_command("fc-list", ":lang=zh-cn").stdout
    assert fonts, "no font has Chinese: install third_party/viewer_packages.txt"
    one, other = (clusterjit.draw(models.chain([name])).png() for name in ("卷积", "池化"))
    assert one.startswith(b"\x89PNG") and one != other


def test_draws_a_model_from_2017_and_one_that_cannot_run(tmp_path):
    path = models.saved(models.mul_from_2017(), tmp_path / "mul.onnx")
    run_command("clusterjit", "draw", path, "-o", tmp_path / "mul.svg")
    assert {"X", "Mul", "mul_1", "Y", "[3,2]"} <= set(texts((tmp_path / "mul.svg").read_text()))
    assert "Mystery" in texts(clusterjit.draw(models.with_unknown_op()).svg())


def test_collapses_large_models():
    def boxes(model, **arguments):
        return [o for o in layout(clusterjit.draw(model, **arguments))["objects"] if "pos" in o]

    by_scope = boxes(models.layers())
    assert len(by_scope) == 2 + 6 and "20 Sin" in with_label(by_scope, "layer.5")["label"]
    assert len(boxes(models.layers(), collapse="all")) == 2 + 1
    assert len(boxes(models.layers(), collapse="none")) == 2 + 120
    without_scopes = models.chain([f"n{i}" for i in range(600)])
    assert len(boxes(without_scopes)) == 2 + 12
    assert len(boxes(without_scopes, max_cluster_size=2)) == 2 + 12


def test_keeps_left_out_nodes_in_sight_in_a_large_model():
    shown = texts(clusterjit.draw(models.layers(), exclude_nodes="*/Sin_7").svg())
    assert {f"/net/layer.{i}/Sin_7" for i in range(6)} <= set(shown)


def test_draws_one_edge_for_what_feeds_every_layer():
    model = models.layers()
    for node in model.graph.node[5::20]:
        node.op_type = "Add"
        node.input.append("x")
    edges = layout(clusterjit.draw(model))["edges"]
    assert len(edges) == 1 + 5 + 1 and sum("lhead" in edge for edge in edges) == 1


def test_lays_out_in_the_given_direction():
    def is_wide(rankdir):
        _, _, width, height = layout(clusterjit.draw(models.mlp(), rankdir=rankdir))["bb"].split(
            ","
        )
        return float(width) > float(height)

    assert is_wide("LR") and not is_wide("TB")
    with pytest.raises(clusterjit.OptionError, match="rankdir must be one of TB, LR"):
        clusterjit.draw(models.mlp(), rankdir="up")


def test_needs_graphviz_only_for_images(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    picture = clusterjit.draw(models.mlp(), tmp_path / "m.dot")
    assert (tmp_path / "m.dot").read_text().startswith("digraph")
    (tmp_path / "m.png").write_text("before")
    with pytest.raises(clusterjit.Error, match="apt install graphviz"):
        picture.save(tmp_path / "m.png")
    assert (tmp_path / "m.png").read_text() == "before"
    assert picture._repr_svg_() is None and "install graphviz" in caplog.text


def test_a_session_displays_as_its_picture():
    session = clusterjit.InferenceSession(models.mlp(), exclude_ops="Relu")
    assert {"first", "relu", "cluster_1"} <= set(texts(session._repr_svg_()))


def test_command_prints_dot_and_checks_its_output(tmp_path):
    path = models.saved(models.mlp(), tmp_path / "m.onnx")
    printed = run_command("clusterjit", "draw", path, "--rankdir", "LR").stdout
    assert printed == clusterjit.draw(path, rankdir="LR").dot()
    assert ".dot or .svg" in run_command("clusterjit", "draw", path, "-o", path, status=2).stderr
    (tmp_path / "link.dot").symlink_to(path)
    with pytest.raises(clusterjit.OptionError, match="would overwrite"):
        clusterjit.draw(path, tmp_path / "link.dot")


def test_shows_given_extents_and_short_names_for_long_expressions():
    layers = " ".join(
        f"x{i + 1} = Conv<strides = [2, 1], pads = [1, 1, 1, 1]>(m{i}, w)  "
        f"m{i + 1} = Slice(x{i + 1}, start, end, axis)"
        for i in range(7)
    )
    constants = "<int64[1] start = {1}, int64[1] end = {4000}, int64[1] axis = {2}>"
    graph = f"(float[batch,2,height,8] m0) => (m7) {constants} {{ {layers} }}"
    model = parse(graph, weights={"w": random(2, 2, 3, 3)})
    (last,) = clusterjit.InferenceSession(model, auto_jit="off").run(
        None, {"m0": random(1, 2, 999, 8)}
    )

    given = texts(clusterjit.draw(model, dims={"height": 999}).svg())
    assert {"float32[batch,2,999,8]", "[batch,2,500,8]"} <= set(given)
    assert f"float32[batch,2,{last.shape[2]},8]" in given

    svg = clusterjit.draw(model).svg()
    assert "[batch,2,d1,8]" in texts(svg) and not any("min(" in text for text in texts(svg))
    assert any(
        line.startswith("d1 = ") and "height" in line for tip in tooltips(svg) for line in tip
    )
    page = clusterjit.report(model, run=False, dims={"height": 999})._repr_html_()
    assert "[batch,2,500,8]" in page
