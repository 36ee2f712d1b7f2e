"""`clusterjit.replace_onnxruntime`, with ONNX Runtime installed.

It changes that package for good, so each case is a function that runs in a process of its own.
"""

import gc
import os
import pathlib
import pickle
import sys
import threading
import weakref

import numpy as np
import onnx
import pytest

import clusterjit
from helpers import Events, assert_close, parse, random, run_command

pytestmark = pytest.mark.needs("libraries")

X = random(3, 8)
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def encoded(x=X, w=None):
    return np.tanh(x @ (random(8, 4) if w is None else w))


def engines(replacement):
    return [(row.model, row.engine, row.runs) for row in replacement.summary()]


@case
def names_that_were_imported_earlier_are_switched_until_the_block_ends(ort):
    session_class, environment, events = ort.InferenceSession, dict(os.environ), Events()
    with clusterjit.replace_onnxruntime(listeners=[events], threads=1):
        session = session_class(pathlib.Path("encoder.onnx"))
    assert dict(os.environ) == environment
    assert_close(session.run(None, {"x": X}), [encoded()])
    assert_close(session_class("encoder.onnx").run(None, {"x": X}), [encoded()])
    assert [event.options["threads"] for event in events.clusterings] == ["1"]
    assert events.compilations and type(session) is session_class


@case
def a_session_describes_itself_as_before(ort):
    def describe():
        session = ort.InferenceSession("encoder.onnx")
        values = session.get_inputs() + session.get_outputs()
        values += session.get_overridable_initializers()
        assert isinstance(session.get_session_options(), ort.SessionOptions)
        return [
            [(value.name, value.type, value.shape) for value in values],
            (session.get_providers(), session.get_provider_options(), session._model_path),
            session.get_modelmeta().graph_name,
        ]

    before = describe()
    with clusterjit.replace_onnxruntime(summary=True) as replacement:
        assert describe() == before
    assert engines(replacement) == [("encoder.onnx", "clusterjit", 0)]


@case
def weights_and_settings_in_session_options_are_used(ort):
    events = Events()
    clusterjit.replace_onnxruntime(listeners=[events])
    options, w = ort.SessionOptions(), random(8, 4, seed=1)
    options.intra_op_num_threads = 1
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(w))
    options.add_free_dimension_override_by_name("N", 3)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession("encoder.onnx", options)
    assert_close(session.run(None, {"x": X}), [encoded(w=w)])
    assert session.get_inputs()[0].shape == [3, 8]
    resolved = events.clusterings[0].options
    assert (resolved["threads"], resolved["allow_spinning"]) == ("1", "false")


@case
def options_from_before_the_switch_may_hold_weights(ort):
    options, w = ort.SessionOptions(), random(8, 4, seed=1)
    options.add_initializer("w", value := ort.OrtValue.ortvalue_from_numpy(w))
    replacement = clusterjit.replace_onnxruntime(summary=True)
    session = ort.InferenceSession("encoder.onnx", options)
    assert_close(session.run(None, {"x": X}), [encoded(w=value.numpy())])
    assert "before the switch" in replacement.summary()[0].notes[0]


@case
def ort_values_and_bindings_are_onnxruntimes_own(ort):
    replacement = clusterjit.replace_onnxruntime(compare=True)
    session, x = ort.InferenceSession("encoder.onnx"), ort.OrtValue.ortvalue_from_numpy(X.copy())
    assert_close(session.run(None, {"x": x}), [encoded()])
    (y,) = session.run_with_ort_values(["y"], {"x": x})
    assert type(y) is ort.OrtValue
    assert_close(y.numpy(), encoded())
    for binding in (session.io_binding(), ort.IOBinding(session)):
        assert isinstance(binding, ort.IOBinding)
        binding.bind_ortvalue_input("x", x)
        x.update_inplace(-x.numpy())
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        assert_close(binding.copy_outputs_to_cpu(), [encoded(x.numpy())])
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([3, 4], 1))
        gc.collect()
        session.run_with_iobinding(binding)
        assert type(binding.get_outputs()[0]) is ort.OrtValue
        assert_close(binding.get_outputs()[0].numpy(), encoded(x.numpy()))
    with pytest.raises(RuntimeError, match="nothing"):
        binding.bind_cpu_input("nothing", X)
    with pytest.raises(ValueError, match="another session"):
        ort.InferenceSession("encoder.onnx").run_with_iobinding(binding)
    (row,) = replacement.summary()
    assert (row.engine, row.runs, row.samples, row.notes) == ("clusterjit", 6, 5, [])


