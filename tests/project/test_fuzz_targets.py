"""A few seeded seconds of each libFuzzer target. `./dev fuzz` runs them at length."""

import pathlib
import shutil

import pytest

from fuzz import seeds
from helpers import run_command

pytestmark = pytest.mark.needs("fuzzers")

BUILT = pathlib.Path(shutil.which("clusterjit")).parents[4] / "tests" / "fuzz"
RUNS = {"model": 4000, "cache_entry": 20_000, "einsum": 20_000, "options": 20_000}


@pytest.mark.parametrize("target", seeds.TARGETS)
def test_mutated_inputs_are_handled(target, tmp_path):
    seeds.write(target, tmp_path / "seeds")
    flags = [f"-runs={RUNS[target]}", "-seed=1", "-keep_seed=1", "-detect_leaks=0"]
    # The peak that libFuzzer reads is inherited from this process, whatever that has run before.
    flags += ["-rss_limit_mb=0", "-malloc_limit_mb=2048"]
    process = run_command(BUILT / target, *flags, "seeds", cwd=tmp_path)
    assert f"Done {RUNS[target]} runs" in process.stderr
