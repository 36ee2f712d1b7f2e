"""The ops, and the arguments of them, whose translations are known to compute what PyTorch does.

The exporter ignores some arguments and approximates some ops, so nothing else is trusted. The tests
require a case in tests/hosts/torch_cases.py for each name here.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import fx

Arguments = dict[str, Any]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Their numbers reach a float64 result without passing through float32.
_EXACT_NUMBERS = _names("""
    _scaled_dot_product_flash_attention_for_cpu add.Scalar add.Tensor addbmm addmm addmv addr arange
    arange.start arange.start_step avg_pool2d avg_pool3d baddbmm constant_pad_nd div.Scalar
    div.Tensor div.Tensor_mode eq.Scalar fill.Scalar floor_divide fmod.Scalar full full_like
    ge.Scalar gt.Scalar le.Scalar logit lt.Scalar masked_fill.Scalar mul.Scalar mul.Tensor ne.Scalar
    new_full pow.Tensor_Scalar remainder.Scalar rsub.Scalar scalar_tensor scatter.value sub.Tensor
""")
# Their translations hold constants in float32.
_NOT_FLOAT64 = _names("""
    affine_grid_generator celu deg2rad hardsigmoid log10 log2 rad2deg sinc
""")
# Their results jump, so it matters how a number is rounded beside a 16-bit float.
_STEPPED = _names("""
    div.Tensor_mode eq.Scalar floor_divide fmod.Scalar ge.Scalar gt.Scalar le.Scalar lt.Scalar
    ne.Scalar remainder.Scalar threshold
""")
# Their other results are placeholders, or have other shapes or values than PyTorch's.
_FIRST_RESULT_ONLY = _names("""
    _native_batch_norm_legit.no_stats _native_batch_norm_legit_no_training
    _scaled_dot_product_flash_attention_for_cpu adaptive_max_pool2d log_sigmoid_forward
    max_pool2d_with_indices max_pool3d_with_indices native_group_norm native_layer_norm
    nll_loss2d_forward nll_loss_forward
""")
# Without a `dtype`, they are translated as if the default type were float32.
_FACTORIES = _names("arange arange.start arange.start_step eye eye.m full linspace ones zeros")
_ON_TENSORS = _names("""
    __lshift__.Scalar __rshift__.Scalar _adaptive_avg_pool2d _log_softmax _prelu_kernel
    _safe_softmax _softmax _to_copy _unsafe_index.Tensor _unsafe_view _upsample_bicubic2d_aa
    _upsample_bilinear2d_aa _weight_norm_interface abs acos acosh addcdiv addcmul alias all all.dim
    all.dims amax amin aminmax any any.dim any.dims argmax argmin asin asinh atan atan2 atanh
    binary_cross_entropy binary_cross_entropy_with_logits bitwise_and.Scalar bitwise_and.Tensor
    bitwise_left_shift.Tensor bitwise_not bitwise_or.Scalar bitwise_or.Tensor
    bitwise_right_shift.Tensor bitwise_xor.Scalar bitwise_xor.Tensor bmm cat ceil channel_shuffle
    clamp clamp.Tensor clamp_max clamp_max.Tensor clamp_min clamp_min.Tensor clone col2im
    convolution copy cos cosh count_nonzero cumsum detach diag_embed diagonal dot elu embedding
    empty.memory_format empty_like eq.Tensor erf exp exp2 expand expm1 fill.Tensor flip floor
    fmod.Tensor frac gather ge.Tensor gelu glu grid_sampler_2d gt.Tensor hardswish hardtanh
    huber_loss im2col index.Tensor index_add index_copy index_fill.int_Scalar index_put index_select
    isin.Tensor_Tensor isinf isnan isneginf isposinf le.Tensor leaky_relu lerp.Scalar lerp.Tensor
    lift_fresh_copy linalg_cross linalg_vector_norm log log1p logaddexp logical_and logical_not
    logical_or logical_xor logsumexp lt.Tensor masked_fill.Tensor masked_scatter max max.dim maximum
    mean mean.dim min min.dim minimum mish mm mse_loss mv nan_to_num nansum ne.Tensor neg new_empty
    new_ones new_zeros ones_like permute pixel_shuffle pixel_unshuffle pow.Scalar pow.Tensor_Tensor
    prims.convert_element_type prod prod.dim_int reciprocal reflection_pad1d reflection_pad2d
    reflection_pad3d relu remainder.Tensor repeat replication_pad1d replication_pad2d
    replication_pad3d roll rot90 round round.decimals rsqrt scatter.src scatter_add
    scatter_reduce.two select.int select_scatter sgn sigmoid sign silu sin sinh slice.Tensor
    slice_scatter smooth_l1_loss softplus sort sort.stable sqrt squeeze squeeze.dim squeeze.dims
    stack std.correction std_mean.correction sum sum.dim_IntList t tan tanh threshold topk trace
    transpose.int tril triu true_divide.Tensor trunc unfold unsqueeze var.correction
    var_mean.correction view where.self xlogy.Tensor zero zeros_like
