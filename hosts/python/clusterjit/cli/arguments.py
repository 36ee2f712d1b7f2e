"""The arguments that all commands on a model share."""

import argparse
import logging
import pathlib
from collections.abc import Callable, Container
from typing import Any, TypeVar

import clusterjit
from clusterjit import _native
from clusterjit._text.wording import printable
from clusterjit.cli import tensor_files
from clusterjit.metadata import describe_value

_Result = TypeVar("_Result")
_OPTION_PREFIX = "option:"


def _input(text: str) -> tuple[str, pathlib.Path]:
    name, equals, file = text.partition("=")
    if not equals or not file:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=FILE")
    return name, pathlib.Path(file)


def _dim(text: str) -> tuple[str, int]:
    name, _, extent = text.rpartition("=")
    if not name or not extent.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=N")
    return name, int(extent)


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_dim_argument(parser: argparse.ArgumentParser) -> None:
    text = "a named extent, for numbers and kernels (default: 1)"
    parser.add_argument("--dim", type=_dim, action="append", metavar="NAME=N", help=text)


def add_analysis_arguments(parser: argparse.ArgumentParser) -> None:
    """For a command that does not run the model."""
    _add_model(parser)
    add_dim_argument(parser)
    add_option_arguments(parser)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    inputs = parser.add_argument_group("inputs", "Those that are not given are drawn at random.")
    add_input_file_arguments(inputs)
    add = inputs.add_argument
    add("--dim", type=_dim, action="append", metavar="NAME=N", help="a named extent (default: 1)")
    add("--seed", type=int, default=0, metavar="N", help="of the random inputs (default: 0)")
    add_option_arguments(parser)


def add_input_file_arguments(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--input", type=_input, action="append", metavar="NAME=FILE", help="a .npy or .pb file")
    add("--inputs", type=pathlib.Path, metavar="FILE.npz", help="several inputs, by name")


def add_option_arguments(
    parser: argparse.ArgumentParser, only: Container[str] | None = None
) -> None:
    groups = {}
    for name, group, is_flag, choices, default, text in _native.describe_options():
        if only is not None and name not in only:
            continue
        if group not in groups:
            groups[group] = parser.add_argument_group(group.lower())
        kind: dict[str, Any] = (
            {"action": argparse.BooleanOptionalAction}
            if is_flag
            else {"metavar": "|".join(choices) or "VALUE"}
        )
        text = f"{text} (default: {default or 'none'})".replace("%", "%%")
        flag = "--" + name.replace("_", "-")
        groups[group].add_argument(flag, dest=_OPTION_PREFIX + name, help=text, **kind)


def options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The session options that were given."""
    return {
        name.removeprefix(_OPTION_PREFIX): value
        for name, value in vars(arguments).items()
        if name.startswith(_OPTION_PREFIX) and value is not None
    }


def given_inputs(
    arguments: argparse.Namespace, session: clusterjit.InferenceSession
) -> dict[str, Any]:
    """The inputs of `session` that were given in files."""
    types = {value[0]: value for value in session._inputs() + session._overridable_initializers()}
    given = tensor_files.read_archive(arguments.inputs, types) if arguments.inputs else {}
    for name, path in arguments.input or []:
        given[name] = tensor_files.read_value(path, types.get(name))
    return given


def inputs(arguments: argparse.Namespace, session: clusterjit.InferenceSession) -> dict[str, Any]:
    """Every input of `session`, from its file or else drawn at random."""
    given = given_inputs(arguments, session)
    return session.complete_inputs(given, dict(arguments.dim or []), arguments.seed)


def with_inputs(
    arguments: argparse.Namespace,
    session: clusterjit.InferenceSession,
    use: Callable[[dict[str, Any]], _Result],
) -> tuple[dict[str, Any], _Result]:
    """`inputs`, and what `use` makes of them.

    If the model rejects them, `use` is called again with extents that it takes.
    """
    given, dims = given_inputs(arguments, session), dict(arguments.dim or [])
    feeds = session.complete_inputs(given, dims, arguments.seed)
    try:
        return feeds, use(feeds)
    except clusterjit.InputError:
        if feeds.keys() == given.keys():
            raise
    feeds = session.complete_inputs(given, dims, arguments.seed, runnable=True)
    drawn = (f"{name} {describe_value(feeds[name])}" for name in feeds if name not in given)
    logging.warning(printable(f"the model rejects extents of 1, so it gets {', '.join(drawn)}"))
    return feeds, use(feeds)
