"""The SDK archive, used as a host would: unpacked elsewhere, with the system's GCC."""

import fcntl
import os
import pathlib
import re
import shutil
import tarfile

import pytest

from helpers import run_command
from offline_bazel import OfflineBazel

pytestmark = pytest.mark.needs("tools")

ROOT = pathlib.Path(__file__).parents[2]
TOOLCHAIN = pathlib.Path(os.environ["CLUSTERJIT_TOOLCHAIN"])
SYSTEM = {"PATH": "/usr/bin:/bin"}
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    """Built once, for all of pytest's workers."""
    assert shutil.which("g++", path=SYSTEM["PATH"]), "these tests need the system's gcc and g++"
    shared = tmp_path_factory.getbasetemp()
    folder = (shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared) / "sdk"
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(folder.glob("clusterjit-sdk-*/")):
            archive = run_command(ROOT / "dev", "sdk", "--output", folder).stdout.strip()
            with tarfile.open(archive) as opened:
                opened.extractall(folder, filter="data")
    return next(path for path in folder.glob("clusterjit-sdk-*") if path.is_dir())


@pytest.fixture
def dlopen_host(sdk, tmp_path):
    source, program = sdk / "examples/dlopen_host.c", tmp_path / "dlopen_host"
    run_command(
        "gcc", "-std=c99", *STRICT, "-I", sdk / "include", source, "-ldl", "-o", program, env=SYSTEM
    )
    return [program, sdk / "lib/libclusterjit.so"]


def assert_compiles_and_then_hits(command, sdk, cache, env=SYSTEM):
    """The host's kernel splits the model in two clusters."""
    for event in ("compiled", "cache hit"):
        process = run_command(*command, sdk / "examples/model.onnxtxt", cache, env=env)
        assert process.stdout.splitlines() == [event, event, "y = 9 29 67 5"]
        assert process.stderr == ""


def symbols(*arguments):
    table = run_command("nm", "--dynamic", *arguments, env=SYSTEM).stdout
    return set(re.findall(r"^[0-9a-f ]{16} [^A] ([^@\s]+)", table, re.MULTILINE))


def test_bazel_builds_a_host_as_a_module_and_as_a_workspace(sdk, tmp_path):
    host = sdk / "examples/bazel-bin/host"
    with OfflineBazel(sdk / "examples", tmp_path) as bazel:
        for bzlmod in (True, False):
            bazel.build("//:host", bzlmod=bzlmod)
            # A module's repository has a name of this form.
            assert ("clusterjit~" in run_command("ldd", host).stdout) == bzlmod
            assert_compiles_and_then_hits([host], sdk, tmp_path / f"cache_{bzlmod}")


def test_cmake_builds_both_hosts(sdk, tmp_path):
    cmake, build = TOOLCHAIN / "tools/bin/cmake", tmp_path / "build"
    compilers = SYSTEM | {"CC": "gcc", "CXX": "g++", "CXXFLAGS": " ".join(STRICT)}
    make = f"-DCMAKE_MAKE_PROGRAM={TOOLCHAIN / 'tools/bin/make'}"
    # The header would otherwise count as the system's, whose warnings GCC hides.
    warn = "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON"
    run_command(cmake, "-S", sdk / "examples", "-B", build, make, warn, env=compilers)
    run_command(cmake, "--build", build, env=SYSTEM)
    assert_compiles_and_then_hits([build / "host"], sdk, tmp_path / "cache")
    command = [build / "dlopen_host", sdk / "lib/libclusterjit.so"]
    assert_compiles_and_then_hits(command, sdk, tmp_path / "other cache")


def test_a_plain_c_program_uses_dlopen(sdk, dlopen_host, tmp_path):
    assert_compiles_and_then_hits(dlopen_host, sdk, tmp_path / "cache")


def test_works_beside_another_protobuf_abseil_and_cpp_library(sdk, dlopen_host, tmp_path):
    """Preloading that protobuf puts all three first in every look-up, as linking them into the host would."""
    (protobuf,) = (TOOLCHAIN / "bazel/lib").glob("libprotobuf.so.*.*")
    assert not (TOOLCHAIN / "sdk/lib" / protobuf.name).exists()
    preloaded = SYSTEM | {"LD_PRELOAD": str(protobuf)}
    assert_compiles_and_then_hits(dlopen_host, sdk, tmp_path / "cache", preloaded)


def test_exports_the_functions_of_the_header_and_nothing_else(sdk):
    header = re.sub(r"/\*.*?\*/", "", (sdk / "include/clusterjit.h").read_text(), flags=re.DOTALL)
    declared = set(re.findall(r"\b(clusterjit_\w+)\(", header))
    assert len(declared) > 40
    assert symbols("--defined-only", sdk / "lib/libclusterjit.so") == declared


def test_has_the_provider_for_onnxruntime(sdk):
    exported = symbols("--defined-only", sdk / "lib/libclusterjit_ort.so")
    assert exported >= {"CreateEpFactories", "ReleaseEpFactory"}


def test_shares_no_cpp_symbol_with_a_host(sdk):
    libraries = list((sdk / "lib").glob("*.so"))
    cpp = {name for name in symbols(*libraries) if name.startswith("_Z")}
    private = {name for name in cpp if re.search(r"\.[0-9a-f]{8}$", name)}
    assert len(private) > 1000 and cpp == private


def test_needs_nothing_outside_itself_but_the_c_library(sdk):
    for library in (sdk / "lib").glob("libclusterjit*.so"):
        found = re.findall(r"(\S+) => (\S+)", run_command("ldd", library, env=SYSTEM).stdout)
        outside = {name for name, path in found if not path.startswith(str(sdk))}
        assert "libc.so.6" in outside
        assert {name.partition(".")[0] for name in outside} <= {
            "libc",
            "libm",
            "libdl",
            "librt",
            "libpthread",
            "libgcc_s",
        }


def test_its_protos_compile_by_themselves(sdk, tmp_path):
    protos = sorted((sdk / "proto").iterdir())
    run_command(TOOLCHAIN / "sdk/bin/protoc", "-I", sdk / "proto", f"--cpp_out={tmp_path}", *protos)
    assert (tmp_path / "xla_activity.pb.h").exists() and (tmp_path / "report.pb.h").exists()
