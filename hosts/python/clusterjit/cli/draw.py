"""Draws a model's graph with its clusters, as DOT, SVG or PNG."""

import argparse
import sys

import clusterjit
from clusterjit.cli import arguments as shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX file")
    add("-o", "--output", metavar="FILE", help="a .dot, .svg or .png file (default: print DOT)")
    add("--rankdir", default="TB", metavar="TB|LR|BT|RL", help="where edges point (default: TB)")
    add(
        "--collapse",
        default="auto",
        metavar="auto|all|none",
        help="all draws a cluster as one box, and none draws every node (default: auto, which "
        "draws a large model as a few dozen boxes)",
    )
    shared.add_dim_argument(parser)
    shared.add_option_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    picture = clusterjit.draw(
        arguments.model,
        arguments.output,
        rankdir=arguments.rankdir,
        collapse=arguments.collapse,
        dims=dict(arguments.dim or []),
        **shared.options(arguments),
    )
    if arguments.output is None:
        sys.stdout.buffer.write(picture.dot().encode())
    return 0
