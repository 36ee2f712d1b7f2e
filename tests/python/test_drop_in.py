"""Scripts written for ONNX Runtime. Those that take `ort` run on it too, as the reference."""

import copy
import inspect
import json
import logging
import pathlib
import pickle
import queue
import threading

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import clusterjit
from helpers import assert_close, parse, random

W, X = random(19, 19), random(7, 19)
MODEL = parse(
    """(float[batch,19] x) => (float[batch,19] y, float[batch,19] z) {
    [product] y = MatMul(x, w)  z = Neg(x) }""",
    weights={"w": W},
).SerializeToString()
ENDLESS = parse(
    """(float x) => (float y) <bool yes = {1}> {
    y = Loop("", yes, x) <body = b (int64 i, bool c, float a) => (bool d, float b) {
      d = Identity(c)  b = Neg(a) }> }"""
).SerializeToString()


@pytest.fixture(params=[onnxruntime, clusterjit], ids=lambda module: module.__name__)
def ort(request):
    return request.param


@pytest.fixture
def session(ort):
    return ort.InferenceSession(MODEL, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_has_every_field_with_its_default(kind):
    theirs, ours = getattr(onnxruntime, kind)(), getattr(clusterjit, kind)()
    for name in dir(theirs):
        value = getattr(theirs, name)
        if not name.startswith("_") and not callable(value):
            assert getattr(ours, name) == getattr(value, "value", value), name
            setattr(ours, name, getattr(ours, name))
    with pytest.raises(AttributeError, match="num_threads"):
        ours.num_threads = 2


ABSENT = {
    "InferenceSession": """get_input_epdevices get_input_memory_infos get_output_memory_infos
        get_provider_graph_assignment_info release_captured_graph run_with_ortvaluevector""",
    "IOBinding": "",
    "OrtValue": "as_sparse_tensor ort_value_from_sparse_tensor",
    "RunOptions": "add_active_adapter",
    "SessionOptions": """add_provider_for_devices clear_ep_context_data_read_func
        set_ep_context_data_read_func set_load_cancellation_flag set_provider_selection_policy
        set_provider_selection_policy_delegate""",
}


@pytest.mark.parametrize("kind", ABSENT)
def test_has_every_method_with_its_keywords(kind):
    def keywords(method):
        parameters = inspect.signature(method).parameters.values()
        return [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]

    theirs, ours = getattr(onnxruntime, kind), getattr(clusterjit, kind)
    methods = {name for name, _ in inspect.getmembers(theirs, callable) if name[0] != "_"}
    assert methods - set(dir(ours)) == set(ABSENT[kind].split())
    for name in {"__init__", *methods} & set(dir(ours)):
        method = getattr(theirs, name)
        is_python = inspect.isfunction(getattr(method, "__func__", method))
        if is_python and name != "run" and (kind, name) != ("OrtValue", "__init__"):
            assert keywords(getattr(ours, name)) == keywords(method), name


def test_arguments_by_keyword(ort, session):
    assert_close(session.run(output_names=["z"], input_feed={"x": X}, run_options=None), [-X])
    assert len(session.run([], {"x": X})) == 2
    binding = ort.IOBinding(session=session)
    binding.bind_cpu_input(name="x", arr_on_cpu=X)
    z = session.create_ortvalue_from_shape_and_type([7, 19], np.float32, device_type="cpu")
    binding.bind_ortvalue_output(name="z", ortvalue=z)
    session.run_with_iobinding(iobinding=binding)
    assert_close(z.numpy(), -X)
    if ort is clusterjit:
        binding.bind_cpu_input("x", array=2 * X)
        session.run_with_iobinding(binding)
        ort.copy_tensors([z], [twin := ort.OrtValue.ortvalue_from_numpy(X.copy())])
        assert_close(twin.numpy(), -2 * X)


def test_private_attributes_that_libraries_read(ort, session, tmp_path):
    assert (session._model_path, session._model_bytes) == (None, MODEL)
    session._model_bytes = None
    assert_close(session.run(["z"], {"x": X}), [-X])
    session = ort.InferenceSession(path := external_model(tmp_path))
    assert (session._model_path, session._model_bytes) == (str(path), None)
    assert session._providers == ["CPUExecutionProvider"]
    assert session._provider_options == {"CPUExecutionProvider": {}}
    assert session._sess_options.intra_op_num_threads == 0
    assert [value.name for value in session._inputs_meta + session._outputs_meta] == ["x", "y"]
    assert session._model_meta.graph_name == "g"
    if ort is clusterjit:
        assert copy.copy(session)._model_path == str(path)


class Reopened(clusterjit.InferenceSession):
    def __getstate__(self):
        return {"path": self._model_path}

    def __setstate__(self, state):
        self.__init__(state["path"])


def test_a_subclass_may_pickle_only_its_path(tmp_path):
    session = Reopened(external_model(tmp_path))
    for protocol in (0, pickle.HIGHEST_PROTOCOL):
        pickled = pickle.dumps(session, protocol)
        assert len(pickled) < W.nbytes
        assert_close(pickle.loads(pickled).run(None, {"x": X}), [X @ W @ W.T])


def test_any_object_is_taken_as_its_text(ort):
    model = parse("(string[n] x) => (string[n] y) { y = Identity(x) }").SerializeToString()
    (y,) = ort.InferenceSession(model).run(None, {"x": np.array(["a", np.nan, None, 3], object)})
    assert y.tolist() == ["a", "nan", "None", "3"]


def test_exceptions_under_onnx_runtimes_names(ort, session, tmp_path):
    errors = ort.capi.onnxruntime_pybind11_state
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(b"not a model")
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {"x": X[0]})


