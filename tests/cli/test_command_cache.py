"""`clusterjit cache list`, `verify`, `prune` and `clear`, and their Python functions."""

import datetime
import json
import os
import time

import pytest

import clusterjit
from cache_files import as_another_builds, as_later_format, tensorflows_entry
from clusterjit import cache
from helpers import run_command
from stress import Dense, run_script

DENSE = Dense()
DAY = 24 * 3600


def command(*arguments, **kwargs):
    return run_command("clusterjit", "cache", *arguments, **kwargs)


def add_entry(cache_dir, rows, days_unused=0):
    event = DENSE.run(rows, compile_mode="strict")
    (path,) = cache_dir.glob(f"*__{event.signature_fingerprint}__{event.cluster_fingerprint}__*")
    os.utime(path, (time.time() - days_unused * DAY,) * 2)
    return path


def snapshot(folder):
    return {path.name: path.lstat().st_mtime_ns for path in folder.iterdir()}


def names(listing):
    return {file.name for file in listing.files}


@pytest.fixture
def files(cache_dir):
    """A file in each state, by state, in a folder that also has files of others."""
    states = ["usable", "other_cpu", "other_build", "other_format", "damaged", "untrusted"]
    paths = {state: add_entry(cache_dir, rows) for rows, state in enumerate(states, 1)}
    paths["other_cpu"] = as_another_builds(paths["other_cpu"], target="x86-64-v9")
    paths["other_build"] = as_another_builds(paths["other_build"], compiler="\x1b[2Jold")
    paths["other_format"] = as_later_format(paths["other_format"])
    paths["damaged"].write_bytes(paths["damaged"].read_bytes()[:-9])
    paths["untrusted"].chmod(0o666)
    for state in ("in_use", "abandoned"):
        paths[state] = cache_dir / f"{state}.clusterjit-tmp"
        paths[state].touch()
    (cache_dir / "xla_compile_cache__1__2__XLA_CPU_JIT.pb").write_bytes(tensorflows_entry())
    (cache_dir / "notes__XLA_CPU_JIT.pb").write_text("mine")
    (cache_dir / "model.pb").touch()
    (cache_dir / "p__3__4__XLA_CPU_JIT.pb").mkdir()
    for path in set(cache_dir.iterdir()) - set(paths.values()) | {paths["abandoned"]}:
        os.utime(path, (0, 0))
    return {state: path.name for state, path in paths.items()}


def test_list_and_verify_judge_each_file_and_change_nothing(files, cache_dir):
    before = snapshot(cache_dir)
    listing = json.loads(command("list", "--json").stdout)
    assert listing["folder"] == str(cache_dir)
    by_state = {file["state"]: file for file in listing["files"]}
    assert {state: file["name"] for state, file in by_state.items()} == files
    assert len(listing["files"]) == len(files)
    usable = by_state["usable"]
    assert usable["signature"] == "float32[1,20], weight float32[20,20]"
    assert usable["summary"] == "2 nodes: MatMul, Relu"
    assert usable["bytes"] == (cache_dir / usable["name"]).stat().st_size
    assert by_state["other_format"]["format_version"] == 2

    text = command("list").stdout
    assert "8 files" in text and "other build" in text and "float32[1,20]" in text
    assert "\x1b" not in text
    assert f"{files['damaged']} is damaged" in command("verify", status=1).stdout
    assert {file.name for file in cache.verify()} == {files["damaged"], files["untrusted"]}
    assert snapshot(cache_dir) == before


def test_prune_deletes_what_this_build_can_never_use(files, cache_dir):
    before = set(os.listdir(cache_dir))
    assert "would delete 5 files" in command("prune", "--dry-run").stdout
    assert set(os.listdir(cache_dir)) == before
    faulty = {files[state] for state in ("damaged", "untrusted", "abandoned")}
    assert names(cache.prune(keep_other_builds=True)) == faulty
    outdated = {files["other_build"], files["other_format"]}
    assert {f["name"] for f in json.loads(command("prune", "--json").stdout)["files"]} == outdated
    assert set(os.listdir(cache_dir)) == before - faulty - outdated
    assert json.loads(command("verify", "--json").stdout)["passed"]


def test_prune_by_age_and_by_size_takes_the_least_recently_used(cache_dir):
    old, older, oldest, new = (
        add_entry(cache_dir, n, days) for n, days in enumerate([3, 5, 9, 0], 1)
    )
    command("prune", "--unused-for", "1w")
    assert not oldest.exists() and older.exists()
    assert names(cache.prune(unused_for=datetime.timedelta(days=4))) == {older.name}
    command("prune", "--cache-max-bytes", new.stat().st_size + old.stat().st_size - 1)
    assert list(cache_dir.iterdir()) == [new]


def test_clear_deletes_only_its_own_files(files, cache_dir):
    before = set(os.listdir(cache_dir))
    with pytest.raises(clusterjit.RunError, match="cache_read_only"):
        cache.clear(cache_read_only=True)
    assert "deleted 7 files" in command("clear").stdout
    assert set(os.listdir(cache_dir)) == before - set(files.values()) | {files["in_use"]}
    assert len(os.listdir(cache_dir)) == 5


def test_clear_deletes_a_link_and_not_what_it_points_to(cache_dir, tmp_path):
    entry = add_entry(cache_dir, 1)
    (tmp_path / entry.name).symlink_to(entry)
    assert names(cache.clear(cache_dir=tmp_path)) == {entry.name}
    assert entry.exists() and not os.listdir(tmp_path)


def test_an_entry_that_cannot_be_read_is_a_fault_but_may_be_anyones(open_folder):
    DENSE.run(cache_dir=open_folder / "cache")
    (entry,) = (open_folder / "cache").iterdir()
    entry.chmod(0)
    source = """
    from clusterjit import cache
    if os.geteuid() == 0:
        os.chown(sys.argv[1], stress.NOBODY, stress.NOBODY)
    stress.become_another_user()
    assert not cache.clear(cache_dir=sys.argv[1]).files
    print(json.dumps([file.state for file in cache.verify(cache_dir=sys.argv[1])]))
    """
    assert run_script(source, entry.parent) == (["unreadable"], "")


def test_others_files_do_not_count_towards_the_cap(cache_dir):
    first = add_entry(cache_dir, 1, days_unused=1)
    theirs = cache_dir / "xla_compile_cache__1__2__XLA_CPU_JIT.pb"
    theirs.write_bytes(tensorflows_entry() * 9999)
    DENSE.run(2, cache_max_bytes=4 * first.stat().st_size)
    assert first.exists() and theirs.exists()


def test_a_missing_folder_is_empty_and_stays_missing(cache_dir):
    assert "0 files" in command("list").stdout
    assert not cache.prune().files and not cache.clear().files and not cache.verify()
    assert not cache_dir.exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["list", "--cache-dir", __file__], 1, "Not a directory"),
        (["clear", "--cache-dir="], 1, "cache is off"),
        (["prune", "--unused-for", "3"], 2, "not an age"),
        (["verify", "--dim", "N=2"], 2, "need --model"),
        ([], 2, "ACTION"),
    ],
)
def test_errors(arguments, status, message):
    assert message in command(*arguments, status=status).stderr
