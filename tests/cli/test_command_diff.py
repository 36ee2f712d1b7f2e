"""clusterjit diff."""

import json

import pytest

import clusterjit
import report_models as models
from helpers import parse, run_command


def cells(table, *columns):
    return [tuple(row[column] for column in columns) for row in table]


def saved_run(path, median, *kernels, **fields):
    """A kernel is its seconds, and its nodes' names as letters."""
    run = {
        "format": "clusterjit-bench",
        "version": 1,
        "engines": {"clusterjit": {"median_seconds": median, "version": "1"}},
        "kernels": [
            {"cluster": "c", "seconds": seconds, "nodes": [{"name": n, "op": "Add"} for n in names]}
            for seconds, names in kernels
        ],
    }
    path.write_text(json.dumps(run | fields))
    return path


def test_finds_nothing_between_a_model_and_itself():
    report = clusterjit.diff(models.mlp(), models.mlp())
    assert [name for name, table in report.items() if table] == ["summary"]
    assert "fusions" in report and all(row["old"] == row["new"] for row in report["summary"])


def test_finds_the_node_that_split_a_cluster(tmp_path):
    """The nodes have no names, so the new one renumbers those after it."""
    ends = "(float[N] x) => (float[N] y)"
    old = parse(ends + "{ a = Sin(x)  b = Exp(a)  y = Neg(b) }", opset=20)
    new = parse(ends + "{ a = Sin(x)  c = Cos(a)  b = Exp(c)  y = Neg(b) }")
    report = clusterjit.diff(old, new, dims={"N": 64}, exclude_ops="Cos")
    assert cells(report["nodes"], "event", "op_type") == [("added", "Cos")]
    assert "exclude_ops" in report["nodes"][0]["reason"]
    assert cells(report["ops"], "op_type", "old_count", "new_count", "new_flops") == [
        ("Cos", 0, 1, 64)
    ]
    assert cells(report["clusters"], "old_nodes", "new_nodes") == [(3, 1), (3, 2)]
    assert cells(report["fusions"], "fusion", "ops") == [("lost", "Sin, Exp, Neg")]
    assert ("opset.ai.onnx", 20, 21) in cells(report["settings"], "setting", "old", "new")

    back = clusterjit.diff(new, old, dims={"N": 64}, exclude_ops="Cos", profile=True)
    assert cells(back["fusions"], "fusion") == [("won",)]
    assert sorted(cells(back["kernels"], "old_kernels", "new_kernels")) == [(1, 0), (2, 1)]

    paths = models.saved(old, tmp_path / "old.onnx"), models.saved(new, tmp_path / "new.onnx")
    text = run_command("clusterjit", "diff", *paths, "--exclude-ops", "Cos", "--dim", "N=8").stdout
    assert "lost" in text and "opset.ai.onnx" in text


def test_compares_runs_that_bench_saved(tmp_path):
    model = models.saved(models.mlp(), tmp_path / "m.onnx")
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    bench = ["clusterjit", "bench", model, "--seconds", "0.01", "--no-start", "--profile", "--save"]
    run_command(*bench, old)
    run_command(*bench, new, "--exclude-ops", "Relu")
    report = json.loads(run_command("clusterjit", "diff", old, new, "--json").stdout)
    assert report["settings"] == [{"setting": "option.exclude_ops", "old": "", "new": "Relu"}]
    assert cells(report["nodes"], "event", "node_name") == [("left out", "relu")]
    assert ("clusters", 1, 2) in cells(report["summary"], "key", "old", "new")
    [fusion] = report["fusions"]
    assert fusion["fusion"] == "lost" and {"first", "relu"} <= set(fusion["nodes"].split(", "))


def test_adds_up_kernels_that_were_split_or_merged(tmp_path):
    old = saved_run(tmp_path / "old", 10, (1, "ab"), (2, "c"), (3, "d"), (4, "e"))
    new = saved_run(tmp_path / "new", 15, (5, "a"), (2, "b"), (4, "cd"), (4, "e"), cpu="other")
    report = clusterjit.diff(old, new)
    assert cells(report["kernels"], "nodes", "old_seconds", "new_seconds", "change") == [
        ("a, b", 1, 7, 6),
        ("c, d", 5, 4, -0.2),
        ("e", 4, 4, 0),
    ]
    assert cells(report["fusions"], "fusion", "nodes") == [("lost", "a, b"), ("won", "c, d")]
    assert report["summary"][0] == {"key": "median_seconds", "old": 10, "new": 15, "change": 0.5}
    assert cells(report["settings"], "setting") == [("cpu",)]
    text = run_command("clusterjit", "diff", old, new).stdout
    assert "15.00 s" in text and "+600.0%" in text


def test_refuses_what_it_cannot_compare(tmp_path):
    run, model = saved_run(tmp_path / "run", 1), models.saved(models.mlp(), tmp_path / "m.onnx")
    for other, message in [
        (model, "only with another one"),
        (tmp_path / "absent", "absent: it does not exist"),
        (saved_run(tmp_path / "later", 1, version=2), "version 2"),
        (saved_run(tmp_path / "bad", 1, ("slow", "a")), "'slow' is not an amount"),
        (saved_run(tmp_path / "worse", 1, clustering=[1]), "not a run that --save wrote"),
    ]:
        with pytest.raises(clusterjit.InputError, match=message):
            clusterjit.diff(run, other)
    with pytest.raises(clusterjit.OptionError, match="not to saved runs"):
        clusterjit.diff(run, run, threads=1)
    with pytest.raises(clusterjit.InputError, match="dimension named 'N'"):
        clusterjit.diff(model, model, dims={"N": 1})


@pytest.mark.parametrize("content", ["", '{"form', "junk"])
def test_names_the_file_that_it_cannot_read(tmp_path, content):
    run, torn = saved_run(tmp_path / "run", 1), tmp_path / "torn"
    torn.write_text(content)
    for pair in [(run, torn), (torn, run)]:
        with pytest.raises(clusterjit.InputError, match="/torn'.*nor is it a run"):
            clusterjit.diff(*pair)
