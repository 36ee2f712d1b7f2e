"""The rooms of the source tree. Bazel checks what the C++ depends on."""

import ast
import collections
import graphlib
import os
import pathlib
import pickle

import pytest

import clusterjit

ROOT = pathlib.Path(__file__).parents[2]
PACKAGE = ROOT / "hosts/python/clusterjit"
MOST_SOURCES = 40


def imports_of(package):
    """For each module, the others of the package that it imports, anywhere in its text."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py*")
        if path.suffix in (".py", ".pyi")
    }
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    imports = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imports[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.module.endswith(".proto"):
                members = (f"{node.module}.{alias.name}" for alias in node.names)
                imports[name] |= {member if member in paths else node.module for member in members}
    return {name: (used & paths.keys()) - {name} for name, used in imports.items()}


def room_of(module):
    return module.split(".")[:2][-1]


def test_python_modules_import_one_way():
    graphlib.TopologicalSorter(imports_of(PACKAGE)).prepare()


def test_python_rooms_import_one_way():
    rooms = collections.defaultdict(set)
    for module, used in imports_of(PACKAGE).items():
        rooms[room_of(module)] |= set(map(room_of, used)) - {room_of(module)}
    assert "session" in rooms["_reports"]
    graphlib.TopologicalSorter(rooms).prepare()


def test_a_circle_through_a_function_is_found(tmp_path):
    (package := tmp_path / "p").mkdir()
    (package / "a.py").write_text("from p import b")
    (package / "b.py").write_text("def f():\n    from p.a import b")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports_of(package)).prepare()


def test_no_folder_is_crowded():
    counts = {}
    for folder, subfolders, names in os.walk(ROOT):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "bazel-"))]
        counts[folder] = sum(name.endswith((".cc", ".h", ".py")) for name in names)
    assert {folder: n for folder, n in counts.items() if n > MOST_SOURCES} == {}


def test_the_architecture_page_has_every_room():
    page = (ROOT / "docs/architecture.md").read_text()
    folders = ("ir", "frontend", "passes", "compiler", "runtime")
    rooms = [build.parent for top in folders for build in (ROOT / top).rglob("BUILD.bazel")]
    names = [str(room.relative_to(ROOT)) for room in rooms if room.name != "test"]
    assert len(names) > 30 and [name for name in names if f"`{name}/`" not in page] == []


@pytest.mark.parametrize(
    ("module", "name"),
    [("ort_compat", "SessionOptions"), ("ort_compat", "RunOptions"), ("ort_values", "OrtValue")],
)
def test_pickles_find_classes_where_release_0_1_had_them(module, name):
    assert pickle.loads(f"cclusterjit.{module}\n{name}\n.".encode()) is getattr(clusterjit, name)
