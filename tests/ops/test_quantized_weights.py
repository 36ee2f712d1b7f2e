"""ONNX Runtime's ops on weights of a few bits: MatMulNBits, MatMulBnb4 and GatherBlockQuantized."""

import ml_dtypes
import numpy as np
import pytest

import clusterjit
from helpers import parse, random
from single_op import integers, ints
from variants import MicrosoftOp, Variant, sweep

MICROSOFT = {"com.microsoft": 1}


def pack(codes, bits):
    """Along the last axis, low bits first, padded to a whole byte."""
    each = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % each)])
    grouped = codes.reshape(*codes.shape[:-1], -1, each)
    return (grouped << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def block_product(v, bits, zero_kind, has_groups, dtype=np.float32, **attributes):
    """A MatMulNBits node, and its result in float64."""
    block = v.pick(16, 32, 64, 128, 256)
    n, k = v.pick(1, 5, 24), v.pick(block, 3 * block, block + 7, 2 * block + 2, 9)
    blocks = -(-k // block)
    a = v.normal(*v.pick((), (1,), (7,), (2, 3)), k).astype(dtype)
    codes = v.rng.integers(0, 2**bits, (n, blocks * block))
    scales = (v.normal(n, blocks) / 2**bits).astype(dtype)
    zeros, given_zeros = np.full((n, blocks), 2 ** (bits - 1)), None
    if zero_kind == "packed":
        zeros = v.rng.integers(0, 2**bits, (n, blocks))
        given_zeros = pack(zeros, bits)
    elif zero_kind == "float":
        zeros = given_zeros = v.rng.uniform(0, 2**bits, (n, blocks)).astype(dtype)
    groups = np.arange(v.pick(k, blocks * block), dtype=np.int32) // block
    groups = v.rng.permutation(groups) if has_groups else groups
    bias = v.maybe(v.normal(n).astype(dtype))
    flat = v.pick(lambda x: x, lambda x: x if x is None else x.ravel())
    packed = pack(codes, bits).reshape(n, blocks, -1)
    inputs = [a, packed, flat(scales), flat(given_zeros), groups if has_groups else None, bias]
    weights = (codes[:, :k] - zeros[:, groups[:k]].astype(float)) * scales[:, groups[:k]]
    op = v.op("MatMulNBits", *inputs, K=k, N=n, bits=bits, block_size=block, **attributes)
    return op, a @ weights.T + (0 if bias is None else bias)


@sweep(12)
def test_matmul_nbits(v):
    bits = v.pick(2, 4, 4, 8)
    zero_kind = v.pick(None, "packed", *["float"] * (bits < 8))
    has_groups = bits == 4 and zero_kind != "packed" and v.pick(False, True)
    op, _ = block_product(v, bits, zero_kind, has_groups, accuracy_level=v.pick(0, 1, 2, 3))
    op.matches_onnxruntime(tolerance=1e-4)


@pytest.mark.parametrize(
    ("bits", "zero_kind", "has_groups"),
    [(8, "float", False), (8, "packed", True), (4, "packed", True), (2, None, True)],
)
def test_matmul_nbits_by_its_formula(bits, zero_kind, has_groups):
    """ONNX Runtime refuses the first two. With g_idx it ignores packed zero points, and 2 bits."""
    op, want = block_product(Variant(bits), bits, zero_kind, has_groups)
    op.gives(want.astype(np.float32))


@sweep(12)
def test_matmul_nbits_at_accuracy_level_4(v):
    """Each block of activations is rounded to 127ths of its largest magnitude."""
    block, n, bits = v.pick(16, 32, 64, 128), v.pick(5, 77), v.pick(4, 4, 8)
    blocks = v.pick(1, 3, 8)
    depth = blocks * block - v.pick(0, 0, 5)
    a = v.normal(v.pick(2, 7, 33), blocks, block)
    a[0, 0] = a.reshape(len(a), -1)[:, depth:] = 0
    codes, zeros = (v.rng.integers(0, 2**bits, (n, blocks, size)) for size in (block, 1))
    scales = v.normal(n, blocks) / 2**bits
    step = np.abs(a).max(-1, keepdims=True).astype(float) / 127
    rounded = np.round(np.divide(a, step, out=np.zeros(a.shape), where=step > 0)) * step
    want = np.einsum("mbk,nbk,nb->mn", rounded, codes - zeros, scales)
    inputs = [
        a.reshape(len(a), -1)[:, :depth],
        pack(codes, bits),
        scales,
        pack(zeros[..., 0], bits),
    ]
    op = v.op("MatMulNBits", *inputs, K=depth, N=n, block_size=block, bits=bits, accuracy_level=4)
    op.gives(want.astype(np.float32))
    op.matches_onnxruntime(tolerance=0.03)  # It does not round beside weights that are fed.


def test_matmul_nbits_in_float16():
    op, want = block_product(Variant(2), 4, "float", False, np.float16)
    op.gives(want.astype(np.float16), tolerance=1e-3)


def small_product(**changes):
    inputs = {
        "a": random(3, 40),
        "b": integers(0, 256, 5, 3, 8, dtype=np.uint8),
        "scales": random(5, 3),
        **dict.fromkeys(["zero_points", "g_idx", "bias"]),
    }
    inputs |= {name: changes.pop(name) for name in inputs.keys() & changes.keys()}
    return MicrosoftOp(
        "MatMulNBits", *inputs.values(), **{"K": 40, "N": 5, "block_size": 16} | changes
    )


@pytest.mark.parametrize("bias", [None, random(5)])
def test_empty_weights_leave_the_projection_out(bias):
    empty = {"b": np.zeros((0, 3, 8), np.uint8), "scales": np.zeros(0, np.float32)}
    small_product(**empty, bias=bias).matches_onnxruntime()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bits": 3}, "bits must be 2, 4 or 8"),
        ({"block_size": 0}, "block_size must be a power of two from 16"),
        ({"block_size": 24}, "block_size must be a power of two from 16"),
        ({"K": -1}, "K cannot be -1"),
        ({"N": 2**62}, "N cannot be"),
        ({"K": 41}, "A must have shape"),
        ({"weight_prepacked": 1}, "weight_prepacked is not supported"),
        ({"a": np.float32(1)}, "A must have rank 1 or more"),
        ({"b": np.zeros((5, 3, 16), np.uint8)}, "B must have shape [5,3,8]"),
        ({"b": np.zeros((0, 2, 8), np.uint8)}, "B must have shape [5,3,8]"),
        ({"b": np.zeros((5, 3, 8), np.int8)}, "B must be uint8"),
        ({"scales": random(3, 5)}, "scales must have shape [5,3]"),
        ({"zero_points": np.zeros((5, 3), np.uint8)}, "zero_points must have shape [5,2]"),
        ({"zero_points": np.zeros((5, 3), np.int32)}, "zero_points must be uint8 or"),
        ({"g_idx": np.zeros(41, np.int32)}, "g_idx must have shape [40]"),
        ({"g_idx": np.full(40, 3, np.int32)}, "out of range"),
        ({"g_idx": np.full(48, -1, np.int32)}, "out of range"),
        ({"bias": random(4)}, "bias must have shape [5]"),
    ],
)
def test_matmul_nbits_errors(changes, message):
    small_product(**changes).fails(message)


