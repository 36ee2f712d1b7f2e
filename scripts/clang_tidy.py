"""Runs clang-tidy on the files whose inputs have not passed it before, in any checkout.

It is given the units that Bazel compiles, most of which join a folder's sources.
"""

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


def _units_to_check(files: list[str], unit_of: dict[str, str]) -> set[str]:
    """A header is checked through its own source, or else the smallest unit that includes it."""
    chosen = {unit_of[file] for file in files if file in unit_of}
    includes = {unit: _inputs(unit).keys() for unit in set(unit_of.values())}
    for header in (file for file in files if file.endswith(".h")):
        users = sorted(unit for unit in includes if header in includes[unit])
        if users and chosen.isdisjoint(users):
            own = unit_of.get(header.removesuffix(".h") + ".cc", "")
            chosen.add(own if own in users else min(users, key=lambda u: len(includes[u])))
    return chosen


def _name_sources(findings: str, unit: str) -> str:
    """Replaces each place in `unit` with the source and line that it came from."""
    starts = compile_commands.sources_in(unit).items()

    def place(match: re.Match[str]) -> str:
        line = int(match[1])
        start, source = max((start, source) for source, start in starts if start < line)
        return f"{source}:{line - start}:"

    return re.sub(rf"\S*{re.escape(unit)}:(\d+):", place, findings)


def check(files: list[str]) -> bool:
    compile_commands.generate_headers()
    commands = compile_commands.unit_commands()
    unit_of = {source: unit for unit in commands for source in compile_commands.sources_in(unit)}
    sources = [f for f in files if f.endswith(".cc") and not f.startswith(OWN_WORKSPACE)]
    unbuilt = [file for file in sources if file not in unit_of]
    for file in unbuilt:
        print(f"{file}: no Bazel target compiles this file")
    stamps = {u: _stamp(u, commands[u]) for u in sorted(_units_to_check(files, unit_of))}
    stale = [unit for unit, stamp in stamps.items() if not stamp.exists()]
    print(f"clang-tidy: {len(stale)} to check, {len(stamps) - len(stale)} unchanged", flush=True)
    PASSED.mkdir(exist_ok=True)

    with tempfile.TemporaryDirectory() as database:
        compile_commands.write_database(commands, pathlib.Path(database))

        def tidy(unit: str) -> bool:
            command = [str(TOOLCHAIN / "sdk/bin/clang-tidy"), "--quiet", "-p", database, unit]
            # A joined file lies outside the checkout, where the settings would not be found.
            command.append(f"--config-file={ROOT}/.clang-tidy")
            process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
            if process.returncode:
                print(_name_sources(process.stdout or process.stderr, unit), end="", flush=True)
            else:
                stamps[unit].touch()
            return process.returncode == 0

        with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return all(list(pool.map(tidy, stale))) and not unbuilt
