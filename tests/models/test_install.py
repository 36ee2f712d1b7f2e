"""Installs as a user does, and runs MiniLM where neither the toolchain nor the checkout exists.

It needs PyPI, user namespaces, and a Python from outside the toolchain: $CLUSTERJIT_TEST_PYTHON, or
else /usr/bin/python3. The Git URL gives what is committed.
"""

import os
import pathlib
import shutil
import subprocess

import numpy as np
import openpyxl
import pytest

import fetch_models
from helpers import assert_close, onnxruntime_session, run_command

ROOT = pathlib.Path(__file__).resolve().parents[2]
TOOLCHAIN = pathlib.Path(os.environ["CLUSTERJIT_TOOLCHAIN"])
PYTHON = os.environ.get("CLUSTERJIT_TEST_PYTHON", "/usr/bin/python3")
HIDE = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_runs_minilm_and_a_report(source, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def output(*command):
        return subprocess.check_output(command, env=environment, text=True).strip()

    output(PYTHON, "-m", "venv", tmp_path / "venv")
    version = output(PYTHON, "-c", "import sysconfig; print(sysconfig.get_python_version())")
    output_bases = set((TOOLCHAIN / "output").iterdir())
    if source == "wheel":
        requirement = output(ROOT / "dev", "wheel", "--python", version, "--output", tmp_path)
    else:
        requirement = f"git+{ROOT.as_uri()}"
    output(tmp_path / "venv/bin/pip", "install", requirement)
    assert set((TOOLCHAIN / "output").iterdir()) == output_bases

    def run_isolated(program, *arguments):
        hide = ["unshare", "--map-root-user", "--mount", "sh", "-c", HIDE, "sh", TOOLCHAIN, ROOT]
        bare = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
        run_command(*hide, tmp_path / "venv/bin" / program, *arguments, env=bare, cwd=tmp_path)

    shutil.copyfile(fetch_models.fetch("minilm"), tmp_path / "m.onnx")
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 37))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    np.savez(tmp_path / "in.npz", **feeds)
    run_isolated("python", "-c", f"import os; assert not os.listdir({str(TOOLCHAIN)!r})")
    run_isolated("clusterjit", "run", "m.onnx", "--inputs", "in.npz", "--output", "out.npz")
    want = onnxruntime_session(tmp_path / "m.onnx").run(None, feeds)
    assert_close(list(np.load(tmp_path / "out.npz").values()), want)
    run_isolated("clusterjit-run", "m.onnx")
    for name in ("report.xlsx", "report.html"):
        run_isolated("clusterjit", "report", "m.onnx", "--output", name)
    assert "node_stats" in openpyxl.load_workbook(tmp_path / "report.xlsx").sheetnames
    assert "MatMul" in (tmp_path / "report.html").read_text()
