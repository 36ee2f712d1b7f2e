"""What an earlier build stored still opens. Each folder of stored/ has the formats that were new then.

They are never regenerated: a new format adds a folder. v1 has the log and the cache of two
sessions on MODEL, run on 3 and 5 elements and then on 3, and the timed plan of one einsum.
"""

import pathlib
import shutil

import numpy as np
import pytest

import clusterjit
from clusterjit import cache
from helpers import Events, parse

MODEL = "(float[N] x) => (int64[1,?] y) { t = Neg(x) y = NonZero(t) }"
VERSIONS = sorted(path.parent for path in pathlib.Path(__file__).parents[1].glob("stored/*/cache"))

pytestmark = pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)


@pytest.fixture
def old_cache(stored, cache_dir):
    cache_dir.mkdir(mode=0o700)
    for file in (stored / "cache").iterdir():
        shutil.copyfile(file, cache_dir / file.name)
        (cache_dir / file.name).chmod(0o644)


def test_an_activity_log_is_read_whole(stored):
    report = clusterjit.summarize_logs(stored / "activity.jsonl")
    summary = {row["key"]: row["value"] for row in report["summary"]}
    counts = [summary[key] for key in ("events", "skipped_lines", "compiles", "cache_hits")]
    assert counts == [7, 0, 2, 1]
    assert [row["cause"] for row in report["recompiles"]] == ["input 'x' dimension 0 changed"]
    assert [row["warning"] for row in report["remarks"]] == ["UNIMPLEMENTED_OPERATION"]


def test_an_activity_log_is_read_whole_with_new_events(stored, tmp_path):
    log = shutil.copyfile(stored / "activity.jsonl", tmp_path / "log")
    session = clusterjit.InferenceSession(parse(MODEL), activity_log=log, model_name="new")
    session.run(None, {"x": np.float32([1, 0, 2])})
    report = clusterjit.summarize_logs(log)
    summary = {row["key"]: row["value"] for row in report["summary"]}
    counts = [summary[key] for key in ("events", "skipped_lines", "compiles", "own_hits")]
    assert counts == [10, 0, 3, 1]
    assert [(row["model_name"], row["sessions"]) for row in report["models"]] == [("new", 3)]


def test_a_cache_is_listed_verified_and_pruned(old_cache):
    files = cache.list_files().files
    entries = [file for file in files if file.kind == "entry"]
    assert {(file.state, file.summary) for file in entries} == {("other_build", "1 node: Neg")}
    assert {file.signature for file in entries} == {"float32[3]", "float32[?]; variant 0"}
    (plan,) = (file for file in files if file.kind == "plan")
    assert plan.summary == "einsum ij,jk,kl->il float32[4,5] float32[5,6] float32[6,7]"
    assert not cache.verify()
    assert {file.name for file in cache.prune().files} >= {file.name for file in entries}


def test_its_code_is_compiled_again(old_cache):
    events = Events()
    session = clusterjit.InferenceSession(parse(MODEL), cpu="x86-64-v2", listeners=[events])
    (y,) = session.run(None, {"x": np.float32([1, 0, 2])})
    np.testing.assert_array_equal(y, [[0, 2]])
    (event,) = events.compilations
    assert not event.used_persistent_cache and "another build" in event.disk_miss_reason
