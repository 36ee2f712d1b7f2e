"""Writes a model as a stand-alone C library, for x86-64 or Arm."""

import argparse
import json
import pathlib

import clusterjit
from clusterjit.cli import arguments as shared
from clusterjit.cli import display, precompile

USAGE = "%(prog)s MODEL -o FOLDER [OPTION...]"
# The others concern only sessions.
OPTIONS = {
    "compile_mode",
    "disable",
    "flush_denormals",
    "general_code",
    "last_position",
    "max_cluster_size",
    "precision",
    "threads",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="an ONNX file")
    add("-o", "--output", type=pathlib.Path, required=True, metavar="FOLDER", help="for the files")
    add("--name", help="of the files, and the functions' prefix (default: the model file's)")
    add(
        "--cpu",
        metavar="LEVEL[,LEVEL...]",
        help="of x86-64-v2, x86-64-v3, x86-64-v4 and native, or of armv8-a and armv8.2-a. An "
        "extension may follow, as in x86-64-v4+avx512vnni (default: native)",
    )
    add("--embed-weights", action="store_true", help="put the weights into the library")
    add("--no-probe", action="store_true", help="cover only shapes like the given ones")
    add("--json", action="store_true", help="print the result as JSON")
    precompile.add_shape_arguments(parser, takes_logs=False)
    shared.add_option_arguments(parser, OPTIONS)


def main(arguments: argparse.Namespace) -> int:
    with display.compile_progress() as on_compile:
        result = clusterjit.export(
            arguments.model,
            arguments.output,
            name=arguments.name,
            cpu=arguments.cpu,
            embed_weights=arguments.embed_weights,
            probe=not arguments.no_probe,
            on_compile=on_compile,
            **precompile.deployment(arguments),
        )
    sizes = {str(file): file.stat().st_size for file in result.files}
    if arguments.json:
        described = {
            "name": result.name,
            "architecture": result.architecture,
            "cpus": result.cpus,
            "files": [{"path": path, "bytes": size} for path, size in sizes.items()],
            "executables": [code._asdict() for code in result.executables],
            "gaps": [gap._asdict() for gap in result.gaps],
        }
        print(json.dumps(described, indent=2))
        return 0
    executables = display.count(len(result.executables), "executable")
    display.print_line(f"{arguments.model}: {executables} for {', '.join(result.cpus)}")
    display.print_table(
        ["File", ">Bytes"], [(path, f"{n:,}") for path, n in sizes.items()], wrap=False
    )
    precompile.print_problems(result.gaps, "Not covered")
    if arguments.cpu is None:
        display.print_line(
            "\nIt needs a CPU like this one. To serve others, list levels with --cpu."
        )
    return 0
