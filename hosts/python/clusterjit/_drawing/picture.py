"""Draws a model's graph with its clusters."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from typing import Any

from clusterjit import _native
from clusterjit._base import files, log
from clusterjit._base.arguments import ModelSource
from clusterjit._base.outputs import checked_output, paths_among
from clusterjit._drawing import dot, folding
from clusterjit._drawing.graph import Graph
from clusterjit.analysis import analyze
from clusterjit.errors import Error, OptionError

SUFFIXES = (".dot", ".svg", ".png")
RANKDIRS = ("TB", "LR", "BT", "RL")
COLLAPSE_MODES = ("auto", "all", "none")

_PNG_DPI = 144


def _run_graphviz(source: str, *arguments: str) -> bytes:
    program = shutil.which("dot")
    if not program:
        raise Error(
            "SVG and PNG need Graphviz's dot on PATH: run `apt install graphviz` or "
            "`conda install -c conda-forge graphviz`. A .dot file and the page of "
            "`clusterjit report` do not need it"
        )
    try:
        process = subprocess.run(
            [program, *arguments], input=source.encode(), capture_output=True, check=False
        )
    except OSError as error:
        raise Error(f"cannot run {program}: {error.strerror or error}") from None
    complaint = process.stderr.decode(errors="replace").strip()
    if process.returncode:
        raise Error(f"{program} failed: {complaint or f'its status was {process.returncode}'}")
    if complaint:
        log.warn(f"Graphviz: {complaint}")
    return process.stdout


class Picture:
    """A drawn graph, which a notebook displays. `clusterjit.draw` makes these."""

    def __init__(self, source: str, sources: Iterable[str] = ()) -> None:
        self._source = source
        self._sources = [os.path.abspath(path) for path in sources]

    def dot(self) -> str:
        return self._source

    def svg(self) -> str:
        """Needs Graphviz."""
        return _run_graphviz(self._source, "-Tsvg").decode()

    def png(self) -> bytes:
        """Needs Graphviz."""
        return _run_graphviz(self._source, "-Tpng", f"-Gdpi={_PNG_DPI}")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .dot, .svg or .png file, atomically."""
        target, suffix = checked_output(path, SUFFIXES, self._sources)
        if suffix == ".png":
            content = self.png()
        else:
            content = (self.svg() if suffix == ".svg" else self.dot()).encode()
        with files.replacing(target) as file:
            file.write(content)

    def _repr_svg_(self) -> str | None:
        try:
            return self.svg()
        except Error as error:  # The notebook then shows the plain repr.
            log.warn(str(error))
            return None


def draw(
    model: ModelSource | _native.Session,
    output: str | os.PathLike[str] | None = None,
    *,
    rankdir: str = "TB",
    collapse: str = "auto",
    dims: Mapping[str, int] | None = None,
    **options: Any,
) -> Picture:
    """Draws the graph that would run, with its clusters. Nothing is compiled.

    Args:
        model: a path, a serialized model, a ModelProto or a session.
        output: a .dot, .svg or .png file to write.
        rankdir: the direction of the edges: "TB" (top to bottom), "LR", "BT" or "RL".
        collapse: "all" draws each cluster as one box and "none" draws every node. "auto" draws
            a small model in full, and a large one as a few dozen boxes.
        dims: extents for the shapes shown, and for shares of the FLOPs, where the default is 1.
        options: any of clusterjit's options.
    """
    for name, value, choices in (
        ("rankdir", rankdir, RANKDIRS),
        ("collapse", collapse, COLLAPSE_MODES),
    ):
        if value not in choices:
            raise OptionError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    if output is not None:
        checked_output(output, SUFFIXES, paths_among(model))
    graph = Graph(analyze(model, dims=dims, kernels=False, **options))
    if collapse == "auto":
        opened = folding.fold(graph)
    else:
        opened = {g for g in graph.root.groups() if collapse == "none" or g.kind != "cluster"}
    picture = Picture(dot.render(graph, opened, rankdir), paths_among(model))
    if output is not None:
        picture.save(output)
    return picture