""")
_ON_EXTENTS = _names("""
    python.add python.ceil python.floor python.floordiv python.mod python.mul python.neg python.pow
    python.sub python.sym_float python.sym_max python.sym_min python.sym_sum python.truediv
    python.trunc sym_size.int
""")
CHECKED = (
    _EXACT_NUMBERS
    | _NOT_FLOAT64
    | _FIRST_RESULT_ONLY
    | _FACTORIES
    | _ON_TENSORS
    | _ON_EXTENTS
    | {"python.getitem", "higher_order.cond"}
)


def name_of(target: Any) -> str:
    """As in `CHECKED`: ATen's ops have no prefix, and default overloads no suffix."""
    if namespace := getattr(target, "namespace", None):
        return f"{namespace}.{target.__name__}".removeprefix("aten.").removesuffix(".default")
    return f"python.{getattr(target, '__name__', target)}"


def why_unfaithful(node: Any) -> str | None:
    """Why the translation of a call cannot be relied on, if it cannot."""
    name = name_of(node.target)
    if name not in CHECKED:
        return "its translation to ONNX has not been checked against PyTorch"
    if name in _FIRST_RESULT_ONLY and any(user.args[1] != 0 for user in node.users):
        return "only its first result is translated as PyTorch computes it"
    if name in _ON_EXTENTS:
        return None if _is_exact_arithmetic(name, node) else "ONNX would round its extent otherwise"
    if not hasattr(node.target, "_schema"):
        return None
    arguments = _arguments(node)
    results = _tensors(_value(node))
    types = {tensor.dtype for tensor in results + _tensors(list(arguments.values()))}
    if name in _NOT_FLOAT64 and torch.float64 in types:
        return "its translation has only the precision of float32"
    if name in _FACTORIES and not arguments["dtype"] and types - _DEFAULT_TYPES:
        return "its translation ignores PyTorch's default type"
    for argument in node.target._schema.arguments:
        is_number = str(argument.type).removeprefix("Optional[").rstrip("]") in _NUMBER_TYPES
        if is_number and _is_changed(name, argument.name, arguments[argument.name], types):
            return f"its translation changes the value of '{argument.name}'"
    if name in _LIMITS and not _LIMITS[name][0](arguments | {"result": results[0]}):
        return f"its translation differs from PyTorch {_LIMITS[name][1]}"
    return None


_HALVES = {torch.float16, torch.bfloat16}
_DEFAULT_TYPES = {torch.float32, torch.int64, torch.bool}
_NUMBER_TYPES = ("Tensor", "number", "float")  # In a schema. A number may stand for a tensor.
# These do not take the type of the op's tensors.
_SETTINGS = ("correction", "eps", "momentum", "ord", "scale", "scales_h", "scales_w")


def _value(node: Any) -> Any:
    return node.meta.get("val")


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [tensor for element in value for tensor in _tensors(element)]
    return [value] if isinstance(value, torch.Tensor) else []


def _arguments(node: Any) -> Arguments:
    """By name, with the defaults, and with the values that tracing gave to other nodes."""
    declared = node.target._schema.arguments
    given, keywords = fx.map_arg((node.args, node.kwargs), _value)
    defaults = {argument.name: argument.default_value for argument in declared}
    return defaults | dict(zip(defaults, given, strict=False)) | dict(keywords)


def _is_changed(op: str, name: str, number: Any, types: set[Any]) -> bool:
    """Whether a Python number would lose its value on the way into the model."""
    if isinstance(number, torch.SymFloat):
        return torch.float64 in types
    if not isinstance(number, int | float) or not math.isfinite(number) or name == "momentum":
        return False
    if number == 0:
        return math.copysign(1, number) < 0  # The exporter takes the two zeros for one constant.
    if torch.float64 in types and op not in _EXACT_NUMBERS:
        with np.errstate(over="ignore"):
            return float(np.float32(number)) != number
    if name in _SETTINGS:
        return False
    if op in _STEPPED and types & _HALVES:
        bits = 11 if torch.float16 in types else 8
        if (math.frexp(number)[0] * 2**bits) % 1 != 0:
            return True
    if types & {torch.float16, torch.float32, torch.float64} == {torch.float16}:
        # PyTorch would hold it in float32.
        half = torch.finfo(torch.float16)
        return not half.smallest_normal <= abs(number) <= half.max
    if isinstance(number, float) or any(dtype.is_floating_point for dtype in types):
        return False
    limits = [torch.iinfo(dtype) for dtype in types - {torch.bool}]
    return bool(limits) and not any(limit.min <= number <= limit.max for limit in limits)


