import os
import pathlib
import tempfile

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("conformance", "helpers")


@pytest.fixture(autouse=True, scope="session")
def isolated_environment(tmp_path_factory):
    """Keeps fixtures of any scope away from the user's cache and flags."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache_home")))
        patch.delenv("CLUSTERJIT_FLAGS", raising=False)
        yield


@pytest.fixture(autouse=True)
def cache_dir(isolated_environment, tmp_path_factory, monkeypatch):
    """The default cache folder, which is new for each test and inherited by its subprocesses."""
    home = tmp_path_factory.mktemp("cache_home")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    return home / "clusterjit"


@pytest.fixture
def open_folder():
    """Like `tmp_path`, but other users can reach it."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield pathlib.Path(folder)


@pytest.fixture
def no_quarantine(monkeypatch):
    """For subprocesses that measure their memory: under ASan, freed blocks are held back from reuse."""
    options = [os.environ.get("ASAN_OPTIONS", ""), "quarantine_size_mb=0", "malloc_context_size=0"]
    monkeypatch.setenv("ASAN_OPTIONS", ":".join(options))
