"""Seeded inputs for the real models."""

import numpy as np

from helpers import random


def tokens(batch, length, vocabulary=20000):
    return np.random.default_rng([batch, length]).integers(1, vocabulary, (batch, length))


def text(batch, length):
    """Each row has more padding than the one before."""
    lengths = np.maximum(length - 3 * np.arange(batch), 1)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": tokens(batch, length) * mask, "attention_mask": mask}


def minilm(batch, length):
    return {**text(batch, length), "token_type_ids": np.zeros((batch, length), np.int64)}


def images(batch):
    return {"pixel_values": random(batch, 3, 224, 224)}


def audio(batch):
    return {"input_features": random(batch, 80, 3000)}


def transcript(batch, length):
    return {"input_ids": tokens(batch, length), "encoder_hidden_states": random(batch, 1500, 384)}


def frames(length, batch):
    return {"frames": random(length, batch, 40)}


def phonemes(length):
    """Both noise scales are zero, which makes the voice deterministic."""
    return {
        "input": tokens(1, length, 120),
        "input_lengths": np.array([length]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def wines(count):
    from sklearn import datasets

    return {"X": datasets.load_wine().data[:: 178 // count][:count].astype(np.float32)}


def text_lines(batch, height, width):
    """Light paper with rows of dark marks, in which a text detector finds something."""
    marks = np.kron(random(batch, 1, height // 4, width // 4) > 0, np.ones((3, 4, 4)))
    in_a_line = (np.arange(height) % 48 >= 24)[:, None]
    return {"x": np.where(in_a_line, 1 - 2 * marks, 1).astype(np.float32)}


def file_bytes(batch):
    return {"bytes": tokens(batch, 2048, 256).astype(np.int32)}


def features(rows):
    return {"x": 3 * random(rows, 40)}


def utterance():
    """The phonemes of "How could I know?". Random ones drive the vocoder far past full scale."""
    phonemes = [0, 50, 157, 43, 135, 16, 53, 135, 46, 16, 43, 102, 16, 56, 156, 57, 135, 6, 0]
    return {
        "input_ids": np.array([phonemes]),
        "style": np.zeros((1, 256), np.float32),
        "speed": np.ones(1, np.float32),
    }


def smollm2(new, past):
    caches = {
        f"past_key_values.{layer}.{part}": random(1, 3, past, 64, seed=2 * layer + number) / 4
        for layer in range(30)
        for number, part in enumerate(["key", "value"])
    }
    mask = np.ones((1, past + new), np.int64)
    return {"input_ids": tokens(1, new), "attention_mask": mask, **caches}
