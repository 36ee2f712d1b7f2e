"""Copies built binaries, with the toolchain's libraries that they need, so that they run anywhere.

A host may have its own protobuf, Abseil, libonnx or C++ library, in any version, and may compile our
.proto files itself. So each library that we bring gets a private name, and so does every symbol in
it: the dynamic loader can then bind neither our references to the host's code nor the host's to
ours. Only glibc and the unwinder, libgcc_s, come from the system.
"""

import concurrent.futures
import hashlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from checkout import TOOLCHAIN

SDK = TOOLCHAIN / "sdk"
SYSTEM_LIBRARY = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|gcc_s))\.so\.\d+")
# Their code is inside our binaries, where no dependency shows it.
STATIC_PACKAGES = ("mlir", "llvmdev", "lld", "xxhash")


def gather(binaries: Mapping[Path, Path], lib_dir: Path) -> None:
    """Installs `binaries`, which maps destinations to built files, and what they need.

    A library that one of them needs goes to `lib_dir` under a private name, unless it is among them
    itself. Either way its symbols become private. All are stripped, and find one another by
    relative paths.
    """
    needed = _find_needed(binaries.values())
    system = {path for name, path in needed.items() if SYSTEM_LIBRARY.fullmatch(name)}
    ours = {name: path for name, path in needed.items() if path not in system}
    tag = _tag(ours.values())
    listed = {destination.name: destination for destination in binaries}
    places = {
        name: listed.get(name, lib_dir / f"{name.partition('.so')[0]}-{tag}.so") for name in ours
    }
    sources = {places[name]: path for name, path in ours.items()} | dict(binaries)
    symbols = _own_symbols(ours.values()) - _own_symbols(system)

    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{symbol} {symbol}.{tag}\n" for symbol in sorted(symbols))
        renames.flush()
        with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for job in [
                pool.submit(_install, source, destination, places, Path(renames.name))
                for destination, source in sources.items()
            ]:
                job.result()


def third_party_notices(binaries: Iterable[Path]) -> str:
    """The licences of the packages whose code gather() ships along with these built files."""
    files = {
        str(path.relative_to(SDK.resolve()))
        for name, path in _find_needed(binaries).items()
        if path.is_relative_to(SDK.resolve()) and not SYSTEM_LIBRARY.fullmatch(name)
    }
    sections = []
    for record in sorted((SDK / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if package["name"] not in STATIC_PACKAGES and files.isdisjoint(package["files"]):
            continue
        sections.append(f"==== {package['name']} {package['version']}: {package['license']}")
        folder = Path(package.get("extracted_package_dir") or record) / "info" / "licenses"
        texts = sorted(path for path in folder.rglob("*") if path.is_file())
        sections += [text.read_text(errors="replace") for text in texts]
    return "\n\n".join(sections) + "\n"


def _output(*command: str | Path) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LD_")}
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, env=environment
    ).stdout


def _find_needed(binaries: Iterable[Path]) -> dict[str, Path]:
    """All that the loader brings in for them, by the names under which it is asked for."""
    needed = {}
    for binary in binaries:
        for name, path in re.findall(
            r"^\s*(\S+) => (.*?)(?: \(0x\w+\))?$", _output("ldd", binary), re.M
        ):
            if path == "not found":
                raise FileNotFoundError(f"{binary} needs {name}, which cannot be found")
            needed[name] = Path(path).resolve()
    return needed


def _tag(libraries: Iterable[Path]) -> str:
    """Differs between builds, so that two of them can share a process too."""
    digests = sorted(hashlib.sha256(path.read_bytes()).digest() for path in libraries)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:8]


def _own_symbols(libraries: Iterable[Path]) -> set[str]:
    """Those that they define, and their weak references to C++ code, which a host might."""
    table = _output(SDK / "bin/llvm-nm", "--dynamic", "--no-sort", *libraries)
    # Absolute symbols name versions.
    return set(re.findall(r"^(?:[0-9a-f]+ [^A] | +w (?=_Z))([^@\s]+)", table, re.M))


def _install(source: Path, destination: Path, places: Mapping[str, Path], renames: Path) -> None:
    def patch(*arguments: str | Path) -> str:
        return _output(TOOLCHAIN / "tools/bin/patchelf", *arguments, destination)

    destination.parent.mkdir(parents=True, exist_ok=True)
    _output(SDK / "bin/llvm-strip", "--strip-unneeded", source, "-o", destination)
    destination.chmod(0o755)
    patch("--rename-dynamic-symbols", renames)
    if destination in places.values():
        patch("--set-soname", destination.name)
    needed = {name: places[name] for name in patch("--print-needed").split() if name in places}
    if needed:
        patch(
            *(word for old, new in needed.items() for word in ("--replace-needed", old, new.name))
        )
    folders = {os.path.relpath(place.parent, destination.parent) for place in needed.values()}
    search_path = ":".join(f"$ORIGIN/{folder}".removesuffix("/.") for folder in sorted(folders))
    patch(*(("--set-rpath", search_path) if needed else ("--remove-rpath",)))