@case
def an_output_that_overwrites_its_input_is_compared_on_the_input(ort):
    replacement = clusterjit.replace_onnxruntime(compare=True)
    session = ort.InferenceSession("head.onnx")
    binding, state = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(random(3, 4))
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    session.run_with_iobinding(binding)
    assert_close(state.numpy().sum(1), np.ones(3, np.float32))
    assert [(row.samples, row.notes) for row in replacement.summary()] == [(1, [])]


@case
def run_async_calls_back(ort):
    clusterjit.replace_onnxruntime()
    session, got, done = ort.InferenceSession("encoder.onnx"), [], threading.Event()
    session.run_async(None, {"x": X}, lambda *results: (got.extend(results), done.set()), "mine")
    assert done.wait(200) and got[1:] == ["mine", ""]
    assert_close(got[0], [encoded()])


@case
def terminate_stops_a_run_that_has_begun(ort):
    text = """(float[1] x) => (float[1] y) { y = Loop("", go, x) <body = b (int64 i, bool c, float[1] v)
        => (bool d, float[1] u) { d = Identity(c) u = Sin(v) }> }"""
    options = ort.RunOptions()

    def stop(event):
        if isinstance(event, clusterjit.XlaJitCompilationActivity):
            options.terminate = True

    clusterjit.replace_onnxruntime(listeners=[stop])
    session = ort.InferenceSession(parse(text, weights={"go": True}).SerializeToString())
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail, match="terminate") as caught:
        session.run(None, {"x": random(1)}, options)
    assert isinstance(caught.value, clusterjit.RunError)


@case
def sessions_that_ask_for_a_gpu_are_left_alone(ort):
    events = Events()
    replacement = clusterjit.replace_onnxruntime(summary=True, listeners=[events])
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    session = ort.InferenceSession("encoder.onnx", providers=providers)
    assert_close(session.run(None, {"x": X}), [encoded()])
    assert not events and engines(replacement) == [("encoder.onnx", "onnxruntime", 0)]
    assert replacement.summary()[0].notes == ["it asks for CUDAExecutionProvider"]

    session = ort.InferenceSession("head.onnx")
    session.set_providers(["CPUExecutionProvider"])
    session.run(None, {"x": random(1, 4)})
    session.set_providers(providers)
    session.run(None, {"x": random(1, 4)})
    assert engines(replacement)[1:] == [
        ("head.onnx", "clusterjit", 1),
        ("head.onnx", "onnxruntime", 0),
    ]


@case
def a_refusal_leaves_shared_options_as_they_were(ort):
    events = Events()
    replacement = clusterjit.replace_onnxruntime(summary=True, listeners=[events])
    options = ort.SessionOptions()
    refused = ort.InferenceSession("refused.onnx", options, ["CPUExecutionProvider"])
    assert refused.get_providers()[0] == clusterjit.ort.PROVIDER and not options.has_providers()
    binding = refused.io_binding()
    binding.bind_cpu_input("x", x := random(4, 4))
    binding.bind_output("y")
    refused.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [np.tanh(x @ x)])
    ort.InferenceSession("encoder.onnx", options)
    assert engines(replacement) == [
        ("refused.onnx", "provider", 1),
        ("encoder.onnx", "clusterjit", 0),
    ]
    assert events.compilations
    assert any("'refused.onnx' runs in ONNX Runtime" in r.debug_information for r in events.remarks)


