"""Real models against ONNX Runtime. Run with `./dev peers && ./dev test tests/models`."""

import json

import inputs
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import clusterjit
from fetch_models import fetch
from helpers import assert_close, onnxruntime_session, run_command

EXPORTED = {
    "resnet50": (inputs.images, [(1,), (2,)]),
    "vit": (inputs.images, [(1,), (2,)]),
    "distilbert": (inputs.text, [(1, 64), (3, 17), (1, 1)]),
    "whisper-encoder": (inputs.audio, [(1,), (2,)]),
    "whisper-decoder": (inputs.transcript, [(1, 4), (2, 9), (1, 1)]),
    "lstm": (inputs.frames, [(7, 2), (50, 3), (1, 1)]),
}
CASES = {
    "minilm": (inputs.minilm, [(1, 128), (4, 37)]),
    "piper": (inputs.phonemes, [(21,), (40,), (9,)]),
    "forest": (inputs.wines, [(1,), (50,)]),
    **EXPORTED,
    **{f"{name}-dynamo": case for name, case in EXPORTED.items()},
    # This exporter fixes the length, so ONNX Runtime refuses any other too.
    "lstm-dynamo": (inputs.frames, [(7, 2), (7, 3), (7, 1)]),
}
# Much of these is shapes that depend on data, or ai.onnx.ml.
PARTLY_ON_THE_HOST = {"piper", "forest"}
# Of the largest output. The voice amplifies rounding: ONNX Runtime's own result is up to 3e-4 from
# a float64 run, and moves by 2e-4 when the embeddings move by one ULP.
TOLERANCES = {"piper": 1e-3}


def compare(name, feeds, **options):
    session = clusterjit.InferenceSession(fetch(name), **options)
    reference = onnxruntime_session(fetch(name))
    for feed in feeds:
        assert_close(session.run(None, feed), reference.run(None, feed), TOLERANCES.get(name, 1e-4))
    assert not any(cluster.evaluator_runs for cluster in session.stats().clusters)
    return session


def most_waits(session):
    return max(cluster.waited_compiles for cluster in session.stats().clusters)


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(name):
    make, sizes = CASES[name]
    report = compare(name, [make(*size) for size in sizes]).clustering()
    clustered = sum(len(cluster.nodes) for cluster in report.clusters)
    if name not in PARTLY_ON_THE_HOST:
        assert clustered >= 0.95 * (clustered + len(report.unclustered))


def test_one_dynamic_executable_runs_minilm_at_both_sizes():
    feeds = [inputs.minilm(1, 128), inputs.minilm(4, 37)]
    (cluster,) = compare("minilm", feeds, compile_mode="dynamic").stats().clusters
    assert cluster.compiles == 1


def test_int8_minilm_is_within_quantisation_error():
    session = clusterjit.InferenceSession(fetch("minilm-int8"))
    for feed in inputs.minilm(1, 128), inputs.minilm(4, 37):
        (exact,) = onnxruntime_session(fetch("minilm")).run(None, feed)
        (theirs,) = onnxruntime_session(fetch("minilm-int8")).run(None, feed)
        (ours,) = session.run(None, feed)
        assert np.linalg.norm(ours - theirs) <= np.linalg.norm(theirs - exact)


def renamed_and_retrained(path):
    model = onnx.load(path)
    for number, node in enumerate(model.graph.node):
        node.name = f"renamed {number}"
    for tensor in model.graph.initializer:
        weight = numpy_helper.to_array(tensor)
        if weight.size > 16 and weight.dtype == np.float32:
            tensor.CopyFrom(numpy_helper.from_array(weight * np.float32(0.75), tensor.name))
    return model


@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_later_processes_generate_no_code(name, tmp_path):
    make, sizes = CASES[name]
    feed = make(*sizes[0])
    np.savez(tmp_path / "in.npz", **feed)
    onnx.save(renamed_and_retrained(fetch(name)), tmp_path / "copy.onnx")
    for number, path in enumerate([fetch(name), fetch(name), tmp_path / "copy.onnx"]):
        log, output = tmp_path / f"{number}.jsonl", tmp_path / f"{number}.npz"
        flags = ["--inputs", tmp_path / "in.npz", "--output", output, "--activity-log", log]
        run_command("clusterjit", "run", path, *flags)
        events = [json.loads(line) for line in log.read_text().splitlines()]
        hits = {
            event["XlaJitCompilationActivity"].get("usedPersistentCache", False)
            for event in events
            if "XlaJitCompilationActivity" in event
        }
        assert hits == {number > 0}
        assert_close(list(np.load(output).values()), onnxruntime_session(path).run(None, feed))


def test_minilm_at_random_sizes_seldom_waits():
    sizes = np.random.default_rng(0).integers(1, [9, 257], (200, 2))
    for most in 3, 0:  # The second session has only the disk cache in common with the first.
        with clusterjit.InferenceSession(fetch("minilm")) as session:
            for batch, length in sizes:
                session.run(None, inputs.minilm(batch, length))
            assert most_waits(session) <= most


def decode_greedily(session, count):
    names = [value.name for value in session.get_inputs()[3:]]
    past = [np.zeros((1, 12, 0, 64), np.float32)] * len(names)
    text = [464, 2106, 286, 14492, 6140]
    for _ in range(count):
        seen = past[0].shape[2]
        feed = {
            "input_ids": np.array([text[seen:]]),
            "attention_mask": np.ones((1, len(text)), np.int64),
            "position_ids": np.arange(seen, len(text))[None],
            **dict(zip(names, past, strict=True)),
        }
        logits, *past = session.run(None, feed)
        text.append(int(logits[0, -1].argmax()))
    return text


@pytest.mark.parametrize("name", ["distilgpt2", "distilgpt2-dynamo"])
def test_decoding_with_a_key_value_cache(name):
    session = clusterjit.InferenceSession(fetch(name))
    want = decode_greedily(onnxruntime_session(fetch(name)), 32)
    assert decode_greedily(session, 200)[: len(want)] == want
    assert most_waits(session) <= 3


def test_speaking_twenty_sentences_seldom_waits():
    session = clusterjit.InferenceSession(fetch("piper"))
    for length in np.random.default_rng(0).integers(10, 80, 20):
        session.run(None, inputs.phonemes(length))
    assert most_waits(session) <= 3
