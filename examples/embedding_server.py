"""Serves sentence embeddings from gunicorn. Change one import, and it runs on ONNX Runtime.

    MODEL=model.onnx TOKENIZER=tokenizer.json gunicorn --preload --workers 4 embedding_server:app
    curl localhost:8000 --data '["A first sentence.", "And another."]'

With --preload this file runs once, before the workers are forked, so that they share the weights.
"""

import json
import os
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

import numpy as np
import tokenizers

import clusterjit as ort

MAX_TOKENS = 256
MAX_TEXTS = 64
MAX_BODY_BYTES = 1 << 20

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Its threads do not survive a fork.
tokenizer = tokenizers.Tokenizer.from_file(os.environ["TOKENIZER"])
tokenizer.enable_truncation(MAX_TOKENS)
tokenizer.enable_padding()

options = ort.SessionOptions()
options.intra_op_num_threads = 1  # The workers already fill the cores.
session = ort.InferenceSession(os.environ["MODEL"], options, providers=["CPUExecutionProvider"])
if hasattr(session, "warmup"):
    session.warmup()  # After this, no request waits for the compiler.


def embed(texts: list[str]) -> list[list[float]]:
    """The mean of each text's token vectors, scaled to length 1."""
    encodings = tokenizer.encode_batch(texts)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    feeds = {
        "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }
    sums = (session.run(None, feeds)[0] * mask[..., None].astype(np.float32)).sum(axis=1)
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    embeddings: list[list[float]] = (sums / np.maximum(lengths, 1e-12)).tolist()
    return embeddings


def read_texts(environ: WSGIEnvironment) -> list[str]:
    body = environ["wsgi.input"].read(MAX_BODY_BYTES + 1)
    if len(body) > MAX_BODY_BYTES:
        raise ValueError(f"the request is over {MAX_BODY_BYTES} bytes")
    texts = json.loads(body)
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise ValueError("expected a JSON list of strings")
    if not 1 <= len(texts) <= MAX_TEXTS:
        raise ValueError(f"expected from 1 to {MAX_TEXTS} texts")
    return texts


def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    """POST gives the embeddings of a list of texts. GET is the readiness probe."""
    status = "200 OK"
    result: object = "ready"
    if environ["REQUEST_METHOD"] == "POST":
        try:
            texts = read_texts(environ)
        except ValueError as error:
            status, result = "400 Bad Request", {"error": str(error)}
        else:
            result = embed(texts)
    body = json.dumps(result).encode()
    start_response(
        status, [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    )
    return [body]


embed(["A first run, so that whatever it sets up is shared too."])
