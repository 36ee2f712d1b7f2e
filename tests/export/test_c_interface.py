"""Exported libraries in C programs, for both architectures."""

import pathlib
import re
import shutil

import pytest

import clusterjit
import exported
from helpers import parse, run_command

pytestmark = pytest.mark.needs("exporter", "qemu", "tools")

MODELS = {
    "scale": """(float[N] x) => (float[N] y) {
        three = Constant<value = float {3}>()  back = Constant<value = int64[1] {-1}>()
        far = Constant<value = int64[1] {-9000000000}>()  axis = Constant<value = int64[1] {0}>()
        t = Slice(x, back, far, axis, back)  y = Mul(t, three)
    }""",
    "scatter": """(float[4] data, int64[2] at, float[2] updates) => (y, echo) {
        y = ScatterElements(data, at, updates)  echo = Identity(updates)
    }""",
}
STRICT = ["-std=c11", "-D_DEFAULT_SOURCE", "-Wall", "-Wextra", "-Wno-comma", "-pedantic", "-Werror"]
CPUS = {"x86_64": "x86-64-v2,native", "aarch64": "armv8-a,armv8.2-a"}


def export_all(folder, architecture):
    for name, text in MODELS.items():
        clusterjit.export(parse(text), folder, name=name, cpu=CPUS[architecture])


def run(architecture, *command, **kwargs):
    emulator = exported.emulator("neoverse-n1") if architecture == "aarch64" else []
    return run_command(*emulator, *command, env=exported.OTHER_THAN_LD, **kwargs)


@pytest.mark.parametrize("suffix", ["so", "a"])
@pytest.mark.parametrize("architecture", CPUS)
def test_two_models_in_one_program(tmp_path, architecture, suffix):
    export_all(tmp_path, architecture)
    source = pathlib.Path(__file__).with_name("interface_test.c")
    libraries = [*(tmp_path / f"lib{name}.{suffix}" for name in MODELS), "-lm", "-pthread"]
    flags = [*STRICT, f"-I{tmp_path}", f"-Wl,-rpath,{tmp_path}", "-o", tmp_path / "program"]
    run_command(*exported.compiler(architecture), source, *libraries, *flags)
    assert run(architecture, tmp_path / "program").stdout == "passed\n"


@pytest.mark.parametrize("architecture", CPUS)
def test_it_needs_only_the_c_library_and_shows_only_its_interface(tmp_path, architecture):
    export_all(tmp_path, architecture)
    dynamic = run_command(exported.SDK / "bin/llvm-readelf", "-d", tmp_path / "libscale.so").stdout
    assert set(re.findall(r"NEEDED.*\[(\w+)", dynamic)) <= {"libc", "libm", "libpthread"}
    for library in ("libscale.so", "libscale.a"):
        listed = run_command(exported.SDK / "bin/llvm-nm", "-gUj", tmp_path / library).stdout
        symbols = [line for line in listed.split() if not line.endswith(":")]
        assert len(symbols) == 9 and all(symbol.startswith("scale_") for symbol in symbols)


def test_a_cpu_without_any_of_its_levels_is_refused(tmp_path):
    clusterjit.export(parse(MODELS["scale"]), tmp_path, cpu="x86-64-v3,x86-64-v4")
    program = exported.runner(*exported.compiler("x86_64"))
    command = [program, tmp_path / "libmodel.so", "model", "0", "1"]
    on_old_cpu = ["qemu-x86_64", "-cpu", "Nehalem", *command]
    refusal = run_command(*on_old_cpu, status=1, input="", env=exported.OTHER_THAN_LD).stderr
    assert "this CPU lacks avx, which code for x86-64-v3 needs" in refusal

    clusterjit.export(parse(MODELS["scale"]), tmp_path, cpu="armv8.2-a")
    with pytest.raises(
        clusterjit.RunError, match=r"lacks dotprod, which code for armv8\.2-a needs"
    ):
        exported.run_library(tmp_path / "libmodel.so", [], "armv8-a")
    with pytest.raises(clusterjit.ModelError, match="no library for this machine"):
        clusterjit.ExportedModel(tmp_path)


@pytest.mark.parametrize("kind", ["shared", "static"])
def test_the_example_builds_with_cmake_from_a_moved_folder(tmp_path, kind):
    export_all(tmp_path / "first", "x86_64")
    shutil.move(tmp_path / "first", tmp_path / "moved here")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(example C)
        find_package(scale REQUIRED PATHS "moved here")
        add_executable(example "moved here/scale_example.c")
        target_link_libraries(example scale::{kind})
        file(COPY ${{scale_WEIGHTS}} DESTINATION .)""")
    settings = [
        f"-DCMAKE_C_COMPILER={exported.SDK}/bin/clang",
        f"-DCMAKE_C_FLAGS={' '.join(STRICT)}",
    ]
    run_command("cmake", "-S", tmp_path, "-B", tmp_path / "build", *settings)
    run_command("cmake", "--build", tmp_path / "build")
    printed = run("x86_64", tmp_path / "build/example").stdout
    assert printed == "x: type 1, shape 1\ny: type 1, shape 1\n"