@sweep(6)
def test_matmul_bnb4(v):
    n, k, block = v.pick(1, 5, 16), v.pick(3, 32, 75), v.pick(16, 32, 64, 128, 256)
    inputs = [
        v.normal(*v.pick((), (4,), (2, 3)), k),
        v.bytes(np.uint8, (n * k + 1) // 2),
        v.scales(-(-n * k // block)),
    ]
    attributes = {"K": k, "N": n, "block_size": block, "quant_type": v.pick(0, 1)}
    v.op("MatMulBnb4", *inputs, **attributes, training_mode=v.pick(0, 1)).matches_onnxruntime()


def test_matmul_bnb4_without_transposing():
    """ONNX Runtime's kernel transposes regardless, so the weights are read from its forward pass."""
    weights = [integers(0, 256, 42, dtype=np.uint8), random(6)]
    attributes = {"K": 12, "N": 7, "block_size": 16, "quant_type": 1}
    forward = MicrosoftOp("MatMulBnb4", np.eye(12, dtype=np.float32), *weights, **attributes)
    forward.matches_onnxruntime(tolerance=0)
    a = random(3, 7)
    MicrosoftOp("MatMulBnb4", a, *weights, **attributes, transB=0).gives(a @ forward.run()[0].T)


@pytest.mark.parametrize(
    ("size", "blocks", "changes", "message"),
    [
        (42, 6, {"quant_type": 2}, "quant_type must be 0 (FP4) or 1 (NF4)"),
        (42, 6, {"block_size": -16}, "block_size must be a power of two"),
        (42, 6, {"transB": 0}, "A must have shape"),
        (41, 6, {}, "B must have shape [42]"),
        (42, 5, {}, "absmax must have shape [6]"),
    ],
)
def test_matmul_bnb4_errors(size, blocks, changes, message):
    attributes = {"K": 12, "N": 7, "block_size": 16, "quant_type": 0} | changes
    inputs = [random(3, 12), np.zeros(size, np.uint8), random(blocks)]
    MicrosoftOp("MatMulBnb4", *inputs, **attributes).fails(message)


def indices_into(v, extent):
    """Some are negative, and some out of range."""
    shape = v.pick((), (5,), (2, 3))
    return np.asarray(v.rng.integers(-extent - 1, extent + 2, shape), v.pick(np.int32, np.int64))


@sweep(6)
def test_gather_from_packed_bytes(v):
    bits, block = v.pick(2, 4, 8), v.pick(16, 32)
    rows, width = v.pick((9,), (6, 2)), v.pick(8, 32, 40, 96)
    blocks = -(-width // block)
    data = pack(v.rng.integers(0, 2**bits, (*rows, width)), bits)
    zeros = v.maybe(pack(v.rng.integers(0, 2**bits, (*rows, blocks)), bits))
    scales = v.normal(*rows, blocks).astype(v.pick(np.float32, np.float16))
    inputs = [data, indices_into(v, rows[0]), scales, zeros]
    attributes = {"bits": bits, "block_size": block, "quantize_axis": v.pick(-1, len(rows))}
    v.op("GatherBlockQuantized", *inputs, **attributes).matches_onnxruntime()


@sweep(10)
def test_gather_from_narrow_types(v):
    floats = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn"]
    name = v.pick("int4", "uint4", v.pick(*floats))
    dtype, holds_floats = getattr(ml_dtypes, name), name in floats
    shape = v.pick((37, 2), (5, 40), (33, 3, 18))
    gather_axis, block_axis = (int(v.rng.integers(-len(shape), len(shape))) for _ in range(2))
    block = v.pick(16, 32, *[0] * holds_floats)
    reduced = [v.pick(n, n, 1) if holds_floats else n for n in shape]
    reduced[block_axis] = -(-shape[block_axis] // block) if block else 1

    def codes(extents):
        return (v.normal(*extents) if holds_floats else v.rng.integers(0, 16, extents)).astype(
            dtype
        )

    zeros = None if holds_floats else v.maybe(codes(reduced))
    inputs = [codes(shape), indices_into(v, shape[gather_axis]), v.normal(*reduced), zeros]
    attributes = {"gather_axis": gather_axis, "quantize_axis": block_axis, "block_size": block}
    weights = [0] if zeros is None else [0, 3]
    MicrosoftOp(
        "GatherBlockQuantized", *inputs, weights=weights, **attributes
    ).matches_onnxruntime()


TABLE = np.zeros((6, 16), np.uint8)


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ([TABLE, ints(0), random(6, 2)], {"block_size": 0}, "block_size must be a power of two"),
        ([TABLE, ints(0), random(6, 2)], {"bits": 0}, "bits must be 2, 4 or 8"),
        ([TABLE, ints(0), random(6, 2)], {"gather_axis": 1}, "the last axis must be quantize_axis"),
        ([TABLE, ints(0), random(6, 2)], {"quantize_axis": 2}, "axis 2"),
        ([TABLE, ints(0), random(6, 1)], {}, "scales must have shape"),
        ([TABLE, ints(0), random(12)], {}, "scales must have rank 2"),
        ([TABLE, ints(0), random(6, 2), TABLE[:, :2]], {}, "zero_points must have shape"),
        ([TABLE, random(1), random(6, 2)], {}, "indices must be signed integers"),
        ([TABLE.astype(np.int8), ints(0), random(6, 2)], {}, "data must be uint8, int4"),
        ([TABLE.astype(ml_dtypes.int4), ints(0), random(6, 1)], {"bits": 8}, "bits must be 4"),
    ],
)
def test_gather_errors(inputs, attributes, message):
    MicrosoftOp("GatherBlockQuantized", *inputs, **{"block_size": 16} | attributes).fails(message)


def analyze(graph, weights):
    return clusterjit.analyze(parse(graph, weights=weights, domains=MICROSOFT), dims={"n": 3})


def test_a_table_is_not_dequantised_before_it_is_gathered():
    """As with tied embeddings, the table is a view of MatMulNBits' weights."""
    analysis = analyze(
        """(int64[n] i) => (y) {
          table = Reshape(b, shape)
          y = com.microsoft.GatherBlockQuantized<block_size=32>(table, i, scales)
        }""",
        {
            "b": np.zeros((5000, 2, 16), np.uint8),
            "shape": ints(5000, 32),
            "scales": random(5000, 2),
        },
    )
    kernels = analysis.clusters[0].kernels
    assert not any(kernel.prologue for kernel in kernels)
    assert 0 < sum(kernel.flops for kernel in kernels) < 5000
    assert analysis.flops.expression == "128*n"


def test_weights_are_dequantised_once():
    analysis = analyze(
        "(float[n,64] a) => (y) { y = com.microsoft.MatMulNBits<K=64, N=48, block_size=32>(a, b, s) }",
        {"b": np.zeros((48, 2, 16), np.uint8), "s": random(48, 2)},
    )
    (each_run,) = (kernel for kernel in analysis.clusters[0].kernels if not kernel.prologue)
    assert "contraction" in each_run.symbol
    assert analysis.flops.expression == f"{2 * 64 * 48}*n"
