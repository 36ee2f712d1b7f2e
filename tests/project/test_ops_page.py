import sys
from pathlib import Path

from helpers import run_command

ROOT = Path(__file__).parents[2]


def test_the_page_of_ops_is_current():
    generated = run_command(sys.executable, ROOT / "scripts/list_ops.py").stdout
    assert (ROOT / "docs/ops.md").read_text() == generated, (
        "run: ./dev exec python scripts/list_ops.py > docs/ops.md"
    )
