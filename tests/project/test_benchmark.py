"""`./dev bench`: its checks, its counts of work, and what it reports."""

import json
import pathlib
import sys
import xml.etree.ElementTree as xml

import numpy as np
import onnx
import pytest

import clusterjit
from benchmarks import einsum_report, measure, page, roofline, targets
from helpers import parse, random, run_command

pytestmark = pytest.mark.needs("peaks")

ROOT = pathlib.Path(__file__).parents[2]


def bench(*arguments, **kwargs):
    return run_command(sys.executable, "-m", "benchmarks", *arguments, cwd=ROOT, **kwargs)


def test_reports_every_engine_and_renders_a_saved_run(tmp_path):
    arguments = "tiny_mlp --engines clusterjit,onnxruntime --rounds 1 --seconds 0 --start all"
    saved = tmp_path / "run.json"
    printed = bench(*arguments.split(), "--json", saved).stdout
    (row,) = json.loads(saved.read_text())["results"]
    assert set(row["seconds"]) == set(row["start"]) == {"clusterjit", "onnxruntime"}
    assert row["compile_seconds"] > 0
    assert all(row["peaks"][name] > 0 for name in ("flops", "byte_ops", "read", "copy"))
    ratio = row["seconds"]["onnxruntime"] / row["seconds"]["clusterjit"]
    assert f"{ratio:.2f}×" in printed
    assert bench("--from", saved).stdout == printed
    saved.write_text("{}")
    assert "run.json is not a run" in bench("--from", saved, status=1).stderr


@pytest.mark.parametrize("wrong", [[1, 2.001], [1, np.nan], [[1, 2]]])
def test_refuses_a_wrong_output(wrong):
    with pytest.raises(ValueError, match="an output"):
        measure.check_outputs([np.array(wrong)], [np.array([1.0, 2.0])], 1e-4)


def test_counts_contractions_and_only_the_rows_that_are_looked_up(tmp_path):
    model = parse(
        """(int64[N] ids, float[1,4,6,6] image) => (float[N,2] y, float[1,6,4,4] z) {
          rows = Gather(table, ids)  a = MatMul(rows, w)  b = Gemm<transB = 1>(a, v)
          y = Einsum<equation = "ij,jk->ik">(b, u)  z = Conv<group = 2>(image, k)
        }""",
        weights={
            "table": random(100, 5),
            "w": random(5, 7),
            "v": random(9, 7),
            "u": random(9, 2),
            "k": random(6, 2, 3, 3),
        },
    )
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "m.npz", ids=np.arange(3), image=random(1, 4, 6, 6))
    assert roofline.count_work(tmp_path / "m.onnx", tmp_path / "m.npz") == {
        "flops": 2 * (3 * (35 + 63 + 18) + 96 * 18),
        "byte_ops": 0,
        "read_bytes": 3 * 8 + 4 * (144 + 15 + 35 + 63 + 18 + 108),
        "written_bytes": 4 * (6 + 96),
    }


def test_every_single_op_case_is_a_valid_model():
    from benchmarks.single_ops import other_domains, spec, standard

    tables = {
        "": standard.OPS,
        "ai.onnx.ml": other_domains.ML,
        "com.microsoft": other_domains.MICROSOFT,
    }
    for domain, table in tables.items():
        for name, make in spec.expand(table):
            model, feeds = make(1).build(domain, name.partition("/")[0])
            assert [x.name for x in clusterjit.InferenceSession(model).get_inputs()] == list(feeds)


def test_counts_quantised_products_apart(tmp_path):
    model = parse(
        """(uint8[3,5] x) => (float[3,7] y, int32[3,7] i, float[3,3] f) {
          a = DequantizeLinear(x, s)  b = DequantizeLinear(w, s)  y = MatMul(a, b)
          i = MatMulInteger(x, w)  f = Gemm<transB = 1>(y, y)
        }""",
        weights={"w": np.ones((5, 7), np.int8), "s": np.float32(1)},
    )
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "m.npz", x=np.ones((3, 5), np.uint8))
    work = roofline.count_work(tmp_path / "m.onnx", tmp_path / "m.npz")
    assert (work["flops"], work["byte_ops"]) == (2 * 3 * 7 * 3, 2 * 2 * 3 * 5 * 7)


def test_counts_an_einsum_in_its_cheapest_order():
    assert roofline.einsum_flops("ij,jk,kl->il", [[50, 50], [50, 50], [50, 1]]) == 2 * 2 * 2500
    assert roofline.einsum_flops("cab,cd->ad", [[2, 3, 5], [2, 7]]) == 2 * 2 * 3 * 7


def make_row(name, flops, **seconds):
    return {
        "name": name,
        "suite": "dense",
        "threads": 1,
        "seconds": seconds,
        "compile_seconds": 1,
        "failures": {},
        "versions": dict.fromkeys(seconds, "1"),
        "work": {"flops": flops, "read_bytes": 30, "written_bytes": 10},
        "peaks": {"flops": 100, "read": 100, "copy": 50},
        "start": {},
    }


def test_writes_only_between_the_markers(tmp_path):
    rows = [
        make_row("matmul_1024", 80, clusterjit=1, onnxruntime=8, xla=9),
        make_row("matvec", 1, clusterjit=2, onnxruntime=3, xla=1),
    ]
    run = {"cpu": "A CPU", "results": rows, "lost": []}
    path, tables = tmp_path / "page.md", tmp_path / "tables.md"
    for file in (path, tables):
        file.write_text(f"before\n{page.BEGIN}\nstale\n{page.END}\nafter\n")
    page.write(run, path, tables)
    for text in (path.read_text(), tables.read_text()):
        assert text.startswith("before\n") and text.endswith("\nafter\n") and "A CPU" in text
        assert not any(word in text for word in ("stale", "Target", "missed"))
    assert "80% FMA" in tables.read_text() and "30% memory" in tables.read_text()
    for figure in ["2.00× (2 of 6 cases)", "80%, missed", "1 of 2, missed"]:
        assert figure in page.results(run)
    assert {"matvec", "8.00", "0.50"} <= set(xml.parse(tmp_path / "page.svg").getroot().itertext())

    path.write_text("no markers")
    with pytest.raises(ValueError, match="lacks the lines"):
        page.write(run, path, tables)
    assert path.read_text() == "no markers"


def test_the_main_figures_are_means_over_the_fastest_peer():
    rows = [
        make_row(name, 1, clusterjit=1, onnxruntime=slow, openvino=2) | {"suite": "models"}
        for name, slow in [("resnet50", 2), ("vit_base", 8)]
    ]
    lines = targets.figures(rows).splitlines()
    assert "4.00× (2 of 10 cases)" in lines[2] and "2.00× (2 of 10 cases)" in lines[3]


def test_the_manual_has_a_line_for_each_equation(tmp_path):
    rows = [
        make_row("chain", 1, clusterjit=1, numpy=fastest, xla=9) | {"dtype": dtype}
        for dtype, fastest in [("float32", 2), ("float64", 8)]
    ]
    (path := tmp_path / "page.md").write_text(page.TABLES.read_text())
    einsum_report.write("A CPU", rows, path)
    (line,) = (line for line in path.read_text().splitlines() if line.startswith("| chain"))
    assert line.replace(" ", "").endswith("|2.00×|8.00×|")
    assert "Geometric mean: 4.00× on 1 thread." in path.read_text()
