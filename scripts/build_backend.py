"""What pip calls to install from a checkout or a Git URL (PEP 517). It has only the stdlib."""

import contextlib
import os
import pathlib
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator

ROOT = pathlib.Path(__file__).resolve().parent.parent
# Pip isolates a build with these, which would hide the toolchain's packages from its own Python.
PIP_ISOLATION = ("PYTHONPATH", "PYTHONNOUSERSITE")


class UnsupportedOperation(Exception):
    """PEP 517's name for it."""


def dev(*arguments: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in PIP_ISOLATION}
    command = ["bash", str(ROOT / "dev"), *arguments]
    process = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if process.returncode:
        sys.exit(f"./dev {arguments[0]} failed")
    return process.stdout.strip()


def output_base() -> pathlib.Path | None:
    """Bazel's folder for this checkout, if it has been built."""
    link = ROOT / "bazel-out"
    return link.resolve().parents[2] if link.exists() else None


@contextlib.contextmanager
def leaving_bazel_as_it_was() -> Iterator[None]:
    """A clone that pip made is about to vanish. What it built stays in the toolchain's cache."""
    before = output_base()
    was_running = before is not None and (before / "server/server.pid.txt").exists()
    try:
        yield
    finally:
        if not was_running:
            dev("bazel", "shutdown")
        if before is None and (made := output_base()):
            shutil.rmtree(made, ignore_errors=True)
            for link in filter(pathlib.Path.is_symlink, ROOT.glob("bazel-*")):
                link.unlink()


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("clusterjit needs CPython, in its usual build with the GIL")
    if sysconfig.get_platform() != "linux-x86_64":
        sys.exit(f"clusterjit builds only on Linux x86-64, not on {sysconfig.get_platform()}")
    version, folder = sysconfig.get_python_version(), os.path.abspath(wheel_directory)
    with leaving_bazel_as_it_was():
        return os.path.basename(dev("wheel", "--python", version, "--output", folder))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("clusterjit has no source distribution: install from a checkout")
