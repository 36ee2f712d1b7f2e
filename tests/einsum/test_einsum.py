"""clusterjit.einsum as a stand-in for numpy.einsum."""

import concurrent.futures
import inspect
import re
import sys

import numpy as np
import pytest

import clusterjit
import random_einsums
from helpers import assert_close, random

A, B, C = random(3, 4), random(4, 5), random(5, 2)


@pytest.fixture(autouse=True)
def no_plans():
    clusterjit.clear_einsum_cache()


@pytest.fixture
def compiles():
    events = []
    kind = clusterjit.XlaJitCompilationActivity
    with clusterjit.add_listener(lambda event: isinstance(event, kind) and events.append(event)):
        yield events


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_random_equations_and_their_exports_agree_with_numpy(first):
    for seed in range(first, first + 50):
        random_einsums.check(seed)


@pytest.mark.parametrize("runtime", ["compiled", "evaluator", "onnxruntime"])
@pytest.mark.parametrize("optimize", [True, False, "optimal", ["einsum_path", (1, 2), (0, 1)]])
def test_every_runtime_and_order_gives_the_product(runtime, optimize, compiles):
    for _ in range(2):
        got = clusterjit.einsum("ij,jk,kl", A, B, C, optimize=optimize, runtime=runtime)
        assert_close(got, A @ B @ C)
    assert len(compiles) == (runtime == "compiled")


@pytest.mark.parametrize(
    "arguments",
    [
        (A, [0, 1], B, [1, 2]),
        (A, [27, 1], B, [1, 3], [27, 3]),
        (A, [30, 1], B, [1, 3]),
        (A, [..., 0], B[:, 0], (np.int64(0),), [...]),
        (b"ij,jk", A, B),
        ("i,i", [1, 2], (3, 4)),
        (",ij", 2.0, A),
        ("", 3),
        ("ij,jk", np.ma.array(A), B),
        ("ij,j", A.astype(np.int8), np.arange(4, dtype=np.uint8)),
        ("ij,k->ik", np.ones((2, 0)), np.array([np.inf])),
        ("...,...", np.ones((1,) * 40), np.ones((2,) + (1,) * 29)),
    ],
)
def test_takes_what_numpy_takes(arguments):
    got, want = clusterjit.einsum(*arguments), np.einsum(*arguments)
    assert type(got) is type(want)
    assert_close(np.asarray(got), np.asarray(want))


def test_takes_more_operands_than_numpy():
    turn = np.array([[0, 1], [1, 0]])
    equation = ",".join(["ab", "bc", "ca"] * 30)
    assert clusterjit.einsum(equation, *[turn + 1] * 3, *[np.ones((2, 2), int)] * 87) == 26


def test_long_chains_of_bools_do_not_overflow():
    letters = "abcdefghijklmnopqrstuvwxyz"
    equation = ",".join(letters[i : i + 2] for i in range(25))
    last = np.zeros((64, 2), bool)
    last[0, 0] = True
    got = clusterjit.einsum(equation, *[np.ones((64, 64), bool)] * 24, last, optimize=False)
    np.testing.assert_array_equal(got, [[True, False]] * 64)


def test_a_rearrangement_is_a_view_that_can_be_written():
    square = np.zeros((3, 3))
    for value in (1, 2):
        clusterjit.einsum("ii->i", square)[:] = value
        np.testing.assert_array_equal(square, np.eye(3) * value)
    square.flags.writeable = False
    assert not clusterjit.einsum("ij->ji", square).flags.writeable
    assert not np.shares_memory(clusterjit.einsum("ij->ji", square, order="C"), square)


@pytest.mark.parametrize("runtime", ["compiled", "onnxruntime"])
def test_out_dtype_and_order(runtime):
    def product(a=A, b=B, **keywords):
        return clusterjit.einsum("ij,jk", a, b, runtime=runtime, **keywords)

    for out in [np.empty((3, 5), np.float32), np.empty((5, 3)).T, np.empty((3, 10))[:, ::2]] * 2:
        out[...] = np.nan
        assert product(out=out) is out
        assert_close(out, (A @ B).astype(out.dtype))
    square = random(40, 40)
    want = square @ square
    assert_close(product(square, square, out=square), want)
    assert_close(product(dtype=float), A.astype(float) @ B, 1e-12)
    assert_close(product(dtype=np.int32, casting="unsafe"), A.astype(np.int32) @ B.astype(np.int32))
    by_columns = product(order="F")
    assert by_columns.flags.f_contiguous and product().flags.c_contiguous
    assert_close(by_columns, A @ B)


def test_real_operands_can_give_a_complex_result():
    assert_close(clusterjit.einsum("ij,jk", A, B, dtype="complex64").imag, np.zeros((3, 5), "f4"))


