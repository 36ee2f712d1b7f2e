"""Runs clang-tidy on the sources whose inputs have not passed it before, in any checkout."""

import concurrent.futures
import functools
import hashlib
import os
import pathlib
import re
import subprocess
import tempfile

import compile_commands
from checkout import ROOT, TOOLCHAIN

PASSED = TOOLCHAIN / "clang_tidy_passed"
SETTINGS = [".clang-tidy", "third_party/sdk_packages.txt"]
OWN_WORKSPACE = "examples/sdk/"  # Its test builds it, with warnings as errors.
INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


@functools.cache
def _read(path: str) -> bytes | None:
    """One of our files, written or generated. None for the toolchain's."""
    for folder in (ROOT, ROOT / "bazel-bin"):
        if (folder / path).is_file():
            return (folder / path).read_bytes()
    return None


def _inputs(source: str) -> dict[str, bytes]:
    """The source, and those of our headers that it includes, directly or not."""
    found: dict[str, bytes] = {}
    pending = [source]
    while pending:
        path = pending.pop()
        if path not in found and (text := _read(path)) is not None:
            found[path] = text
            pending += [name.decode() for name in INCLUDE.findall(text)]
    return found


def _stamp(source: str, command: list[str]) -> pathlib.Path:
    key = (command[1:], sorted(_inputs(source).items()), [_read(path) for path in SETTINGS])
    return PASSED / hashlib.sha256(repr(key).encode()).hexdigest()


def _sources_to_check(files: list[str], sources: list[str]) -> set[str]:
    """A header is checked through its own source, or else the smallest that includes it."""
    chosen = set(files) & set(sources)
    for header in (file for file in files if file.endswith(".h")):
        users = [source for source in sources if header in _inputs(source)]
        if users and chosen.isdisjoint(users):
            own = header.removesuffix(".h") + ".cc"
            chosen.add(own if own in users else min(users, key=lambda s: len(_inputs(s))))
    return chosen


def check(files: list[str]) -> bool:
    compile_commands.generate_headers()
    commands = compile_commands.compile_commands()
    sources = [f for f in files if f.endswith(".cc") and not f.startswith(OWN_WORKSPACE)]
    unbuilt = [file for file in sources if file not in commands]
    for file in unbuilt:
        print(f"{file}: no Bazel target compiles this file")
    stamps = {s: _stamp(s, commands[s]) for s in sorted(_sources_to_check(files, list(commands)))}
    stale = [source for source, stamp in stamps.items() if not stamp.exists()]
    print(f"clang-tidy: {len(stale)} to check, {len(stamps) - len(stale)} unchanged", flush=True)
    PASSED.mkdir(exist_ok=True)

    with tempfile.TemporaryDirectory() as database:
        compile_commands.write_database(commands, pathlib.Path(database))

        def tidy(source: str) -> bool:
            command = [str(TOOLCHAIN / "sdk/bin/clang-tidy"), "--quiet", "-p", database, source]
            process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
            if process.returncode:
                print(process.stdout or process.stderr, end="", flush=True)
            else:
                stamps[source].touch()
            return process.returncode == 0

        with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return all(list(pool.map(tidy, stale))) and not unbuilt
