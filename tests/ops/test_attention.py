"""ONNX's Attention: where its queries stand among the keys, and what they may see."""

import numpy as np
import pytest

import clusterjit
from helpers import assert_close, parse, random
from seeded_variants import Draw
from single_op import Op, ints


def attend(q, k, v, bias):
    """The output and the weights, for an additive mask. A query with no key gets zeros."""
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    powers = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + bias)
    weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300)
    return np.float32(weights @ v), np.float32(weights)


def masked_variant(d):
    batch, queries, keys, shared = d.pick([1, 3]), d.pick([1, 4]), d.pick([2, 7]), d.pick([1, 2, 4])
    q, k, v = (d.floats(batch, *shape, 5) for shape in [(4, queries), *[(shared, keys)] * 2])
    cache = d.pick(["none", "past", "static"])
    past = [d.floats(batch, shared, 3, 5) if cache == "past" else None for _ in "kv"]
    lengths = d.integers(0, keys, batch, dtype=np.int64) if cache == "static" else None
    present = [
        x if p is None else np.concatenate([p, x], 2) for p, x in zip(past, (k, v), strict=True)
    ]
    total = present[0].shape[2]
    attributes = d.some(is_causal=[1], left_window_size=[-1, 0, 2], right_window_size=[0, 1, 2**62])

    key, offset, seen = np.arange(total), total - keys, True
    if lengths is not None:
        offset, seen = lengths[:, None, None, None] - queries, key < lengths[:, None, None, None]
    ahead = key - (np.arange(queries)[:, None] + offset)
    seen = seen & (ahead <= (0 if "is_causal" in attributes else np.inf))
    seen = seen & (ahead <= attributes.get("right_window_size", np.inf))
    if (left := attributes.get("left_window_size", -1)) >= 0:
        seen = seen & (-ahead <= left)
    bias = np.where(seen, 0, -np.inf)
    noise = d.floats(*d.pick([(), (queries,), (4, queries), (batch, 1, 1)]), total)
    mask = d.pick([None, noise > 0, np.where(noise > 0, noise, np.float32(-np.inf))])
    if mask is not None:
        bias = bias + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)

    y, weights = attend(q, *present, bias)
    attributes |= {"opset": 25, "outputs": 4, "qk_matmul_output_mode": 3}
    return Op("Attention", q, k, v, mask, *past, lengths, **attributes), [y, *present, weights]


def test_masks_caches_and_windows_compose():
    for seed in range(80):
        op, want = masked_variant(Draw(seed))
        if seed < 2:
            op.gives(*want)
        assert_close(op.run(auto_jit="off", cache_dir=""), want, 1e-5)


def test_causal_attention_on_a_static_cache():
    q, k = random(1, 2, 1, 4), random(1, 2, 8, 4)
    Op("Attention", q, k, k, None, None, None, ints(5), opset=24, is_causal=1).matches_onnxruntime()


def test_a_row_that_is_wholly_masked_gives_zeros():
    k, mask = random(1, 2, 8, 4), np.tile(np.arange(8) >= 2, (8, 1))
    op = Op("Attention", k, k, k, mask, opset=23, is_causal=1)
    op.matches_onnxruntime()
    assert not op.run()[0][:, :, :2].any()


def test_only_the_mask_decides_which_rows_are_zero():
    q, k = np.full((1, 1, 2, 4), np.nan, np.float32), random(1, 1, 3, 4)
    mask = np.float32([[-np.inf] * 3, [0, 0, -np.inf]])
    Op("Attention", q, k, k, mask, opset=23).gives(np.float32([[[[0] * 4, [np.nan] * 4]]]))


@pytest.mark.parametrize("key_heads", [4, 2])
@pytest.mark.parametrize("mask", ["", "bool[64,64] m", "float[2,1,1,64] m"])
def test_the_products_and_the_softmax_are_one_kernel(key_heads, mask):
    model = parse(
        f"""(float[2,4,64,32] q, float[2,{key_heads},64,32] k {mask and ", " + mask}) => (y) {{
          y = Attention<is_causal=1>(q, k, k {mask and ", m"})
        }}""",
        opset=23,
    )
    analysis = clusterjit.analyze(model)
    assert max(kernel.flops for kernel in analysis.clusters[0].kernels) >= analysis.flops.value


X = random(1, 2, 3, 4)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Op("Attention", X, X, X, opset=25, left_window_size=-2), "must be -1 or more"),
        (Op("Attention", X, X, X, opset=24, left_window_size=1), "no attribute 'left_window_size'"),
        (Op("Attention", X, X, X, random(1, 1, 1, 3, 3), opset=23), "rank 4 or less"),
        (Op("Attention", X, X[:, :1], X[:, :1], random(3, 3, 3), opset=23), "cannot broadcast"),
        (Op("Attention", X, X, X, None, None, None, ints(1, 2), opset=24), "nonpad_kv_seqlen"),
    ],
)
def test_bad_nodes_are_explained(op, message):
    op.fails(message)
