"""A language model of two layers with random weights, in the two layouts that the generator takes."""

import json

import numpy as np
import onnx

from helpers import parse, random

WORDS = ["<eos>", "<user>", "<bot>", "[?]", *(f"w{i}" for i in range(92))]
HEADS, SHARED, SIZE, LAYERS = 4, 2, 16, 2
WIDTH = HEADS * SIZE
SHAPES = {"q": WIDTH, "k": SHARED * SIZE, "v": SHARED * SIZE, "o": WIDTH}
WEIGHTS = {
    "table": random(len(WORDS), WIDTH),
    "head": random(WIDTH, len(WORDS)) / 4,
    **{
        f"{name}{i}": random(WIDTH, size, seed=10 * i + j) / 4
        for i in range(LAYERS)
        for j, (name, size) in enumerate(SHAPES.items())
    },
}
TEMPLATE = """{% for m in messages %}{% if m.role != 'user' %}{{ raise_exception('only users') }}{% endif %}
<user> {{ m.content }} {{ eos_token }} {% endfor %}{% if add_generation_prompt %}<bot>{% endif %}"""


def logits_after(tokens):
    """The whole model again, with no cache."""
    x = WEIGHTS["table"][tokens].astype(float)
    for i in range(LAYERS):
        q, k, v = ((x @ WEIGHTS[f"{n}{i}"]).reshape(len(x), -1, SIZE).swapaxes(0, 1) for n in "qkv")
        k, v = (np.repeat(y, HEADS // SHARED, 0) for y in (k, v))
        scores = np.where(np.tri(len(x)), q @ k.swapaxes(1, 2) / SIZE**0.5, -np.inf)
        weights = np.exp(scores - scores.max(2, keepdims=True))
        mixed = (weights / weights.sum(2, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = np.tanh(x + mixed @ WEIGHTS[f"o{i}"])
    return x[-1] @ WEIGHTS["head"]


def greedy(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits_after(tokens).argmax()))
    return tokens[len(prompt) :]


def _model(in_place):
    lines = ["x0 = Gather(table, input_ids)"]
    if in_place:
        lines += [
            "n = ReduceSum<keepdims = 0>(attention_mask, ones)  m = Sub(n, one)  last = Cast<to = 6>(m)",
            "s = Shape(attention_mask)  t = Gather(s, one)  total = Cast<to = 6>(t)",
        ]
    inputs, outputs = [], []
    for i in range(LAYERS):
        past, present = (
            [f'"{t}.{i}.{part}"' for part in ("key", "value")]
            for t in ("past_key_values", "present")
        )
        inputs += [f"float[B,{SHARED},P,size] {name}" for name in past]
        outputs += present
        operands = f"qs{i}, ks{i}, vs{i}"
        attend = (
            f"com.microsoft.GroupQueryAttention<num_heads = {HEADS}, kv_num_heads = {SHARED}>({operands}, {', '.join(past)}, last, total)"
            if in_place
            else f"Attention<is_causal = 1, q_num_heads = {HEADS}, kv_num_heads = {SHARED}>({operands}, , {', '.join(past)})"
        )
        lines += [f"{n}s{i} = MatMul(x{i}, {n}{i})" for n in "qkv"]
        lines += [f"a{i}, {', '.join(present)} = {attend}  b{i} = MatMul(a{i}, o{i})"]
        lines += [f"c{i} = Add(x{i}, b{i})  x{i + 1} = Tanh(c{i})"]
    graph = f"""(int64[B,S] input_ids, int64[B,T] attention_mask, {", ".join(inputs)})
        => (float[B,S,{len(WORDS)}] logits, {", ".join(outputs)}) {{ {" ".join(lines)} logits = MatMul(x{LAYERS}, head) }}"""
    constants = {"one": np.array(1), "ones": np.array([1])} if in_place else {}
    return parse(graph, 24, WEIGHTS | constants, {"com.microsoft": 1})


def write(folder, in_place, context_length=4000):
    """With `in_place` as onnxruntime-genai's builder would, and otherwise as an export from Hugging Face."""
    import tokenizers

    folder.mkdir(exist_ok=True)
    onnx.save(_model(in_place), folder / "model.onnx")
    if in_place:
        decoder = {"filename": "model.onnx", "head_size": SIZE}
        config = {
            "model": {"context_length": context_length, "eos_token_id": 0, "decoder": decoder}
        }
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    else:
        config = {"max_position_embeddings": context_length, "eos_token_id": [0], "head_dim": SIZE}
    (folder / ("genai_config.json" if in_place else "config.json")).write_text(json.dumps(config))
    settings = {"eos_token": {"content": "<eos>"}} | (
        {} if in_place else {"chat_template": TEMPLATE}
    )
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}, "[?]")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
