"""ONNX Runtime's attention ops."""

import numpy as np
import onnx
import pytest

import clusterjit
from helpers import assert_close, assert_ran_compiled, onnxruntime_session, parse, random
from seeded_variants import Draw, contrib, sweep, theirs
from single_op import MODES

BATCH, HEADS = 2, 3


def multi_head_attributes(d):
    choices = {"unidirectional": [1], "scale": [0.0, 0.3], "mask_filter_value": [-2.0]}
    return {"num_heads": HEADS, **d.some(**choices)}


def multi_head_masks(d, queries, keys):
    """The first key stays, since sums with -10000 are too coarse to compare."""
    flags = d.integers(0, 1, BATCH, queries, keys) | np.int32(np.arange(keys) == 0)
    lengths = d.integers(1, keys, 3 * BATCH + 2)
    return [None, flags, flags[:, 0].copy(), lengths[:BATCH], lengths]


def score_bias(d, queries, keys, batch=BATCH, heads=HEADS):
    return d.maybe(d.floats(d.pick([1, batch]), d.pick([1, heads]), queries, keys))


def multi_head_attention(d):
    queries, keys, past = d.pick([1, 4]), d.pick([1, 4, 6]), d.pick([0, 0, 3])
    size = 4 if past else d.pick([4, 5])
    q, k, v = (d.floats(BATCH, n, HEADS * m) for n, m in [(queries, 4), (keys, 4), (keys, size)])
    bias = d.maybe(d.floats(HEADS * (8 + size)))
    if size == 4 and not past and d.flip():
        k, v = d.floats(2, BATCH, HEADS, keys, 4)
    pasts, length = (d.floats(2, BATCH, HEADS, past, 4) if past else [None, None]), None
    if past and keys == queries and d.flip():
        pasts, length = d.floats(2, BATCH, HEADS, 9, 4), np.int32([past])
    masks = d.pick(multi_head_masks(d, queries, past + keys)), score_bias(d, queries, past + keys)
    outputs = d.pick([3, 4] if past else [1, 3, 4] if size == 4 else [1])
    inputs = q, k, v, bias, *masks, *pasts, length
    op = contrib("MultiHeadAttention", *inputs, outputs=outputs, **multi_head_attributes(d))
    if outputs == 4:
        op.model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return op


