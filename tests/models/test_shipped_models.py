"""Quantised, fused and packaged models against ONNX Runtime. They need `./dev peers`."""

import inputs
import numpy as np
import onnx
import pytest

import clusterjit
from fetch_models import fetch
from helpers import assert_close, onnxruntime_session

# The inputs, their sizes, and the tolerance as a share of the largest output. Where activations
# are quantised, one that falls on the other side of a step moves all that follow.
CASES = {
    "minilm-fused": (inputs.minilm, [(1, 128), (4, 37)], 1e-4),
    "minilm-4bit": (inputs.minilm, [(1, 128)], 1e-3),
    "minilm-4bit-level4": (inputs.minilm, [(1, 128)], 0.1),
    # Its weights have the full range, on which ONNX Runtime saturates unless the CPU has VNNI.
    "minilm-published-int8": (inputs.minilm, [(1, 128)], 0.3),
    "resnet50-qdq": (inputs.images, [(1,)], 0.1),
    "resnet50-qdq-signed": (inputs.images, [(1,)], 0.1),
    "resnet50-qoperator": (inputs.images, [(1,)], 0.1),
    "ocr-detector": (inputs.text_lines, [(1, 480, 640)], 1e-3),
    "ocr-recogniser": (inputs.text_lines, [(2, 48, 320)], 1e-4),
    "ocr-classifier": (inputs.text_lines, [(6, 48, 192)], 1e-4),
    "magika": (inputs.file_bytes, [(1,)], 1e-4),
    "smollm2-4bit": (inputs.smollm2, [(128, 0), (1, 128)], 0.2),
    "lightgbm": (inputs.features, [(1,), (2000,)], 1e-4),
    "xgboost": (inputs.features, [(2000,)], 1e-4),
}
FORESTS = {"lightgbm", "xgboost"}  # One eager kernel, which counts no FLOPs.


def assert_mostly_compiled(session):
    analysis = clusterjit.analyze(session, kernels=False)
    assert sum(c.flops.value for c in analysis.clusters) >= 0.95 * analysis.flops.value > 0
    assert not any(cluster.evaluator_runs for cluster in session.stats().clusters)


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(name):
    make, sizes, tolerance = CASES[name]
    session, peer = clusterjit.InferenceSession(fetch(name)), onnxruntime_session(fetch(name))
    for size in sizes:
        assert_close(session.run(None, make(*size)), peer.run(None, make(*size)), tolerance)
    if name not in FORESTS:
        assert_mostly_compiled(session)


def test_four_bit_smollm2_matches_the_product_without_quantised_activations():
    """On a cache of noise, ONNX Runtime's level 4 is half of the largest logit from its level 0."""
    exact = onnx.load(fetch("smollm2-4bit"))
    for attribute in (a for node in exact.graph.node for a in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    session, peer = clusterjit.InferenceSession(exact), onnxruntime_session(exact)
    for feeds in (inputs.smollm2(128, 0), inputs.smollm2(1, 128)):
        assert_close(session.run(None, feeds), peer.run(None, feeds), 1e-3)


@pytest.mark.parametrize("name", ["smollm2", "smollm2-export"])
def test_smollm2_gives_the_greedy_tokens_of_onnxruntime_genai(name):
    import onnxruntime_genai as genai

    model = genai.Model(str(fetch("smollm2").parent))
    prompt = genai.Tokenizer(model).encode("The history of computing began with").tolist()
    length = len(prompt) + 64
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=length, do_sample=False)
    peer = genai.Generator(model, parameters)
    peer.append_tokens(prompt)
    while not peer.is_done():
        peer.generate_next_token()

    generator = clusterjit.Generator(fetch(name).parent)
    assert prompt + list(generator.tokens(prompt, 64, stop=[])) == peer.get_sequence(0).tolist()
    assert max(cluster.waited_compiles for cluster in generator.session.stats().clusters) <= 3
    assert_mostly_compiled(generator.session)
    answer = generator.text([{"role": "user", "content": "What is the capital of France?"}], 30)
    assert "Paris" in "".join(answer)


def cut_at_the_stft(model):
    """Returns models that give the STFT's spectrum, and that take it as one more input."""
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    first, second = onnx.ModelProto(), onnx.ModelProto()
    first.CopyFrom(model)
    second.CopyFrom(model)
    del first.graph.output[:]
    first.graph.output.extend(onnx.ValueInfoProto(name=name) for name in stft.output)
    second.graph.node.remove(stft)
    second.graph.input.append(
        onnx.helper.make_tensor_value_info(stft.output[0], onnx.TensorProto.FLOAT, [1, "f", "b", 2])
    )
    return first, second


def test_kokoro_matches_on_each_side_of_its_stft():
    """It takes the phase of nearly empty bins, so any rounding before changes the waveform."""
    first, second = cut_at_the_stft(onnx.load(fetch("kokoro")))
    feeds = inputs.utterance()
    (spectrum,) = onnxruntime_session(first).run(None, feeds)
    assert_close(clusterjit.InferenceSession(first).run(None, feeds), [spectrum], 1e-2)
    feeds[second.graph.input[-1].name] = spectrum
    session = clusterjit.InferenceSession(second)
    assert_close(session.run(None, feeds), onnxruntime_session(second).run(None, feeds), 1e-3)
    assert_mostly_compiled(session)


def test_int8_kokoro_speaks_as_long_and_as_loud():
    feeds = inputs.utterance()
    session = clusterjit.InferenceSession(fetch("kokoro-int8"))
    (got,), (want,) = (
        s.run(None, feeds) for s in (session, onnxruntime_session(fetch("kokoro-int8")))
    )
    assert got.size == pytest.approx(want.size, rel=0.05)
    # A few bursts, which any rounding moves, would decide a deviation.
    assert np.median(abs(got)) == pytest.approx(np.median(abs(want)), rel=0.25)
    assert_mostly_compiled(session)
