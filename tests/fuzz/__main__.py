"""Runs libFuzzer targets, built with ASan and UBSan, side by side."""

import argparse
import os
import pathlib
import re
import subprocess
import sys
import tempfile

from fuzz import seeds

BUILT = pathlib.Path(__file__).parents[2] / "bazel-asan-bin" / "tests" / "fuzz"
# An input that passes one of these is a finding. Sanitizers cost several times the time and memory.
LIMITS = ["-timeout=60", "-rss_limit_mb=6144", f"-max_len={seeds.MAX_BYTES}"]


def start(target, folder, seconds):
    corpus = folder / target
    seeds.write(target, corpus)
    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={folder}/{target}-", *LIMITS]
    flags.append("-close_fd_mask=2")  # Protobuf logs each bad string. Run a finding to see its log.
    with open(folder / f"{target}.log", "wb") as log:
        return subprocess.Popen([BUILT / target, *flags, corpus], stdout=log, stderr=log)


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    names = ", ".join(seeds.TARGETS)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{names}; default all")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument(
        "--findings",
        type=pathlib.Path,
        default=os.path.join(tempfile.gettempdir(), "clusterjit-findings"),
        help="the folder for corpora, logs and inputs that fail",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(seeds.TARGETS):
        parser.error(f"unknown target '{min(unknown)}'; there are {names}, and graphs")
    folder, seconds = arguments.findings, max(round(arguments.minutes * 60), 1)
    running = {name: start(name, folder, seconds) for name in arguments.targets or seeds.TARGETS}
    for target, process in running.items():
        log = folder / f"{target}.log"
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode == 0:
            minutes = (usage.ru_utime + usage.ru_stime) / 60
            runs, edges = re.findall(
                r"#(\d+)\s+DONE\s+cov: (\d+)", log.read_text(errors="replace")
            )[0]
            print(f"{target}: no finding in {runs} inputs; {edges} edges, {minutes:.1f} min of CPU")
        else:
            print(f"{target}: FAILED; see {log}")
    return int(any(process.returncode for process in running.values()))


sys.exit(main())
