"""Generates tokens and text from a language model."""

import operator
import os
import pathlib
import secrets
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

from clusterjit import _native
from clusterjit._generation.tokenizer import Messages, Tokenizer
from clusterjit.errors import InputError, RunError
from clusterjit.session import InferenceSession


class GenerationStatistics(NamedTuple):
    """Of the latest reply, so far. The prompt's time runs to the first token."""

    prompt_tokens: int = 0
    reused_tokens: int = 0  # Those of the prompt that the cache had.
    prompt_seconds: float = 0
    new_tokens: int = 0
    decoding_seconds: float = 0


def _whole_number(value: Any, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} takes whole numbers, not {value!r}") from None
    if not -(2**63) <= number < 2**63:
        raise InputError(f"{name} cannot be {number}")
    return number


def _token_list(tokens: Any, name: str) -> list[int]:
    if isinstance(tokens, str | bytes) or not isinstance(tokens, Iterable):
        raise InputError(f"{name} must be a list of token ids, not {type(tokens).__name__}")
    return [_whole_number(token, name) for token in tokens]


def _until(pieces: Iterable[str], stops: list[str]) -> Iterator[str]:
    """The text before the first of `stops`. What may begin one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            held = held[: min(found)]
            break
        safe = next(
            i
            for i in range(len(held) + 1)
            if i == len(held) or any(s.startswith(held[i:]) for s in stops)
        )
        if safe:
            yield held[:safe]
        held = held[safe:]
    if held:
        yield held


class Generator:
    """A language model and one sequence's key-value cache. A new reply ends the one before.

    Args:
        folder: from onnxruntime-genai's builder, or with a config.json and a decoder that has
            `past_key_values` inputs.
        options: as for InferenceSession.
    """

    def __init__(self, folder: str | os.PathLike[str], **options: Any) -> None:
        self._folder = pathlib.Path(folder)
        decoder = _native.DecoderFolder(os.fspath(folder))
        self.context_length = decoder.context_length
        options.setdefault("last_position", [decoder.logits])
        options.setdefault("model_name", self._folder.resolve().name)
        self.session = InferenceSession(decoder.model, **options)
        self._generator: _native.Generator | None = _native.Generator.create(self.session, decoder)
        self._tokenizer: Tokenizer | None = None
        self._lock = threading.RLock()
        self._replies = 0
        self.statistics = GenerationStatistics()

    def tokens(
        self,
        prompt_ids: Iterable[int],
        max_new_tokens: int | None = None,
        stop: Iterable[int] | None = None,
        *,
        temperature: float | None = None,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[int]:
        """Yields the reply's token ids, until one of `stop`, which is left out, or a full context.

        Args:
            stop: by default the model's own end tokens. `[]` never stops early.
            temperature: 0 takes the likeliest token. That is the default, unless `top_k` or `top_p`
                is given, and then it is 1.
            top_k, top_p: draw from so many of the likeliest tokens, and of those from the fewest
                whose probabilities total this much.
            seed: by default a new one.
        """
        prompt = _token_list(prompt_ids, "the prompt")
        if temperature is None:
            temperature = 1.0 if top_k or top_p != 1 else 0.0
        with self._lock:
            generator = self._open_generator()
            generator.start(
                prompt,
                None if max_new_tokens is None else _whole_number(max_new_tokens, "max_new_tokens"),
                None if stop is None else _token_list(stop, "stop"),
                float(temperature),
                _whole_number(top_k, "top_k"),
                float(top_p),
                secrets.randbits(64) if seed is None else operator.index(seed) % 2**64,
            )
            self._replies += 1
            self.statistics = GenerationStatistics(len(prompt), generator.reused_tokens)
            return self._reply(self._replies)

    def text(
        self,
        prompt: str | Messages,
        max_new_tokens: int | None = None,
        stop: str | Iterable[int | str] | None = None,
        **sampling: Any,
    ) -> Iterator[str]:
        """Yields the reply in pieces. Text is continued, and messages go through the chat template.

        The arguments are those of `tokens`. Strings in `stop` end the reply too, beside the model's own
        end tokens unless it has ids.
        """
        stops = [stop] if isinstance(stop, str) else list(stop or [])
        strings = [s for s in stops if isinstance(s, str)]
        if "" in strings:
            raise InputError("stop cannot hold an empty string")
        ids = [s for s in stops if not isinstance(s, str)]
        prompt_ids = self.tokenizer().encode(prompt)
        keeps_own = stop is None or (strings and not ids)
        reply = self.tokens(prompt_ids, max_new_tokens, None if keeps_own else ids, **sampling)
        return _until(self.tokenizer().decode(prompt_ids, reply), strings)

    def tokenizer(self) -> Tokenizer:
        """The folder's, with `encode(text_or_messages)`, and `template()`, which may be None."""
        self._tokenizer = self._tokenizer or Tokenizer(self._folder)
        return self._tokenizer

    def close(self) -> None:
        """Frees the cache and the session."""
        with self._lock:
            self._generator = None
            self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_generator(self) -> _native.Generator:
        if self._generator is None:
            raise RunError("the generator is closed")
        return self._generator

    def _step(self, reply: int) -> int | None:
        with self._lock:
            if reply != self._replies:
                raise RunError("this reply has ended, since its generator has started another")
            began = time.perf_counter()
            token = self._open_generator().next()
            seconds, old = time.perf_counter() - began, self.statistics
            if not old.prompt_seconds:
                old = old._replace(prompt_seconds=seconds)
            elif token is not None:
                old = old._replace(decoding_seconds=old.decoding_seconds + seconds)
            self.statistics = old._replace(new_tokens=old.new_tokens + (token is not None))
            return token

    def _reply(self, reply: int) -> Iterator[int]:
        while (token := self._step(reply)) is not None:
            yield token
