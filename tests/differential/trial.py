"""Runs one graph under one set of options, and compares the results with the oracle's."""

import collections
import contextlib
import dataclasses
import functools
import math
import random
import tempfile

import numpy as np
import onnx
from onnx import helper

import clusterjit
import exported
from differential import data, nesting, oracle
from differential.builder import (
    LONG_EXTENTS,
    MAX_ELEMENTS,
    SIZES,
    SYMBOLS,
    is_standard,
    own_inference,
)
from differential.generator import random_model
from helpers import HOST_CPU_LEVELS, INTEGER_CPUS

# The share of graphs that may leave nothing to compare.
MOST_DISCARDED = 0.12

# The options under which a graph runs on one tier alone.
TIERS = {
    "general": {"compile_mode": "auto", "general_code": "always", "max_hot_shapes": 0},
    "specialised": {"compile_mode": "strict"},
}
# These run it as an exported library instead.
EXPORTS = {"exported": [*HOST_CPU_LEVELS, "native"], "arm": list(exported.ARM_CORES)}


class Mismatch(AssertionError):
    pass


@dataclasses.dataclass(frozen=True)
class Trial:
    model: onnx.ModelProto
    options: dict
    runs: list  # The feeds of each run, which all use one session.
    nesting: str = ""  # One of nesting.KINDS. The oracle sees the flat model.
    in_place: bool = False  # Whether outputs are bound to the memory of inputs.
    levels: tuple = ()  # If there are any, it is exported for them, and run on each.

    @functools.cached_property
    def values(self):
        """What the oracle says of each run, or None where the graph is invalid for its feeds."""
        values = []
        for feeds in self.runs:
            values.append(None)
            with contextlib.suppress(clusterjit.Error):
                values[-1] = oracle.evaluate(self.model, feeds)
        return values

    @property
    def is_discarded(self):
        """Whether the oracle fails on every run, or bounds none of the outputs' elements."""
        outputs = self.model.graph.output
        wanted = [run[output.name] for run in self.values if run is not None for output in outputs]
        has_elements = any(want.center.size for want in wanted)
        return not wanted or (has_elements and not any(want.known.any() for want in wanted))


def random_options(choose, model):
    options = {
        "compile_mode": choose.choice(["strict"] * 3 + ["dynamic"] * 3 + ["auto", "async"]),
        "cpu": choose.choice(INTEGER_CPUS),
        "threads": choose.choice([1, 1, 2, 3]),
        "guard_pages": choose.choice(["after", "after", "before", "off"]),
    }
    if choose.random() < 0.15:
        options["exclude_nodes"] = [n.name for n in model.graph.node if choose.random() < 0.25]
    elif choose.random() < 0.15:
        options["max_cluster_size"] = choose.randint(2, 5)
    return options