def test_a_shared_allocator_may_be_registered():
    for name in ("OrtAllocatorType", "OrtMemType"):
        theirs, ours = (getattr(module, name).__members__ for module in (onnxruntime, clusterjit))
        assert {member: int(value) for member, value in theirs.items()} == ours
    arena, default = clusterjit.OrtAllocatorType.ORT_ARENA_ALLOCATOR, clusterjit.OrtMemType.DEFAULT
    memory = clusterjit.OrtMemoryInfo("Cpu", arena, 0, default)
    clusterjit.create_and_register_allocator(memory, clusterjit.OrtArenaCfg(0, -1, -1, -1))
    value = clusterjit.OrtValue.ortvalue_from_shape_and_type([2], np.float32, memory_info=memory)
    assert value.device_name() == "cpu"


def test_a_negative_number_of_threads_is_the_default(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = -1
    assert_close(ort.InferenceSession(MODEL, options).run(["z"], {"x": X}), [-X])


def test_settings_and_providers(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(
        MODEL, options, ["CPUExecutionProvider"], [{}], disabled_optimizers=["NchwcTransformer"]
    )
    options.intra_op_num_threads = 5
    kept = session.get_session_options()
    assert kept.intra_op_num_threads == 2
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(RuntimeError, match="absent"):
        kept.get_session_config_entry("absent")
    session.disable_fallback()
    session.set_providers(["CPUExecutionProvider"])
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert_close(session.run(["y"], {"x": X}), [X @ W])


def test_settings_become_options(ort, monkeypatch):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    options.use_deterministic_compute = True
    resolved = clusterjit.InferenceSession(MODEL, options).options()
    assert (resolved["threads"], resolved["compile_mode"]) == ("3", "dynamic")
    monkeypatch.setenv("CLUSTERJIT_FLAGS", "compile_mode=strict")
    resolved = clusterjit.InferenceSession(MODEL, options, threads=1).options()
    assert (resolved["threads"], resolved["compile_mode"]) == ("1", "strict")


def test_spinning_can_be_turned_off():
    options = clusterjit.SessionOptions()
    assert clusterjit.InferenceSession(MODEL, options).options()["allow_spinning"] == "true"
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert clusterjit.InferenceSession(MODEL, options).options()["allow_spinning"] == "false"


def test_a_free_dimension_override(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 7)
    options.add_free_dimension_override_by_name("unused", 3)
    session = ort.InferenceSession(MODEL, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [7, 19]
    if ort is clusterjit:
        assert session.complete_inputs()["x"].shape == (7, 19)


def external_model(folder):
    model = parse(
        "(float[batch,19] x) => (float[batch,19] y) { h = MatMul(x, w)  y = MatMul(h, v) }",
        weights={"w": W, "v": W.T},
    )
    path = folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=False)
    return path


@pytest.mark.parametrize("external", [False, True])
def test_replaces_a_weight(ort, external, tmp_path):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(2 * W)
    if external:
        options.add_external_initializers(["w"], [value])
    else:
        options.add_initializer("w", value)
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(external_model(tmp_path) if external else MODEL, options)
    assert_close(session.run(["y"], {"x": X}), [2 * X @ W @ W.T if external else 2 * X @ W])


@pytest.mark.parametrize(
    ("name", "message"), [("q", "no initializer 'q'"), ("w", r"float32\[19, 19\], not float32\[7")]
)
def test_a_replacement_must_fit(name, message):
    options = clusterjit.SessionOptions()
    options.add_initializer(name, X)
    with pytest.raises(clusterjit.ModelError, match=message):
        clusterjit.InferenceSession(MODEL, options)


def test_external_data_from_memory(ort, tmp_path):
    model = external_model(tmp_path).read_bytes()
    buffers = [bytearray((tmp_path / name).read_bytes()) for name in "wv"]
    options = ort.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["w", "v"], buffers, [W.nbytes] * 2)
    assert_close(ort.InferenceSession(model, options).run(None, {"x": X}), [X @ W @ W.T])


def with_data_folder(ort, folder):
    options = ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(folder))
    return options


