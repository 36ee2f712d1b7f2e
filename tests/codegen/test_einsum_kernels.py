"""The compiler's rules for long sums and odd layouts: when each applies, and that it is right."""

import numpy as np
import pytest

import clusterjit
from helpers import assert_close, assert_ran_compiled, parse, random

# An equation, its shapes, and what the listing of its kernels has and lacks.
CASES = {
    "even parts": ("ij,ij->", [(400, 700), (400, 700)], ") x 16", None),
    "parts and a rest": ("i,i->", [(300_007,), (300_007,)], ") x 18", None),
    "parts of columns": ("ij->j", [(40_001, 11)], "window_1(", None),
    "parts of a product": ("ki,kj->ij", [(16_384, 19), (16_384, 13)], ") x 32", None),
    "too short for parts": ("i,i->", [(30_000,), (30_000,)], "row_0(0, 1, 2) x 1\n\n", None),
    "rows enough": ("ij->i", [(9, 80_000)], None, "_1("),
    "copied panels": ("ia,ij->aj", [(301, 25), (301, 1003)], " copied", " packed"),
    "copied in two loops": ("aki,ikj->aj", [(30, 7, 41), (41, 7, 1003)], " copied", " packed"),
    "too many rows to copy": ("ia,ij->aj", [(301, 150), (301, 1003)], " packed", " copied"),
    "overlapping squares": ("bij,b->bji", [(3, 21, 37), (3,)], "jam=v", "jam=none"),
    "small squares": ("bij,b->bji", [(40, 5, 7), (40,)], " 1x4 jam=v", None),
    "too small for squares": ("bij,b->bji", [(40, 19, 3), (40,)], None, "jam=v"),
    "transposed, then summed": ("ij,ji->", [(90, 101), (101, 90)], "map_0", None),
    "the small side is packed": ("ik,jk->ij", [(16, 700), (2000, 700)], "map_2", None),
    "merged columns": ("ik,kab->iab", [(50, 9), (9, 5, 5)], "tile=6x2x8", None),
    "gathered columns": ("ik,akb->iab", [(200, 30), (8, 30, 2)], "tile=6x2x8", "floordiv"),
    "short rows": ("bij,bj->bi", [(50, 11, 7), (50, 7)], " 1x8 jam=v", None),
    "long rows": ("bij,bj->bi", [(50, 11, 17), (50, 17)], "jam=none", "jam=v"),
    "a long sum, then a transpose": ("kab->ba", [(20, 50, 40)], "map_1", "window_map"),
}


def run(name, **options):
    equation, shapes, *_ = CASES[name]
    operands = [random(*shape, seed=i) for i, shape in enumerate(shapes)]
    want = np.einsum(equation, *(x.astype(float) for x in operands), optimize=True)
    got = clusterjit.einsum(equation, *operands, cache=False, **options)
    assert_close(np.asarray(got), np.asarray(want, np.float32))
    return got


@pytest.mark.parametrize("name", CASES)
def test_applies_only_where_it_should(name, tmp_path):
    run(name, dump_dir=tmp_path, cpu="x86-64-v3")
    (path,) = tmp_path.rglob("*kernels*")
    present, absent = CASES[name][2:]
    assert present is None or present in path.read_text()
    assert absent is None or absent not in path.read_text()


@pytest.mark.parametrize("mode", ["strict", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_gives_the_same_bits_on_any_number_of_threads(name, mode):
    np.testing.assert_array_equal(*(run(name, compile_mode=mode, threads=n) for n in (1, 3)))


@pytest.mark.parametrize(
    ("op", "reference"), [("ReduceMax", np.max), ("ReduceMin", np.min), ("ReduceSum", np.sum)]
)
def test_parts_of_a_symbolic_reduction_serve_any_length(op, reference):
    model = parse(f"(int32[N] x) => (int32 y) {{ y = {op}<keepdims=0>(x) }}")
    session = clusterjit.InferenceSession(model, compile_mode="dynamic")
    for length in (500_003, 5, 64, 1000):
        for x in (np.arange(length, dtype=np.int32) - 3, -np.arange(length, dtype=np.int32) - 3):
            assert session.run(None, {"x": x})[0] == reference(x).astype(np.int32)
    assert_ran_compiled(session)


def test_lanes_past_a_rows_end_do_not_multiply_an_infinity():
    model = parse(
        """(float[9,7] x, float[9,1] scale) => (float[9] y) <int64[1] last = {1}> {
          p = Mul(x, scale)  y = ReduceSum<keepdims=0>(p, last)
        }"""
    )
    feeds = {"x": np.ones((9, 7), np.float32), "scale": np.full((9, 1), np.inf, np.float32)}
    assert np.isposinf(clusterjit.InferenceSession(model).run(None, feeds)[0]).all()


def test_the_halves_of_a_rotation_share_a_kernel(tmp_path):
    model = parse(
        """(float[16,256,64] x, float[256,64] w) => (float[16,256,64] y) {
          a, b = Split<axis=2, num_outputs=2>(x)  n = Neg(b)  c = Concat<axis=2>(n, a)  y = Mul(c, w)
        }"""
    )
    clusterjit.InferenceSession(model, dump_dir=tmp_path).warmup()
    assert "map_map_0" in next(tmp_path.glob("*.kernels")).read_text()


def test_reads_the_diagonal_of_a_computed_value_in_every_tile():
    x = random(16, 16, 16, 16)
    got = clusterjit.einsum("iiji->ij", x, dtype=np.float64)
    np.testing.assert_array_equal(got, np.einsum("iiji->ij", x))


def test_symbolic_squares_serve_sides_that_hold_none():
    model = parse("(float[M,N] x) => (float[N,M] y) { y = Transpose(x) }")
    session = clusterjit.InferenceSession(model, compile_mode="dynamic")
    for shape in [(40, 50), (3, 70), (70, 3), (16, 17), (15, 15), (1030, 259)]:
        np.testing.assert_array_equal(session.run(None, {"x": random(*shape)})[0], random(*shape).T)
