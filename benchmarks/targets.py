"""The project's speed targets, each beside the figure that a run gives it."""

import math
import statistics
from collections.abc import Callable

from benchmarks import report, roofline
from benchmarks.cases import CASES, MODEL_SUITES, QUANTIZED_SUITES
from benchmarks.report import Row

ORT = ["onnxruntime"]
ORT_AND_XLA = ["onnxruntime", "xla"]
ORT_AND_OPENVINO = ["onnxruntime", "openvino"]
ALL_PEERS = ["onnxruntime", "xla", "openvino"]
LEAST_RATIO = 0.95
NEAR_PEAK = 0.9


def _suites(*suites: str) -> set[str]:
    return {case.name for case in CASES if case.suite in suites}


def _cell(text: str, met: bool) -> str:
    return text if met else f"**{text}, missed**"


def _mean(rows: list[Row], names: set[str], peers: list[str], target: float) -> str:
    """Says so if a case or a peer was left out of the run."""
    tried = [row for row in rows if row["name"] in names and set(peers) <= set(row["versions"])]
    ratios = [ratio for row in tried if (ratio := report.speedup(row, peers))]
    if not ratios:
        return "-"
    mean = statistics.geometric_mean(ratios)
    partial = f" ({len(ratios)} of {len(names)} cases)" if len(ratios) < len(names) else ""
    return _cell(f"{mean:.2f}×{partial}", mean >= target)


def _fma_share(rows: list[Row], name: str, target: float) -> str:
    for row in rows:
        shares = roofline.shares(row, roofline.fma_peaks(rows)[row["threads"]])
        if row["name"] == name and row["threads"] == 1 and shares:
            return _cell(f"{shares['FMA']:.0%}", shares["FMA"] >= target)
    return "-"


def _slow_rows(rows: list[Row]) -> str:
    slow = 0
    for row in rows:
        shares = roofline.shares(row, roofline.fma_peaks(rows)[row["threads"]])
        if row["suite"] not in QUANTIZED_SUITES and max(shares.values(), default=0) < NEAR_PEAK:
            slow += (report.speedup(row, ALL_PEERS) or 0) < LEAST_RATIO
    return _cell(
        f"{slow} of {sum(row['suite'] not in QUANTIZED_SUITES for row in rows)}", slow == 0
    )


def _worst_start(rows: list[Row], names: set[str], kind: str, key: str, target: float) -> str:
    """The largest of ours over ONNX Runtime's."""
    ratios = {
        row["name"]: row["start"]["clusterjit"][kind][key] / row["start"]["onnxruntime"][kind][key]
        for row in rows
        if row["name"] in names and {"clusterjit", "onnxruntime"} <= set(row["start"])
    }
    if not ratios:
        return "-"
    name, ratio = max(ratios.items(), key=lambda item: item[1])
    return _cell(f"{ratio:.2f}×" + f" ({name})" * (len(names) > 1), ratio <= target)


def figures(rows: list[Row]) -> str:
    """The main ones, for users, and so without targets."""
    by_threads = {
        n: [r for r in rows if r["threads"] == n] for n in sorted({r["threads"] for r in rows})
    }
    lines = [["Measure", *map(report.on_threads, by_threads)]]
    for title, suites, peers in [
        ("Float32 models, against ONNX Runtime", ["models"], ORT),
        ("The same, against it and OpenVINO", ["models"], ORT_AND_OPENVINO),
        ("Published float32 files, against both", ["float"], ORT_AND_OPENVINO),
        ("Tree ensembles, against ONNX Runtime", ["trees"], ORT),
        ("int8 models, against both", ["int8"], ORT_AND_OPENVINO),
        ("4-bit models, against both", ["4bit"], ORT_AND_OPENVINO),
        ("Elementwise work and reductions, against it and XLA", ["fusion"], ORT_AND_XLA),
        ("All small graphs, against all three", ["fusion", "dense", "einsum"], ALL_PEERS),
    ]:
        lines.append([title, *(_mean(r, _suites(*suites), peers, 0) for r in by_threads.values())])
    models = _suites(*MODEL_SUITES)
    for title, key in [("Worst warm start", "seconds"), ("Worst peak memory, warm", "peak_bytes")]:
        cells = (_worst_start(r, models, "warm", key, math.inf) for r in by_threads.values())
        lines.append([f"{title}, over ONNX Runtime's", *cells])
    return report.table(lines)


def table(cpu: str, rows: list[Row]) -> str:
    counts = sorted({row["threads"] for row in rows})
    lines = [["Measure", "Target", *map(report.on_threads, counts)]]

    def add(title: str, target: str, figure: Callable[..., str], *arguments: object) -> None:
        cells = [figure([r for r in rows if r["threads"] == n], *arguments) for n in counts]
        lines.append([title, target, *cells])

    has_vnni = "vnni" in cpu
    dense = _suites("dense") - {"tiny_mlp"}
    workloads, models = _suites("fusion", "dense", "einsum"), _suites("models")
    for title, names, peers, least in [
        ("`fusion`, against ONNX Runtime and XLA", _suites("fusion"), ORT_AND_XLA, 3.0),
        ("`dense` without `tiny_mlp`, against the same", dense, ORT_AND_XLA, 1.35),
        ("`tiny_mlp`, against all peers", {"tiny_mlp"}, ALL_PEERS, 2.0),
        ("All workloads, against all peers", workloads, ALL_PEERS, 1.3),
        ("Float32 models, against ONNX Runtime", models, ORT, 1.2),
        ("Float32 models, against it and OpenVINO", models, ORT_AND_OPENVINO, 1.05),
        ("`float`, against both", _suites("float"), ORT_AND_OPENVINO, 1.3),
        ("`trees`, against ONNX Runtime", _suites("trees"), ORT, 2.5),
        ("int8 models, against both", _suites("int8"), ORT_AND_OPENVINO, 1.2 if has_vnni else 1.0),
        (
            "4-bit models, against both",
            _suites("4bit"),
            ORT_AND_OPENVINO,
            1.5 if has_vnni else 1.25,
        ),
    ]:
        add(title, f"≥ {least:.2f}×", _mean, names, peers, least)
    add(f"Float32 rows below {LEAST_RATIO}× and {NEAR_PEAK:.0%} of peak", "0", _slow_rows)
    for name in ("matmul_1024", "feed_forward"):
        add(f"`{name}`, share of the FMA peak", "≥ 85%", _fma_share, name, 0.85)
    minilm = {name for name in models if name.startswith("minilm")}
    for title, names, kind, key, most in [
        ("Cold start of MiniLM", minilm, "cold", "seconds", 8),
        ("Cold start of ResNet-50", {"resnet50"}, "cold", "seconds", 8),
        ("Worst warm start", _suites(*MODEL_SUITES), "warm", "seconds", 1),
        ("Worst peak memory, warm", _suites(*MODEL_SUITES), "warm", "peak_bytes", 1),
    ]:
        add(f"{title}, over ONNX Runtime's", f"≤ {most}×", _worst_start, names, kind, key, most)
    return report.table(lines)
