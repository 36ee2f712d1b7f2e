"""Has a model's objects made and linked, and moves the files into their folder."""

import dataclasses
import mmap
import os
import pathlib
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from clusterjit import _native
from clusterjit._base import installed
from clusterjit._base.arguments import (
    Dims,
    ModelSource,
    model_content,
    named_shapes,
    resolve_options,
)
from clusterjit._export import sources
from clusterjit.cache import Problem, relay_progress
from clusterjit.errors import Error, OptionError
from clusterjit.ops import Op, describe_ops
from clusterjit.session import CompileProgress

# Their libraries would hide the system's, or their headers those that ours includes.
_TAKEN_NAMES = {
    "c",
    "m",
    "dl",
    "rt",
    "pthread",
    "gcc",
    "gcc_s",
    "stddef",
    "stdint",
    "stdio",
    "stdlib",
}
# Each file that an export writes has one of these.
_MARKS = (b"CJITWGTS", b"clusterjit")


class ExportedCode(NamedTuple):
    cluster: str
    cpu: str
    signature: str
    symbolic: bool


@dataclasses.dataclass(frozen=True)
class Export:
    name: str
    architecture: str  # "x86_64" or "aarch64".
    cpus: list[str]  # Best first.
    files: list[pathlib.Path]
    executables: list[ExportedCode]
    gaps: list[Problem]  # What the library may refuse.


def export(
    model: ModelSource,
    folder: str | os.PathLike[str],
    *,
    name: str | None = None,
    cpu: str | Iterable[str] | None = None,
    dims: Dims | Iterable[Dims] = (),
    inputs: Mapping[str, Any] | Iterable[Mapping[str, Any]] = (),
    embed_weights: bool = False,
    probe: bool = True,
    ops: Iterable[Op] = (),
    on_compile: Callable[[CompileProgress], object] | None = None,
    **options: object,
) -> Export:
    """Writes a library that runs the model, its C header, its weights, a CMake config and an example.

    Args:
        name: of the files, and the prefix of the functions. By default the model file's.
        cpu: the levels to have code for, all x86-64 or all Arm. By default this machine's own.
        dims: named shapes, as for `precompile`, which get specialised code as well.
        inputs: values for the inputs that cannot be drawn at random, or a list of such.
        embed_weights: puts the weights into the library.
        probe: whether to look for the other shapes that the model takes, and cover them too.
        ops, on_compile: as for a session. So are the options.
    """
    content, resolved = model_content(model), resolve_options(options)
    name = _default_name(content) if name is None else name
    if not re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII):
        raise OptionError(f"the name '{name}' is not a letter and then letters, digits or _")
    if name in _TAKEN_NAMES:
        raise OptionError(f"the name '{name}' is the system's")
    cpus = cpu.split(",") if isinstance(cpu, str) else list(cpu or [resolved.get("cpu")])
    samples = [dict(s) for s in ([inputs] if isinstance(inputs, Mapping) else inputs) if s]
    target = pathlib.Path(folder)
    files = [f"lib{name}.so", f"lib{name}.a", *[f"{name}.weights"] * (not embed_weights)]
    try:
        _refuse_overwriting(target, [*files, *sources.file_names(name)])
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".clusterjit-", target.absolute()) as scratch:
            architecture, levels, code, gaps, shapes, objects = _native.export_objects(
                content,
                resolved,
                samples,
                named_shapes(dims),
                describe_ops(tuple(ops)),
                relay_progress(on_compile),
                cpus,
                bool(probe),
                f"{name}.weights",
                bool(embed_weights),
                scratch,
            )
            _link(name, architecture, objects, scratch)
            texts = sources.texts(name, shapes, embed_weights)
            for file, text in texts.items():
                pathlib.Path(scratch, file).write_text(text)
            files += texts
            _publish(pathlib.Path(scratch), files, target)
    except Error:
        raise
    except OSError as error:
        raise Error(f"cannot export to {target}: {error.strerror or error}") from None
    return Export(
        name,
        architecture,
        levels,
        [target / file for file in files],
        [ExportedCode(*entry) for entry in code],
        [Problem(*gap) for gap in gaps],
    )


def _default_name(content: str | bytes) -> str:
    stem = pathlib.Path(content).stem if isinstance(content, str) else ""
    name = re.sub(r"[\W_]+", "_", stem[:90], flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() and name not in _TAKEN_NAMES else f"model_{name}".rstrip("_")


def _refuse_overwriting(folder: pathlib.Path, files: list[str]) -> None:
    for path in (folder / file for file in files):
        if not path.is_file() or path.stat().st_size == 0:
            continue
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            if all(data.find(mark) < 0 for mark in _MARKS):
                raise OptionError(f"the export would overwrite {path}, which no export wrote")


def _link(name: str, architecture: str, objects: int, folder: str) -> None:
    linker, core = (
        installed.path("bin", "clusterjit-link"),
        installed.path("standalone", architecture),
    )
    command = [linker, name, core, ".", *(f"{i}.o" for i in range(objects))]
    process = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if process.returncode:
        raise Error(f"cannot link lib{name}: {process.stderr.decode(errors='replace').strip()}")


def _publish(scratch: pathlib.Path, files: list[str], target: pathlib.Path) -> None:
    """A program that has the old files mapped keeps them."""
    for file in files:
        with open(scratch / file, "rb") as written:
            os.fsync(written.fileno())
    for file in files:
        os.replace(scratch / file, target / file)
