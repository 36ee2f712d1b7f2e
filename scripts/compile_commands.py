"""Writes compile_commands.json, for editors and clang-tidy."""

import json
import os
import pathlib
import re

from checkout import ROOT, bazel


def compile_commands() -> dict[str, list[str]]:
    """Bazel's command for each of our sources, without its outputs, and with its own paths."""
    graph = bazel(
        "aquery", "mnemonic(CppCompile, //...)", "--output=jsonproto", "--include_artifacts=false"
    )
    commands = {}
    for action in json.loads(graph).get("actions", []):
        arguments, command = iter(action["arguments"]), []
        for argument in arguments:
            if argument in ("-o", "-MF"):
                next(arguments)
            elif argument not in ("-MD", "-fcolor-diagnostics") and "random-seed" not in argument:
                command.append(argument)
        source = command[command.index("-c") + 1]
        if not source.startswith("bazel-out/"):
            commands[source] = command
    return commands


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
    write_database(compile_commands())