def attention(d):
    tokens, past, attributes = d.pick([1, 4]), d.pick([0, 0, 3]), multi_head_attributes(d)
    columns, outputs = 3 * 12, 2 if past or d.flip() else 1
    if outputs == 1 and d.flip():
        columns, attributes["qkv_hidden_sizes"] = 39, [12, 12, 15]
    keys = past + tokens
    ends_and_starts = np.int32([keys] * BATCH + [0, keys // 2])
    mask = d.pick([*multi_head_masks(d, tokens, keys), ends_and_starts, np.int32([[1], [1]])])
    if mask is ends_and_starts:
        attributes["mask_filter_value"] = -3.0
    inputs = d.floats(BATCH, tokens, 7), d.floats(7, columns) / 2, d.floats(columns), mask
    inputs += (d.floats(2, BATCH, HEADS, past, 4),) if past else (None, score_bias(d, tokens, keys))
    return contrib(
        "Attention", *inputs, outputs=outputs, weights=d.pick([(), (1, 2)]), **attributes
    )


def quantized_attention(d):
    tokens, past, columns = d.pick([1, 4]), d.pick([0, 3]), d.pick([(), (36,)])
    # With seven bits, ONNX Runtime's byte products do not saturate.
    low, dtype = d.pick([(0, np.uint8), (-64, np.int8)])
    x = d.integers(0, 255, BATCH, tokens, 7, dtype=np.uint8)
    w = d.integers(low, low + 127, 7, 36, dtype=dtype)
    scales = np.float32(0.004), np.float32(d.integers(2, 6, *columns) / 1000)
    zeros = (
        d.integers(99, 150, dtype=np.uint8),
        d.integers(low + 50, low + 70, *columns, dtype=dtype),
    )
    mask = d.pick(multi_head_masks(d, tokens, past + tokens))
    inputs = x, w, d.floats(36), *scales, mask, *map(d.maybe, zeros)
    inputs += (d.floats(2, BATCH, HEADS, past, 4) if past else None,)
    return contrib("QAttention", *inputs, outputs=2, weights=[1], **multi_head_attributes(d))


GROUP_QUERY_INPUTS = [
    "query",
    "key",
    "value",
    "past_key",
    "past_value",
    "seqlens_k",
    "total",
    "cos",
    "sin",
    "position_ids",
    "bias",
    "sink",
    "k_scale",
    "v_scale",
    "q_norm",
    "k_norm",
    "query_seqlens",
]


def group_query(**given):
    """Takes inputs by name, and attributes. Heads have 16 elements."""
    inputs = [given.pop(name, None) for name in GROUP_QUERY_INPUTS]
    while inputs[-1] is None:
        inputs.pop()
    return contrib("GroupQueryAttention", *inputs, **{"outputs": 3, **given})


def decoder_call(d, batch, tokens, rows, lengths, total, shared=2):
    """The arguments of `group_query` for a past of so many `rows`."""
    q, k, v = (d.floats(batch, tokens, heads * 16) for heads in (4, shared, shared))
    past = d.floats(2, batch, shared, rows, 16)
    call = {"query": q, "key": k, "value": v, "past_key": past[0], "past_value": past[1]}
    call |= {"seqlens_k": np.int32(lengths) - 1, "total": np.int32(total)}
    return call | {"num_heads": 4, "kv_num_heads": shared}


def with_extras(d, call):
    """Adds what does not depend on the kind of cache."""
    (batch, tokens, _), total = call["query"].shape, int(call["total"])
    call = call | d.some(scale=[0.0, 0.1], softcap=[1.5], smooth_softmax=[0, 1])
    call |= {"sink": d.maybe(d.floats(4)), "bias": score_bias(d, tokens, total, batch, 4)}
    if d.flip():
        call |= {"cos": d.floats(20, 8) / 2, "sin": d.floats(20, 8) / 2, "do_rotary": 1}
        call |= d.some(rotary_interleaved=[1])
        call["position_ids"] = d.maybe(d.integers(0, 9, batch, tokens, dtype=np.int64))
    if call["key"].size and d.flip():
        call["query"] = np.concatenate([call.pop(name) for name in ("query", "key", "value")], 2)
    return call


def group_query_attention(d):
    batch, tokens, past = d.pick([(2, 5, 0), (2, 1, 0), (3, 1, 6), (1, 3, 4)])
    total = past + tokens
    reach = d.pick([{}, {"local_window_size": 2}, {"local_window_size": -1}, {"causal": 0}])
    # ONNX Runtime's two kernels differ on the window of a query that is padding.
    shortest = tokens if reach.get("local_window_size") == 2 else 1
    lengths = [total, *d.integers(shortest, total, batch - 1)]
    call = decoder_call(d, batch, tokens, d.pick([past, 11]), lengths, total, d.pick([1, 2, 4]))
    if call["past_key"].shape[2] == 11 and d.flip():
        call["key"] = call["value"] = call["key"][:, :0]
    elif not past and d.flip():
        call["past_key"] = call["past_value"] = None
    call |= reach
    if shown := d.pick([0, 0, 1, 2]):
        call |= {"qk_output": shown, "outputs": 4}
    return group_query(**with_extras(d, call))


def quantized_cache(d):
    tokens, past = d.pick([(4, 0), (1, 5)])
    rows, total = d.pick([past, 9]), past + tokens
    call = decoder_call(d, 2, tokens, rows, [total, total], total)
    bits, low, dtype = d.pick([(8, -128, np.int8), (4, 0, np.uint8)])
    kind, shape = d.pick([("PER_TENSOR", (1,)), ("PER_CHANNEL", (1, 2, 1, 16))])
    for name in ("key", "value"):
        call[f"past_{name}"] = d.integers(low, low + 255, 2, 2, rows, 2 * bits, dtype=dtype)
        call[f"{name[0]}_scale"] = np.float32(2.0 ** (d.integers(1, 2, *shape) - bits))
        call[f"{name[0]}_quant_type"] = kind
    return group_query(**call, kv_cache_bit_width=bits, **d.some(local_window_size=[3]))


VARIANTS = [
    multi_head_attention,
    attention,
    quantized_attention,
    group_query_attention,
    quantized_cache,
]


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_match_onnxruntime(variant):
    sweep(variant, range(60), compiled=1)


def test_a_query_whose_keys_are_all_padding_still_attends():
    x = random(2, 3, 8)
    op = contrib("MultiHeadAttention", x, x, x, None, np.int32([0, 2]), num_heads=2)
    op.matches_onnxruntime(2e-3)  # Scores near -10000 have only three decimals.


def test_beams_read_each_others_past():
    d = Draw(0)
    inputs = *d.floats(3, 6, 1, 8), None, None, None, *d.floats(2, 6, 2, 7, 4), np.int32([4])
    beams = d.integers(0, 2, 2, 3, 7)
    contrib("MultiHeadAttention", *inputs, beams, num_heads=2, outputs=3).matches_onnxruntime()


def test_attention_on_a_shared_buffer_is_that_on_the_rows_in_use():
    x, w, past = random(2, 2, 5), random(5, 24), random(2, 2, 2, 7, 4)
    options = {"num_heads": 2, "unidirectional": 1, "outputs": 2}
    y, present = theirs(contrib("Attention", x, w, w[0], None, past[..., :3, :], **options))
    inputs = x, w, w[0], None, past, None, np.int32(3)
    op = contrib("Attention", *inputs, past_present_share_buffer=1, **options)
    op.gives(y, np.concatenate([present, past[..., 5:, :]], 3))


def assert_specified_rows_match(op, queries, rows, modes):
    """For each sequence, only so many of the output's and the caches' first rows are specified."""

    def specified(y, *caches):
        outputs = [y[i, :n] for i, n in enumerate(queries)]
        return [np.concatenate(outputs), *(c[i, :, :n] for c in caches for i, n in enumerate(rows))]

    for options in modes:
        assert_close(specified(*op.run(cache_dir="", **options)), specified(*theirs(op)), 1e-5)


def test_padded_chunks():
    for seed in range(30):
        d = Draw(seed)
        counts, pasts = np.int32([3, d.pick([0, 1, 2])]), d.integers(1, 4, 2)
        rows = d.pick([4, 9])
        call = decoder_call(d, 2, 3, rows, pasts + counts, max(rows, 7))
        call |= {"query_seqlens": counts, **d.some(local_window_size=[2])}
        op = group_query(**with_extras(d, call))
        assert_specified_rows_match(op, counts, pasts + counts, MODES[: 1 if seed else 3])


def test_a_cache_that_holds_only_a_window():
    for seed in range(40):
        d = Draw(seed)
        (batch, tokens), capacity = d.pick([(3, 1), (1, 2), (1, 7)]), d.pick([3, 4, 6])
        lengths = d.integers(tokens, 15, batch)
        call = decoder_call(d, batch, tokens, capacity, lengths, lengths.max())
        op = group_query(**with_extras(d, call), sliding_window_cache=1, local_window_size=3)
        stride = capacity - 2
        rows = lengths - stride * -(-np.maximum(lengths - capacity, 0) // stride)
        assert_specified_rows_match(op, [tokens] * batch, rows, MODES[: 1 if seed else 3])


def test_queries_and_keys_are_normalised_by_heads():
    d = Draw(0)
    call, (q_norm, k_norm) = decoder_call(d, 2, 3, 0, [3, 3], 3), d.floats(2, 16)

    def normalized(x, weight, epsilon):
        heads = x.reshape(2, 3, -1, 16)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weight).reshape(
            x.shape
        )

    plain = {
        "query": normalized(call["query"], q_norm, 2),
        "key": normalized(call["key"], k_norm, 1),
    }
    op = group_query(**call, q_norm=q_norm, k_norm=k_norm, qk_norm_epsilon=1.0, q_norm_epsilon=2.0)
    assert_close(op.run(auto_jit="off"), theirs(group_query(**call | plain)), 1e-5)


def test_padding_sees_the_window_of_the_last_real_query():
    call = decoder_call(Draw(0), 2, 5, 0, [5, 2], 5)
    op = group_query(**call, local_window_size=2, qk_output=2, outputs=4)
    assert_close(op.run(auto_jit="off"), theirs(op), 1e-5)


def test_unused_rows_of_a_buffer_may_hold_anything():
    call = decoder_call(Draw(0), 2, 1, 8, [5, 2], 5)
    for name in ("past_key", "past_value"):
        call[name][0, :, 4:] = call[name][1, :, 1:] = np.nan
    got = group_query(**call).run()
    assert all(np.isfinite(x).all() for x in got)
    assert_close(got, theirs(group_query(**call)), 1e-5)


DECODER = parse(
    """(float[B,S,128] x, int64[B,T] mask, float[B,2,P,16] past_key, float[B,2,P,16] past_value)
    => (y, key, value) <int64 one = {1}, int64[1] axes = {1}> {
      sums = ReduceSum<keepdims=0>(mask, axes)  last = Sub(sums, one)  seqlens = Cast<to=6>(last)
      shape = Shape(mask)  width = Gather(shape, one)  total = Cast<to=6>(width)
      normal = SimplifiedLayerNormalization(x, gain)
      a, key, value = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
        normal, "", "", past_key, past_value, seqlens, total, cos, sin)
      b = MatMul(a, w)
      y = com.microsoft.SkipSimplifiedLayerNormalization(b, x, gain)
    }""",
    weights={
        "gain": random(128),
        "w": random(64, 128),
        "cos": np.cos(random(32, 8)),
        "sin": np.sin(random(32, 8)),
    },
    domains={"com.microsoft": 1},
)


def test_one_executable_serves_prompts_and_steps_on_either_kind_of_cache():
    session = clusterjit.InferenceSession(DECODER, compile_mode="dynamic", cache_dir="")
    peer = onnxruntime_session(DECODER)
    for rows in (0, 16):
        key = value = np.zeros((1, 2, rows, 16), np.float32)
        total = 0
        for tokens in (5, 1, 1, 3, 1):
            total += tokens
            feeds = {"x": random(1, tokens, 128, seed=total), "mask": np.ones((1, total), np.int64)}
            feeds |= {"past_key": key, "past_value": value}
            _, key, value = got = session.run(None, feeds)
            assert_close(got, peer.run(None, feeds), 1e-5)
    assert_ran_compiled(session)
    assert [cluster.compiles for cluster in session.stats().clusters] == [1]


X, W, STEP = random(2, 3, 8), random(8, 12), decoder_call(Draw(0), 2, 1, 4, [5, 2], 5)
PAST = random(2, 2, 4, 4)


def step(**changes):
    return group_query(**STEP | changes)


def self_attention(*rest, **attributes):
    return contrib("MultiHeadAttention", X, X, X, *rest, **{"num_heads": 2, **attributes})


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (self_attention(num_heads=0), "num_heads is 0"),
        (self_attention(random(23)), "the bias has only"),
        (self_attention(None, np.int32([1, 2, 3])), "lengths does not suit"),
        (self_attention(None, np.ones((2, 1, 3, 3), np.int32)), "rank 1, 2 or 3"),
        (self_attention(None, None, random(2, 3, 3, 3)), "cannot broadcast"),
        (self_attention(None, None, None, PAST), "given together"),
        (self_attention(None, None, None, PAST, PAST, np.int32([2])), "past_sequence_length is"),
        (contrib("MultiHeadAttention", random(2, 3, 2, 3, 4), num_heads=2), "packed QKV"),
        (contrib("Attention", X, W, num_heads=2, do_rotary=1), "do_rotary is not supported"),
        (contrib("Attention", X, W, num_heads=2, qkv_hidden_sizes=[4, 4, 6]), "cannot be split"),
        (contrib("Attention", X, W, num_heads=2, qkv_hidden_sizes=[-2, 8, 6]), "three positive"),
        (contrib("Attention", X, W, None, None, PAST, num_heads=2), "past must have rank 5"),
        (step(kv_num_heads=0), "positive multiple"),
        (step(kv_num_heads=3), "positive multiple"),
        (step(value=None), "given together"),
        (step(key=None, value=None, num_heads=6), "a packed query"),
        (step(total=np.int32(6)), "total_sequence_length must lie between"),
        (step(total=np.int32(-1)), "total_sequence_length must lie between"),
        (step(seqlens_k=np.int32([4, 5])), "out of range"),
        (step(seqlens_k=np.int32([4, -1])), "out of range"),
        (step(seqlens_k=np.int32([4])), "an element for each"),
        (step(query_seqlens=np.int32([1, 2])), "out of range"),
        (step(do_rotary=1), "needs cos_cache"),
        (step(do_rotary=1, cos=random(3, 8), sin=random(3, 8)), "out of range"),
        (step(bias=random(1, 1, 1, 4)), "attention_bias must have shape"),
        (step(causal=0, local_window_size=2), "needs causal"),
        (step(outputs=4), "qk_output"),
        (step(sliding_window_cache=1, local_window_size=5), "cannot hold"),
        (step(k_quant_type="PER_TENSOR", kv_cache_bit_width=8), "needs a k_scale"),
        (step(k_quant_type="PER_ROW"), "unknown k_quant_type"),
    ],
)
def test_bad_nodes_are_explained(op, message):
    op.fails(message)
