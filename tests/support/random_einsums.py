"""Seeded random einsums over NumPy's whole grammar, checked against numpy.einsum.

usage: python tests/support/random_einsums.py FIRST_SEED END_SEED
"""

import math
import sys

import numpy as np

import clusterjit
from helpers import onnxruntime_session

LETTERS = "abcdeXYZ"
TYPES = [
    *["float32"] * 8,
    *["float64"] * 5,
    *["int64", "int32", "int8", "uint8", "uint32", "uint64", "int16", "bool", "float16"],
    *["complex64", "complex128"],
]
MAX_POINTS = 400_000


def _sizes(rng, count):
    sizes = rng.choice([2, 3, 4, 5, 7, 16, 19, 33, 70], count, p=np.array([4] * 5 + [1] * 4) / 24)
    while math.prod(map(int, sizes)) > MAX_POINTS:
        sizes[sizes.argmax()] = rng.integers(2, 4)
    sizes[rng.random(count) < 0.1] = 1
    sizes[rng.random(count) < 0.012] = 0
    return list(map(int, sizes))


def _values(rng, shape, dtype):
    kind = np.dtype(dtype).kind
    if kind in "iub":
        return np.asarray(
            rng.integers(0 if kind != "i" else -3, 2 if kind == "b" else 4, shape), dtype
        )
    values = rng.standard_normal(shape) / (4 if dtype == "float16" else 1)
    return np.asarray(values + 1j * rng.standard_normal(shape) if kind == "c" else values, dtype)


def _array(rng, shape, dtype):
    """Dense, or else permuted, strided, reversed, broadcast or in the other byte order."""
    match rng.integers(12) if shape else 0:
        case 1 | 2:
            order = rng.permutation(len(shape))
            return _values(rng, [shape[axis] for axis in order], dtype).transpose(order.argsort())
        case 3:
            return _values(rng, (*shape[:-1], 2 * shape[-1]), dtype)[..., ::2]
        case 4:
            return _values(rng, shape, dtype)[::-1]
        case 5:
            return np.broadcast_to(_values(rng, shape[1:], dtype), shape)
        case 6:
            return _values(rng, shape, dtype).astype(np.dtype(dtype).newbyteorder())
    return _values(rng, shape, dtype)


def draw(seed):
    """An equation and its operands."""
    rng = np.random.default_rng(seed)
    letters = list(rng.choice(list(LETTERS), rng.integers(1, 7), replace=False))
    batch_rank = rng.integers(0, 3) if rng.random() < 0.3 else None
    sizes = _sizes(rng, len(letters) + (batch_rank or 0))
    size_of, batch = dict(zip(letters, sizes, strict=False)), sizes[len(letters) :]
    common = rng.choice(TYPES)
    terms, operands = [], []
    for _ in range(rng.choice([1, 1, 2, 2, 2, 2, 3, 3, 4, 5, 7, 12])):
        rank = rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4])
        repeats = rng.random() < 0.2 and max(size_of.values()) < 20
        term = list(rng.choice(letters, rank if repeats else min(rank, len(letters)), repeats))
        broadcast = {letter for letter in sorted(set(term)) if rng.random() < 0.06}
        shape = [1 if letter in broadcast else size_of[letter] for letter in term]
        if batch_rank is not None and rng.random() < 0.8:
            at = rng.integers(len(term) + 1)
            own = batch[rng.integers(len(batch) + 1) :] if rng.random() < 0.4 else batch
            shape[at:at] = [1 if rng.random() < 0.2 else size for size in own]
            term.insert(at, "...")
        terms.append(term)
        operands.append(
            _array(rng, tuple(shape), rng.choice(TYPES) if rng.random() < 0.1 else common)
        )
    equation = (", " if rng.random() < 0.2 else ",").join(map("".join, terms))
    if rng.random() < 0.75:
        used = [letter for letter in letters if letter in equation]
        result = list(rng.permutation(used)[: rng.integers(len(used) + 1)])
        if "..." in equation:
            result.insert(rng.integers(len(result) + 1), "...")
        equation += (" -> " if rng.random() < 0.2 else "->") + "".join(result)
    return equation, operands


def assert_agrees(got, equation, operands):
    """Integers exactly, and floats within rounding of the sum of the terms' magnitudes."""
    operands = [operand.astype(operand.dtype.newbyteorder("=")) for operand in operands]
    want = np.einsum(equation, *operands)
    assert got.shape == want.shape, (got.shape, want.shape)
    assert got.dtype.name == want.dtype.name, (got.dtype, want.dtype)
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want)
        return
    wide = [operand.astype(np.result_type(operand, np.float64)) for operand in operands]
    limits = np.finfo(want.dtype)
    bound = (
        np.einsum(equation, *map(np.abs, wide))
        * float(limits.eps)
        * (2 if limits.bits == 16 else 50)
    )
    exact = np.einsum(equation, *wide)
    overflows = np.abs(exact) > float(limits.max)
    assert np.all((np.abs(got - exact) <= bound + float(limits.smallest_subnormal)) | overflows)


def check(seed):
    equation, operands = draw(seed)
    try:
        assert_agrees(clusterjit.einsum(equation, *operands), equation, operands)
        plan = clusterjit.einsum_plan(equation, *operands)
        if plan.dtype.kind == "c":
            return
        model = plan.to_onnx(opset=[10, 12, 13, 18, 21][seed % 5])
        assert "Einsum" not in {node.op_type for node in model.graph.node}
        feeds = {f"X{i}": np.asarray(x, x.dtype.name, order="C") for i, x in enumerate(operands)}
        assert_agrees(onnxruntime_session(model).run(None, feeds)[0], equation, operands)
    except Exception as error:
        error.add_note(f"seed {seed}: {equation!r} {[(x.dtype.str, x.shape) for x in operands]}")
        raise


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]), int(sys.argv[2]))
    failures = 0
    for seed in seeds:
        try:
            check(seed)
        except Exception as error:
            failures += 1
            print(error.__notes__[-1], repr(error)[:400], flush=True)
    print(f"{len(seeds) - failures} passed, {failures} failed")
    sys.exit(failures > 0)
