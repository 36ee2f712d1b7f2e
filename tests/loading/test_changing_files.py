"""What happens to a model's files after a session has opened them."""

import os
import pickle

import numpy as np
import onnx
import pytest

import clusterjit
from helpers import parse, run_python

FEEDS = {"i": np.array([500])}


def table(value, rows, columns=1024):
    weights = {"w": np.full((rows, columns), value, np.float32)}
    return parse("(int64[1] i) => (y) { y = Gather(w, i) }", weights=weights)


def save_with_data(model, folder):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin")
    return folder / "m.onnx"


def first(session):
    return session.run(None, FEEDS)[0][0, 0]


@pytest.mark.parametrize("columns", [8, 1024])
@pytest.mark.parametrize("temporary", [".", "missing"])
def test_saving_over_an_open_model_changes_nothing(tmp_path, monkeypatch, columns, temporary):
    monkeypatch.setenv("TMPDIR", str(tmp_path / temporary))
    path = tmp_path / "m.onnx"
    onnx.save(table(1, 512, columns), path)
    session = clusterjit.InferenceSession(path)
    for rows in (512, 8):
        onnx.save(table(2, rows, columns), path)
        assert first(session) == 1
    assert first(pickle.loads(pickle.dumps(session))) == 1
    assert os.listdir(tmp_path) == ["m.onnx"]


def test_a_model_loads_under_a_limit_on_the_size_of_files(tmp_path):
    onnx.save(table(1, 512), tmp_path / "m.onnx")
    source = """
import resource, signal, sys, clusterjit, numpy
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
session = clusterjit.InferenceSession(sys.argv[1], cache_dir="")
print(session.run(None, {"i": numpy.array([500])})[0][0, 0])
"""
    assert run_python(source, tmp_path / "m.onnx").stdout == "1.0\n"


@pytest.mark.parametrize("rows", [512, 8])
def test_writing_to_external_data_fails_the_next_run(tmp_path, rows):
    path = save_with_data(table(1, 512), tmp_path)
    os.utime(tmp_path / "w.bin", (0, 0))  # The clock of files may be slower than this test.
    session = clusterjit.InferenceSession(path)
    assert first(session) == 1
    np.full((rows, 1024), 2, np.float32).tofile(tmp_path / "w.bin")
    for use in (first, pickle.dumps, clusterjit.explain):
        with pytest.raises(clusterjit.Error, match=r"w\.bin' has been written to"):
            use(session)


def test_external_data_may_be_replaced_or_removed(tmp_path):
    session = clusterjit.InferenceSession(save_with_data(table(1, 512), tmp_path))
    (tmp_path / "new").write_bytes(b"other")
    (tmp_path / "new").rename(tmp_path / "w.bin")
    assert first(session) == 1
    (tmp_path / "w.bin").unlink()
    assert first(session) == 1


def move_and_link(file, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    file.rename(target)
    file.symlink_to(os.path.relpath(target, file.parent))
    return target


@pytest.mark.parametrize("shared", [[], ["w.bin"], ["m.onnx"], ["m.onnx", "w.bin"]])
@pytest.mark.parametrize("subfolder", [".", "onnx"])
def test_a_hubs_snapshot_loads_however_it_is_linked(tmp_path, shared, subfolder):
    repository = tmp_path / "models--owner--name"
    path = save_with_data(table(1, 512), repository / "snapshots/0" / subfolder)
    for number, name in enumerate(["m.onnx", "w.bin"]):
        blob = move_and_link(path.with_name(name), repository / f"blobs/{number}")
        if name in shared:
            move_and_link(blob, tmp_path / f"blobs/0{number}/hash")
    assert first(clusterjit.InferenceSession(path)) == 1


@pytest.mark.parametrize(
    ("folder", "target"),
    [
        ("models--owner--name/snapshots/0", "secret"),
        ("models--owner--name/snapshots/0", "models--other--name/blobs/0"),
        ("project/snapshots/0", "blobs/0"),
    ],
)
def test_other_links_out_of_the_folder_are_refused(tmp_path, folder, target):
    path = save_with_data(table(1, 512), tmp_path / folder)
    move_and_link(path.with_name("w.bin"), tmp_path / target)
    with pytest.raises(clusterjit.ModelError, match="outside the model's folder"):
        clusterjit.InferenceSession(path)
