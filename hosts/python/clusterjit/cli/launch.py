"""Run a Python program, with every ONNX Runtime session in it on clusterjit."""

import argparse
import contextlib
import dataclasses
import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys

from clusterjit._base import files, installed
from clusterjit.cli.arguments import add_option_arguments, options
from clusterjit.errors import Error, OptionError

USAGE = "%(prog)s [OPTION...] (SCRIPT | -m MODULE) [ARG...]"

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "a Python script, or a command such as uvicorn, and its arguments"
    add("program", nargs=argparse.REMAINDER, metavar="SCRIPT", help=text)
    add("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    text = "at exit, print each model's runs, time, compiles and cache hits"
    add("--summary", action="store_true", help=text)
    text = "add the speed-up over ONNX Runtime and the largest difference, on a sample of requests"
    add("--compare", action="store_true", help=text)
    add("--summary-file", type=pathlib.Path, metavar="FILE", help="also write the summary as JSON")
    add_option_arguments(parser)


def _command(program: list[str], is_module: bool) -> list[str]:
    if program[:1] == ["--"]:
        program = program[1:]
    if not program:
        raise OptionError("launch needs a script, or -m and a module")
    name, *rest = program
    if is_module:
        return [sys.executable, "-m", *program]
    if os.path.exists(name) and not _is_command(name):
        return [sys.executable, "--", *program]
    if os.path.exists(name):
        return [os.path.abspath(name), *rest]
    if found := shutil.which(name):
        return [found, *rest]
    raise Error(f"cannot launch '{name}': there is no such script or command")


def _is_command(path: str) -> bool:
    if path.endswith((".py", ".pyz")) or not os.path.isfile(path) or not os.access(path, os.X_OK):
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF"))
    return True


def _has_the_keyboard() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _supervise(command: list[str]) -> int:
    """Outlives the program, so that there is a summary however that ends."""
    child = subprocess.Popen(command, close_fds=False)

    def pass_on(number: int, frame: object) -> None:
        if number not in _FROM_KEYBOARD or not _has_the_keyboard():  # Else it has its own.
            child.send_signal(number)

    for number in _PASSED_ON:
        signal.signal(number, pass_on)
    status = child.wait()
    return status if status >= 0 else 128 - status


def main(arguments: argparse.Namespace) -> int:
    from clusterjit._launch.replacement import Replacement

    command = _command(arguments.program, arguments.is_module)
    file = arguments.summary_file
    if file and (file.is_dir() or not file.parent.is_dir()):  # Better now than after a long run.
        raise Error(f"cannot write {file}: it is a folder, or its folder does not exist")
    count = arguments.summary or arguments.compare or file is not None
    with Replacement(options(arguments), (), count, arguments.compare) as replacement:
        try:
            if not count:
                installed.become(command[0], command)
            status = _supervise(command)
        except OSError as error:
            raise Error(f"cannot launch '{command[0]}': {error.strerror}") from None
    if file:
        models = [dataclasses.asdict(row) for row in replacement.summary()]
        with files.replacing(file) as opened:
            opened.write(json.dumps({"models": models}, indent=2).encode() + b"\n")
    return status