def test_a_read_only_out_stays_as_it_is():
    out = np.zeros((3, 5), np.float32)
    clusterjit.einsum("ij,jk", A, B, out=out.copy())
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        clusterjit.einsum("ij,jk", A, B, out=out)
    assert not out.any()


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "message"),
    [
        (("ij,jk", A, C), {}, ValueError, "index 'j' has size 5 in operand 1, but 4 in operand 0"),
        (("ij,jk", A), {}, ValueError, "has 2 operands, but 1 is given"),
        (("ij",), {}, ValueError, "no operands"),
        ((), {}, ValueError, "an equation and operands"),
        (("ij,j$", A, B), {}, ValueError, "of operand 1 has '$'"),
        (("ij,jé", A, B), {}, ValueError, "of operand 1"),
        (("ij->i-", A), {}, ValueError, "of the result has '-'"),
        (("ij,jkl", A, B), {}, ValueError, "'jkl' does not fit operand 1"),
        (("ii", A), {}, ValueError, "index 'i' in operand 0 is not square"),
        (("ij->k", A), {}, ValueError, "index 'k' is in no operand"),
        (("ij->ii", A), {}, ValueError, "repeats index 'i'"),
        (("...j->j", A), {}, ValueError, "operand 0 has axes under its ellipsis"),
        (("...,...", A, B), {}, ValueError, "axis 0 of the ellipsis has size 4 in operand 1"),
        ((A, [0, 52]), {}, ValueError, "operand 0 has the label 52"),
        ((A, "ij"), {}, TypeError, "the labels of operand 0"),
        (("i", np.array(["a"])), {}, TypeError, "operand 0 has the type <U1"),
        (("i->", np.ones(2, np.longdouble)), {}, TypeError, "float128"),
        (("ij->i", A), {"dtype": int}, TypeError, "no cast from float32 to int64"),
        (("ij->i", A), {"out": np.empty(3, int)}, TypeError, "no cast from float64 to int64"),
        (("ij->i", A), {"out": np.empty(4)}, ValueError, "out has shape [4], but must have [3]"),
        (("ij->i", A), {"out": [0] * 3}, TypeError, "out must be an array"),
        (("ij,jk", A, B), {"optimize": [(0, 2)]}, ValueError, "names operand 2"),
        (("ij,jk", A, B), {"optimize": "best"}, ValueError, "optimize must be"),
        (("ij,jk", A, B), {"strategy": "ml"}, ValueError, "strategy must be one of model, timed"),
        (("ij,jk", A, B), {"thread": 1}, ValueError, "threads"),
    ],
)
def test_bad_calls_are_explained(arguments, keywords, error, message):
    with pytest.raises(error, match=re.escape(message)):
        clusterjit.einsum(*arguments, **keywords)


def test_a_plan_that_cannot_fit_is_refused_and_another_order_is_not():
    vector = np.ones(2**21)
    assert clusterjit.einsum("i,j,i,j", *[vector] * 4) == 2**42
    with pytest.raises(MemoryError, match=r"needs 3.28e\+04 GiB.*step '(i,j->ij|j,i->ji)'"):
        clusterjit.einsum("i,j,i,j", *[vector] * 4, optimize=False)
    with pytest.raises(MemoryError, match="needs"):
        clusterjit.einsum("i,j", vector[:1000], vector[:1000], memory_limit="1M")
    with pytest.raises(MemoryError, match="needs"):
        clusterjit.einsum("ij->", np.broadcast_to(1.0, (2**21, 2**21)))
    with pytest.raises(MemoryError, match="needs"):
        clusterjit.einsum_plan("ij->", (2**21, 2**21), strategy="timed")


def test_a_cached_call_runs_no_python():
    out = np.empty((3, 5), np.float32)
    keywords = {"optimize": [(0, 1)], "dtype": np.float32, "threads": 1, "out": out}
    for given in ({}, keywords):
        entered = []
        clusterjit.einsum("ij,jk", A, B, **given)
        sys.setprofile(
            lambda frame, event, _, calls=entered: event == "call" and calls.append(frame)
        )
        got = clusterjit.einsum("ij,jk", A, B, **given)
        sys.setprofile(None)
        assert not entered
        assert_close(got, A @ B)
    assert "strategy" in inspect.signature(clusterjit.einsum).parameters


def test_changing_sizes_and_letters_cost_two_compiles(compiles):
    for size in range(2, 40):
        a, b = random(size, size + 3), random(size + 3, 2 * size + 5)
        assert_close(clusterjit.einsum("ij,jk" if size % 2 else "ab,bc", a, b), a @ b)
    assert len(compiles) == 2


def test_code_outlives_the_plans_unless_the_cache_is_off(compiles, cache_dir):
    clusterjit.einsum("ij,jk", A, B, cache=False)
    assert not list(clusterjit.enumerate_cached_einsum()) and not list(cache_dir.glob("*.pb"))
    for _ in range(2):
        clusterjit.einsum("ij,jk", A, B)
        clusterjit.einsum(A, [34, 35], B, [35, 36])
        (plan,) = clusterjit.enumerate_cached_einsum()
        assert plan is clusterjit.einsum_plan("ij,jk", A, B)
        clusterjit.clear_einsum_cache()
    assert [event.used_persistent_cache for event in compiles] == [False, False, True]


def test_the_cache_drops_the_least_recently_used_plans():
    for size in range(2, 300):
        clusterjit.einsum("i->", np.ones(size))
        clusterjit.einsum("ij,jk", A, B)
    shapes = [plan.shapes for plan in clusterjit.enumerate_cached_einsum()]
    assert len(shapes) == 256 and shapes[-2:] == [((299,),), (A.shape, B.shape)]
    for size in range(3):
        clusterjit.einsum_plan("i,j", (10_000,), (10_000 + size,))
    assert len(list(clusterjit.enumerate_cached_einsum())) == 2


def test_threads_may_share_and_clear_the_cache():
    def work(seed):
        for i in range(60):
            a = random(3 + i % 3, 4, seed=seed)
            assert_close(clusterjit.einsum("ij,jk", a, B), a @ B)
            if i % 25 == seed:
                clusterjit.clear_einsum_cache()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_verbose_prints_a_new_plan_once(capsys):
    for _ in range(2):
        clusterjit.einsum("ij,jk", A, B, verbose=True)
    assert capsys.readouterr().err.count("Y = X0 * X1") == 1
