"""Builds a self-contained wheel, and prints its path."""

import argparse
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path

from pyproject_metadata import StandardMetadata
from wheel.wheelfile import WheelFile

import relocate
from checkout import ROOT, bazel

# What sets it is libgcc_s, which must be GCC 12's or later.
PLATFORM = "manylinux_2_35_x86_64"
MAX_BYTES = 70_000_000
SITE = "//hosts/python:site"
TOOLS = ["clusterjit-run", "clusterjit-opt"]


def python_version(text: str) -> str:
    if not re.fullmatch(r"3\.(1[1-9]|[2-9]\d)", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a version such as 3.11, or a later one")
    return text


def build(python: str) -> dict[Path, Path]:
    """Maps paths in the wheel to built files."""
    flags = []
    if python != sysconfig.get_python_version():
        script = 'set -euo pipefail; source "$0"; install_python "$1"'
        subprocess.run(["bash", "-c", script, ROOT / "scripts/toolchain.sh", python], check=True)
        flags = [f"--repo_env=CLUSTERJIT_PYTHON={python}"]
    targets = [SITE, *(f"//tools:{tool}" for tool in TOOLS)]
    command = [str(ROOT / "dev"), "bazel", "build", "--show_result=0", *flags, *targets]
    subprocess.run(command, stdout=sys.stderr, check=True)

    # The folder itself may hold files that earlier builds left.
    files = {
        Path(line.partition("/hosts/python/site/")[2]): ROOT / line
        for line in bazel("cquery", "--output=files", *flags, SITE).splitlines()
    }
    package = {path: file for path, file in files.items() if path.parts[0] == "clusterjit"}
    return package | {Path("clusterjit/bin", t): ROOT / "bazel-bin/tools" / t for t in TOOLS}


def read_metadata() -> StandardMetadata:
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (version,) = re.findall(r'return "(.+)"', (ROOT / "runtime/base/version.cc").read_text())
    config["project"] |= {"version": version, "dynamic": []}
    return StandardMetadata.from_pyproject(config, ROOT)


def entry_points(metadata: StandardMetadata) -> str:
    groups = {"console_scripts": metadata.scripts, **metadata.entrypoints}
    return "\n".join(
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items())
        for group, entries in groups.items()
    )


def is_binary(file: Path) -> bool:
    """Whether it runs in the package. What exported models are linked with does not."""
    with open(file, "rb") as opened:
        return opened.read(4) == b"\x7fELF" and file.parent.parent.name != "standalone"


def write_wheel(files: dict[Path, Path], python: str, folder: Path) -> Path:
    metadata, interpreter = read_metadata(), "cp" + python.replace(".", "")
    stem, tag = f"{metadata.name}-{metadata.version}", f"{interpreter}-{interpreter}-{PLATFORM}"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        tree, draft = Path(scratch, "tree"), Path(scratch, f"{stem}-{tag}.whl")
        binaries = {tree / path: file for path, file in files.items() if is_binary(file)}
        relocate.gather(binaries, tree / "clusterjit/lib")
        for path, file in files.items():
            if tree / path not in binaries:
                (tree / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, tree / path)

        records = {
            "METADATA": str(metadata.as_rfc822()),
            "WHEEL": f"Wheel-Version: 1.0\nGenerator: {stem}\nRoot-Is-Purelib: false\nTag: {tag}\n",
            "entry_points.txt": entry_points(metadata),
            "licenses/THIRD_PARTY_NOTICES.txt": relocate.third_party_notices(binaries.values()),
        }
        with WheelFile(draft, "w") as wheel:
            wheel.write_files(str(tree))
            for name, text in records.items():
                wheel.writestr(f"{stem}.dist-info/{name}", text)
        if (size := draft.stat().st_size) > MAX_BYTES:
            sys.exit(f"the wheel has grown to {size} bytes, past the limit of {MAX_BYTES}")
        return draft.replace(folder / draft.name)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev wheel", description=__doc__)
    own = sysconfig.get_python_version()
    parser.add_argument(
        "--python", type=python_version, default=own, metavar="3.N", help=f"(default: {own})"
    )
    parser.add_argument(
        "--output", type=Path, default=ROOT / "dist", metavar="FOLDER", help="(default: dist/)"
    )
    arguments = parser.parse_args()
    try:
        print(write_wheel(build(arguments.python), arguments.python, arguments.output))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"dev: cannot build the wheel: {error}")


if __name__ == "__main__":
    main()