def random_feeds(rng, style, model, symbols):
    feeds = {}
    for declared in model.graph.input:
        tensor = declared.type.tensor_type
        shape = [symbols.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[declared.name] = data.make_array(rng, style, dtype, shape)
    return feeds


def most_elements(model, symbols):
    """Of any value, at those extents."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    for declared in fixed.graph.input:
        for dim in declared.type.tensor_type.shape.dim:
            dim.dim_value = symbols.get(dim.dim_param, dim.dim_value)
    if not all(map(is_standard, fixed.graph.node)):
        del fixed.graph.output[:]
        fixed.graph.output.extend([*fixed.graph.input, *fixed.graph.value_info])
        try:
            shapes = [shape for _, shape in own_inference(fixed).values()]
        except clusterjit.Error:
            return math.inf  # The graph is invalid at those extents.
        return max(math.prod(n or 1 for n in shape) for shape in shapes)
    graph = onnx.shape_inference.infer_shapes(fixed).graph
    return max(
        math.prod(dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim)
        for value in (*graph.input, *graph.value_info, *graph.output)
    )


def used_symbols(model):
    dims = (dim for declared in model.graph.input for dim in declared.type.tensor_type.shape.dim)
    return sorted({dim.dim_param for dim in dims if dim.dim_param})


def long_symbols(choose, model):
    """Extents of which one takes symbolic code past its tiles and blocks, if the graph can afford it."""
    symbols = {name: choose.choice(SIZES[2:7]) for name in SYMBOLS.values()}
    grown = choose.choice(used_symbols(model))
    for extent in sorted(choose.sample(LONG_EXTENTS, 3), reverse=True):
        if most_elements(model, symbols | {grown: extent}) <= 2 * MAX_ELEMENTS:
            return symbols | {grown: extent}
    return None


def random_trial(seed, tier=None):
    model, style = random_model(seed)
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    options = random_options(choose, model)
    if tier is None and options["compile_mode"] != "strict" and choose.random() < 0.5:
        options["general_code"] = "always"
    options |= TIERS.get(tier, {})
    varies = bool(used_symbols(model)) and options["compile_mode"] != "strict"
    # Every graph is valid from 7 up. Below that, an axis may be too short to index or to crop.
    sizes = [SIZES[2:]] + [SIZES, SIZES[:3]] * varies
    runs = [
        random_feeds(rng, style, model, {name: choose.choice(some) for name in SYMBOLS.values()})
        for some in sizes
    ]
    nested = choose.choice(nesting.KINDS) if choose.random() < 0.12 else ""
    if varies and (symbols := long_symbols(choose, model)):
        runs.append(random_feeds(rng, style, model, symbols))
    scatters = any(
        "Scatter" in node.op_type or "Query" in node.op_type for node in model.graph.node
    )
    if tier in EXPORTS:
        levels = EXPORTS[tier] if tier == "arm" else [choose.choice(EXPORTS[tier])]
        options.pop("exclude_nodes", None)
        options |= {"cpu": "native", "guard_pages": choose.choice(["after", "after", "before"])}
        return Trial(model, options, runs, nested.replace("Scan", "Loop"), levels=tuple(levels))
    return Trial(model, options, runs, nested, choose.random() < (0.7 if scatters else 0.05))


def compare(name, got, want):
    if (got.dtype, got.shape) != (want.dtype, want.center.shape):
        raise Mismatch(f"{name} is {got.dtype}{got.shape}, not {want.dtype}{want.center.shape}")
    wrong = want.violations(got)
    if wrong.any():
        at = tuple(map(int, np.argwhere(wrong)[0]))
        raise Mismatch(
            f"{name}{list(at)} is {got[at]}, not {want.center[at]} ± {want.radius[at]:.3g}; "
            f"{wrong.sum()} of {got.size} elements are wrong"
        )


def run_in_place(session, graph, feeds, wanted):
    """Gives each output the memory of an input of its type and shape, while there is one."""
    arrays = {name: x.copy() for name, x in feeds.items()}
    free = {name: x for name, x in arrays.items() if x.dtype.isbuiltin == 1}
    values = {name: clusterjit.OrtValue.ortvalue_from_numpy(x) for name, x in arrays.items()}
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    caches = {y for n in graph.node if n.op_type == "GroupQueryAttention" for y in n.output[1:]}
    read_caches = caches & {x for node in graph.node for x in node.input}
    given = {}
    for output, want in zip(session.get_outputs(), wanted, strict=True):
        fits = (n for n, x in free.items() if (x.dtype, x.shape) == (want.dtype, want.center.shape))
        if (name := next(fits, None)) is None or output.name in read_caches:
            binding.bind_output(output.name)
        else:
            binding.bind_ortvalue_output(output.name, values[name])
            del free[name]
            given[output.name] = feeds[name]
    session.run_with_iobinding(binding)
    for name, x in free.items():
        if x.tobytes() != feeds[name].tobytes():
            raise Mismatch(f"{name} was not given up, but has changed")
    results = binding.copy_outputs_to_cpu()
    # Past its length, a cache in place keeps what it had, where a copy has zeros.
    for output, got, want in zip(session.get_outputs(), results, wanted, strict=True):
        if output.name in caches and output.name in given:
            is_unused = (want.center == 0).all(-1, keepdims=True)
            got[is_unused & (oracle.distance(got, given[output.name]) == 0)] = 0
    return results


def count_elements(counts, want):
    counts["elements"] += want.center.size
    counts["elements checked"] += int(want.known.sum())
    counts["elements exact"] += int((want.radius == 0).sum())


def run_exported(trial):
    counts = collections.Counter()
    model, control = nesting.nest(trial.model, trial.nesting)
    runs = [run | control for run in trial.runs]
    valid = [run for run, values in zip(runs, trial.values, strict=True) if values is not None]
    if not valid:
        return collections.Counter({"graphs": 1, "graphs discarded": 1})
    options = trial.options | {"cpu": trial.levels}
    with tempfile.TemporaryDirectory() as folder:
        try:
            library = clusterjit.export(model, folder, inputs=valid, probe=False, **options).files[
                0
            ]
        except clusterjit.UnsupportedError as error:
            if "host kernel" not in str(error):
                raise
            return collections.Counter({"graphs with host kernels": 1})
        inputs = [[run[x.name] for x in model.graph.input] for run in runs]
        for level in trial.levels:
            results = exported.run_library(
                library,
                inputs,
                None if level == "native" else level,
                options.get("guard_pages", "off"),
                options.get("threads", 1),
            )
            # An invalid run may fail, but must not crash.
            for outputs, values in zip(results, trial.values, strict=True):
                counts["invalid runs" if values is None else "runs"] += 1
                if values is None:
                    continue
                if isinstance(outputs, str):
                    raise Mismatch(f"on {level}: {outputs}")
                for output, got in zip(trial.model.graph.output, outputs, strict=True):
                    compare(f"on {level}, {output.name}", got, values[output.name])
                    count_elements(counts, values[output.name])
    counts.update({f"op {node.op_type}" for node in trial.model.graph.node})
    counts.update({"graphs": 1, "graphs discarded": int(trial.is_discarded)})
    counts.update([f"nested in {trial.nesting}"] * bool(trial.nesting))
    return counts


def run(trial):
    """Raises Mismatch or clusterjit.Error on a fault. Returns counts of what was checked."""
    if trial.levels:
        return run_exported(trial)
    counts = collections.Counter()
    model, control = nesting.nest(trial.model, trial.nesting)
    session = clusterjit.InferenceSession(model, cache_dir="", profile=True, **trial.options)
    for feeds, values in zip((run | control for run in trial.runs), trial.values, strict=True):
        if values is None:
            counts["invalid runs"] += 1
            with contextlib.suppress(clusterjit.Error):
                session.run(None, feeds)  # It may fail, but must not crash.
            continue
        counts["runs"] += 1
        if trial.options.get("compile_mode") == "async":
            session.warmup(feeds)  # Or only the evaluator would be tested.
        outputs = trial.model.graph.output
        wanted = [values[output.name] for output in outputs]
        results = (
            run_in_place(session, trial.model.graph, feeds, wanted)
            if trial.in_place
            else session.run(None, feeds)
        )
        for output, got, want in zip(outputs, results, wanted, strict=True):
            compare(output.name, got, want)
            count_elements(counts, want)

    statistics = session.stats()
    if any(cluster.failed_compiles for cluster in statistics.clusters):
        raise Mismatch("a cluster failed to compile")
    counts.update({f"op {node.op_type}" for node in trial.model.graph.node})
    kernels = {call.kernel for call in statistics.kernel_calls}
    counts.update({kind for kernel in kernels for kind in kernel_kinds(kernel)})
    counts["threaded"] = int(any(call.threads > 1 for call in statistics.kernel_calls))
    counts["graphs"] = 1
    counts["graphs run in place"] = int(trial.in_place)
    if trial.nesting:
        counts[f"nested in {trial.nesting}"] = 1
    unbounded = counts["elements"] and not counts["elements checked"]
    counts["graphs discarded"] = int(bool(unbounded or not counts["runs"]))
    return counts


def kernel_kinds(symbol):
    """A kernel's symbol lists its stages."""
    stages = symbol.split("_")[1:-1] if symbol.startswith("clusterjit_") else [symbol]
    return [f"kernel {kind}" for kind in stages + ["several stages"] * (len(stages) > 1)]
