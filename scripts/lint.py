"""Checks formatting, Python's types and clang-tidy's rules."""

import argparse
import os
import pathlib
import re
import subprocess
import sys
from collections.abc import Callable

import clang_tidy
from checkout import ROOT, TOOLCHAIN, bazel

BAZEL_FILES = r"(BUILD|BUILD\.bazel|WORKSPACE|\.bzl)$"
PYTHON_FILES = r"\.pyi?$"
# Tests need no types.
TYPED_FILES = r"^(?!tests/)(?!.*lit\.cfg).*\.pyi?$"


def all_files() -> list[str]:
    """Walks the checkout, which need not be a Git repository."""
    files: list[str] = []
    for folder, subfolders, names in os.walk(ROOT):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "bazel-"))]
        files += [os.path.relpath(os.path.join(folder, name), ROOT) for name in names]
    return sorted(files)


def tool(program: str, *options: str) -> Callable[[list[str]], bool]:
    def run(files: list[str]) -> bool:
        return subprocess.call([TOOLCHAIN / program, *options, *files], cwd=ROOT) == 0

    return run


def check_types(files: list[str]) -> bool:
    bazel("build", "//hosts/python:protos")
    return tool("venv/bin/mypy", "--no-error-summary")(files)


def checks(fix: bool) -> list[tuple[str, str, Callable[[list[str]], bool]]]:
    """Each has a name, a pattern for its files, and a function that says whether they pass."""
    if fix:
        clang_format, buildifier = ["-i"], ["-mode=fix"]
        ruff_check, ruff_format = ["--fix"], []
    else:
        clang_format, buildifier = ["--dry-run", "-Werror"], ["-mode=check"]
        ruff_check, ruff_format = [], ["--check"]
    return [
        ("clang-format", r"\.(h|c|cc|proto)$", tool("sdk/bin/clang-format", *clang_format)),
        ("buildifier", BAZEL_FILES, tool("bazel/bin/buildifier", *buildifier)),
        ("ruff check", PYTHON_FILES, tool("venv/bin/ruff", "check", "-q", *ruff_check)),
        ("ruff format", PYTHON_FILES, tool("venv/bin/ruff", "format", "-q", *ruff_format)),
        ("mypy", TYPED_FILES, check_types),
        ("clang-tidy", r"\.(h|cc)$", clang_tidy.check),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="reformat files in place")
    parser.add_argument("paths", nargs="*", type=pathlib.Path, help="files or folders; default all")
    arguments = parser.parse_args()
    paths = [path.resolve() for path in arguments.paths] or [ROOT]
    for path in paths:
        if not path.exists() or not path.is_relative_to(ROOT):
            parser.error(f"{path} is not in this checkout")
    files = [f for f in all_files() if any((ROOT / f).is_relative_to(path) for path in paths)]

    failed = []
    for name, pattern, check in checks(arguments.fix):
        matching = [file for file in files if re.search(pattern, file)]
        if matching and not check(matching):
            failed.append(name)
    print(f"lint failed: {', '.join(failed)}" if failed else "lint passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
