"""Every ONNX conformance case that passes still does after `optimize`."""

import zlib
from pathlib import Path

import onnx
import pytest

import clusterjit
from conformance import CASES, EXCEPTIONS, assert_similar, load_values
from optimizing import optimized

pytestmark = pytest.mark.needs("onnx")

GROUPS = 16


@pytest.fixture
def cache_dir():
    """The evaluator needs no cache."""


def is_valid_in_this_release(model):
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError:
        return False
    return True


def check(case):
    model = onnx.load(Path(case.model_dir, "model.onnx"))
    result, _ = optimized(model, decompose_einsum=True)
    # test_onnx_releases.py has the newest release check the rest.
    if is_valid_in_this_release(model):
        onnx.checker.check_model(result)
    if case.name in EXCEPTIONS:
        return
    prepared = clusterjit.backend.prepare(result, cache_dir="", threads=1, auto_jit="off")
    folders = sorted(Path(case.model_dir).glob("test_data_set_*"))
    assert folders
    for folder in folders:
        outputs = prepared.run(load_values(folder, "input", model.graph.input))
        assert_similar(outputs, load_values(folder, "output", model.graph.output), case)


# In groups, since a case takes less time than pytest spends on a test.
@pytest.mark.parametrize("group", range(GROUPS))
def test_cases_pass_after_optimizing(group):
    for name, case in CASES.items():
        if zlib.crc32(name.encode()) % GROUPS == group:
            try:
                check(case)
            except Exception as error:
                error.add_note(f"in {name}")
                raise
