"""Compares a new run of `clusterjit bench` with a saved one."""

import logging
import pathlib

from clusterjit._reports.saved_runs import LATENCY, MEASURES, Run
from clusterjit.cli import display
from clusterjit.errors import InputError

# A start is timed once, so it must also have grown by this much to count as a regression.
START_NOISE_SECONDS = 0.02


def check_comparable(path: pathlib.Path, old: Run, new: Run) -> None:
    for key in ("inputs", "threads"):
        if old.get(key) != new[key]:
            raise InputError(f"{path} was measured with {key} {old.get(key)}, not {new[key]}")
    if old.get("cpu") != new["cpu"]:
        logging.warning(display.printable(f"{path} was measured on another CPU, {old.get('cpu')}"))


def compare(old: Run, new: Run, threshold: float, start_threshold: float) -> list[Run]:
    """For the measures that both runs have. The thresholds are percentages."""
    before, after = old["engines"]["clusterjit"], new["engines"]["clusterjit"]
    changes = []
    for key, measure in MEASURES.items():
        if key in before and key in after:
            allowed, noise = (
                (threshold, 0) if key == LATENCY else (start_threshold, START_NOISE_SECONDS)
            )
            percent = (after[key] / before[key] - 1) * 100
            changes.append(
                {
                    "measure": measure,
                    "baseline_seconds": before[key],
                    "seconds": after[key],
                    "change_percent": percent,
                    "threshold_percent": allowed,
                    "regressed": percent > allowed and after[key] - before[key] > noise,
                }
            )
    return changes


def print_changes(changes: list[Run]) -> None:
    rows = [
        (
            change["measure"],
            display.duration(change["baseline_seconds"]),
            display.duration(change["seconds"]),
            f"{change['change_percent']:+.1f}%",
            f"+{change['threshold_percent']:g}%",
            "regression" if change["regressed"] else "ok",
        )
        for change in changes
    ]
    display.print_table(["Measure", ">Baseline", ">Now", ">Change", ">Allowed", "Result"], rows)