def test_external_data_from_a_folder(ort, tmp_path):
    model = external_model(tmp_path).read_bytes()
    for engine in {ort, clusterjit}:
        session = engine.InferenceSession(model, with_data_folder(ort, tmp_path))
        assert_close(session.run(None, {"x": X}), [X @ W @ W.T])


def test_external_data_must_lie_in_its_folder(tmp_path):
    model, folder = external_model(tmp_path).read_bytes(), tmp_path / "links"
    folder.mkdir()
    with pytest.raises(clusterjit.ModelNotFoundError, match="external data"):
        clusterjit.InferenceSession(model, with_data_folder(clusterjit, folder))
    for name in "wv":
        (folder / name).symlink_to(tmp_path / name)
    with pytest.raises(clusterjit.ModelError, match="outside"):
        clusterjit.InferenceSession(model, with_data_folder(clusterjit, folder))


def test_saves_an_optimized_model(ort, tmp_path):
    model = parse("(float[7,19] x) => (float[7,19] y) { a = Identity(x)  y = Neg(a) }")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "out.onnx")
    ort.InferenceSession(model.SerializeToString(), options)
    assert [path.name for path in tmp_path.iterdir()] == ["out.onnx"]
    assert [node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node] == ["Neg"]


def test_profiling(ort, session, tmp_path):
    assert session.end_profiling() == ""
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "trace")
    session = ort.InferenceSession(MODEL, options)
    session.run(None, {"x": X})
    path = pathlib.Path(session.end_profiling())
    assert path.parent == tmp_path and path.name.startswith("trace_")
    nodes = [event for event in json.loads(path.read_text()) if event["cat"] == "Node"]
    assert any("MatMul" in event["args"]["op_name"] and event["dur"] > 0 for event in nodes)


def test_terminate_refuses_runs_until_it_is_cleared(ort, session):
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(Exception, match="terminate"):
        session.run(None, {"x": X}, options)
    options.terminate = False
    assert_close(session.run(["z"], {"x": X}, run_options=options), [-X])


def test_terminate_stops_an_endless_run():
    session, options = clusterjit.InferenceSession(ENDLESS), clusterjit.RunOptions()
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    with pytest.raises(clusterjit.RunError, match="terminate"):
        session.run(None, {"x": 1.0}, options)


def test_run_async(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, calls = ort.InferenceSession(MODEL, options), queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *call: calls.put(call), "mine")
    outputs, user_data, error = calls.get(timeout=60)
    assert (user_data, error) == ("mine", "")
    assert_close(outputs, [X @ W])
    session.run_async(["y"], {"x": W[:, :3].copy()}, lambda *call: calls.put(call), None)
    outputs, _, error = calls.get(timeout=60)
    assert not outputs and "x" in error


def test_ort_values(ort, session):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array, "cpu", 0)
    assert (value.shape(), value.data_type(), value.element_type()) == ([7, 19], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr()) == ("cpu", array.ctypes.data)
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence()
    assert value.tensor_size_in_bytes() == X.nbytes
    value.update_inplace(2 * X)
    assert_close(array, 2 * X)
    assert_close(session.run(["z"], {"x": value}), [-2 * X])
    (z,) = session.run_with_ort_values(["z"], {"x": value})
    assert_close(z.numpy(), -2 * X)
    with pytest.raises(Exception, match="double|float64"):
        session.run(None, {"x": ort.OrtValue.ortvalue_from_numpy(X.astype(np.float64))})


