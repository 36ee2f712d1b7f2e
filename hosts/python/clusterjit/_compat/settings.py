"""The settings of ONNX Runtime, so that its scripts run after `import clusterjit as ort`.

docs/switching.md says which of them have an effect here.
"""

from __future__ import annotations

import contextlib
import enum
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clusterjit import _native
from clusterjit._base import log
from clusterjit.errors import OptionError, RunError

CPU_PROVIDER = "CPUExecutionProvider"
DATA_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
# The config entries that set one of clusterjit's options.
_OPTION_ENTRIES = {
    "session.intra_op.allow_spinning": "allow_spinning",
    "session.set_denormal_as_zero": "flush_denormals",
}

Providers: TypeAlias = Sequence[str | tuple[str, object]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Settings:
    """Refuses to set a field that its constructor did not, since that is a misspelling."""

    _complete = False

    def __setattr__(self, name: str, value: object) -> None:
        if self._complete and not name.startswith("_") and not hasattr(self, name):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        super().__setattr__(name, value)


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RunError(f"there is no config entry '{key}'")
    return entries[key]


class SessionOptions(_Settings):
    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.use_deterministic_compute = False
        self.enable_profiling = False
        self.profile_file_prefix = "onnxruntime_profile_"
        self.optimized_model_filepath = ""

        # These have no effect.
        self.inter_op_num_threads = 0
        self.use_per_session_threads = True
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.execution_order = ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = True
        self.enable_mem_pattern = True
        self.enable_mem_reuse = True
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""

        self._entries: dict[str, str] = {}
        self._dims: dict[str, int] = {}
        self._providers: list[str] = []
        self._initializers: dict[str, NDArray[Any]] = {}
        self._external_data: dict[str, bytes] = {}
        self._complete = True

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        """The session reports this extent, and warms up on it. Runs may still use others."""
        self._dims[name] = operator.index(extent)

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int) -> None:
        """Does nothing: code is specialised on the extents that runs have."""

    def add_initializer(self, name: str, value: object) -> None:
        """Replaces one of the main graph's weights with an OrtValue or an array."""
        self._initializers[name] = np.asarray(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[object]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, locations: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Supplies the contents of the model's external data files."""
        for location, buffer, length in zip(locations, buffers, lengths, strict=True):
            self._external_data[location] = bytes(memoryview(buffer).cast("B")[:length])

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        self._providers.append(name)

    def has_providers(self) -> bool:
        return bool(self._providers)

    def register_custom_ops_library(self, path: str) -> None:
        log.warn(f"'{path}' is not loaded: ONNX Runtime's custom ops do not run in clusterjit")

    @classmethod
    def _copy_of(cls, original: Any) -> Self:
        """Takes None, one of ours, or ONNX Runtime's own, whose weights and overrides cannot be read."""
        copy = cls()
        for name, default in list(vars(copy).items()):
            value = getattr(original, name, default)
            if isinstance(default, enum.IntEnum):
                value = type(default)(int(value))
            setattr(copy, name, value.copy() if isinstance(value, dict | list) else value)
        if hasattr(original, "get_session_config_entry"):
            for key in (*_OPTION_ENTRIES, DATA_FOLDER_ENTRY):
                with contextlib.suppress(RuntimeError):
                    copy._entries[key] = original.get_session_config_entry(key)
        return copy

    def _as_options(self) -> dict[str, object]:
        """The clusterjit options that these settings stand for."""
        options: dict[str, object] = {}
        if self.intra_op_num_threads > 0:
            options["threads"] = self.intra_op_num_threads
        for key, option in _OPTION_ENTRIES.items():
            if key in self._entries:
                options[option] = self._entries[key]
        if self.enable_profiling:
            options["profile"] = True
        if self.use_deterministic_compute:
            mode = _native.Options.from_environment().get("compile_mode")
            if mode in ("auto", "async"):  # The modes that swap executables.
                options["compile_mode"] = "dynamic"
        return options


class RunOptions(_Settings, _native.RunOptions):
    """While `terminate` is true, the runs that were given these options fail with a RunError."""

    def __init__(self) -> None:
        _native.RunOptions.__init__(self)
        # These have no effect.
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False

        self._entries: dict[str, str] = {}
        self._complete = True

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return _native.version()


def get_build_info() -> str:
    return f"clusterjit {_native.version()}"


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the `clusterjit` logger: 0 is verbose, 2 warnings and 4 fatal errors."""
    import logging

    levels = [logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL]
    if severity not in range(len(levels)):
        raise OptionError(f"a logging severity is from 0 to 4, not {severity!r}")
    logging.getLogger("clusterjit").setLevel(levels[severity])


def set_default_logger_verbosity(verbosity: int) -> None:
    """Does nothing."""


def set_seed(seed: int) -> None:
    """Only warns: a random op is repeatable if its node has a `seed` attribute."""
    log.warn("set_seed has no effect: give the model's random nodes a 'seed' attribute")


def disable_telemetry_events() -> None:
    """Does nothing: there is no telemetry."""


def enable_telemetry_events() -> None:
    """Does nothing: there is no telemetry."""


def preload_dlls(*arguments: object, **keywords: object) -> None:
    """Does nothing: no GPU libraries are needed."""


def warn_of_other_providers(providers: Iterable[str | tuple[str, object]]) -> None:
    for provider in [providers] if isinstance(providers, str) else providers:
        name = provider if isinstance(provider, str) else provider[0]
        if name != CPU_PROVIDER:
            log.warn(f"provider '{name}' is not available, so the model runs on the CPU")
