"""The commands, on models that applications ship. They need `./dev peers`."""

import json

import inputs
import numpy as np
import pytest

import clusterjit
from fetch_models import fetch
from helpers import assert_close, onnxruntime_session, random, run_command

TRAFFIC = {
    "ocr-recogniser": [
        inputs.text_lines(*size) for size in [(6, 48, 320), (2, 48, 412), (1, 48, 96)]
    ],
    "silero-vad": [
        {"input": random(1, size), "state": random(2, 1, 128), "sr": np.array(rate)}
        for size, rate in [(576, 16000), (288, 8000)]
    ],
}


@pytest.mark.parametrize("name", TRAFFIC)
def test_random_inputs_run_it(name):
    run_command("clusterjit", "run", fetch(name))
    assert clusterjit.precompile(fetch(name)).entries
    clusterjit.InferenceSession(fetch(name)).warmup()


def test_one_log_gives_a_cache_for_all_its_models(tmp_path):
    log = tmp_path / "activity.jsonl"
    for name, runs in TRAFFIC.items():
        with clusterjit.InferenceSession(fetch(name), activity_log=log, cache_dir="") as session:
            for feeds in runs:
                session.run(None, feeds)
    for name, runs in TRAFFIC.items():
        assert not clusterjit.precompile(fetch(name), from_log=log).gaps
        session = clusterjit.InferenceSession(fetch(name), compile_mode="cache_only")
        peer = onnxruntime_session(fetch(name))
        for feeds in runs:
            assert_close(session.run(None, feeds), peer.run(None, feeds), 1e-4)


def test_check_matches_onnxruntime_on_a_voice_with_random_ops(tmp_path):
    np.savez(
        tmp_path / "text.npz",
        input=np.arange(1, 25)[None],
        input_lengths=np.int64([24]),
        scales=np.float32([0.667, 1, 0.8]),
    )
    arguments = ["--inputs", tmp_path / "text.npz", "--reference", "onnxruntime", "--float64"]
    command = ["clusterjit", "check", fetch("piper"), *arguments, "--tolerance", "1e-3", "--json"]
    result = json.loads(run_command(*command).stdout)
    assert len(result["random_nodes"]) == 2 and result["outputs"][0]["float64_error"] < 1e-3


def test_bench_times_openvino():
    command = ["clusterjit", "bench", fetch("ocr-classifier"), "--compare", "openvino", "--json"]
    dims = ["--dim", "?0=1", "--dim", "?=48", "--seconds", "0"]
    engine = json.loads(run_command(*command, *dims).stdout)["engines"]["openvino"]
    assert engine["mismatches"] == {} and engine["calls"] == 5 and engine["cold_start_seconds"] > 0
