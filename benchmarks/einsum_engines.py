"""Each engine turns an equation and its operands into a call that returns the result."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

Call = Callable[[], Any]
Arrays = list[np.ndarray]

# NumPy without `optimize` visits every combination of indices, one at a time.
MAX_NAIVE_POINTS = 2e8


def _clusterjit(equation: str, operands: Arrays, threads: int, **keywords: Any) -> Call:
    """It takes its thread count from the process's affinity."""
    import clusterjit

    return functools.partial(clusterjit.einsum, equation, *operands, **keywords)


def _numpy(equation: str, operands: Arrays, threads: int) -> Call | None:
    letters = equation.partition("->")[0].replace(",", "")
    sizes = dict(zip(letters, (n for operand in operands for n in operand.shape), strict=True))
    if math.prod(sizes.values()) > MAX_NAIVE_POINTS:
        return None
    return functools.partial(np.einsum, equation, *operands)


def _numpy_optimized(equation: str, operands: Arrays, threads: int) -> Call:
    """With no limit on intermediates, which by default can leave it the naive loop."""
    return functools.partial(np.einsum, equation, *operands, optimize=("greedy", 2**40))


def _opt_einsum(equation: str, operands: Arrays, threads: int) -> Call:
    import opt_einsum

    shapes = [operand.shape for operand in operands]
    expression = opt_einsum.contract_expression(equation, *shapes, optimize="optimal")
    return functools.partial(expression, *operands)


def _torch(equation: str, operands: Arrays, threads: int) -> Call:
    import torch

    torch.set_num_threads(threads)
    return functools.partial(torch.einsum, equation, *map(torch.tensor, operands))


def _onnxruntime(equation: str, operands: Arrays, threads: int) -> Call:
    import onnxruntime
    from onnx import helper

    feeds = {f"x{i}": operand for i, operand in enumerate(operands)}
    kind = helper.np_dtype_to_tensor_dtype(operands[0].dtype)
    graph = helper.make_graph(
        [helper.make_node("Einsum", list(feeds), ["y"], equation=equation)],
        "einsum",
        [helper.make_tensor_value_info(name, kind, x.shape) for name, x in feeds.items()],
        [helper.make_tensor_value_info("y", kind, None)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    providers = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    return lambda: session.run(None, feeds)[0]


def _xla(equation: str, operands: Arrays, threads: int) -> Call:
    """It already holds its operands, and takes its thread count from the process's affinity."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    held = [jax.device_put(operand) for operand in operands]
    function = jax.jit(lambda *given: jax.numpy.einsum(equation, *given, optimize="optimal"))
    return lambda: function(*held).block_until_ready()


# The title, the module and the function of each. A function gives None if it would take too long.
ENGINES: dict[str, tuple[str, str, Callable[[str, Arrays, int], Call | None]]] = {
    "clusterjit": ("clusterjit", "clusterjit", _clusterjit),
    "timed": ("Timed", "clusterjit", functools.partial(_clusterjit, strategy="timed")),
    "numpy": ("NumPy", "numpy", _numpy),
    "numpy_optimized": ("NumPy, optimize", "numpy", _numpy_optimized),
    "opt_einsum": ("opt_einsum", "opt_einsum", _opt_einsum),
    "torch": ("PyTorch", "torch", _torch),
    "onnxruntime": ("ONNX Runtime", "onnxruntime", _onnxruntime),
    "xla": ("XLA", "jax", _xla),
}
OURS = ("clusterjit", "timed")


def load(engine: str) -> str:
    """Imports an engine and returns its version."""
    return str(importlib.import_module(ENGINES[engine][1]).__version__)
