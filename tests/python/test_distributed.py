"""Pickled sessions, and a Dask cluster of two worker processes."""

import copy
import itertools
import os
import pickle
import shutil
import signal

import distributed
import numpy as np
import onnx
import pytest

import clusterjit
from clusterjit.distributed import DistributedSession
from helpers import Events, assert_close, parse, random

W, X = random(19, 400), random(7, 19)


def make_model():
    return parse(
        "(float[n,19] x) => (float[n,400] y) { h = MatMul(x, w)  [keep] r = Relu(h)  y = Neg(r) }",
        weights={"w": W},
    )


def expected(x):
    return [-(x @ W).clip(0)]


@pytest.fixture
def model_file(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/model.onnx"
    onnx.save(make_model(), path, save_as_external_data=True, location="weights")
    return path


class Labelled(clusterjit.InferenceSession):
    def __init__(self, model, label):
        self.before = label
        super().__init__(model)
        self._after = label


def test_a_pickle_needs_no_files(model_file):
    settings = clusterjit.SessionOptions()
    settings.intra_op_num_threads = 3
    session = clusterjit.InferenceSession(
        model_file,
        settings,
        exclude_ops=iter(["Neg"]),
        extra_outputs=["h"],
        listeners=[lambda e: 0],
    )
    shutil.rmtree(model_file.parent)
    for protocol in (0, pickle.HIGHEST_PROTOCOL):
        session = pickle.loads(pickle.dumps(session, protocol))
        assert_close(session.run(None, {"x": X}), [*expected(X), X @ W])
        assert (session.options()["threads"], session.options()["exclude_ops"]) == ("3", "Neg")
    session.close()
    with pytest.raises(clusterjit.RunError, match="closed"):
        pickle.dumps(session)


def test_defaults_are_those_of_the_process_that_unpickles(monkeypatch, tmp_path):
    pickled = pickle.dumps(clusterjit.InferenceSession(make_model()))
    assert len(pickled) < 1.1 * W.nbytes
    monkeypatch.setenv("CLUSTERJIT_FLAGS", f"cache_dir={tmp_path}")
    assert pickle.loads(pickled).options()["cache_dir"] == str(tmp_path)


def test_a_subclass_keeps_its_attributes():
    twin = copy.deepcopy(Labelled(make_model(), "a"))
    assert (type(twin), twin.before, twin._after) == (Labelled, "a", "a")
    assert_close(twin.run(None, {"x": X}), expected(X))


def local_cluster(**options):
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    return distributed.LocalCluster(protocol="tcp", dashboard_address=None, **loopback, **options)


@pytest.fixture(scope="module")
def client():
    with (
        local_cluster(n_workers=2, threads_per_worker=1) as cluster,
        cluster.get_client() as client,
    ):
        yield client


def compiles(events):
    return [event for event in events.compilations if not event.used_persistent_cache]


def test_maps_in_order_with_one_compile_for_each_cluster(client, model_file, cache_dir):
    own, everyones = Events(), Events()
    batches = [{"x": random(7, 19, seed=seed)} for seed in range(24)]
    with (
        clusterjit.add_listener(everyones),
        DistributedSession(
            client, model_file, listeners=[own], cache_dir=cache_dir, exclude_nodes="keep"
        ) as session,
    ):
        shutil.rmtree(model_file.parent)
        assert_close(list(session.map(batches)), [expected(batch["x"]) for batch in batches])
        assert own == everyones
    workers = sorted(client.run(os.getpid).values())
    assert sorted(event.context.process_id for event in own.clusterings) == workers
    assert {event.options["threads"] for event in own.clusterings} == {"1"}
    assert sorted(event.cluster_name for event in compiles(own)) == ["cluster_0", "cluster_1"]
    assert len(own.compilations) == 4

    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not any("clusterjit" in name for names in plugins.values() for name in names)
    with pytest.raises(clusterjit.RunError, match="closed"):
        session.submit(None, batches[0])


def test_takes_a_session_futures_and_an_endless_stream(client, cache_dir):
    events, drawn = Events(), itertools.count()
    local = clusterjit.InferenceSession(make_model(), cache_dir=cache_dir, listeners=[events])
    with DistributedSession(client, local) as session:
        assert_close(
            session.submit(["y"], {"x": client.submit(np.abs, X)}).result(), expected(abs(X))
        )
        stream = session.map(({"x": X * i} for i in drawn), max_pending=3)
        assert_close(list(itertools.islice(stream, 4)), [expected(X * i) for i in range(4)])
        assert next(drawn) == 6
    assert compiles(events)[0].context.process_id != os.getpid()


def test_errors_keep_their_class_and_their_turn(client, cache_dir):
    with pytest.raises(clusterjit.OptionError, match="threads"):
        DistributedSession(client, make_model(), thread=1)
    with pytest.raises(clusterjit.ModelNotFoundError):
        DistributedSession(client, "absent.onnx")
    with DistributedSession(client, make_model(), cache_dir=cache_dir) as session:
        results = session.map([{"x": X}, {"x": X.T}, {"x": X}])
        assert_close(next(results), expected(X))
        with pytest.raises(clusterjit.InputError, match="input 'x' has the wrong shape"):
            next(results)


def test_survives_a_killed_worker(client, cache_dir):
    events, results = Events(), []
    batches = [{"x": random(7, 19, seed=seed)} for seed in range(60)]
    victim = min(client.run(os.getpid).values())
    with DistributedSession(
        client, make_model(), listeners=[events], cache_dir=cache_dir
    ) as session:
        for outputs in session.map(batches):
            results.append(outputs)
            if len(results) == 20:
                os.kill(victim, signal.SIGKILL)
        assert_close(results, [expected(batch["x"]) for batch in batches])

        client.wait_for_workers(2, timeout=120)
        assert_close(list(session.map(batches)), results)
        workers = {victim, *client.run(os.getpid).values()}
    assert len(workers) == 3
    assert sorted(event.context.process_id for event in events.clusterings) == sorted(workers)
    assert 1 <= len(compiles(events)) <= 2


def test_workers_in_this_process_are_heard_once():
    with (
        local_cluster(n_workers=1, processes=False) as cluster,
        cluster.get_client() as client,
        clusterjit.add_listener(events := Events()),
        DistributedSession(client, make_model()) as session,
    ):
        assert_close(list(session.map([{"x": X}])), [expected(X)])
    assert (len(events.clusterings), len(events.compilations)) == (1, 1)
