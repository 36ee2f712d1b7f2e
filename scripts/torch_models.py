"""The PyTorch models that fetch_models.py exports. PyTorch is imported only when one is needed."""

import dataclasses
import pathlib
import shutil
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass
class Recipe:
    """`forward(module, *inputs)` with example inputs, and the names of their dynamic axes."""

    module: Any
    forward: Callable[..., Any]
    inputs: dict[str, tuple[Any, dict[int, str]]]
    outputs: list[str]


def _pretrained(kind: str, name: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(name)


def _image_classifier(name: str) -> Recipe:
    import torch

    return Recipe(
        _pretrained("AutoModelForImageClassification", name),
        lambda module, pixels: module(pixels).logits,
        {"pixel_values": (torch.randn(2, 3, 224, 224), {0: "batch"})},
        ["logits"],
    )


def _distilbert() -> Recipe:
    import torch

    axes = {0: "batch", 1: "length"}
    mask = torch.ones(2, 9, dtype=torch.int64)
    mask[1, 6:] = 0
    return Recipe(
        _pretrained("AutoModel", "distilbert/distilbert-base-uncased"),
        lambda module, ids, mask: module(ids, mask).last_hidden_state,
        {"input_ids": (torch.randint(999, (2, 9)), axes), "attention_mask": (mask, axes)},
        ["last_hidden_state"],
    )


def _decoder(repository: str, past_name: str) -> Recipe:
    import torch
    import transformers

    def forward(module: Any, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = module(
            ids, past_key_values=cache, attention_mask=mask, position_ids=positions
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    axes = {0: "batch", 1: "length"}
    model = _pretrained("AutoModelForCausalLM", repository).float()
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    past = (2, heads, 5, config.hidden_size // config.num_attention_heads)
    parts = [f"{i}.{part}" for i in range(config.num_hidden_layers) for part in ("key", "value")]
    mask = torch.ones(2, 8, dtype=torch.int64)
    mask[1, 0] = 0
    return Recipe(
        model,
        forward,
        {
            "input_ids": (torch.randint(999, (2, 3)), axes),
            "attention_mask": (mask, {0: "batch", 1: "total"}),
            "position_ids": (torch.arange(5, 8).repeat(2, 1), axes),
            **{f"{past_name}.{p}": (torch.randn(past), {0: "batch", 2: "past"}) for p in parts},
        },
        ["logits", *(f"present.{part}" for part in parts)],
    )


def _whisper_encoder() -> Recipe:
    import torch

    return Recipe(
        _pretrained("AutoModel", "openai/whisper-tiny").encoder,
        lambda module, features: module(features).last_hidden_state,
        {"input_features": (torch.randn(2, 80, 3000), {0: "batch"})},
        ["last_hidden_state"],
    )


def _whisper_decoder() -> Recipe:
    import torch

    def forward(module: Any, ids: Any, encoded: Any) -> Any:
        mask = torch.ones_like(ids)  # Without one, the decoder uses an op that cannot be exported.
        states = module.model.decoder(ids, mask, encoder_hidden_states=encoded, use_cache=False)
        return module.proj_out(states.last_hidden_state)

    return Recipe(
        _pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny"),
        forward,
        {
            "input_ids": (torch.randint(999, (2, 5)), {0: "batch", 1: "length"}),
            "encoder_hidden_states": (torch.randn(2, 1500, 384), {0: "batch"}),
        },
        ["logits"],
    )


def _lstm() -> Recipe:
    import torch

    return Recipe(
        torch.nn.LSTM(40, 96, num_layers=2, bidirectional=True),
        lambda module, frames: module(frames)[0],
        {"frames": (torch.randn(7, 2, 40), {0: "length", 1: "batch"})},
        ["states"],
    )


MODELS: dict[str, Callable[[], Recipe]] = {
    "resnet50": lambda: _image_classifier("microsoft/resnet-50"),
    "vit": lambda: _image_classifier("google/vit-base-patch16-224"),
    "distilbert": _distilbert,
    "distilgpt2": lambda: _decoder("distilbert/distilgpt2", "past"),
    "whisper-encoder": _whisper_encoder,
    "whisper-decoder": _whisper_decoder,
    "lstm": _lstm,
}


def export(name: str, dynamo: bool, path: pathlib.Path) -> None:
    import torch

    torch.manual_seed(0)
    _export(MODELS[name](), dynamo, path)


def export_decoder(repository: str, dynamo: bool, path: pathlib.Path) -> None:
    """`path` links into a folder that also has the configuration and the tokenizer."""
    import huggingface_hub

    (folder := path.with_suffix("")).mkdir()
    _export(_decoder(repository, "past_key_values"), dynamo, folder / "model.onnx")
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(huggingface_hub.hf_hub_download(repository, file), folder / file)
    path.symlink_to(f"{folder.name}/model.onnx")


def _export(recipe: Recipe, dynamo: bool, path: pathlib.Path) -> None:
    import torch

    wrapper: Any = torch.nn.Module()
    wrapper.model = recipe.module
    wrapper.forward = lambda *inputs: recipe.forward(wrapper.model, *inputs)
    examples = tuple(example for example, _ in recipe.inputs.values())
    axes = {input_name: dynamic for input_name, (_, dynamic) in recipe.inputs.items()}
    options: dict[str, Any] = (
        {"dynamic_shapes": (tuple(axes.values()),)}
        if dynamo
        else {"dynamic_axes": axes, "opset_version": 17}
    )
    torch.onnx.export(
        wrapper.eval(),
        examples,
        str(path),
        input_names=list(recipe.inputs),
        output_names=recipe.outputs,
        dynamo=dynamo,
        **options,
    )
