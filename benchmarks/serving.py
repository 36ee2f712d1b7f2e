"""Loads examples/embedding_server.py on loopback, on clusterjit and on ONNX Runtime.

    ./dev bench serving

Every server gets the same requests, and servers take turns, one at a time.
"""

import argparse
import concurrent.futures
import contextlib
import http.client
import json
import os
import pathlib
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

ROOT = pathlib.Path(__file__).resolve().parent.parent
EXAMPLE = ROOT / "examples/embedding_server.py"
WORKERS = 4
TOLERANCE = 1e-4
WORDS = (
    "the of and a to in is that it was for on are as with they at be this from have or by one had "
    "not but what all were when we there can an your which their said if do will each about how "
    "river engine market winter garden signal theory island memory letter"
)


class Engine(NamedTuple):
    module: str
    settings: tuple[str, ...] = ()  # Assignments to fields of SessionOptions.


NO_PATTERN, NO_ARENA = "enable_mem_pattern = False", "enable_cpu_mem_arena = False"
ENGINES = {
    "clusterjit": Engine("clusterjit"),
    "ONNX Runtime": Engine("onnxruntime"),
    "ONNX Runtime, no memory pattern": Engine("onnxruntime", (NO_PATTERN,)),
    "ONNX Runtime, no pattern or arena": Engine("onnxruntime", (NO_PATTERN, NO_ARENA)),
}


class Server(NamedTuple):
    port: int
    process_ids: list[int]  # The master, then its workers.


class Round(NamedTuple):
    seconds: float
    latencies: list[float]
    replies: list[bytes | None]  # None where a request failed.
    pss_bytes: int


def replaced_once(text: str, old: str, new: str) -> str:
    if text.count(old) != 1:
        raise ValueError(f"{EXAMPLE} no longer has one '{old}'")
    return text.replace(old, new)


def example_source(engine: Engine) -> str:
    creation = "options = ort.SessionOptions()\n"
    settings = "".join(f"options.{setting}\n" for setting in engine.settings)
    source = replaced_once(EXAMPLE.read_text(), creation, creation + settings)
    return replaced_once(source, "import clusterjit as ort", f"import {engine.module} as ort")


def request(port: int, body: bytes | None) -> tuple[int, bytes]:
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    ) as connection:
        connection.request("GET" if body is None else "POST", "/", body)
        response = connection.getresponse()
        return response.status, response.read()


@contextlib.contextmanager
def serving(engine: Engine, environment: Mapping[str, str]) -> Iterator[Server]:
    """The example under gunicorn, ready, from an empty cache."""
    with tempfile.TemporaryDirectory() as scratch, socket.create_server(("127.0.0.1", 0)) as bound:
        folder = pathlib.Path(scratch)
        (folder / "server.py").write_text(example_source(engine))
        (folder / "hooks.py").write_text(
            "def post_worker_init(worker): open(f'{worker.pid}.ready', 'w').close()\n"
        )
        command = [sys.executable, "-m", "gunicorn", "--preload", f"--workers={WORKERS}"]
        command += [f"--bind=fd://{bound.fileno()}", "--config=hooks.py", "--log-level=warning"]
        with subprocess.Popen(
            [*command, "--no-control-socket", "server:app"],
            cwd=folder,
            env={**os.environ, "XDG_CACHE_HOME": scratch, **environment},
            pass_fds=[bound.fileno()],
        ) as master:
            try:
                deadline = time.monotonic() + 120
                while len(workers := list(folder.glob("*.ready"))) < WORKERS:
                    if master.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"gunicorn did not start on {engine.module}")
                    time.sleep(0.02)
                yield Server(bound.getsockname()[1], [master.pid, *(int(w.stem) for w in workers)])
            finally:
                master.terminate()


def pss_bytes(process_id: int) -> int:
    lines = pathlib.Path(f"/proc/{process_id}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024


def make_requests(count: int) -> list[bytes]:
    """Of 1 to 4 texts, mostly one. Lengths are log-normal about 24 words, and at most 254."""
    draw, words = random.Random(0), WORDS.split()

    def text() -> str:
        return " ".join(draw.choices(words, k=min(254, 1 + int(draw.lognormvariate(3.15, 0.9)))))

    sizes = draw.choices([1, 2, 3, 4], [7, 1, 1, 1], k=count)
    return [json.dumps([text() for _ in range(size)]).encode() for size in sizes]


def apply_load(server: Server, bodies: list[bytes], clients: int) -> Round:
    """Each client sends its next request as soon as it has a reply."""

    def timed(body: bytes) -> tuple[float, bytes | None]:
        start = time.perf_counter()
        try:
            status, reply = request(server.port, body)
        except (OSError, http.client.HTTPException):
            status, reply = 0, b""
        return time.perf_counter() - start, reply if status == 200 else None

    start = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(clients) as pool:
        latencies, replies = zip(*pool.map(timed, bodies), strict=True)
    seconds = time.perf_counter() - start
    return Round(seconds, list(latencies), list(replies), sum(map(pss_bytes, server.process_ids)))


def count_failures(replies: list[bytes | None], reference: list[bytes | None]) -> int:
    """Requests that got no answer, or one that differs from the reference."""

    def agree(got: bytes | None, want: bytes | None) -> bool:
        if got is None or want is None:
            return False
        ours, theirs = np.array(json.loads(got)), np.array(json.loads(want))
        return ours.shape == theirs.shape and bool(np.abs(ours - theirs).max() <= TOLERANCE)

    return sum(not agree(got, want) for got, want in zip(replies, reference, strict=True))


def summarize(rounds: list[Round], reference: list[bytes | None]) -> dict[str, float]:
    """Medians over the rounds."""

    def latency(percentile: int) -> float:
        return statistics.median(float(np.percentile(r.latencies, percentile)) for r in rounds)

    return {
        "Requests/s": statistics.median(len(r.replies) / r.seconds for r in rounds),
        "Median ms": 1e3 * latency(50),
        "99th percentile ms": 1e3 * latency(99),
        "PSS MiB": statistics.median(r.pss_bytes for r in rounds) / 2**20,
        "Failed": sum(count_failures(r.replies, reference) for r in rounds),
    }


def minilm_files() -> dict[str, str]:
    command = [sys.executable, str(ROOT / "scripts/fetch_models.py"), "minilm", "minilm-tokenizer"]
    paths = subprocess.check_output(command, text=True).splitlines()
    return dict(zip(["MODEL", "TOKENIZER"], paths, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="./dev bench serving",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--requests", type=int, default=1000, help="in each round (default: 1000)")
    parser.add_argument("--rounds", type=int, default=3, help="for each server (default: 3)")
    parser.add_argument("--clients", type=int, default=8, help="at once (default: 8)")
    arguments = parser.parse_args()
    if min(vars(arguments).values()) < 1:
        parser.error("every count must be at least 1")

    files, bodies = minilm_files(), make_requests(arguments.requests)
    rounds: dict[str, list[Round]] = {name: [] for name in ENGINES}
    for _ in range(arguments.rounds):
        for name, engine in ENGINES.items():
            with serving(engine, files) as server:
                rounds[name].append(apply_load(server, bodies, arguments.clients))
            print(f"{name}: {rounds[name][-1].seconds:.2f} s", file=sys.stderr)

    reference = rounds["ONNX Runtime"][0].replies
    rows = {name: summarize(measured, reference) for name, measured in rounds.items()}
    columns = list(rows["clusterjit"])
    print(f"| Server | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{figure:.0f}' for figure in row.values())} |")
    return int(any(row["Failed"] for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
