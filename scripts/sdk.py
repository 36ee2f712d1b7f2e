"""Writes the SDK archive: the libraries, headers and .proto files, for Bazel and CMake."""

import argparse
import ctypes
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import relocate
from checkout import ROOT, bazel

LIBRARIES = ["hosts/c/libclusterjit.so", "hosts/ort/libclusterjit_ort.so"]
# The format of machine code in cache entries is not for hosts.
PRIVATE_PROTOS = {"executable.proto"}
# Where each file of hosts/c/sdk goes.
BUILD_FILES = {
    "sdk.BUILD": "BUILD.bazel",
    "MODULE.bazel.in": "MODULE.bazel",
    "WORKSPACE.in": "WORKSPACE",
    "README.md.in": "README.md",
    "clusterjitConfig.cmake": "lib/cmake/clusterjit/clusterjitConfig.cmake",
    "clusterjitConfigVersion.cmake.in": "lib/cmake/clusterjit/clusterjitConfigVersion.cmake",
}


def build_libraries() -> list[Path]:
    bazel("build", *("//" + ":".join(path.rsplit("/", 1)) for path in LIBRARIES))
    return [(ROOT / "bazel-bin" / path).resolve() for path in LIBRARIES]


def read_version(library: Path) -> str:
    function = ctypes.CDLL(str(library)).clusterjit_version
    function.restype = ctypes.c_char_p
    version: bytes = function()
    return version.decode()


def lay_out(sdk: Path, libraries: list[Path]) -> str:
    """Fills the folder, and returns the version."""
    relocate.gather({sdk / "lib" / built.name: built for built in libraries}, sdk / "lib")
    version = read_version(sdk / "lib/libclusterjit.so")
    (sdk / "THIRD_PARTY_NOTICES").write_text(relocate.third_party_notices(libraries))
    shutil.copytree(ROOT / "hosts/c/include", sdk / "include")
    shutil.copytree(ROOT / "examples/sdk", sdk / "examples")
    (sdk / ".bazelignore").write_text("examples\n")
    (sdk / "proto").mkdir()
    for proto in (ROOT / "proto").glob("*.proto"):
        if proto.name not in PRIVATE_PROTOS:
            shutil.copy(proto, sdk / "proto")
    for name, place in BUILD_FILES.items():
        text = (ROOT / "hosts/c/sdk" / name).read_text()
        (sdk / place).parent.mkdir(parents=True, exist_ok=True)
        (sdk / place).write_text(text.replace("@VERSION@", version))
    return version


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev sdk", description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=ROOT / "dist", metavar="FOLDER", help="default: dist"
    )
    output = parser.parse_args().output
    try:
        output.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".sdk-", dir=output)
    except OSError as error:
        sys.exit(f"cannot write to {output}: {error.strerror}")
    with scratch as folder:
        print("building the libraries", file=sys.stderr)
        sdk, partial = Path(folder, "sdk"), Path(folder, "archive")
        name = f"clusterjit-sdk-{lay_out(sdk, build_libraries())}"
        with tarfile.open(partial, "w:gz", compresslevel=4) as archive:
            archive.add(sdk, name, filter=without_owner)
        destination = output / f"{name}-linux-x86_64.tar.gz"
        os.replace(partial, destination)
    print(destination)


if __name__ == "__main__":
    main()
