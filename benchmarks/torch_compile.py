"""Times torch.compile's clusterjit backend beside eager PyTorch and Inductor, and prints tables.

A first call is timed in a new process, with empty caches (cold) and then with filled ones (warm).
"""

import argparse
import concurrent.futures
import copy
import multiprocessing
import os
import pathlib
import shutil
import tempfile
import time
from collections.abc import Callable
from typing import Any

from benchmarks import report
from benchmarks.engines import Call
from benchmarks.measure import check_outputs, median_seconds

MODELS = ("distilbert", "resnet50")
BACKENDS = ("clusterjit", "inductor")
STEPS = ("cold", "warm", "latency")
TOLERANCE = 1e-4


def load(name: str) -> tuple[Any, Any]:
    """The model and its input."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    if name == "distilbert":
        model = transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
        return model.eval(), torch.randint(1000, 20000, (1, 128))
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return model.eval(), torch.randn(1, 3, 224, 224)


def prepare(backend: str, model: Any, example: Any, cache: pathlib.Path) -> Call:
    import torch

    if backend == "inductor":
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache / backend)
        # Like clusterjit, it may then fold and pack the weights.
        torch._inductor.config.freezing = True
    options = {"cache_dir": cache / backend} if backend == "clusterjit" else None
    compiled = torch.compile(model, backend=backend, options=options)
    return lambda: compiled(example)[0]


def time_first_call(name: str, backend: str, cache: pathlib.Path) -> float:
    import torch

    model, example = load(name)
    with torch.no_grad():
        start = time.perf_counter()
        prepare(backend, model, example, cache)()
        return time.perf_counter() - start


def time_calls(name: str, backends: list[str], cache: pathlib.Path) -> dict[str, float]:
    """The best of interleaved rounds. Eager PyTorch gets the better of two image layouts."""
    import torch

    import clusterjit

    events: list[Any] = []
    clusterjit.add_listener(events.append)
    model, example = load(name)
    calls: list[tuple[str, Call]] = [("eager", lambda: model(example)[0])]
    if example.dim() == 4:
        other = copy.deepcopy(model).to(memory_format=torch.channels_last)
        pixels = example.contiguous(memory_format=torch.channels_last)
        calls.append(("eager", lambda: other(pixels)[0]))
    calls += [(backend, prepare(backend, model, example, cache)) for backend in backends]
    with torch.no_grad():
        expected = model(example)[0].numpy()
        for _, call in calls:
            check_outputs([call().numpy()], [expected], TOLERANCE)
        if "clusterjit" in backends and not any(hasattr(e, "compile_count") for e in events):
            raise RuntimeError("the clusterjit backend compiled nothing")
        best: dict[str, float] = {}
        for engine, call in calls * 3:
            seconds = median_seconds(call, 0.3, torch.get_num_threads())
            best[engine] = min(seconds, best.get(engine, seconds))
    return best


def in_new_process(threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    cores = sorted(os.sched_getaffinity(0))[:threads]
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(
        1, context, os.sched_setaffinity, (0, cores)
    ) as pool:
        return pool.submit(function, *arguments).result()


def measure_model(name: str, options: argparse.Namespace, cache: pathlib.Path) -> str:
    threads = options.threads
    rows = {engine: [engine] for engine in ("eager", *options.backends)}
    header = [f"{name}, {report.on_threads(threads)}"]
    for step in options.steps:
        if step == "latency":
            times = in_new_process(threads, time_calls, name, options.backends, cache)
            header += ["Latency", "vs eager"]
            for engine, row in rows.items():
                row += [report.duration(times[engine]), f"{times['eager'] / times[engine]:.2f}×"]
            continue
        header.append(f"First call, {step}")
        rows["eager"].append("-")
        for backend in options.backends:
            if step == "cold":
                shutil.rmtree(cache / backend, ignore_errors=True)
            seconds = in_new_process(threads, time_first_call, name, backend, cache)
            rows[backend].append(report.duration(seconds))
    return report.table([header, *rows.values()])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench torch", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    add("--steps", nargs="+", choices=STEPS, default=STEPS)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: all cores")
    add("--cache", type=pathlib.Path, help="a folder that keeps the caches between commands")
    options = parser.parse_args()
    print(report.describe_cpu())
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.models:
            cache = (options.cache or pathlib.Path(scratch)).resolve() / name
            print("\n" + measure_model(name, options, cache), flush=True)


if __name__ == "__main__":
    main()
