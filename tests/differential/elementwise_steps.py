"""Steps that add elementwise ops, casts and quantisation."""

import numpy as np
from onnx import helper

from differential import rules
from differential.builder import is_static, require
from differential.data import BOOL, FLOAT32, FLOATS, INTEGERS, NARROW

BYTES = [np.dtype("int8"), np.dtype("uint8")]


def arithmetic(g, x):
    if x.dtype == BOOL:
        ops = ["And", "Or", "Xor"]
    elif x.is_float:
        ops = ["Add", "Add", "Add", "Sub", "Mul", "Mul", "Mul", "Div", "Max", "Min"]
    else:
        ops = ["Add", "Sub", "Mul", "Div", "Max", "Min", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]
    require(x.dtype not in NARROW)
    g.add(g.pick(ops), *g.random.sample([x, g.partner(x)], 2))


def rare_arithmetic(g, x):
    require(x.dtype not in NARROW)
    op = g.pick(["Mod", "Pow", "PRelu", "BitShift", "Sum", "Mean", "Max", "Min", "Clip"])
    if op == "Mod":
        require(x.exact)
        g.add(op, x, g.partner(x), fmod=int(x.is_float or g.chance(0.5)))
    elif op == "Pow":
        power = g.pick([2, 3, 1, 0] + [0.5, -1, -0.5, 1.5] * x.is_float)
        g.add(op, x, g.partner(x) if x.is_float and g.chance(0.3) else g.constant(power, x.dtype))
    elif op == "PRelu":
        g.add(op, x, g.partner(x))
    elif op == "BitShift":
        g.add(op, x, g.partner(x), direction=g.pick(["LEFT", "RIGHT"]))
    elif op == "Clip":
        g.add(op, x, *(g.source(x.dtype, ()) if g.chance(0.8) else None for _ in range(2)))
    else:
        g.add(op, x, g.partner(x), g.partner(x))


def exact_unary(g, x):
    ops = "Abs BitwiseNot Ceil Floor Identity IsInf IsNaN Neg Not Relu Relu Round Sign Dropout"
    g.add(g.pick([*ops.split(), "ThresholdedRelu", "Shrink", "LeakyRelu"]), x)


def function(g, x):
    require(x.is_float)
    op = g.pick(sorted(rules.ELEMENTARY - {"Pow"} | rules.ACTIVATIONS | {"Sqrt", "Reciprocal"}))
    if op in ("Sqrt", "Log", "Acosh") and g.chance(0.7):
        x = g.add("Abs", x)
    g.add(op, x, **({"approximate": "tanh"} if op == "Gelu" and g.chance(0.5) else {}))


def select(g, x):
    require(x.dtype not in NARROW)
    y = g.partner(x)
    ops = ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"] + ["Equal"] * (x.exact and y.exact)
    condition = g.add(g.pick(ops), x, y) if g.chance(0.7) else g.partner(x, BOOL)
    g.add("Where", condition, *g.random.sample([x, g.partner(x)], 2))


def cast(g, x):
    dtype = g.pick([FLOAT32] * 4 + FLOATS + INTEGERS + [BOOL])
    if x.exact and g.chance(0.1):
        g.add("CastLike", x, g.source(dtype, ()))
    elif x.exact and x.dtype.kind in "iu" and dtype.itemsize == x.dtype.itemsize and dtype != BOOL:
        g.add("BitCast", x, to=helper.np_dtype_to_tensor_dtype(dtype))
    else:
        g.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


def narrow_cast(g, x):
    require(x.exact)
    to = helper.np_dtype_to_tensor_dtype(g.pick(NARROW))
    cast(g, g.add("Cast", x, to=to, saturate=g.pick([0, 1])))


def scale_and_zero(g, dtype, shape=()):
    return g.positive(FLOAT32, shape), g.source(dtype, shape)


def quantize(g, x):
    axis = g.axis(x)
    shape = (x.shape[axis],) if is_static(x.shape[axis]) and g.chance(0.4) else ()
    if x.dtype in BYTES:
        g.add("DequantizeLinear", x, *scale_and_zero(g, x.dtype, shape), axis=axis)
        return
    require(x.exact and x.dtype == FLOAT32)
    if g.chance(0.3):
        g.add("DynamicQuantizeLinear", x, outputs=3)
    else:
        g.add("QuantizeLinear", x, *scale_and_zero(g, g.pick(BYTES), shape), axis=axis)


STEPS = {
    arithmetic: 14,
    rare_arithmetic: 4,
    exact_unary: 6,
    function: 8,
    select: 3,
    cast: 4,
    narrow_cast: 1,
    quantize: 3,
}
