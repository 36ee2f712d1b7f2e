"""The toolchain installer, against a stand-in for micromamba, and CI's count of results."""

import json
import os
import pathlib
import shutil
import sys

import pytest

from helpers import run_command

ROOT = pathlib.Path(__file__).parents[2]


@pytest.fixture
def machine(tmp_path):
    """Runs a function of the installer where PATH has only basic tools and the given scripts."""
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in ["awk", "bash", "cat", "dirname", "flock", "grep", "mkdir", "mv", "uname"]:
        (tools / name).symlink_to(shutil.which(name))

    def run(command, status=0, **scripts):
        for name, body in scripts.items():
            (tools / name).unlink(missing_ok=True)
            (tools / name).write_text(f"#!{shutil.which('bash')}\n{body}\n")
            (tools / name).chmod(0o755)
        environment = {"PATH": str(tools), "CLUSTERJIT_TOOLCHAIN": str(tmp_path / "tool chain")}
        script = f'set -euo pipefail; source "$0"; {command}'
        arguments = ["bash", "-c", script, ROOT / "scripts/toolchain.sh"]
        return run_command(*arguments, env=environment, cwd=tmp_path, status=status).stderr

    return run


def test_installs_once_and_then_updates_in_place(machine, tmp_path):
    def install(pins, status=0):
        (tmp_path / "pins.txt").write_text(pins)
        body = f'mkdir -p "$5/conda-meta"; echo RAN $1 $(cat "${{!#}}"); exit {status}'
        output = machine("ensure pins.txt conda_install sdk", status, micromamba=body)
        return output.partition("RAN ")[2].strip()

    assert install("a=1\nb=1\n") == "create a=1 b=1"
    assert install("# Fewer.\nb=1\n") == ""
    assert install("b=2\nc\n", status=1) == "install b=2 c a=1"
    assert install("b=2\nc\n") == "install b=2 c a=1"
    assert install("a=1\nb=2\n") == ""


def test_says_what_to_install(machine):
    message = machine(f"install_toolchain '{ROOT}/third_party'", status=1)
    assert message.startswith("dev: install micromamba") and message.count("\n") == 1


def test_installs_viewers_only_as_root(machine):
    command = f"install_viewers '{ROOT}/third_party'"
    apt = {"apt-get": 'echo RAN "$@" >&2'}
    assert "RAN install -qq --no-install-recommends" in machine(command, id="echo 0", **apt)
    message = machine(command, id="echo 1000", **apt)
    assert "RAN" not in message and "sudo apt-get install" in message and "chromium" in message


def test_refuses_other_platforms(machine):
    message = machine("install_toolchain .", status=1, uname="echo Darwin arm64")
    assert "only on Linux x86-64, not on Darwin arm64" in message


def test_a_test_file_asks_only_for_what_it_needs():
    def needs(*arguments):
        script = 'set -euo pipefail; root=$PWD; source scripts/test_needs.sh; needs_of "$@"'
        return set(run_command("bash", "-c", script, "bash", *arguments, cwd=ROOT).stdout.split())

    assert needs("tests/ops/test_reported.py", "-k", "slice") == set()
    assert needs("tests/hosts/test_pytorch.py::test_a", "-n0") == {"frameworks"}
    assert needs("-k", "slice") == needs("tests") >= {"frameworks", "fuzzers", "viewers"}


def junit(*cases):
    return f"<testsuite>{''.join(f'<testcase>{case}</testcase>' for case in cases)}</testsuite>"


@pytest.mark.parametrize(
    ("bazel_status", "built", "pytest_cases", "statuses", "line"),
    [
        ("PASSED", True, ["", "<skipped/>"], (0, 0), "3 passed, 0 failed"),
        ("PASSED", True, ["<failure/>", "<error/>"], (1, 0), "2 passed, 2 failed"),
        ("TIMEOUT", True, [""], (1, 0), "3 passed, 1 failed"),
        ("PASSED", False, None, (1, 0), "2 passed, 2 failed"),
        ("PASSED", True, [""], (1, 0), "3 passed, 1 failed"),
        ("PASSED", True, [""], (0, 1), "3 passed, 1 failed"),
    ],
)
def test_counts_results(tmp_path, bazel_status, built, pytest_cases, statuses, line):
    (tmp_path / "test.xml").write_text(junit("", ""))
    output = {"name": "test.xml", "uri": (tmp_path / "test.xml").as_uri()}
    events = [
        {"id": {}, "testResult": {"status": bazel_status, "testActionOutput": [output]}},
        {"id": {"targetCompleted": {}}, "completed": {"success": built}},
    ]
    (tmp_path / "bazel.json").write_text(os.linesep.join(map(json.dumps, events)))
    if pytest_cases:
        (tmp_path / "pytest.xml").write_text(junit(*pytest_cases))
    script = ROOT / "scripts/count_results.py"
    process = run_command(sys.executable, script, tmp_path, *statuses, status=int(any(statuses)))
    assert process.stdout.splitlines()[-1] == line
