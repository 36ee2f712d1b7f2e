"""An auto-clustering JIT compiler for ONNX models on x86-64 CPUs.

session = clusterjit.InferenceSession("model.onnx", listeners=[print])
outputs = session.run(None, {"x": x})
"""

import atexit
import importlib
from typing import TYPE_CHECKING, Any, NamedTuple

from clusterjit import _native, listeners
from clusterjit._base import log
from clusterjit._base.installed import get_include, get_library_dir
from clusterjit._compat.resources import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtMemoryInfo,
    OrtMemType,
    create_and_register_allocator,
    get_ep_devices,
    set_global_thread_pool_sizes,
)
from clusterjit._compat.settings import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from clusterjit._compat.values import IOBinding, OrtValue, SessionIOBinding, copy_tensors
from clusterjit._einsum.calls import clear_einsum_cache, einsum_plan, enumerate_cached_einsum
from clusterjit._einsum.candidates import EinsumCandidate, EinsumStep
from clusterjit._einsum.plan import EinsumPlan
from clusterjit._native import einsum
from clusterjit.analysis import analyze
from clusterjit.errors import (
    Error,
    InputError,
    ModelError,
    ModelNotFoundError,
    OptionError,
    OutOfMemoryError,
    RunError,
    UnsupportedError,
)
from clusterjit.listeners import ListenerHandle, add_listener, flush_listeners
from clusterjit.metadata import ModelMetadata, NodeArg
from clusterjit.ops import Op, TensorType
from clusterjit.optimize import OptimizedModel, optimize
from clusterjit.session import CompileProgress, InferenceSession

if TYPE_CHECKING:
    from clusterjit._drawing.picture import Picture as Picture
    from clusterjit._drawing.picture import draw as draw
    from clusterjit._export.exporter import Export as Export
    from clusterjit._export.exporter import export as export
    from clusterjit._export.library import ExportedModel as ExportedModel
    from clusterjit._generation.generator import Generator as Generator
    from clusterjit._launch.replacement import Replacement as Replacement
    from clusterjit._launch.replacement import replace_onnxruntime as replace_onnxruntime
    from clusterjit._reports.comparison import diff as diff
    from clusterjit._reports.log_summary import summarize_logs as summarize_logs
    from clusterjit._reports.model_report import report as report
    from clusterjit._reports.report import Report as Report
    from clusterjit._text.inspection import explain as explain
    from clusterjit._text.inspection import show as show

__all__ = [
    "CompileProgress",
    "EinsumCandidate",
    "EinsumPlan",
    "EinsumStep",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "ListenerHandle",
    "ModelError",
    "ModelMetadata",
    "ModelNotFoundError",
    "NodeArg",
    "Op",
    "OptimizedModel",
    "OptionError",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "OutOfMemoryError",
    "RunError",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "SupportedOp",
    "TensorType",
    "UnsupportedError",
    "add_listener",
    "analyze",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "clear_einsum_cache",
    "copy_tensors",
    "create_and_register_allocator",
    "einsum",
    "einsum_plan",
    "enumerate_cached_einsum",
    "flush_listeners",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_include",
    "get_library_dir",
    "get_version_string",
    "optimize",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "supported_ops",
]
__version__ = _native.version()

_EVENTS = ("XlaAutoClusteringActivity", "XlaJitCompilationActivity", "XlaOptimizationRemark")
_SUBMODULES = (
    "backend",
    "cache",
    "capi",
    "check",
    "distributed",
    "ort",
    "ort_compat",
    "ort_session",
    "ort_values",
    "torch",
)
_DEFERRED = {
    "Export": "_export.exporter",
    "ExportedModel": "_export.library",
    "Generator": "_generation.generator",
    "Picture": "_drawing.picture",
    "Replacement": "_launch.replacement",
    "Report": "_reports.report",
    "diff": "_reports.comparison",
    "draw": "_drawing.picture",
    "explain": "_text.inspection",
    "export": "_export.exporter",
    "replace_onnxruntime": "_launch.replacement",
    "report": "_reports.model_report",
    "show": "_text.inspection",
    "summarize_logs": "_reports.log_summary",
}


class SupportedOp(NamedTuple):
    name: str
    domain: str  # Empty for ONNX's default domain.
    compiled: bool
    has_host_kernel: bool


def supported_ops() -> list[SupportedOp]:
    """The op table, ordered by domain and name."""
    return [SupportedOp(*op) for op in _native.supported_ops()]


def __getattr__(name: str) -> Any:
    """Defers what needs onnx or protobuf, which are slow to import."""
    if name in _DEFERRED:
        return getattr(importlib.import_module(f"clusterjit.{_DEFERRED[name]}"), name)
    if name in _EVENTS:
        return getattr(importlib.import_module("clusterjit.proto.xla_activity_pb2"), name)
    if name in ("LoggingListener", "PrometheusListener"):
        return getattr(importlib.import_module("clusterjit.monitoring"), name)
    if name in _SUBMODULES:
        return importlib.import_module(f"clusterjit.{name}")
    if name == "precompile":
        return importlib.import_module("clusterjit.cache").precompile
    raise AttributeError(f"module 'clusterjit' has no attribute '{name}'")


_native.set_warning_handler(log.warn_from_native)
atexit.register(listeners.shut_down)
