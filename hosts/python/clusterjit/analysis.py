"""What a session would do with a model, worked out without running it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from clusterjit import _native
from clusterjit._base.arguments import ModelSource, checked_extents, model_content, resolve_options
from clusterjit.errors import OptionError

if TYPE_CHECKING:
    from clusterjit.proto.analysis_pb2 import Analysis


def analyze(
    model: ModelSource | _native.Session,
    *,
    dims: Mapping[str, int] | None = None,
    kernels: bool = True,
    stages: Iterable[str] = (),
    **options: object,
) -> Analysis:
    """The model's nodes, shapes, FLOPs, clusters and kernels, as in proto/analysis.proto.

    Nothing is run, so the model may have open dimensions or ops that no session supports.

    Args:
        model: a path, a serialized model, a ModelProto, or a session, which brings its options.
        dims: the extents that numbers and kernels are worked out for. The others are 1.
        kernels: whether to compile the clusters, for their kernels and the compiler's remarks.
        stages: which to keep as text: "graph", and the compiler's steps from "prim" to "asm".
        options: as for a session.
    """
    from clusterjit.proto.analysis_pb2 import Analysis

    wanted = [stages] if isinstance(stages, str) else list(stages)
    known = _native.analysis_stages()
    for stage in wanted:
        if stage not in known:
            raise OptionError(f"unknown stage '{stage}': the stages are {', '.join(known)}")
    request = _native.AnalysisRequest(checked_extents(dims), bool(kernels), wanted)
    if not isinstance(model, _native.Session):
        resolved = resolve_options(options)
        return Analysis.FromString(_native.analyze(model_content(model), resolved, request))
    if options:
        raise OptionError(f"option '{min(options)}': a session is analysed with its own options")
    return Analysis.FromString(model._analyze(request))


def walk(graph: Analysis.Graph) -> Iterator[Analysis.Node]:
    """The nodes of `graph`, each before those of its subgraphs."""
    for node in graph.nodes:
        yield node
        for subgraph in node.subgraphs:
            yield from walk(subgraph)