@case
def what_only_onnxruntime_has_hands_the_session_over(ort):
    replacement = clusterjit.replace_onnxruntime(summary=True)
    for use in (lambda s: s.get_input_memory_infos(), lambda s: s._sess.inputs_meta):
        session = ort.InferenceSession("encoder.onnx")
        assert not hasattr(session, "something") and len(use(session)) == 1
        assert_close(session.run(output_names=None, input_feed={"x": X}), [encoded()])
    assert engines(replacement) == [
        ("encoder.onnx", "clusterjit", 0),
        ("encoder.onnx", "provider", 2),
    ]


@case
def onnxruntime_writes_the_optimized_model_and_its_tools_work(ort):
    from onnxruntime import quantization

    replacement = clusterjit.replace_onnxruntime(summary=True)
    options = ort.SessionOptions()
    options.optimized_model_filepath = "saved.ort"
    ort.InferenceSession("encoder.onnx", options)
    assert_close(ort.InferenceSession("saved.ort").run(None, {"x": X}), [encoded()])
    assert engines(replacement)[0] == ("encoder.onnx", "clusterjit", 0)
    quantization.quantize_dynamic("encoder.onnx", "small.onnx")
    assert "MatMulInteger" in [node.op_type for node in onnx.load("small.onnx").graph.node]


@case
def dropping_a_session_frees_its_model(ort):
    clusterjit.replace_onnxruntime(compare=True)
    gc.disable()
    for name, x in (("encoder.onnx", X), ("refused.onnx", random(4, 4))):
        session = ort.InferenceSession(name)
        session.run(None, {"x": x})
        engine = weakref.ref(session._clusterjit.ours or session._clusterjit.theirs)
        del session
        assert engine() is None


@case
def bad_settings_change_nothing(ort):
    with pytest.raises(clusterjit.OptionError, match="threads"):
        clusterjit.replace_onnxruntime(thread=2)
    with pytest.raises(TypeError, match="callable"):
        clusterjit.replace_onnxruntime(listeners=[3])
    assert "CLUSTERJIT_LAUNCH" not in os.environ
    with pytest.raises(clusterjit.Error, match="summary=True"):
        clusterjit.replace_onnxruntime().summary()
    with pytest.raises(TypeError, match="Unable to load from type"):
        ort.InferenceSession(3)


@case
def a_hidden_onnxruntime_gets_stand_ins_whose_sessions_pickle(ort):
    sys.modules["onnxruntime"] = None
    replacement = clusterjit.replace_onnxruntime(summary=True)
    import onnxruntime

    session = pickle.loads(pickle.dumps(onnxruntime.InferenceSession("encoder.onnx")))
    assert_close(session.run(None, {"x": X}), [encoded()])
    assert sum(row.runs for row in replacement.summary()) == 1
    assert onnxruntime.SessionOptions is clusterjit.SessionOptions
    with pytest.raises(AttributeError, match="ONNX Runtime is not installed"):
        _ = onnxruntime.ModelCompiler


@pytest.mark.parametrize("name", CASES)
def test_that(name):
    support = pathlib.Path(__file__).parents[1] / "support"
    path = f"{os.environ['PYTHONPATH']}:{support}"
    run_command(sys.executable, __file__, name, env=os.environ | {"PYTHONPATH": path})


def test_the_summary_is_printed_once_at_exit_and_counts_subprocesses(python):
    text = """
import os, subprocess, sys, clusterjit
clusterjit.replace_onnxruntime(summary=True)
assert "onnxruntime" not in sys.modules
import application
application.encode(2)
if os.fork() == 0:
    application.encode(2)
    sys.exit()
os.wait()
subprocess.run([sys.executable, "application.py"], check=True)
"""
    lines = run_command(python, "-c", text).stderr.splitlines()
    assert [line.split()[0] for line in lines if line.endswith("encoder.onnx")] == ["6"]


if __name__ == "__main__":
    import onnxruntime

    CASES[sys.argv[1]](onnxruntime)
