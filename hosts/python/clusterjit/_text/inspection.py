"""Text about a model: what is in it, and what the compiler would do with it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from clusterjit import _native
from clusterjit._base.arguments import ModelSource
from clusterjit._base.messages import as_json
from clusterjit._text import explanation, listing, node_story
from clusterjit._text.wording import Text, page
from clusterjit.analysis import analyze
from clusterjit.errors import ModelError, OptionError

if TYPE_CHECKING:
    from clusterjit.proto.analysis_pb2 import Analysis

FORMATS = ("text", "json")


def explain(
    model: ModelSource | _native.Session,
    *,
    node: str | None = None,
    format: str = "text",
    dims: Mapping[str, int] | None = None,
    **options: object,
) -> str:
    """The clusters, the nodes left out and why, the remarks and the fast paths that were missed.

    Args:
        model, dims, options: as for `analyze`.
        node: follow just this node of the file, to the pass that removed it or to its kernels.
        format: "text" or "json".
    """
    _check_format(format)
    return explanation_of(
        analyze(model, dims=dims, kernels=True, stages=(), **options), node, format
    )


def show(
    model: ModelSource | _native.Session,
    *,
    stage: str | None = None,
    format: str = "text",
    dims: Mapping[str, int] | None = None,
    **options: object,
) -> str:
    """The model's versions, inputs, outputs, initializers, and nodes with their inferred shapes.

    Args:
        model, dims, options: as for `analyze`.
        stage: show the model at this stage of compilation instead: "graph", or one of the
            compiler's steps from "prim" to "asm".
        format: "text" or "json".
    """
    _check_format(format)
    stages = () if stage is None else (stage,)
    return listing_of(
        analyze(model, dims=dims, kernels=False, stages=stages, **options), stage, format
    )


def explanation_of(analysis: Analysis, node: str | None, format: str) -> str:
    if node is None:
        return (
            _json(as_json(analysis))
            if format == "json"
            else page(explanation.model_lines(analysis))
        )
    stories = node_story.find(analysis, node)
    if format == "text":
        return page(node_story.lines(analysis, stories))
    entries = [
        {
            field: [as_json(message) for message in value]
            if isinstance(value, list)
            else as_json(value)
            for field, value in story._asdict().items()
        }
        for story in stories
    ]
    return _json({"nodes": entries})


def listing_of(analysis: Analysis, stage: str | None, format: str) -> str:
    if stage is not None and analysis.invalid:
        raise ModelError(analysis.unrunnable)
    if format == "json":
        return _json(as_json(analysis))
    return page(
        listing.model_lines(analysis) if stage is None else listing.stage_lines(analysis, stage)
    )


def _check_format(format: str) -> None:
    if format not in FORMATS:
        raise OptionError(f"unknown format '{format}': the formats are {' and '.join(FORMATS)}")


def _json(value: object) -> Text:
    return Text(json.dumps(value, indent=2))
