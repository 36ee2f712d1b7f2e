"""clusterjit report, as tables and as a workbook."""

import json
import sys

import numpy as np
import openpyxl
import pandas
import pytest

import clusterjit
import report_models as models
from helpers import parse, random, run_command
from viewers import sheets_in_libreoffice

pytestmark = pytest.mark.needs("viewers")

SHEETS = "stats stats_agg extra node_stats symbolic_flops clusters unclustered compilations remarks"


def workbook(model, path, **arguments):
    clusterjit.report(model, path, **arguments)
    return openpyxl.load_workbook(path)


def rows(sheet):
    return list(sheet.values)


def extra(report):
    return {row["key"]: row["value"] for row in report["extra"]}


def test_counts_the_flops_of_an_mlp(tmp_path):
    path = models.saved(models.mlp(), tmp_path / "mlp.onnx")
    run_command("clusterjit", "report", path, "-o", tmp_path / "mlp.xlsx")
    book = openpyxl.load_workbook(tmp_path / "mlp.xlsx")
    assert book.sheetnames == SHEETS.split()
    assert rows(book["symbolic_flops"]) == [
        ("op_type", "node_name", "symbolic_flops"),
        ("Gemm", "first", 4224),
        ("Relu", "relu", 128),
        ("Gemm", "second", 2080),
    ]
    assert rows(book["node_stats"]) == [
        ("op_type", "count", "flops"),
        ("Gemm", 2, 6304),
        ("Relu", 1, 128),
    ]
    for sheet in book:
        assert sheet.freeze_panes == "A2" and sheet.auto_filter.ref == sheet.dimensions
    assert len(book["node_stats"]._charts) == 2
    assert book["symbolic_flops"].column_dimensions["C"].width > len("symbolic_flops")


def test_gives_expressions_for_a_dynamic_batch(tmp_path):
    book = workbook(models.mlp("batch"), tmp_path / "m.xlsx", inputs={"x": random(4, 16)})
    expressions = [row[2] for row in rows(book["symbolic_flops"])[1:]]
    assert expressions[0] == "1056*batch"
    assert [eval(text, {"batch": 4}) for text in expressions] == [4224, 128, 2080]
    assert rows(book["node_stats"])[1] == ("Gemm", 2, "1576*batch", 6304)


def test_stats_add_up_to_the_change_in_node_count():
    report = clusterjit.report(
        parse("""(float[4] x) => (float[4] y) {
            k = Constant<value_float=2.0>()  a = Identity(x)  dead = Exp(a)
            b = Sin(a)  c = Sin(a)  d = Add(b, c)  y = Mul(d, k) }""")
    )
    assert (extra(report)["file_nodes"], extra(report)["nodes"]) == (7, 3)
    for name in ("stats", "stats_agg"):
        frame = report.to_pandas(name)
        assert frame["removed"].sum() - frame["added"].sum() == 4
    assert report.to_pandas("stats_agg")["removed"].is_monotonic_decreasing
    assert report["stats"][-1]["n_nodes"] == 3


def test_tables_load_into_pandas(monkeypatch):
    report = clusterjit.report(models.mlp())
    assert pandas.DataFrame(report["node_stats"])["flops"].tolist() == [6304, 128]
    assert "reason" in report.to_pandas("unclustered").columns and not report["unclustered"]
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(clusterjit.Error, match="pip install pandas"):
        report.to_pandas("stats")


def test_shows_names_as_they_are_in_openpyxl_and_libreoffice(tmp_path):
    path = tmp_path / "names.xlsx"
    book = workbook(models.chain(models.AWKWARD_NAMES), path, exclude_nodes="=*")
    cells = book["symbolic_flops"]["B"][1:]
    assert [cell.value for cell in cells] == models.AWKWARD_NAMES
    assert all(cell.data_type == "s" and not cell.hyperlink for cell in cells)

    shown = sheets_in_libreoffice(path)
    assert sorted(shown) == sorted(book.sheetnames)
    assert [row[1] for row in shown["symbolic_flops"][1:]] == models.AWKWARD_NAMES
    assert shown["unclustered"][1][:2] == ["=1+1", "Sin"]
    assert shown["clusters"][1][3] == "88.9%"


def test_survives_control_characters_and_long_text(tmp_path):
    book = workbook(models.chain(["a\0\x1b", "b" * 40000]), tmp_path / "m.xlsx")
    control, long = (row[1] for row in rows(book["symbolic_flops"])[1:])
    assert openpyxl.utils.escape.unescape(control) == "a\0\x1b"
    assert long == "b" * 32766 + "…"


def test_lists_compiles_left_out_nodes_and_kernels():
    cold = clusterjit.report(models.mlp(), exclude_ops="Relu")
    assert [row["source"] for row in cold["compilations"]] == ["compiler"] * 2
    [left_out] = cold["unclustered"]
    assert left_out["node_name"] == "relu" and left_out["remedy"].startswith("exclude_ops=")
    assert extra(cold)["option.exclude_ops"] == "Relu" and "kernels" not in cold

    warm = clusterjit.report(models.mlp(), exclude_ops="Relu", profile=True, threads=1)
    assert [row["source"] for row in warm["compilations"]] == ["cache"] * 2
    kernels = {row["nodes"]: row for row in warm["kernels"]}
    assert kernels.keys() == {"first", "relu", "second"}
    first = kernels["first"]
    assert first["gflops_per_second"] == pytest.approx(first["flops"] / first["seconds"] / 1e9)
    assert sum(row["share"] for row in kernels.values()) == pytest.approx(1)
    assert not clusterjit.report(models.mlp(), run=False)["compilations"]


def test_reports_on_models_that_cannot_run(caplog):
    report = clusterjit.report(models.with_unknown_op())
    assert "Mystery" in extra(report)["cannot_run"] and "Mystery" in caplog.text
    assert [row["symbolic_flops"] for row in report["symbolic_flops"]] == ["N", None]
    assert [row["node_name"] for row in report["unclustered"]] == ["mystery"]
    with pytest.raises(clusterjit.UnsupportedError):
        clusterjit.report(models.with_unknown_op(), profile=True)


def test_command_takes_inputs_and_writes_several_files(tmp_path):
    path = models.saved(models.mlp("batch"), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", random(7, 16))
    flags = ["--input", "x=x.npy", "-o", "m.xlsx", "-o", "m.html", "--json"]
    report = json.loads(run_command("clusterjit", "report", path, *flags, cwd=tmp_path).stdout)
    assert extra(report)["dim.batch"] == 7 and "[7,16]" in report["compilations"][0]["signature"]
    assert (tmp_path / "m.xlsx").exists() and (tmp_path / "m.html").exists()
    assert "give -o" in run_command("clusterjit", "report", path, status=2).stderr


def test_refuses_bad_arguments_and_keeps_the_old_file(tmp_path):
    output = tmp_path / "m.xlsx"
    output.write_text("before")
    with pytest.raises(clusterjit.ModelError):
        clusterjit.report(b"not a model", output)
    with pytest.raises(clusterjit.InputError, match="btach"):
        clusterjit.report(models.mlp("batch"), output, dims={"btach": 2})
    with pytest.raises(clusterjit.InputError, match="'x'"):
        clusterjit.report(models.mlp(), output, inputs={"x": random(3)})
    assert output.read_text() == "before"
    with pytest.raises(clusterjit.OptionError, match=r"\.xlsx or \.html"):
        clusterjit.report(models.mlp(), tmp_path / "m.csv")
    with pytest.raises(clusterjit.Error, match="cannot write"):
        clusterjit.report(models.mlp(), tmp_path / "absent/m.xlsx")
