"""Warming up, forked workers, and the example server under gunicorn."""

import itertools
import json

import numpy as np
import onnx
import pytest
import tokenizers

import clusterjit
from benchmarks import serving
from helpers import Events, assert_close, parse, random, run_python

W = random(19, 40)
BROADCASTING = parse(
    """(float[batch,length,19] x, float[batch,length,1] mask) => (float[batch,length,40] y) {
    h = MatMul(x, w)  y = Mul(h, mask) }""",
    weights={"w": W},
)


@pytest.mark.parametrize("mode", ["auto", "dynamic", "async"])
def test_no_shape_waits_after_warmup(mode):
    session = clusterjit.InferenceSession(BROADCASTING, compile_mode=mode)
    session.warmup()
    session.add_listener(events := Events())
    for batch, length in itertools.product([1, 2, 9], [1, 2, 33]):
        x, mask = random(batch, length, 19), random(batch, length, 1)
        assert_close(session.run(None, {"x": x, "mask": mask}), [x @ W * mask])
    assert not events.compilations
    assert session.stats().clusters[0].evaluator_runs <= (mode == "async") * 20


@pytest.mark.parametrize("mode", ["auto", "strict"])
def test_warmup_for_one_shape_compiles_only_that(mode):
    events = Events()
    session = clusterjit.InferenceSession(BROADCASTING, compile_mode=mode, listeners=[events])
    session.warmup({"mask": random(3, 5, 1)} if mode == "auto" else {})
    assert [event.symbolic for event in events.compilations] == [False]


def test_forked_workers_share_the_packed_weights(tmp_path):
    weights = random(2048, 4096)
    model = parse("(float[n,2048] x) => (float[n,4096] y) { y = MatMul(x, w) }", 21, {"w": weights})
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "sums.npy", weights.sum(axis=0))
    process = run_python(
        """
import os, re, numpy as np, clusterjit

def private_bytes():
    counts = re.findall(r"Private_Dirty: +(\\d+)", open("/proc/self/smaps_rollup").read())
    return int(counts[0]) * 1024

sums, events = np.load("sums.npy"), []
session = clusterjit.InferenceSession("model.onnx", threads=2)
session.warmup()
session.add_listener(events.append)
print(session.stats().clusters[0].prepared_bytes, flush=True)
for generation in range(2):  # A worker, and a worker's worker.
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    for rows in (1, 3, 40):
        (y,) = session.run(None, {"x": np.ones((rows, 2048), np.float32)})
        assert np.abs(y - sums).max() < 1e-2
    assert not events and len(os.listdir("/proc/self/task")) > 1
    print(private_bytes(), flush=True)
""",
        cwd=tmp_path,
    )
    packed, *private = map(int, process.stdout.split())
    assert packed == pytest.approx(weights.nbytes, rel=0.1)
    assert len(private) == 2 and max(private) < weights.nbytes / 2


@pytest.mark.parametrize("engine", ["clusterjit", "ONNX Runtime"])
def test_the_example_server(engine, tmp_path):
    table = random(3, 19)
    model = parse(
        """(int64[b,n] input_ids, int64[b,n] attention_mask, int64[b,n] token_type_ids)
        => (float[b,n,40] y) { e = Gather(table, input_ids)  y = MatMul(e, w) }""",
        weights={"table": table, "w": W},
    )
    files = {"MODEL": str(tmp_path / "model.onnx"), "TOKENIZER": str(tmp_path / "tokenizer.json")}
    onnx.save(model, files["MODEL"])
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(files["TOKENIZER"])

    def reply(*sums):
        return json.dumps([(s @ W / np.linalg.norm(s @ W)).tolist() for s in sums]).encode()

    bodies = [b'["a"]', b'["b a b", "b"]'] * 8
    want = [reply(table[1]), reply(table[1] + 2 * table[2], table[2])] * 8
    with serving.serving(serving.ENGINES[engine], files) as server:
        assert serving.request(server.port, None) == (200, b'"ready"')
        measured = serving.apply_load(server, [*bodies, b"[]", b"{", b"[1]"], clients=4)
    assert serving.count_failures(measured.replies[:16], want) == 0
    assert serving.count_failures(measured.replies[1:17], want) == 16
    assert measured.replies[16:] == [None] * 3 and measured.pss_bytes > 0
