"""Adds up a ledger, as data and as a table."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from clusterjit._launch import ledger
from clusterjit._text import wording

_ENGINES = {"clusterjit": "clusterjit", "provider": "provider", "onnxruntime": "ONNX Runtime"}


@dataclasses.dataclass
class ModelSummary:
    """One model on one engine, over all sessions and processes."""

    model: str
    engine: str  # "clusterjit", "provider" or "onnxruntime", whose runs are not counted.
    sessions: int
    runs: int
    seconds: float  # In runs, waits for the compiler included.
    compiles: int
    compile_seconds: float
    cache_hits: int
    samples: int
    sample_seconds: float
    onnxruntime_seconds: float  # On the same samples.
    speedup: float | None
    largest_difference: float | None  # As a share of an output's largest value.
    differing_samples: int  # Those that `clusterjit check` would fail.
    notes: list[str]


def summarize(folder: str) -> list[ModelSummary]:
    return [_add_up(model, facts) for model, facts in ledger.read(folder).items()]


def _add_up(model: ledger.Model, facts: list[dict[str, Any]]) -> ModelSummary:
    def values(key: str) -> list[Any]:
        return [fact[key] for fact in facts if key in fact]

    counts = ("sessions", "runs", "compiles", "cache_hits", "samples")
    times = ("seconds", "compile_seconds", "sample_seconds", "onnxruntime_seconds")
    sums = {key: sum(values(key)) for key in (*counts, *times)}
    notes = [note for note in dict.fromkeys(values("note")) if note]
    if mismatches := values("mismatch"):
        notes.append(f"{len(mismatches)} of {sums['samples']} samples differ; {mismatches[0]}")
    return ModelSummary(
        model=model.name,
        engine=model.engine,
        speedup=sums["onnxruntime_seconds"] / sums["sample_seconds"] if sums["samples"] else None,
        largest_difference=max(values("difference"), default=None),
        differing_samples=len(mismatches),
        notes=notes,
        **sums,
    )


def _cells(row: ModelSummary, compared: bool) -> list[object]:
    cells: list[object] = [row.runs, wording.duration(row.seconds) if row.runs else "-"]
    cells += [row.compiles, wording.duration(row.compile_seconds) if row.compiles else "-"]
    cells += [row.cache_hits]
    if row.engine == "onnxruntime":
        cells = ["-"] * len(cells)
    if compared:
        cells += [row.samples, "-" if row.speedup is None else f"{row.speedup:.2f}x"]
        cells += ["-" if row.largest_difference is None else f"{row.largest_difference:.1e}"]
    return [*cells, _ENGINES[row.engine], row.model]


def _verdict(rows: Sequence[ModelSummary]) -> str:
    """Each model counts by its share of the application's time."""
    ours = sum(row.sample_seconds / row.samples * row.runs for row in rows)
    theirs = sum(row.onnxruntime_seconds / row.samples * row.runs for row in rows)
    differing = sum(row.differing_samples for row in rows)
    if differing:
        results = f"Results differ in {wording.count(differing, 'sample')}"
    elif any(row.largest_difference is not None for row in rows):
        results = "The results that were compared agree"
    else:
        results = "No results could be compared"
    return f"Once compiled, these models run {theirs / ours:.2f}x as fast as in ONNX Runtime. {results}."


def text(rows: Sequence[ModelSummary]) -> str:
    if not rows:
        return "clusterjit: the program opened no session through onnxruntime"
    sampled = [row for row in rows if row.samples]
    numbers = ["Runs", "Time", "Compiles", "Compiling", "Cache hits"]
    numbers += ["Samples", "Speed-up", "Difference"] if sampled else []
    table: list[Sequence[object]] = [
        [*numbers, "Engine", "Model"],
        *(_cells(row, bool(sampled)) for row in rows),
    ]
    lines = ["clusterjit: summary", *wording.columns(table, ">" * len(numbers) + "<<")]
    lines += [f"  {row.model}: {' '.join(note.split())}" for row in rows for note in row.notes]
    if sampled:
        lines.append(f"  {_verdict(sampled)}")
    return wording.page(lines)
