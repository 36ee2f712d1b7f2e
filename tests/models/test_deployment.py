"""A real model served from a cache that was built ahead of time."""

import shutil

import inputs
import numpy as np

from fetch_models import fetch
from helpers import assert_close, onnxruntime_session, run_command
from stress import run_script


def test_a_precompiled_cache_serves_minilm_to_another_user(tmp_path, open_folder):
    model, deployed = open_folder / "minilm.onnx", open_folder / "cache"
    shutil.copy(fetch("minilm"), model)
    build = ["precompile", model, "--cache-dir", tmp_path / "built", "--cpu", "x86-64-v3"]
    run_command("clusterjit", *build, umask=0o077)
    shutil.copytree(tmp_path / "built", deployed)
    run_command("chmod", "-R", "a-w", deployed)
    run_command("chmod", "a+r", model)
    run_command("clusterjit", "cache", "verify", "--model", model, "--cache-dir", deployed)

    draw = np.random.default_rng(0)
    shapes = [(1, 1), (1, 77), (5, 1), (4, 4), (1, 512)]
    shapes += [(int(draw.integers(1, 9)), int(draw.integers(1, 130))) for _ in range(35)]
    feeds = [inputs.minilm(*shape) for shape in draw.permutation(shapes)]
    np.save(tmp_path / "feeds.npy", np.array(feeds), allow_pickle=True)
    source = """
    import pickle, numpy as np
    feeds, results = np.load(sys.argv[3], allow_pickle=True), open(sys.argv[4], "wb")
    stress.Dense().open().stats()  # Imports all that it needs, while it still can.
    stress.become_another_user()
    compiles, outputs = [], {}
    for mode in ("auto", "cache_only"):
        session = clusterjit.InferenceSession(
            sys.argv[1], cache_dir=sys.argv[2], compile_mode=mode, on_compile=compiles.append)
        outputs[mode] = [session.run(None, feed) for feed in feeds]
        assert not any(cluster.evaluator_runs for cluster in session.stats().clusters)
    with results:
        pickle.dump(outputs, results)
    print(len(compiles))
    """
    files = [tmp_path / "feeds.npy", tmp_path / "outputs.pickle"]
    assert run_script(source, model, deployed, *files) == (0, "")
    reference = onnxruntime_session(model)
    expected = [reference.run(None, feed) for feed in feeds]
    for outputs in np.load(files[1], allow_pickle=True).values():
        assert_close(outputs, expected)
