"""Writes compile_commands.json, for editors and clang-tidy."""

import json
import os
import pathlib
import re

from checkout import ROOT, bazel

# What starts each source in a joined file; see third_party/unity.awk.
LINE_MARK = re.compile(r'#line 1 "(.+)"')


def unit_commands() -> dict[str, list[str]]:
    """Bazel's command for each file that it compiles of ours, without its outputs."""
    graph = bazel(
        "aquery", "mnemonic(CppCompile, //...)", "--output=jsonproto", "--include_artifacts=false"
    )
    commands = {}
    for action in json.loads(graph).get("actions", []):
        arguments, command = iter(action["arguments"]), []
        for argument in arguments:
            if argument in ("-o", "-MF"):
                next(arguments)
            elif not argument.startswith(("-MD", "-fcolor-", "-fmodule", "-frandom-seed")):
                command.append(argument)
        unit = command[command.index("-c") + 1]
        if not unit.startswith("bazel-out/") or unit.endswith(".unity.cc"):
            commands[unit] = command
    return commands


def sources_in(unit: str) -> dict[str, int]:
    """The sources in a compiled file, each with the number of lines before it."""
    marks = map(LINE_MARK.fullmatch, (ROOT / unit).read_text().splitlines())
    return {mark[1]: number for number, mark in enumerate(marks, 1) if mark} or {unit: 0}


def source_commands() -> dict[str, list[str]]:
    """A command that compiles each source by itself."""
    return {
        source: [source if argument == unit else argument for argument in command]
        for unit, command in unit_commands().items()
        for source in sources_in(unit)
    }


def generate_headers() -> None:
    bazel("build", "--output_groups=compilation_prerequisites_INTERNAL_", "//...")


def write_database(commands: dict[str, list[str]], folder: pathlib.Path = ROOT) -> None:
    """The commands run in the checkout, which links to bazel-out/ but not to external/."""
    output_base = bazel("info", "output_base").strip()
    entries = [
        {
            "directory": str(ROOT),
            "file": source,
            "arguments": [
                re.sub("^(-I)?(?=external/)", lambda start: f"{start[0]}{output_base}/", argument)
                for argument in command
            ],
        }
        for source, command in sorted(commands.items())
    ]
    partial = folder / f"compile_commands.json.{os.getpid()}"
    partial.write_text(json.dumps(entries, indent=1))
    partial.replace(folder / "compile_commands.json")


if __name__ == "__main__":
    generate_headers()
    write_database(source_commands())
