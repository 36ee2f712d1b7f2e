"""Formats measurements as Markdown."""

import os
import pathlib
import re
import statistics
from collections.abc import Iterable
from typing import Any

from benchmarks import roofline

Row = dict[str, Any]

TITLES = {
    "clusterjit": "clusterjit",
    "onnxruntime": "ONNX Runtime",
    "xla": "XLA",
    "openvino": "OpenVINO",
}


def describe_cpu() -> str:
    info = pathlib.Path("/proc/cpuinfo").read_text()
    model = re.findall(r"model name\s*: (.*)", info)[0]
    vectors = [
        flag for flag in ("avx2", "avx512f", "avx_vnni", "avx512_vnni") if flag in info.split()
    ]
    return f"{model}, {len(os.sched_getaffinity(0))} cores ({', '.join(vectors) or 'no AVX2'})"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    value = seconds * scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def on_threads(threads: int) -> str:
    return f"{threads} thread" + "s" * (threads > 1)


def _line(cells: Iterable[str], widths: list[int]) -> str:
    first, *rest = cells
    padded = [cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)]
    return "| " + " | ".join([first.ljust(widths[0]), *padded]) + " |"


def table(rows: list[list[str]]) -> str:
    """The first row is the header."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(_line(row, widths) for row in [rows[0], rule, *rows[1:]])


def speedup(row: Row, peers: Iterable[str]) -> float | None:
    """The time of the fastest of `peers` over ours."""
    seconds: dict[str, float] = row["seconds"]
    theirs = [seconds[peer] for peer in peers if peer in seconds]
    return min(theirs) / seconds["clusterjit"] if theirs and "clusterjit" in seconds else None


def _share(row: Row, fma_peak: float) -> str:
    shares = roofline.shares(row, fma_peak)
    if not shares:
        return "-"
    bound, share = max(shares.items(), key=lambda item: item[1])
    return f"{share:.0%} {bound}"


def latency_table(rows: list[Row], fma_peak: float) -> str:
    """For the cases of one suite, at one thread count."""
    engines = [name for name in TITLES if any(name in row["versions"] for row in rows)]
    peers = [name for name in engines if name != "clusterjit"]
    ratios = {f"vs {TITLES[name]}": [name] for name in peers[:1]}
    if len(peers) > 1:
        ratios["vs fastest"] = peers
    lines = [["Case", *(TITLES[name] for name in engines), *ratios, "Of peak", "Compile"]]
    for row in rows:
        lines.append(
            [
                row["name"],
                *(duration(row["seconds"][e]) if e in row["seconds"] else "-" for e in engines),
                *(f"{r:.2f}×" if (r := speedup(row, p)) else "-" for p in ratios.values()),
                _share(row, fma_peak),
                duration(row["compile_seconds"]) if row["compile_seconds"] else "-",
            ]
        )
    columns = [[r for row in rows if (r := speedup(row, p))] for p in ratios.values()]
    means = [f"{statistics.geometric_mean(column):.2f}×" if column else "-" for column in columns]
    if len(rows) > 1 and means:
        lines.append(["Geometric mean", *[""] * len(engines), *means, "", ""])
    notes = [
        f"\n\n{TITLES[engine]} failed on {row['name']}: {cause}"
        for row in rows
        for engine, cause in row["failures"].items()
    ]
    return table(lines) + "".join(notes)


def start_table(rows: list[Row]) -> str:
    lines = [["Case and engine", "Cold start", "Warm start", "Peak memory, warm"]]
    for row in rows:
        for engine, start in row["start"].items():
            times = [duration(start[kind]["seconds"]) for kind in ("cold", "warm")]
            memory = f"{start['warm']['peak_bytes'] / 2**20:.0f} MiB"
            lines.append([f"{row['name']}, {TITLES[engine]}", *times, memory])
    return table(lines)


def machine(cpu: str, rows: list[Row]) -> str:
    versions = {name: version for row in rows for name, version in row["versions"].items()}
    peaks = [
        f"{f / 1e9:.0f} GFLOP/s on {on_threads(n)}" for n, f in roofline.fma_peaks(rows).items()
    ]
    engines = ", ".join(f"{TITLES[name]} {version}" for name, version in versions.items())
    return f"{cpu}.\nMeasured FMA peak: {', '.join(peaks)}.\n{engines}."


def tables(rows: list[Row]) -> str:
    parts = []
    for threads, fma_peak in roofline.fma_peaks(rows).items():
        measured = [row for row in rows if row["threads"] == threads]
        for suite in dict.fromkeys(row["suite"] for row in measured):
            parts += [
                f"### {suite}, {on_threads(threads)}",
                latency_table([r for r in measured if r["suite"] == suite], fma_peak),
            ]
        if started := [row for row in measured if row["start"]]:
            parts += [f"### start-up, {on_threads(threads)}", start_table(started)]
    return "\n\n".join(parts)
