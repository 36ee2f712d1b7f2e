import sys
from pathlib import Path

from helpers import run_command

ROOT = Path(__file__).resolve().parents[2]


def test_the_options_page_is_current():
    generated = run_command(sys.executable, ROOT / "scripts" / "options_page.py").stdout
    assert (ROOT / "docs" / "options.md").read_text() == generated
