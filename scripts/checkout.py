"""Where the development scripts find things. ./dev runs them."""

import os
import pathlib
import subprocess
import sys

ROOT = pathlib.Path(__file__).resolve().parent.parent
TOOLCHAIN = pathlib.Path(os.environ["CLUSTERJIT_TOOLCHAIN"])


def bazel(*arguments: str) -> str:
    """Returns Bazel's output. Shows its messages, and exits, only if it fails."""
    process = subprocess.run(
        [ROOT / "dev", "bazel", *arguments], capture_output=True, text=True, check=False
    )
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout
