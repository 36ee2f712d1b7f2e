"""Runs the workloads' ONNX graphs on XLA:CPU, by tracing them through JAX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from onnx import helper, numpy_helper


def _reduce(fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes, keepdims=1: fn(x, axis=tuple(axes.tolist()), keepdims=bool(keepdims))


def _conv(
    x: Any, w: Any, b: Any = None, pads: Any = (0, 0, 0, 0), group: int = 1, strides: Any = (1, 1)
) -> Any:
    padding = list(zip(pads[:2], pads[2:], strict=True))
    y = jax.lax.conv_general_dilated(x, w, strides, padding, feature_group_count=group)
    return y if b is None else y + b[:, None, None]


def _attention(*operands: Any, is_causal: int = 0) -> Any:
    by_position = (x.swapaxes(1, 2) for x in operands)
    return jax.nn.dot_product_attention(*by_position, is_causal=bool(is_causal)).swapaxes(1, 2)


OPS: dict[str, Callable[..., Any]] = {
    "Add": jnp.add, "Sub": jnp.subtract, "Mul": jnp.multiply, "Div": jnp.divide, "Neg": jnp.negative,
    "Sqrt": jnp.sqrt, "Exp": jnp.exp, "Log": jnp.log, "Sin": jnp.sin, "Cos": jnp.cos, "Tanh": jnp.tanh,
    "Abs": jnp.abs, "Max": jnp.maximum, "Min": jnp.minimum, "Greater": jnp.greater, "Where": jnp.where,
    "Erf": jax.lax.erf, "Sigmoid": jax.nn.sigmoid, "Relu": jax.nn.relu, "HardSwish": jax.nn.hard_swish,
    "Softplus": jax.nn.softplus, "MatMul": jnp.matmul, "Conv": _conv, "Attention": _attention,
    "ReduceMean": _reduce(jnp.mean), "ReduceSum": _reduce(jnp.sum),
    "ReduceMin": _reduce(jnp.min), "ReduceMax": _reduce(jnp.max),
    "Gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "Softmax": lambda x, axis=-1: jax.nn.softmax(x, axis),
    "Transpose": lambda x, perm: jnp.transpose(x, perm),
    "Reshape": lambda x, shape: jnp.reshape(x, shape.tolist()),
    "Split": lambda x, axis, num_outputs: tuple(jnp.split(x, num_outputs, axis)),
    "Concat": lambda *xs, axis: jnp.concatenate(xs, axis),
    "Cast": lambda x, to: x.astype(helper.tensor_dtype_to_np_dtype(to)),
    "ArgMin": lambda x, axis, keepdims: jnp.argmin(x, axis, keepdims=bool(keepdims)),
    "Gemm": lambda a, b, c, transB=0: a @ (b.T if transB else b) + c,
    "Einsum": lambda *xs, equation: jnp.einsum(equation.decode(), *xs),
}  # fmt: skip


def prepare(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> Callable[[], Any]:
    """Returns a call that runs the graph on inputs that XLA already holds."""
    constants = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}

    def trace(inputs: dict[str, Any]) -> list[Any]:
        values = {**constants, **inputs}
        for node in model.graph.node:
            attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
            result = OPS[node.op_type](*(values[i] for i in node.input), **attributes)
            results = result if isinstance(result, tuple) else (result,)
            values.update(zip(node.output, results, strict=True))
        return [values[o.name] for o in model.graph.output]

    held = jax.device_put(feeds)
    compiled = jax.jit(trace)
    return lambda: jax.block_until_ready(compiled(held))
