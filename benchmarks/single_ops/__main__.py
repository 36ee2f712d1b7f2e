"""Times every op alone beside ONNX Runtime, at a usual size and at ten times that.

./dev bench ops [OP...] [--threads 2]

A ratio is ONNX Runtime's time over clusterjit's. Growth is clusterjit's time at the larger size over that at the
smaller, so 10 is in step with the work. Leaving a cache adds to it.
"""

import argparse
import contextlib
import functools
import statistics
import sys
from typing import Any

import onnxruntime

import clusterjit
from benchmarks import measure, report
from benchmarks.single_ops import other_domains, standard
from benchmarks.single_ops.spec import Maker, expand

DOMAINS = {
    "": standard.OPS,
    "ai.onnx.ml": other_domains.ML,
    "com.microsoft": other_domains.MICROSOFT,
}
LEAST_RATIO = 0.7
ROUNDS, ROUND_SECONDS = 3, 0.004


def time_op(domain: str, op: str, make: Maker, size: int, threads: int) -> list[float]:
    """Our seconds, and ONNX Runtime's if it has the op."""
    model, feeds = make(size).build(domain, op)
    source = model.SerializeToString()
    sessions: list[Any] = [
        clusterjit.InferenceSession(source, threads=threads, cache_dir="", compile_mode="strict")
    ]
    sessions[0].run(None, feeds)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    with contextlib.suppress(Exception):  # Its exceptions have no common base.
        peer = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        peer.run(None, feeds)
        sessions.append(peer)
    calls = [functools.partial(session.run, None, feeds) for session in sessions]
    rounds = [
        [measure.median_seconds(call, ROUND_SECONDS, threads) for call in calls]
        for _ in range(ROUNDS)
    ]
    return [min(times) for times in zip(*rounds, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench ops", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="OP", help="default: all")
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    rows, worst = [], {}
    untimed = {(op.domain, op.name) for op in clusterjit.supported_ops()}
    for domain, table in DOMAINS.items():
        for name, make in expand(table):
            op, title = name.partition("/")[0], f"{domain}.{name}".lstrip(".")
            untimed.discard((domain, op))
            if options.names and op not in options.names:
                continue
            small, large = (time_op(domain, op, make, n, options.threads) for n in (1, 10))
            ratios = [times[1] / times[0] for times in (small, large) if times[1:]]
            if ratios:
                worst[title] = min(ratios)
            cells = [f"{ratio:.2f}×" for ratio in ratios] + ["-"] * (2 - len(ratios))
            rows.append([title, report.duration(small[0]), *cells, f"{large[0] / small[0]:.1f}"])
            print(*rows[-1], file=sys.stderr, flush=True)
    if not rows:
        parser.error(f"no op is called {', '.join(options.names)}")
    print(report.table([["Op", "clusterjit", "Usual size", "Ten times", "Growth"], *rows]))
    slow = [f"{name} {ratio:.2f}×" for name, ratio in worst.items() if ratio < LEAST_RATIO]
    mean = statistics.geometric_mean(worst.values() or [1])
    print(
        f"\nThe lower of the two ratios has a geometric mean of {mean:.2f}× on {len(worst)} cases."
    )
    print(f"Under {LEAST_RATIO}×: {', '.join(slow) or 'none'}.")
    print(f"Not timed here: {', '.join(sorted(name for _, name in untimed))}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
