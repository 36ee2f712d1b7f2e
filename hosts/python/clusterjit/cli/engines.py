"""The engines that `clusterjit bench` times, each behind ONNX Runtime's `run`."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import clusterjit
from clusterjit import _native
from clusterjit._base import optional
from clusterjit._export.library import ExportedModel
from clusterjit.session import resolve_options

Values = Mapping[str, Any]


def thread_count(options: Values) -> int:
    return int(resolve_options(options).get("threads")) or _native.default_threads()


def _open_clusterjit(model: str, feeds: Values, options: Values) -> Any:
    return clusterjit.InferenceSession(model, **options)


def _open_exported(folder: str, feeds: Values, options: Values) -> Any:
    return ExportedModel(folder, threads=thread_count(options))


def _session_options(options: Values) -> Any:
    """With all of ONNX Runtime's optimisations."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = thread_count(options)
    settings.log_severity_level = 4
    return settings


def _open_onnxruntime(model: str, feeds: Values, options: Values) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(model, _session_options(options), ["CPUExecutionProvider"])


def _open_provider(model: str, feeds: Values, options: Values) -> Any:
    from clusterjit import ort

    return ort.InferenceSession(model, _session_options(options), **options)


class _OpenVinoSession:
    """In float32, for the shapes of `feeds`, and with no cache."""

    def __init__(self, model: str, feeds: Values, options: Values) -> None:
        core = sys.modules["openvino"].Core()
        graph = core.read_model(model)
        # It drops the inputs that nothing uses.
        self._inputs = [name for port in graph.inputs for name in port.names if name in feeds]
        graph.reshape({name: list(feeds[name].shape) for name in self._inputs})
        config = {
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": thread_count(options),
            "ENABLE_HYPER_THREADING": True,
        }
        self._request = core.compile_model(graph, "CPU", config).create_infer_request()

    def run(self, names: list[str] | None, feeds: Values) -> list[Any]:
        inputs = {name: feeds[name] for name in self._inputs}
        outputs = self._request.infer(inputs, share_inputs=True, share_outputs=True)
        return [outputs[name] for name in names] if names else list(outputs.values())


class Engine(NamedTuple):
    title: str
    module: str
    open: Callable[[str, Values, Values], Any]  # Given the model, its inputs and our options.
    uses_our_cache: bool = False

    def load(self) -> str:
        """Imports it, and returns its version."""
        if self.module == "openvino":
            # Without this package, importing OpenVINO sends no usage report.
            sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        return str(optional.require(self.module, f"timing {self.title}").__version__)


ENGINES = {
    "clusterjit": Engine("clusterjit", "clusterjit", _open_clusterjit, uses_our_cache=True),
    "exported": Engine("The exported library", "clusterjit", _open_exported),
    "onnxruntime": Engine("ONNX Runtime", "onnxruntime", _open_onnxruntime),
    "provider": Engine(
        "ONNX Runtime + provider", "onnxruntime", _open_provider, uses_our_cache=True
    ),
    "openvino": Engine("OpenVINO", "openvino", _OpenVinoSession),
}
