"""A model folder's tokenizer and chat template."""

import datetime
import json
import pathlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from clusterjit._base import optional
from clusterjit.errors import InputError, ModelError, ModelNotFoundError

Messages = Sequence[Mapping[str, Any]]


def _read_json(path: pathlib.Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise ModelError(f"{path} is no JSON object")
    return content


def _refuse(message: str) -> NoReturn:
    raise InputError(f"the chat template refuses the messages: {message}")


class Tokenizer:
    def __init__(self, folder: pathlib.Path) -> None:
        path = folder / "tokenizer.json"
        if not path.is_file():
            raise ModelNotFoundError(f"text needs a tokenizer, but there is no {path}")
        tokenizers = optional.require("tokenizers", "generating text")
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises no class of its own.
            raise ModelError(f"cannot read {path}: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._decode_stream = tokenizers.decoders.DecodeStream
        self._folder = folder
        self._config = _read_json(folder / "tokenizer_config.json")

    def template(self) -> str | None:
        if (path := self._folder / "chat_template.jinja").is_file():
            return path.read_text(encoding="utf-8-sig", errors="replace")
        found = self._config.get("chat_template")
        if isinstance(found, list):
            found = next((t.get("template") for t in found if t.get("name") == "default"), None)
        return found if isinstance(found, str) else None

    def _render(self, messages: Messages) -> str:
        """As Hugging Face's transformers does, for which templates are written."""
        import jinja2.sandbox

        if (template := self.template()) is None:
            raise ModelError(f"{self._folder} has no chat template, so give the prompt as text")
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda x, **how: json.dumps(
            x, **{"ensure_ascii": False} | how
        )
        special = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in self._config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        try:
            return environment.from_string(template).render(
                special,
                messages=list(messages),
                add_generation_prompt=True,
                raise_exception=_refuse,
                strftime_now=datetime.datetime.now().strftime,
            )
        except InputError:
            raise
        except Exception as error:  # A template can raise whatever Python does.
            raise ModelError(f"the chat template of {self._folder} failed: {error}") from None

    def encode(self, prompt: str | Messages) -> list[int]:
        is_text = isinstance(prompt, str)
        if not is_text and not (
            isinstance(prompt, Sequence)
            and all(isinstance(m, Mapping) and "role" in m for m in prompt)
        ):
            raise InputError("the prompt must be text, or a list of messages that have a role")
        text = prompt if isinstance(prompt, str) else self._render(prompt)
        try:
            # A template writes the special tokens itself.
            return list(self._tokenizer.encode(text, add_special_tokens=is_text).ids)
        except TypeError:
            raise InputError("the prompt is not valid Unicode") from None

    def decode(self, prompt: list[int], reply: Iterable[int]) -> Iterator[str]:
        """Each piece is whole characters. The prompt's end decides whether a space leads."""
        stream = self._decode_stream(ids=prompt[-4:], skip_special_tokens=True)
        for token in reply:
            if piece := stream.step(self._tokenizer, token):
                yield piece