def test_element_types_have_onnx_numbers():
    for number in set(onnx.TensorProto.DataType.values()) - {0}:
        value = clusterjit.OrtValue.ortvalue_from_shape_and_type([2], number)
        assert value.numpy().dtype == onnx.helper.tensor_dtype_to_np_dtype(number)
        assert value.element_type() == number
    bits = np.array([0x3F80], np.uint16)
    one = clusterjit.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    assert_close(np.asarray(one), np.ones(1, ml_dtypes.bfloat16))
    assert np.shares_memory(np.from_dlpack(clusterjit.OrtValue.from_dlpack(bits)), bits)


def test_binding_returns_the_bound_outputs_in_order(session):
    binding, x = session.io_binding(), X.copy()
    binding.bind_cpu_input("x", x)
    binding.bind_output("z")
    binding.bind_output("y", "cpu")
    session.run_with_iobinding(binding)
    first = binding.copy_outputs_to_cpu()
    x *= 2
    session.run_with_iobinding(binding)
    assert_close(first, [-X, X @ W])
    assert_close([value.numpy() for value in binding.get_outputs()], [-x, x @ W])
    binding.clear_binding_outputs()
    with pytest.raises(Exception, match="output"):
        session.run_with_iobinding(binding)


def test_binding_writes_into_the_callers_memory(ort, session):
    binding, y = session.io_binding(), np.zeros((9, 19), np.float32)
    z = ort.OrtValue.ortvalue_from_shape_and_type([7, 19], np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, [7, 19], y[1:].ctypes.data)
    binding.bind_ortvalue_output("z", z)
    session.run_with_iobinding(binding)
    assert_close(y, np.pad(X @ W, [(1, 1), (0, 0)]))
    assert_close(z.numpy(), -X)
    assert binding.get_outputs()[0].data_ptr() == y[1:].ctypes.data


@pytest.mark.parametrize("auto_jit", ["on", "off"])
def test_an_output_may_be_bound_to_an_input(auto_jit):
    session = clusterjit.InferenceSession(MODEL, auto_jit=auto_jit)
    binding, state = session.io_binding(), clusterjit.OrtValue.ortvalue_from_numpy(X.copy())
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    binding.bind_output("z")
    for _ in range(2):
        session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [X @ W @ W, -X @ W])


@pytest.mark.parametrize(
    "buffer",
    [np.zeros((6, 19), "f"), np.zeros((19, 7), "f"), np.zeros((7, 19), "i")],
    ids=["small", "shape", "type"],
)
def test_a_buffer_must_match_its_output(ort, session, buffer):
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(buffer))
    with pytest.raises(clusterjit.InputError if ort is clusterjit else RuntimeError):
        session.run_with_iobinding(binding)
    assert not buffer.any()


def test_bad_bindings():
    session = clusterjit.InferenceSession(MODEL)
    binding = session.io_binding()
    frozen = clusterjit.OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(4), np.float32))
    for message, call in {
        "'q'": lambda: binding.bind_cpu_input("q", X),
        "'r'": lambda: binding.bind_output("r"),
        "'cuda'": lambda: binding.bind_output("y", "cuda"),
        "address 0": lambda: binding.bind_input("x", "cpu", 0, np.float32, [1, 19], 0),
        "shape": lambda: binding.bind_output("y", buffer_ptr=X.ctypes.data),
        "string": lambda: binding.bind_input("x", "cpu", 0, object, [1], X.ctypes.data),
        "read-only": lambda: binding.bind_ortvalue_output("y", frozen),
        "another session": lambda: clusterjit.InferenceSession(MODEL).run_with_iobinding(binding),
    }.items():
        with pytest.raises(clusterjit.InputError, match=message):
            call()


def test_the_logger_severity_silences_warnings(caplog):
    try:
        clusterjit.set_default_logger_severity(3)
        clusterjit.InferenceSession(MODEL, providers=["CUDAExecutionProvider"])
    finally:
        logging.getLogger("clusterjit").setLevel(logging.NOTSET)
    assert not caplog.records