def _is_exact_arithmetic(name: str, node: Any) -> bool:
    """Python's floats become float32, which is enough to scale a tensor but not to be rounded."""
    operands = [_value(operand) for operand in node.all_input_nodes]
    if name in ("python.ceil", "python.floor", "python.trunc"):
        return _is_short_fraction(node.args[0])
    if name in ("python.sym_float", "python.truediv"):
        return True
    if isinstance(_value(node), torch.SymFloat):
        is_rounding = name in ("python.floordiv", "python.mod")
        return not is_rounding and all(isinstance(operand, torch.SymFloat) for operand in operands)
    return True


def _is_short_fraction(node: Any) -> bool:
    """Whether it is a quotient of extents, or an extent times a multiple of 1/64."""

    def is_whole(operand: Any) -> bool:
        if not isinstance(operand, fx.Node):
            return bool(operand % 1 == 0)
        is_extent = isinstance(_value(operand), torch.SymInt)
        return is_extent or name_of(operand.target) == "python.sym_float"

    if name_of(node.target) == "python.truediv":
        return all(map(is_whole, node.args))
    if name_of(node.target) == "python.mul":
        return all(is_whole(x if isinstance(x, fx.Node) else x * 64) for x in node.args)
    return is_whole(node)


def _has_plain_indices(arguments: Arguments) -> bool:
    types = [index.dtype for index in arguments["indices"] if index is not None]
    is_one_mask = types == [torch.bool] and len(arguments["indices"]) == 1
    return is_one_mask or set(types) <= {torch.int32, torch.int64}


def _has_whole_steps(arguments: Arguments) -> bool:
    bounds = [arguments[name] for name in ("start", "end", "step") if name in arguments]
    if all(isinstance(bound, int | torch.SymInt) for bound in bounds):
        return True
    is_fixed = all(isinstance(bound, int | float) for bound in bounds)
    return is_fixed and arguments["result"].is_floating_point()


def _has_scales_of_its_sizes(arguments: Arguments) -> bool:
    scales = (arguments["scales_h"], arguments["scales_w"])
    extents = zip(scales, arguments["self"].shape[2:], arguments["output_size"], strict=True)
    return all(scale is None or (isinstance(n, int) and n * scale == m) for scale, n, m in extents)


def _keeps_its_rank(arguments: Arguments) -> bool:
    return arguments["dim"] is not None or not arguments["keepdim"]


# For each group of ops: what must hold of the arguments and the `result`, and the words if not.
_LIMITS: dict[str, tuple[Callable[[Arguments], object], str]] = {
    name: (holds, words)
    for names, holds, words in [
        (
            "__lshift__.Scalar __rshift__.Scalar bitwise_left_shift.Tensor "
            "bitwise_right_shift.Tensor all all.dim any any.dim",
            lambda a: a["result"].dtype != torch.uint8,
            "on uint8",
        ),
        (
            "all.dims any.dims",
            lambda a: a["result"].dtype != torch.uint8 and a["dim"] != [],
            "on uint8, or over no axes",
        ),
        ("addbmm addmm addmv addr baddbmm", lambda a: a["alpha"] != 0, "when alpha is 0"),
        (
            "arange arange.start arange.start_step",
            _has_whole_steps,
            "with fractional bounds that vary, or that are to give integers",
        ),
        ("argmax argmin", _keeps_its_rank, "with keepdim and no dim"),
        (
            "avg_pool2d avg_pool3d",
            lambda a: not (a["ceil_mode"] and a["divisor_override"]),
            "with both ceil_mode and divisor_override",
        ),
        ("elu", lambda a: a["input_scale"] == 1, "with an input_scale"),
        (
            "grid_sampler_2d",
            lambda a: (
                (a["interpolation_mode"], a["padding_mode"]) != (1, 2)
                and a["result"].dtype not in _HALVES
            ),
            "for the nearest of reflected points, or on 16-bit floats",
        ),
        (
            "index.Tensor _unsafe_index.Tensor index_put",
            _has_plain_indices,
            "with a mask that is not the only index, or not of booleans",
        ),
        (
            "linalg_vector_norm",
            lambda a: (
                _keeps_its_rank(a)
                and (a["result"].dtype != torch.float64 or abs(a["ord"]) in (0, 1, 2, math.inf))
            ),
            "with keepdim and no dim, or for an unusual order in float64",
        ),
        ("pixel_unshuffle", lambda a: all(n != 0 for n in a["self"].shape), "on an empty tensor"),
        (
            "pow.Tensor_Tensor",
            lambda a: a["self"].dtype == a["result"].dtype,
            "when the result has another type than the base",
        ),
        (
            "_upsample_bicubic2d_aa _upsample_bilinear2d_aa",
            lambda a: (
                a["self"].is_floating_point()
                and not a["align_corners"]
                and _has_scales_of_its_sizes(a)
            ),
            "on integers, with align_corners, or when the scaled size is not whole",
        ),
    ]
    for name in names.split()
}
