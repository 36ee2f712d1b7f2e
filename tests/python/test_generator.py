"""clusterjit.Generator and `clusterjit generate`, on a small model with random weights."""

import collections
import json
import signal

import numpy as np
import pytest

import clusterjit
import small_decoder
from helpers import parse, run_command
from small_decoder import WORDS, greedy, logits_after

PROMPT = [5, 17, 60, 33, 8]


def some_tokens(count):
    return np.random.default_rng(count).integers(4, len(WORDS), count).tolist()


@pytest.fixture(params=[True, False], ids=["in place", "growing"])
def folder(request, tmp_path):
    return small_decoder.write(tmp_path / "model", request.param)


@pytest.mark.parametrize(
    "options", [{}, {"compile_mode": "dynamic", "general_code": "always", "guard_pages": "after"}]
)
def test_greedy_tokens_are_those_of_the_model_without_a_cache(folder, options):
    generator = clusterjit.Generator(folder, **options)
    for prompt in (PROMPT, some_tokens(300), [7]):
        assert list(generator.tokens(prompt, max_new_tokens=20, stop=[])) == greedy(prompt, 20)
    assert generator.statistics.new_tokens == 20 and generator.statistics.decoding_seconds > 0


def test_a_growing_cache_needs_no_compile(folder):
    generator = clusterjit.Generator(folder, compile_mode="dynamic")
    list(generator.tokens(PROMPT, 3, []))
    before = [cluster.compiles for cluster in generator.session.stats().clusters]
    prompt = some_tokens(2046)  # The first cache in place has room for 2,048.
    assert list(generator.tokens(prompt, 5, [])) == greedy(prompt, 5)
    assert [cluster.compiles for cluster in generator.session.stats().clusters] == before


def test_a_shared_prefix_is_not_computed_again(folder):
    generator = clusterjit.Generator(folder)
    first = some_tokens(150)
    reply = list(generator.tokens(first, 4, []))
    for prompt, reused in [
        (first + reply + PROMPT, 153),
        (first[:90] + [3], 90),
        (first[:90] + [3], 90),
        (PROMPT, 0),
    ]:
        assert list(generator.tokens(prompt, 3, [])) == greedy(prompt, 3)
        assert generator.statistics.reused_tokens == reused


def test_what_ends_a_reply(tmp_path):
    want = greedy(PROMPT, 7)
    folder = small_decoder.write(tmp_path, False, context_length=12)
    generator = clusterjit.Generator(folder)
    assert list(generator.tokens(PROMPT, stop=[])) == want
    assert list(generator.tokens(PROMPT, 0)) == list(generator.tokens(some_tokens(12))) == []
    assert list(generator.tokens(PROMPT, stop=[want[3]])) == want[: want.index(want[3])]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, want[2]]}))
    assert list(clusterjit.Generator(folder).tokens(PROMPT)) == want[: want.index(want[2])]


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 0.7},
        {"top_k": 3},
        {"top_p": 0.8},
        {"temperature": 3, "top_k": 80, "top_p": 0.97},
    ],
)
def test_draws_follow_the_probabilities(tmp_path, sampling):
    generator = clusterjit.Generator(small_decoder.write(tmp_path, True))
    logits = logits_after(PROMPT) / sampling.get("temperature", 1)
    order = np.argsort(-logits)[: sampling.get("top_k")]
    shares = np.exp(logits[order]) / np.exp(logits[order]).sum()
    shares = shares[np.cumsum(shares) - shares < sampling.get("top_p", 2)]
    drawn = collections.Counter(
        next(generator.tokens(PROMPT, stop=[], seed=seed, **sampling)) for seed in range(3000)
    )
    assert set(drawn) <= set(order[: len(shares)]) and len(drawn) > 1
    np.testing.assert_allclose(
        [drawn[t] / 3000 for t in order[: len(shares)]], shares / shares.sum(), atol=0.03
    )
    replies = [
        list(generator.tokens(PROMPT, 30, [], seed=seed, **sampling)) for seed in (1, 1, 2, None)
    ]
    assert replies[0] == replies[1] != replies[2] != replies[3]


def words(tokens):
    return "".join(f" {WORDS[token]}" for token in tokens)


def test_text_and_messages(folder):
    generator = clusterjit.Generator(folder)
    want = greedy(PROMPT, 8)
    assert "".join(generator.text(words(PROMPT), 8, stop=[])) == words(want)
    stop = words(want[3:5])
    assert "".join(generator.text(words(PROMPT), 8, stop=stop)) == words(want).partition(stop)[0]
    messages = [{"role": "user", "content": words(PROMPT)}]
    assert "".join(generator.text(messages, 8, stop=[])) == words(greedy([1, *PROMPT, 0, 2], 8))
    with pytest.raises(clusterjit.InputError, match="refuses the messages: only users"):
        generator.text([{"role": "king", "content": ""}])


