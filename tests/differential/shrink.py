"""Cuts a failing trial down to a few nodes, one run and the options that matter."""

import dataclasses
import os
import pathlib

import numpy as np
import onnx

import clusterjit
from differential import nesting, trial
from differential.builder import declare


def fails(candidate):
    """In a child process, since the failure may be a crash."""
    child = os.fork()
    if child == 0:
        try:
            trial.run(candidate)
        except (trial.Mismatch, clusterjit.Error):
            os._exit(1)
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


def _keep(repeated, wanted):
    for position in reversed(range(len(repeated))):
        if not wanted(repeated[position]):
            del repeated[position]


def _with_graph(old, outputs, cuts=None):
    """Keeps what `outputs` need. Each value in `cuts` becomes an input, fed with that array."""
    cuts = cuts or {}
    model = onnx.ModelProto()
    model.CopyFrom(old.model)
    graph, needed, nodes = model.graph, set(outputs), set()
    for node in reversed(graph.node):
        if needed.intersection(node.output) - set(cuts):
            nodes.add(node.name)
            needed.update(node.input)
    _keep(graph.node, lambda node: node.name in nodes)
    made = {name for node in graph.node for name in node.output}
    _keep(graph.value_info, lambda value: value.name in made)
    graph.input.extend(declare(name, array.dtype, array.shape) for name, array in cuts.items())
    for values in (graph.input, graph.initializer):
        _keep(values, lambda value: value.name in needed)
    del graph.output[:]
    graph.output.extend(value for value in graph.value_info if value.name in outputs)
    runs = [{x.name: (feeds | cuts)[x.name] for x in graph.input} for feeds in old.runs]
    return dataclasses.replace(old, model=model, runs=runs)


def _simpler(old, fails):
    """Candidates that are each smaller in one way."""
    graph = old.model.graph
    outputs = [y.name for y in graph.output]
    if old.nesting:
        yield dataclasses.replace(old, nesting="")
    if old.in_place:
        yield dataclasses.replace(old, in_place=False)
    if len(old.runs) > 1:
        # A later run may fail only because those before it led to symbolic code.
        for options in (old.options, old.options | {"compile_mode": "dynamic"}):
            yield from (dataclasses.replace(old, options=options, runs=[run]) for run in old.runs)
        yield dataclasses.replace(old, runs=old.runs[:-1])
    for name in (name for node in graph.node for name in node.output):
        if [name] != outputs:
            candidate = _with_graph(old, [name])
            if len(candidate.model.graph.node) < len(graph.node) or len(outputs) > 1:
                yield candidate
    if len(outputs) > 2:
        yield from (_with_graph(old, set(outputs) - {name}) for name in outputs)
    if len(old.runs) == 1 and not fails(dataclasses.replace(old, options={"auto_jit": "off"})):
        yield from _cut_at_each_node(old, outputs)
    for name in old.options:
        yield dataclasses.replace(old, options={k: v for k, v in old.options.items() if k != name})


def _cut_at_each_node(old, outputs):
    if (values := old.values[0]) is None:
        return
    for node in reversed(old.model.graph.node):
        if not set(node.output) & set(outputs):
            yield _with_graph(old, outputs, {name: values[name].array() for name in node.output})


def shrink(failing, fails=fails):
    while simpler := next(filter(fails, _simpler(failing, fails)), None):
        failing = simpler
    return failing


def save(failing, stem):
    """Writes STEM.onnx and STEM.npz, for `clusterjit check`, and returns a description."""
    stem = pathlib.Path(stem)
    stem.parent.mkdir(parents=True, exist_ok=True)
    model, control = nesting.nest(failing.model, failing.nesting)
    onnx.save(model, stem.with_suffix(".onnx"))
    np.savez(stem.with_suffix(".npz"), **failing.runs[-1], **control)
    lines = [str(failing.options) + " with outputs in place" * failing.in_place]
    for feeds in failing.runs:
        lines.append(", ".join(f"{k}: {v.dtype}{list(v.shape)}" for k, v in feeds.items()))
    lines += [line[:300] for line in onnx.printer.to_text(model.graph).splitlines()]
    return "\n".join(lines)
