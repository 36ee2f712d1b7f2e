"""Each engine turns a prompt into an iterator of greedy tokens, from an empty key-value cache."""

import json
import logging
import pathlib
from collections.abc import Callable, Iterator

import numpy as np

Generate = Callable[[list[int]], Iterator[int]]
CONTEXT = 2048


def _clusterjit(model: pathlib.Path, threads: int, cache: str) -> Generate:
    import clusterjit

    generator = clusterjit.Generator(model.parent, threads=threads, cache_dir=cache)

    def generate(prompt: list[int]) -> Iterator[int]:
        generator.session.wait_for_compiles()
        generator.tokens([prompt[0] + 1])  # So that nothing of the last prompt is reused.
        return generator.tokens(prompt, stop=[])

    return generate


def _genai(model: pathlib.Path, threads: int, cache: str) -> Generate:
    import onnxruntime_genai as genai

    config = genai.Config(str(model.parent))
    decoder = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": decoder}}))
    loaded = genai.Model(config)

    def generate(prompt: list[int]) -> Iterator[int]:
        parameters = genai.GeneratorParams(loaded)
        length = len(prompt) + 128
        parameters.set_search_options(max_length=length, min_length=length, do_sample=False)
        generator = genai.Generator(loaded, parameters)
        generator.append_tokens(prompt)
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return generate


def _llama(model: pathlib.Path, threads: int, flash_attention: bool) -> Generate:
    import llama_cpp as llama

    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    if "AVX2 = 1" not in llama.llama_print_system_info().decode():
        raise RuntimeError("llama.cpp was not built for this CPU")
    loaded = llama.llama_model_load_from_file(bytes(model), llama.llama_model_default_params())
    settings = llama.llama_context_default_params()
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = CONTEXT, threads, threads
    settings.flash_attn_type = int(flash_attention)
    context = llama.llama_init_from_model(loaded, settings)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(loaded))

    def generate(prompt: list[int]) -> Iterator[int]:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        while True:
            tokens = (llama.llama_token * len(prompt))(*prompt)
            if llama.llama_decode(context, llama.llama_batch_get_one(tokens, len(prompt))):
                raise RuntimeError("llama.cpp failed")
            logits = np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), [vocabulary])
            prompt = [int(logits.argmax())]
            yield prompt[0]

    return generate


# Each engine's module, its model among those of scripts/fetch_models.py, and how it is opened. That of
# onnxruntime-genai is built to compute only a prompt's last logits.
ENGINES: dict[str, tuple[str, str, Callable[[pathlib.Path, int, str], Generate]]] = {
    "clusterjit": ("clusterjit", "smollm2-4bit", _clusterjit),
    "onnxruntime-genai": ("onnxruntime_genai", "smollm2-4bit-pruned", _genai),
    "llama.cpp": ("llama_cpp", "smollm2-gguf", lambda model, n, _: _llama(model, n, False)),
    "llama.cpp -fa": ("llama_cpp", "smollm2-gguf", lambda model, n, _: _llama(model, n, True)),
}
