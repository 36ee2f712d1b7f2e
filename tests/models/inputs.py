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
