"""clusterjit log."""

import codecs
import gzip
import json
import re

import pytest

import clusterjit
from helpers import Events, random, run_command
from report_models import mlp, saved


def summary(report):
    return {row["key"]: row["value"] for row in report["summary"]}


def compilation(**fields):
    fields = {"clusterName": "层", "compileTimeUs": "2000", "reason": "FIRST_RUN"} | fields
    return json.dumps({"XlaJitCompilationActivity": fields}, ensure_ascii=False).encode()


LINE = compilation()


def test_sums_up_several_processes(tmp_path):
    model, log = saved(mlp("N"), tmp_path / "m.onnx"), tmp_path / "a.jsonl"
    events = Events()
    with clusterjit.InferenceSession(
        model, activity_log=log, compile_mode="strict", listeners=[events]
    ) as session:
        for batch in (2, 3, 5):
            session.run(None, {"x": random(batch, 16)})
    other = tmp_path / "b.jsonl"
    flags = ["--dim", "N=3", "--compile-mode", "strict", "--activity-log", other]
    run_command("clusterjit", "run", model, *flags)

    report = json.loads(run_command("clusterjit", "log", log, other, log, "--json").stdout)
    assert summary(report).items() >= {"files": 2, "processes": 2, "models": 1}.items()
    [cluster] = report["clusters"]
    assert (cluster["nodes"], cluster["signatures"], cluster["hit_rate"]) == (3, 3, 0.25)
    assert cluster["compile_seconds"] == sum(e.compile_time_us for e in events.compilations) / 1e6
    [recompile] = report["recompiles"]
    assert (recompile["cause"], recompile["compiles"]) == ("input 'x' dimension 0 changed", 2)
    assert sum(row["compiles"] for row in report["disk_misses"]) == 3

    text = run_command("clusterjit", "log", log, other).stdout
    assert "hit rate of 25.0%" in text and "dimension 0 changed" in text


@pytest.mark.parametrize(
    ("content", "compiles", "skipped"),
    [
        (b"", 0, []),
        (b'{"X', 0, [1]),
        (LINE[:40], 0, [1]),
        (LINE, 1, []),
        (LINE + b"\n" + LINE[: LINE.index("层".encode()) + 1], 1, [2]),
        (LINE[:50] + LINE + b"\n", 1, [1]),
        (b"\n \n" + LINE + b"\r\n\r\n" + LINE + b"\r\n\0\0\0", 2, []),
        ((codecs.BOM_UTF8 + LINE + b"\n") * 2, 2, []),
        ((LINE + b"\r\n").decode().encode("utf-16"), 1, []),
        (gzip.compress(LINE + b"\n", mtime=0), 1, []),
        (LINE + b'\n[1]\n{"XlaLater": {}}\nnoise\n' + b"[" * 10**5, 1, [2, 3, 4, 5]),
        (compilation(compileTimeUs="soon") + b"\n" + compilation(later=1, reason=99), 1, [1]),
        (compilation(clusterName='{"XlaOptimizationRemark": \u2028'), 1, []),
    ],
    ids=lambda value: "log" if isinstance(value, bytes) else None,
)
def test_reads_damaged_logs(tmp_path, content, compiles, skipped):
    (tmp_path / "log").write_bytes(content)
    report = clusterjit.summarize_logs(tmp_path / "log")
    assert summary(report)["compiles"] == compiles
    assert summary(report)["compile_seconds"] == compiles * 0.002
    assert [row["line"] for row in report["skipped"]] == skipped


def test_counts_remarks_and_warns_of_skipped_lines(tmp_path):
    remark = {"warning": "SLOW_OPERATION", "debugInformation": "[b]node\x1b[2J"}
    line = json.dumps({"XlaOptimizationRemark": remark}) + "\n"
    (tmp_path / "log").write_text(line * 3 + line[:30])
    process = run_command("clusterjit", "log", tmp_path / "log")
    assert process.stdout.split()[-3:] == ["SLOW_OPERATION", "3", "[b]node\\x1b[2J"]
    assert "log:4 is skipped: it is cut short" in process.stderr


def test_tells_waiting_from_background_work(tmp_path):
    (tmp_path / "log").write_bytes(LINE + b"\n" + compilation(inBackground=True))
    totals = summary(clusterjit.summarize_logs([tmp_path / "log"]))
    assert (totals["compile_seconds"], totals["waited_seconds"]) == (0.004, 0.002)


def test_refuses_what_is_not_a_log(tmp_path):
    with pytest.raises(clusterjit.InputError, match="m.onnx is not an activity log"):
        clusterjit.summarize_logs(saved(mlp(), tmp_path / "m.onnx"))
    with pytest.raises(clusterjit.InputError, match="Is a directory"):
        clusterjit.summarize_logs(tmp_path)
    assert "absent: No such" in run_command("clusterjit", "log", "absent", status=1).stderr


def test_names_the_models_as_show_does(tmp_path):
    log = tmp_path / "log"
    for name, batch in [("a_model_with_quite_a_long_name_of_its_own.onnx", 2), ("small.onnx", 3)]:
        run_command("clusterjit", "run", saved(mlp(batch), tmp_path / name), "--activity-log", log)
    report = clusterjit.summarize_logs(log)
    text = run_command("clusterjit", "log", log).stdout
    assert len(report["models"]) == 2
    for row in report["models"]:
        assert f"Fingerprint {row['model']}" in clusterjit.show(tmp_path / row["model_name"])
        assert re.search(rf"{row['model_name']} +{row['model']}", text)
        assert re.search(rf"{row['model_name']} +cluster_0", text)


def test_the_hit_rate_leaves_out_what_the_process_wrote(tmp_path):
    model, log = saved(mlp(), tmp_path / "m.onnx"), tmp_path / "log"
    for _ in range(3):
        clusterjit.InferenceSession(model, activity_log=log).warmup()
    totals = summary(clusterjit.summarize_logs(log))
    assert [totals[key] for key in ("cache_hits", "own_hits", "hit_rate")] == [2, 2, 0]
    run_command("clusterjit", "run", model, "--activity-log", log)
    assert "hit rate of 50.0%, not counting 2" in run_command("clusterjit", "log", log).stdout
