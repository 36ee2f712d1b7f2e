"""Sums up activity logs: compile time, cache hits, causes of recompiles and remarks."""

import argparse
import collections
import logging

import clusterjit
from clusterjit._base.tables import Table
from clusterjit.cli import display, tables

USAGE = "%(prog)s FILE... [OPTION...]"
MAX_ROWS = 20
MAX_WARNINGS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="written by --activity-log")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _print_summary(report: clusterjit.Report) -> None:
    total = {row["key"]: row["value"] for row in report["summary"]}
    period = f", from {total['first_event']} to {total['last_event']}" * bool(total["first_event"])
    display.print_line(display.count(total["events"], "event") + period)
    if not total["events"]:
        return
    processes = f"{total['processes']} process" + "es" * (total["processes"] != 1)
    display.print_line(
        f"{display.count(total['sessions'], 'session')} of "
        f"{display.count(total['models'], 'model')} in {processes}"
    )
    if total["compiles"]:
        display.print_line(
            f"{display.count(total['compiles'], 'compile')} took "
            f"{display.duration(total['compile_seconds'])}, of which callers waited for "
            f"{display.duration(total['waited_seconds'])}"
        )
    if total["hit_rate"] is not None:
        own = f", not counting {total['own_hits']} on what the same process had written"
        display.print_line(
            f"{display.count(total['cache_hits'], 'cache hit')}: "
            f"a hit rate of {total['hit_rate']:.1%}" + own * bool(total["own_hits"])
        )


def _labels(models: Table) -> dict[str, str]:
    """By fingerprint: the model's name, where that tells it from the others."""
    uses = collections.Counter(row["model_name"] for row in models)
    return {
        row["model"]: name if name and uses[name] == 1 else f"{name or ''} {row['model']}".lstrip()
        for row in models
        for name in [row["model_name"]]
    }


def main(arguments: argparse.Namespace) -> int:
    report = clusterjit.summarize_logs(arguments.files)
    for row in report["skipped"][:MAX_WARNINGS]:
        logging.warning(display.printable("{file}:{line} is skipped: {cause}".format(**row)))
    if len(report["skipped"]) > MAX_WARNINGS:
        logging.warning(f"{len(report['skipped'])} lines are skipped in all")
    if arguments.json:
        tables.print_json(report)
        return 0

    _print_summary(report)
    labels = _labels(report["models"])
    for name in ("clusters", "recompiles", "remarks"):
        for row in report[name]:
            row["model"] = labels[row["model"]]
    model = {"model": "=Model"} if len(labels) > 1 else {}
    cost = {"compiles": "Compiles", "compile_seconds": "Time"}
    headers = {
        "models": {"model_name": "Model", "model": "Fingerprint", "sessions": "Sessions"}
        | cost
        | {"cache_hits": "Hits", "hit_rate": "Hit rate"},
        "clusters": model
        | {"cluster": "Cluster", "nodes": "Nodes", "signatures": "Signatures"}
        | cost
        | {"longest_seconds": "Longest", "cache_hits": "Hits", "hit_rate": "Hit rate"},
        "recompiles": model
        | {"cluster": "Recompiled", "reason": "Reason", "cause": "Cause"}
        | cost
        | {"cache_hits": "Hits"},
        "disk_misses": {"disk_miss_reason": "Why the cache missed"} | cost,
        "remarks": model | {"warning": "Remark", "count": "Times", "detail": "Detail"},
    }
    for name, columns in headers.items():
        tables.print_table(report[name], columns, MAX_ROWS, wrap=name not in ("models", "clusters"))
    return 0