def test_a_template_is_sandboxed(tmp_path):
    folder = small_decoder.write(tmp_path, True)
    (folder / "chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    with pytest.raises(clusterjit.ModelError, match=r"chat template .* unsafe"):
        clusterjit.Generator(folder).text([{"role": "user", "content": "w1"}])


def test_bad_requests(tmp_path):
    folder = small_decoder.write(tmp_path, True, context_length=50)
    (folder / "tokenizer.json").unlink()
    generator = clusterjit.Generator(folder)
    for arguments, sampling, message in [
        ([some_tokens(51)], {}, "has 51 tokens, past the model's context length of 50"),
        ([[]], {}, "has no tokens"),
        ([[96]], {}, "token 96, but the model's are from 0 to 95"),
        (["text"], {}, "must be a list of token ids"),
        ([[1.5]], {}, "whole numbers"),
        ([PROMPT, -1], {}, "cannot be negative"),
        ([PROMPT], {"temperature": -1}, "temperature must be"),
        ([PROMPT], {"top_p": 0}, "top_p must be"),
    ]:
        with pytest.raises(clusterjit.InputError, match=message):
            generator.tokens(*arguments, **sampling)
    with pytest.raises(clusterjit.ModelNotFoundError, match=r"needs a tokenizer.*tokenizer.json"):
        generator.text("w1")
    old, new = generator.tokens(PROMPT), generator.tokens(PROMPT, 2, [])
    with pytest.raises(clusterjit.RunError, match="has started another"):
        next(old)
    assert list(new) == greedy(PROMPT, 2)
    generator.close()
    with pytest.raises(clusterjit.RunError, match="closed"):
        generator.tokens(PROMPT)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["model"].update(encoder={}), "it has a model.encoder"),
        (lambda c: c.update(search={"num_beams": 4}), "beam search"),
        (lambda c: c["model"].update(context_length="long"), "context_length must be a whole"),
        (lambda c: c["model"]["decoder"].pop("head_size"), "is not declared as"),
        (
            lambda c: c["model"]["decoder"].update(inputs={"past_key_names": "k"}),
            "no key-value cache",
        ),
        (
            lambda c: c["model"]["decoder"].update(inputs={"attention_mask": "m"}),
            "feed 'attention_mask'",
        ),
        (lambda c: c["model"]["decoder"].update(filename="gone.onnx"), "gone.onnx"),
    ],
)
def test_unsupported_configurations(tmp_path, change, message):
    path = small_decoder.write(tmp_path, True) / "genai_config.json"
    change(config := json.loads(path.read_text()))
    path.write_text(json.dumps(config))
    with pytest.raises(clusterjit.ModelError, match=message):
        clusterjit.Generator(tmp_path)


def test_a_folder_that_is_no_model(tmp_path):
    with pytest.raises(
        clusterjit.ModelNotFoundError, match=r"genai_config\.json or a config\.json"
    ):
        clusterjit.Generator(tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(clusterjit.ModelError, match="is no JSON object"):
        clusterjit.Generator(tmp_path)


def test_ctrl_c_leaves_the_generator_usable(folder):
    generator = clusterjit.Generator(folder, compile_mode="dynamic")
    list(generator.tokens(PROMPT, 2))
    prompt = some_tokens(3900)
    reply = generator.tokens(prompt, 1)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            next(reply)
            signal.pause()
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert list(generator.tokens(prompt[:400], 3, [])) == greedy(prompt[:400], 3)


def test_the_command(folder):
    process = run_command(
        "clusterjit", "generate", folder, "--prompt", words(PROMPT), "--max-new-tokens", "5"
    )
    assert process.stdout == words(greedy([1, *PROMPT, 0, 2], 5)) + "\n"
    assert "prompt: 8 tokens" in process.stderr and process.stderr.count("tokens/s") == 2


def test_only_the_last_position_is_computed():
    weight = np.random.default_rng(0).standard_normal((64, 500), np.float32)
    model = parse(
        "(float[1,S,64] x) => (y) { p = MatMul(x, w)  y = Tanh(p) }", weights={"w": weight}
    )
    session = clusterjit.InferenceSession(model, last_position=["y"], profile=True)
    x = np.random.default_rng(1).standard_normal((1, 100, 64), np.float32)
    np.testing.assert_allclose(
        session.run(None, {"x": x})[0], np.tanh(x[:, -1:] @ weight), atol=1e-4
    )
    assert sum(call.flops for call in session.stats().kernel_calls) < 3 * weight.size
    with pytest.raises(clusterjit.OptionError, match=r"last_position.*'z'"):
        clusterjit.InferenceSession(model, last_position=["z"])
