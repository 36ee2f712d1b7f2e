"""Runs exported libraries from a C program, under qemu if they are for Arm.

A test file that uses them declares the need "exporter", and for Arm "qemu".
"""

import atexit
import functools
import io
import os
import pathlib
import shutil
import struct
import subprocess
import tempfile

import numpy as np

import clusterjit
from clusterjit import _native
from clusterjit._base.arrays import numpy_dtype

ROOT = pathlib.Path(__file__).parents[2]
SDK = pathlib.Path(os.environ["CLUSTERJIT_TOOLCHAIN"], "sdk")
# The oldest core of each, so that an instruction of a later level faults.
ARM_CORES = {"armv8-a": "cortex-a53", "armv8.2-a": "neoverse-n1"}
TYPE_NAMES = _native.type_names()
TYPE_NUMBERS = {name: number for number, name in TYPE_NAMES.items()}
TENSOR, ERROR = struct.Struct("ii12qQQ"), struct.Struct("i1020s")
OTHER_THAN_LD = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}


def compiler(architecture):
    return [SDK / "bin/clang", f"--target={architecture}-conda-linux-gnu", "-fuse-ld=lld"]


def emulator(core):
    return ["qemu-aarch64", "-cpu", core, "-L", SDK / "aarch64-conda-linux-gnu/sysroot"]


@functools.cache
def runner(*command):
    """The program, as that compiler builds it."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    source = ROOT / "tests/support/export_runner.c"
    subprocess.run(
        [*command, "-O1", f"-I{ROOT}", source, "-ldl", "-o", f"{folder}/runner"], check=True
    )
    return f"{folder}/runner"


def _write(array):
    shape = [*array.shape, *[0] * (12 - array.ndim)]
    header = TENSOR.pack(TYPE_NUMBERS[array.dtype.name], array.ndim, *shape, 0, array.nbytes)
    return header + array.tobytes()


def _read(stream):
    number, rank, *shape, _, size = TENSOR.unpack(stream.read(TENSOR.size))
    return np.frombuffer(stream.read(size), numpy_dtype(TYPE_NAMES[number])).reshape(shape[:rank])


def run_library(library, runs, level=None, guard_pages="off", threads=1, command=None):
    """For each list of inputs, the outputs or an error's message. An Arm `level` must be the one that
    the library chooses on its core. `command` is the compiler of the program."""
    is_arm = level in ARM_CORES
    program = runner(*command or compiler("aarch64" if is_arm else "x86_64"))
    guard = ["off", "after", "before"].index(guard_pages)
    arguments = [program, library, pathlib.Path(library).stem[3:], str(guard), str(threads)]
    process = subprocess.run(
        [*emulator(ARM_CORES[level]), *arguments] if is_arm else arguments,
        input=b"".join(b"R" + b"".join(_write(np.asarray(x)) for x in run) for run in runs),
        capture_output=True,
        env=OTHER_THAN_LD,
        check=False,
    )
    if process.returncode:
        raise clusterjit.RunError(f"status {process.returncode}: {process.stderr.decode()}")
    stream, results = io.BytesIO(process.stdout), []
    chosen, count = stream.readline().decode().split()
    assert level in (None, chosen)
    for _ in runs:
        status, message = ERROR.unpack(stream.read(ERROR.size))
        failure = message.partition(b"\0")[0].decode()
        results.append(failure if status else [_read(stream) for _ in range(int(count))])
    return results
