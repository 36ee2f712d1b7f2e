"""Parses the command line, and turns errors into one message and an exit status."""

import argparse
import logging
import os
import signal
import sys

import clusterjit
from clusterjit import _native
from clusterjit.cli import (
    bench,
    cache,
    check,
    diff,
    display,
    draw,
    einsum,
    explain,
    export,
    generate,
    launch,
    log,
    optimize,
    precompile,
    report,
    run,
    show,
)

COMMANDS = {
    "launch": launch,
    "run": run,
    "generate": generate,
    "check": check,
    "bench": bench,
    "explain": explain,
    "show": show,
    "draw": draw,
    "report": report,
    "optimize": optimize,
    "log": log,
    "diff": diff,
    "einsum": einsum,
    "precompile": precompile,
    "export": export,
    "cache": cache,
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="clusterjit", description="An auto-clustering JIT compiler for ONNX models on CPUs."
    )
    version = (
        f"clusterjit {clusterjit.__version__} "
        f"(compiler {_native.compiler_identity()}, CPU {_native.host_cpu_level()})"
    )
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(
                name,
                help=module.__doc__,
                description=module.__doc__,
                usage=getattr(module, "USAGE", "%(prog)s MODEL [OPTION...]"),
                allow_abbrev=False,
            )
        )
    return parser


def fail(message: object, status: int) -> int:
    print(f"clusterjit: error: {display.printable(str(message))}", file=sys.stderr)
    return status


def main() -> int:
    # Python's own handler would wait for a compile or a run to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.basicConfig(format="clusterjit: warning: %(message)s")
    arguments, unknown = make_parser().parse_known_args()
    try:
        if unknown:
            if unknown[0].startswith("--"):  # The option table suggests the nearest name.
                _native.Options.from_environment().get(unknown[0][2:].partition("=")[0])
            return fail(f"unexpected argument '{unknown[0]}'", 2)
        status: int = COMMANDS[arguments.command].main(arguments)
        sys.stdout.flush()
        return status
    except clusterjit.OptionError as error:
        return fail(error, 2)
    except clusterjit.Error as error:
        return fail(error, 1)
    except OSError as error:
        # Files report their own errors, so this is standard output. Python would flush it again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        return fail(f"cannot write the result: {error}", 1)
