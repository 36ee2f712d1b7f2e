"""Times SmolLM2-135M in 4 bits beside onnxruntime-genai and llama.cpp, and measures its perplexity.

./dev bench generation [--threads 1,2]

The engines take turns in one process, and the best round counts. A prompt's time runs to the first token. A
start is the time from an imported engine to the first token, in a new process, with a filled cache.
"""

import argparse
import concurrent.futures
import importlib
import itertools
import math
import multiprocessing
import os
import pathlib
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import cases, engines, measure, report, roofline
from benchmarks.generators import ENGINES, Generate

LENGTHS = (128, 1024)
STEPS = 32
CACHE_BYTES_PER_TOKEN = 30 * 2 * 3 * 64 * 4


def text_tokens(count: int) -> list[int]:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(
        str(cases.fetch("smollm2-4bit").with_name("tokenizer.json"))
    )
    words = cases.fetch("alice-text").read_text(encoding="ascii").split()
    return list(tokenizer.encode(" ".join(words[:count])).ids[:count])


def in_new_process(threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    cores = sorted(os.sched_getaffinity(0))[:threads]
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(
        1, context, os.sched_setaffinity, (0, cores)
    ) as pool:
        return pool.submit(function, *arguments).result()


def time_reply(generate: Generate, prompt: list[int]) -> tuple[float, float]:
    """The seconds of the prompt, and of a median step."""
    reply = generate(prompt)
    time.sleep(measure.SETTLE_SECONDS)
    marks = [time.perf_counter()]
    marks += (time.perf_counter() for _ in itertools.islice(reply, STEPS + 1))
    first, *steps = np.diff(marks)
    return float(first), float(statistics.median(steps))


def time_engines(
    threads: int, rounds: int, cache: str, tokens: list[int]
) -> dict[tuple[str, int], list[float]]:
    opened = {
        name: make(cases.fetch(model), threads, cache) for name, (_, model, make) in ENGINES.items()
    }
    for _ in range(2):  # Until its shapes have their own code.
        time_reply(opened["clusterjit"], tokens[: 3 * LENGTHS[0]])
    timed = [
        {
            (name, n): time_reply(generate, tokens[:n])
            for n in LENGTHS
            for name, generate in opened.items()
        }
        for _ in range(rounds)
    ]
    return {key: np.min([one[key] for one in timed], 0).tolist() for key in timed[0]}


def time_start(name: str, threads: int, cache: str, prompt: list[int]) -> tuple[float, int]:
    """Also gives the peak memory, with a reply of STEPS tokens."""
    module, model, make = ENGINES[name]
    path = cases.fetch(model)
    importlib.import_module(module)
    began = time.perf_counter()
    next(reply := make(path, threads, cache)(prompt))
    seconds = time.perf_counter() - began
    list(itertools.islice(reply, STEPS))
    peak = re.findall(r"VmHWM:\s*(\d+) kB", pathlib.Path("/proc/self/status").read_text())[0]
    return seconds, int(peak) * 1024


def tables(threads: int, rounds: int, tokens: list[int]) -> str:
    weights = cases.fetch("smollm2-4bit").with_name("model.onnx.data").stat().st_size
    with tempfile.TemporaryDirectory() as cache:
        seconds = in_new_process(threads, time_engines, threads, rounds, cache, tokens)
        starts = {
            (name, n): min(
                in_new_process(threads, time_start, name, threads, cache, tokens[:n])
                for _ in range(2)
            )
            for name in ("clusterjit", "onnxruntime-genai")
            for n in LENGTHS
        }
    lines = [[report.on_threads(threads), *ENGINES, "vs fastest", "Of peak"]]
    for part, title in enumerate(["Prompt of {}, tokens/s", "Decoding after {}, tokens/s"]):
        for n in LENGTHS:
            ours, *theirs = rates = [
                (1 if part else n) / seconds[name, n][part] for name in ENGINES
            ]
            read = weights + n * CACHE_BYTES_PER_TOKEN
            peak = roofline.measure_peaks({"read_bytes": read, "written_bytes": 0}, threads)["read"]
            share = f"{ours * read / peak:.0%} memory" if part else ""
            lines.append(
                [title.format(n), *(f"{r:.0f}" for r in rates), f"{ours / max(theirs):.2f}×", share]
            )
    for n in LENGTHS:
        pair = [starts[name, n] for name in ("clusterjit", "onnxruntime-genai")]
        lines.append(
            [f"Warm start, prompt of {n}", *(report.duration(t) for t, _ in pair), *[""] * 4]
        )
        lines.append(
            [f"Peak memory, prompt of {n}", *(f"{b / 2**20:.0f} MiB" for _, b in pair), *[""] * 4]
        )
    return report.table(lines)


def perplexity(engine: str, tokens: list[int]) -> float:
    feeds = cases.smollm2(len(tokens), 0) | {"input_ids": np.array([tokens])}
    logits = engines.prepare(engine, str(cases.fetch("smollm2-4bit")), feeds, 0)()[0][0, :-1]
    logits -= logits.max(1, keepdims=True)
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), tokens[1:]]
    return math.exp(losses.mean(dtype=float))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench generation", description=__doc__)
    parser.add_argument("--threads", default="1", help="for example 1,2 (default: 1)")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's workers would spin beside the engine's.
    for _, model, _ in ENGINES.values():
        cases.fetch(model)
    tokens = text_tokens(max(LENGTHS))
    print(f"{report.describe_cpu()}.")
    for threads in map(int, options.threads.split(",")):
        print("\n" + tables(threads, options.rounds, tokens), flush=True)
    ours, theirs = (perplexity(engine, tokens) for engine in ("clusterjit", "onnxruntime"))
    print(f"\nPerplexity on {len(tokens)} tokens: {ours:.2f}, and {theirs:.2f} in ONNX Runtime.")


if __name__ == "__main__":
    main()
