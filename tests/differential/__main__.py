"""Runs many random graphs, shrinks those that fail, and prints what was covered."""

import argparse
import collections
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile

import clusterjit
from differential import second_opinion, shrink, trial

SECONDS_PER_GRAPH = 600


def work(seeds, tier, pipe):
    for seed in seeds:
        signal.alarm(SECONDS_PER_GRAPH)
        case = trial.random_trial(seed, tier)
        try:
            pipe.send(trial.run(case) + second_opinion.ask(case, seed))
        except (trial.Mismatch, clusterjit.Error) as error:
            pipe.send(str(error))


def outcomes(seeds, tier, jobs):
    """Each seed with its counts or its failure. A worker that dies is replaced."""
    running = {}

    def start(share):
        reader, writer = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.get_context("fork").Process(
            target=work, args=(share, tier, writer)
        )
        worker.start()
        writer.close()
        running[reader] = worker, share

    for job in range(min(jobs, len(seeds))):
        start(seeds[job::jobs])
    while running:
        for reader in multiprocessing.connection.wait(running):
            worker, share = running.pop(reader)
            try:
                yield share[0], reader.recv()
                if share[1:]:
                    running[reader] = worker, share[1:]
            except EOFError:
                worker.join()
                yield share[0], f"the process ended with status {worker.exitcode}"
                if share[1:]:
                    start(share[1:])


def describe(counts):
    def group(prefix):
        return {k.removeprefix(prefix): n for k, n in counts.items() if k.startswith(prefix)}

    ops, kernels = group("op "), group("kernel ")
    compiled = {op.name for op in clusterjit.supported_ops() if op.compiled and not op.domain}
    lines = [f"{k}: {n}" for k, n in sorted(counts.items()) if not k.startswith(("op ", "kernel "))]
    lines.append("graphs by kernel: " + ", ".join(f"{k} {n}" for k, n in sorted(kernels.items())))
    lines.append(f"ops: {len(compiled & set(ops))} of the {len(compiled)} that are compiled")
    lines.append("not covered: " + ", ".join(sorted(compiled - set(ops))))
    return "\n".join(lines)


def parse_seeds(text):
    if ":" in text:
        return range(*map(int, text.split(":")))
    return [int(seed) for seed in text.split(",")]


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz graphs", description=__doc__)
    parser.add_argument("--seeds", type=parse_seeds, default="0:20000", help="FIRST:END, or a list")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--tier",
        choices=[*trial.TIERS, *trial.EXPORTS],
        help="by default each seed picks its own; the last two export each graph, and arm runs it under qemu",
    )
    parser.add_argument("--no-shrink", action="store_true")
    parser.add_argument(
        "--findings",
        default=os.path.join(tempfile.gettempdir(), "clusterjit-findings"),
        help="the folder for shrunk models",
    )
    arguments = parser.parse_args()
    counts = collections.Counter(failures=0)
    results = outcomes(arguments.seeds, arguments.tier, arguments.jobs)
    for done, (seed, outcome) in enumerate(results, 1):
        if done % 1000 == 0:
            print(f"{done} of {len(arguments.seeds)} graphs", file=sys.stderr, flush=True)
        if not isinstance(outcome, str):
            counts.update(outcome)
            continue
        counts["failures"] += 1
        print(f"seed {seed}: {outcome}", flush=True)
        case = trial.random_trial(seed, arguments.tier)
        if not arguments.no_shrink and shrink.fails(case):
            print(shrink.save(shrink.shrink(case), f"{arguments.findings}/{seed}"), flush=True)
    print(describe(counts))
    # A short run's share is mostly chance.
    discards_too_many = counts["graphs discarded"] > trial.MOST_DISCARDED * max(
        counts["graphs"], 500
    )
    if discards_too_many:
        print(f"more than {trial.MOST_DISCARDED:.0%} of the graphs were discarded")
    return int(counts["failures"] > 0 or discards_too_many)


sys.exit(main())
