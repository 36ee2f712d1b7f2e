"""Each rewrite pattern on seeded variants of its subgraph, and where it must not apply.

A case is a graph in ONNX's text syntax, in which each seed draws its own version of:
    `a|b`       one of these texts. Those that start with the same `1:`, `2:`... agree.
    $a, $b...   an extent from 2 to 5. `$a*2` and the like are worked out.
    W[2,3]      a random weight; V[2,3] is positive, and I[2,3] holds int64 ones.
    #0.5        a float32 scalar; #[0,1] an int64 vector, and ##1 an int64 scalar.
    Add~(a, b)  the operands in either order.
"""

import dataclasses
import pathlib
import re

import numpy as np
import pytest

from clusterjit import _native
from helpers import parse
from optimizing import assert_equivalent, draw_inputs, op_types, optimized

SEEDS = 6
END = 2**63 - 1


@dataclasses.dataclass
class Case:
    pattern: str
    text: str
    leaves: str | None  # The ops that remain. Empty means any, and None that it must not apply.
    opsets: tuple[int, ...] = (13, 18, 23)
    extents: dict[str, int] = dataclasses.field(default_factory=dict)

    def build(self, seed):
        rng = np.random.default_rng(seed)
        weights = {}
        turn = dict(zip("123", (seed, seed // 2, seed // 3), strict=True))

        def choose(match):
            options = match[2].split("|")
            return options[(turn[match[1][0]] if match[1] else rng.integers(99)) % len(options)]

        def constant(value):
            weights[f"c{len(weights)}"] = value
            return f"c{len(weights) - 1}"

        def weight(match):
            shape = [int(extent) for extent in match[2].split(",") if extent]
            values = rng.standard_normal(shape).astype(np.float32)
            kinds = {"W": values, "V": np.abs(values) + np.float32(0.1)}
            return constant(kinds.get(match[1], np.ones(shape, np.int64)))

        sizes = dict(zip("abcd", rng.permutation([2, 3, 4, 5]), strict=True))
        text = re.sub(r"`(\d:)?([^`]*)`", choose, self.text)
        text = re.sub(r"\$(\w)(?:\*(\d+))?", lambda m: str(sizes[m[1]] * int(m[2] or 1)), text)
        text = re.sub(r"\b([WVI])\[([\d,]*)\]", weight, text)
        text = re.sub(r"##(-?\d+)", lambda m: constant(np.int64(m[1])), text)
        text = re.sub(r"#\[(.*?)\]", lambda m: constant(np.int64(m[1].split(","))), text)
        text = re.sub(r"#([-\w.]+)", lambda m: constant(np.float32(m[1])), text)
        text = re.sub(
            r"~\((\w+), (\w+)\)", lambda m: "({}, {})".format(*rng.permutation(m.groups())), text
        )
        domains = {"com.microsoft": 1} if "com.microsoft" in text else None
        return parse(text, self.opsets[seed % len(self.opsets)], weights, domains)


CASES = []


def applies(pattern, text, leaves, **more):
    CASES.append(Case(pattern, text, leaves, **more))


def refuses(pattern, text, **more):
    CASES.append(Case(pattern, text, None, **more))


def graph(inputs, output, body):
    """An output is its rank, or else its declaration."""
    if isinstance(output, int):
        output = f"float[{','.join('?' * output)}] y"
    return f"({inputs}) => ({output}) {{ {body} }}"


def matrix(body, output=2, more=""):
    return graph(f"float[N,$a] x{more}", output, body)


def cube(body, output=3, more=""):
    return graph(f"float[N,M,$a] x{more}", output, body)


# Cleaning up.

applies("remove-dead-nodes", matrix("a = Exp(x) b = Neg(a) y = Abs(x)"), "Abs")
BRANCHES = "y = If(c) <then_branch = t () => (float[?,?] p) {{ {} }}, else_branch = e () => (float[?,?] q) {{ {} }}>"
refuses(
    "remove-dead-nodes",
    matrix("a = Exp(x) " + BRANCHES.format("p = Neg(a)", "q = Abs(x)"), more=", bool c"),
)
applies("remove-identities", matrix("a = Identity(x) b = Neg(a) y = Identity(b)"), "Neg")
refuses("remove-identities", matrix("y = Identity(x)"))
refuses("remove-identities", matrix("y = Neg(x) z = Identity(y)", "float[?,?] y, float[?,?] z"))
applies("remove-dropout", matrix("a`|, m` = Dropout(x`|, #0.5`) y = Neg(a)"), "Neg")
applies("remove-dropout", matrix("t = Less(#1, #0) a = Dropout(x, #0.5, t) y = Neg(a)"), "Neg")
refuses("remove-dropout", matrix("y, m = Dropout(x)", "float[?,?] y, bool[?,?] m"))
refuses(
    "remove-dropout",
    matrix("a = Dropout <seed = 1> (x, #0.5, t) y = Shape(a)", "int64[2] y", ", bool t"),
)
applies(
    "constant-if",
    matrix("c = `Less|Greater`(#0, #1) " + BRANCHES.format("p = Add(x, W[$a])", "q = Add(x, x)")),
    "Add",
)
applies(
    "constant-if",
    matrix(
        "s = Shape(x) n = Gather(s, ##1) c = Equal(n, ##$a) "
        + BRANCHES.format("a = Exp(x) p = Neg(a)", "q = Abs(x)")
    ),
    "Exp Neg",
)
refuses(
    "constant-if",
    matrix(
        "s = Shape(x) n = Gather(s, ##0) c = Equal(n, ##1) "
        + BRANCHES.format("p = Neg(x)", "q = Abs(x)")
    ),
    extents={"N": 1},
)
applies("merge-constants", matrix("a = Add(x, #2) y = Mul(a, #2)"), "Add Mul")
refuses("merge-constants", matrix("a = Div(x, #0.0) b = Div(x, #-0.0) y = Sub(a, b)"))
applies("merge-common-nodes", matrix("a = Elu(x) b = Elu(x) y = Add(a, b)"), "Elu Add")
refuses("merge-common-nodes", matrix("a = Elu <alpha = 0.5> (x) b = Elu(x) y = Add(a, b)"))
refuses(
    "merge-common-nodes",
    matrix("a = RandomUniformLike(x) b = RandomUniformLike(x) c = Equal(a, b) y = Where(c, a, x)"),
    opsets=(18,),
)
applies(
    "fold-constants",
    matrix("w = Transpose(W[$b,$a]) v = `Exp|Relu|Softmax`(w) y = MatMul(x, v)"),
    "MatMul",
)
applies(
    "fold-constants",
    matrix("n = NonZero(I[$a]) f = Cast <to = 1> (n) y = Add(x, f)"),
    "Add",
)
refuses(
    "fold-constants",
    matrix("w = ConstantOfShape(#[200000,$a]) y = Concat <axis = 0> (x, w)"),
    opsets=(18,),
)
refuses(
    "fold-constants",
    "(float[N,2] x, float[2] w) => (float[?,?] y) <float[2] w = {1, 2}> { v = Neg(w) y = Add(x, v) }",
)
refuses(
    "fold-constants",
    "(float[N,2] x) => (float[?,?] y) <int8[2] w = {1, 2}> { v = DequantizeLinear(w, #0.5) y = Add(x, v) }",
)

# Shapes.

EXTENT = "s = Shape(x) n = Gather(s, #[0]) m = Gather(s, #[1]) "
applies(
    "fold-shapes",
    cube("s = Shape(x) n = Gather(s, ##`2|-1`) f = Cast <to = 1> (n) y = Div(x, f)"),
    "Div",
)
applies(
    "fold-shapes",
    cube(EXTENT + "e = Equal(n, #[-1]) t = Where(e, n, #[2]) f = Cast <to = 1> (t) y = Mul(x, f)"),
    "Mul",
)
refuses(
    "fold-shapes",
    cube("a = Slice(x, #[0], #[3], #[1]) s = Shape(a) y = Gather(s, #[1])", "int64[1] y"),
    extents={"M": 2},
)
refuses(
    "fold-shapes",
    cube(EXTENT + "y = `Equal|Less|GreaterOrEqual`(n, `m|#[1]`)", "bool[1] y"),
    extents={"N": 1, "M": 1},
)
refuses(
    "fold-shapes",
    "(float[N] x) => (int64[1] y) <float[7] a> { a = Neg(x) s = Shape(a) y = Neg(s) }",
)
applies(
    "reshape-target",
    graph(
        "float[N,M,$a*2] x",
        4,
        EXTENT + "t = Concat <axis = 0> (n, m, #[`2|-1`,$a]) y = Reshape(x, t)",
    ),
    "Reshape",
)
applies(
    "reshape-target",
    cube(EXTENT + "p = Mul(n, m) t = Concat <axis = 0> (p, #[$a]) y = Reshape(x, t)", 2),
    "Reshape",
)
refuses("reshape-target", cube(EXTENT + "t = Concat <axis = 0> (m, n, #[$a]) y = Reshape(x, t)"))
refuses(
    "reshape-target",
    cube(EXTENT + "p = Mul(m, #[$a]) t = Concat <axis = 0> (n, p) y = Reshape(x, t)", 2),
    extents={"N": 0},
)
applies(
    "reuse-shapes",
    cube("a = Relu(x) s = Shape(x) t = Shape(a) y = Add(s, t)", "int64[3] y"),
    "Shape Add",
)
refuses(
    "reuse-shapes",
    graph(
        "float[N] x, float[M] z",
        "int64[1] y",
        "a = Add(x, z) s = Shape(x) t = Shape(a) y = Sub(s, t)",
    ),
    extents={"N": 1},
)
applies(
    "read-shapes",
    cube("s = Shape(x) n = Gather(s, ##`0|1`) y = Unsqueeze(n, #[0])", "int64[1] y"),
    "Shape",
    opsets=(15, 23),
)
refuses("read-shapes", cube("s = Shape(x) y = Gather(s, #[1,0])", "int64[2] y"))
refuses("read-shapes", cube("s = Shape(x) y = Gather(s, #[1])", "int64[1] y"), opsets=(13,))

# Elementwise ops.

applies(
    "cast-like",
    matrix("a = Abs(z) y = CastLike(x, a)", "int32[?,?] y", ", int32[2] z"),
    "Cast",
    opsets=(15, 23),
)
refuses(
    "cast-like",
    matrix(
        "s = SequenceEmpty() t = SequenceInsert(s, x) a = SequenceAt(t, ##0) y = CastLike(x, a)"
    ),
    opsets=(18,),
)
applies("cast-no-op", matrix("a = Cast <to = 1> (x) y = Neg(a)"), "Neg")
refuses("cast-no-op", matrix("y = Cast <to = 11> (x)", "double[?,?] y"))
applies("cast-chain", matrix("a = Cast <to = 11> (x) b = Cast <to = 1> (a) y = Neg(b)"), "Neg")
applies(
    "cast-chain",
    graph("`int32|int16|bool`[N] x", 1, "a = Cast <to = `7|11`> (x) y = Cast <to = 1> (a)"),
    "Cast",
)
refuses("cast-chain", matrix("a = Cast <to = `1:10|6|9`> (x) y = Cast <to = 1> (a)"))
refuses(
    "cast-chain", graph("int32[N] x", 1, "a = Cast <to = `1:3|12|13`> (x) y = Cast <to = 1> (a)")
)
CONDITION = ", bool[N,1] c"
applies("not-chain", matrix("a = Not(c) b = Not(a) y = Cast <to = 1> (b)", more=CONDITION), "Cast")
refuses("not-chain", matrix("a = Not(c) y = Cast <to = 1> (a)", more=CONDITION))
applies("not-where", matrix("a = Not(c) y = Where(a, x, `#2|W[$a]`)", more=CONDITION), "Where")
refuses("not-where", matrix("a = Xor(c, c) y = Where(a, x, #2)", more=CONDITION))
applies("where-no-op", matrix("c = Less(#0, V[$a]) a = Where(c, x, #2) y = Neg(a)"), "Neg")
refuses("where-no-op", matrix("c = Less(#0, V[2,1,$a]) y = Where(c, x, #2)", 3))
applies(
    "arithmetic-no-op",
    matrix("a = `1:Mul~(x, #1)|Div(x, #1)|Sub(x, #0)|Add~(x, #-0.0)|Pow(x, #1)` y = Neg(a)"),
    "Neg",
)
refuses("arithmetic-no-op", matrix("y = `1:Add(x, #0)|Sub(#0, x)|Div(#1, x)|Sub(x, #-0.0)`"))
refuses("arithmetic-no-op", graph("int64[N] x", "int64[?] y", "y = Mul(x, I[3])"), extents={"N": 1})

# Layout.

applies("transpose-no-op", cube("a = Transpose <perm = [0,1,2]> (x) y = Neg(a)"), "Neg")
refuses("transpose-no-op", graph("float[3,3] x", 2, "y = Transpose(x)"))
applies(
    "transpose-chain",
    cube("a = Transpose <perm = [`1,2,0|2,0,1`]> (x) y = Transpose `|<perm = [0,2,1]>` (a)"),
    "Transpose",
)
applies("transpose-chain", cube("a = Transpose(x) b = Transpose(a) y = Neg(b)"), "Neg")
refuses("transpose-chain", cube("a = Transpose(x) b = Softmax(a) y = Transpose(b)"))
applies(
    "reshape-no-op",
    matrix("a = `1:Reshape(x, #[0,$a])|Reshape(x, #[-1,$a])|Flatten(x)` y = Neg(a)"),
    "Neg",
)
refuses("reshape-no-op", matrix("y = Reshape(x, #[$a,-1])"))
applies(
    "reshape-chain",
    cube("a = `Flatten(x)|Unsqueeze(x, #[1])|Reshape(x, #[-1])` y = Reshape(a, #[-1,$a])", 2),
    "Reshape",
)
applies(
    "reshape-chain",
    matrix("a = Unsqueeze(x, #[`0|1|-1`]) y = Unsqueeze(a, #[`0|2|-1`])", 4),
    "Unsqueeze",
)
applies(
    "reshape-chain",
    graph("float[1,N,1,M] x", 2, "a = Squeeze(x, #[0]) y = Squeeze(a, #[`1|-2`])"),
    "Squeeze",
)
applies("reshape-chain", cube("a = Unsqueeze(x, #[1]) b = Squeeze(a, #[1]) y = Neg(b)"), "Neg")
applies(
    "reshape-chain",
    cube(EXTENT + "t = Concat <axis = 0> (m, n, #[$a]) a = Flatten(x) y = Reshape(a, t)"),
    "Shape Shape Concat Reshape",
    opsets=(18,),
)
refuses(
    "reshape-chain",
    cube("a = Flatten <axis = 2> (x) y = Reshape(a, #[0,1,-1,1])", 4).replace("$a", "K"),
)
applies(
    "reshape-around",
    cube(
        "s = Shape(x) a = Flatten <axis = 2> (x) b = `1:Relu|Softmax <axis = 1>|LogSoftmax`(a) y = Reshape(b, s)"
    ),
    "",
)
refuses(
    "reshape-around",
    cube(
        "s = Shape(x) a = Flatten <axis = `1:1|2`> (x) b = Softmax <axis = `1:1|0`> (a) y = Reshape(b, s)"
    ),
)
applies(
    "expand-no-op",
    matrix("a = `1:Expand(x, #[1,$a])|Expand(x, #[1])|Tile(x, #[1,1])` y = Neg(a)"),
    "Neg",
)
refuses(
    "expand-no-op",
    matrix("s = Shape(z) y = Expand(x, s)", more=", float[M,1] z"),
    extents={"N": 1},
)
applies(
    "expand-chain",
    graph("float[1,N,1] x", 3, "a = Expand(x, #[$a,1,1]) y = Expand(a, #[`1|$a`,1,$b])"),
    "Expand",
)
refuses(
    "expand-chain",
    graph("float[1,1] x, float[N,1] z", 2, "s = Shape(z) a = Expand(x, s) y = Expand(a, #[1,$b])"),
)
applies(
    "expand-before-broadcast",
    matrix("s = Shape(x) a = Expand(z, s) y = `Add|Mul|Sub`~(x, a)", more=", float[`1|$a`] z"),
    "",
)
refuses(
    "expand-before-broadcast",
    graph("float[N,1] x, float[1] z", 2, "a = Expand(z, #[$a]) y = Add(x, a)"),
)

# Slices.

applies(
    "slice-no-op", matrix(f"a = Slice(x, #[0], `#[{END}], #[0]|#[$a], #[-1]`) y = Neg(a)"), "Neg"
)
refuses("slice-no-op", matrix(f"y = Slice(x, #[-1], #[-{END}], #[1], #[-1])"))
refuses("slice-no-op", matrix("y = Slice(x, #[0], #[100], #[0])"), extents={"N": 101})
applies(
    "slice-chain",
    graph(
        "float[N,$a*4] x",
        2,
        "a = Slice(x, #[`1|-7`], #[`7|-1|99`], #[1], #[`1|2`]) "
        "y = Slice(a, #[`1|-2`], #[`3|-1|99`], #[`0|1|-1`], #[`1|2`])",
    ),
    "Slice",
)
applies(
    "slice-chain",
    matrix(
        f"a = Slice(x, #[1], #[`4|{END}`], #[0]) y = Slice(a, `#[0], #[2]|#[1], #[{END}]`, #[0])"
    ),
    "Slice",
)
applies(
    "slice-chain",
    matrix("a = Slice <starts = [1], ends = [4]> (x) y = Slice <starts = [1], ends = [2]> (a)"),
    "Slice",
    opsets=(9,),
)
refuses("slice-chain", matrix("a = Slice(x, #[1], #[3], #[0]) y = Slice(a, #[-1], #[9], #[0])"))
applies("split-no-op", matrix("a = Split <axis = 1> (x, #[$a]) y = Neg(a)"), "Neg")
WIDE = "float[N,$a*4] x"
HALVES = "a, b = Split <axis = `1|-1`> (x, #[$a*2,$a*2]) "
refuses("split-no-op", graph(WIDE, 2, HALVES + "y = Neg(a)"))
applies(
    "split-chain",
    graph(
        WIDE,
        2,
        HALVES
        + "c, d = Split <axis = 1> (`1:a|b`, #[$a,$a]) e = Sub(c, d) y = Concat <axis = 1> (`1:b|a`, e)",
    ),
    "Split Sub Concat",
)
refuses(
    "split-chain",
    graph(
        "float[4,$a*4] x",
        2,
        HALVES + "c, d = Split <axis = 0> (a, #[2,2]) y = Concat <axis = 0> (d, b, c)",
    ),
)
applies(
    "concat-no-op", matrix("a = Concat <axis = 0> (`x|W[0,$a], x|x, W[0,$a]`) y = Neg(a)"), "Neg"
)
refuses(
    "concat-no-op", matrix("y = Concat <axis = 0> (x, z)", more=", float[M,$a] z"), extents={"M": 0}
)
applies(
    "concat-chain",
    matrix("a = Concat <axis = `0|-2`> (x, W[2,$a]) y = Concat <axis = 0> ~(a, x)"),
    "Concat",
)
refuses("concat-chain", matrix("a = Concat <axis = 1> (x, x) y = Concat <axis = 0> (a, W[2,$a*2])"))
applies(
    "split-concat", graph(WIDE, 2, HALVES + "c = Concat <axis = `1|-1`> (a, b) y = Neg(c)"), "Neg"
)
SLICES = "a = Slice(x, #[0], #[$a], #[1]) b = Slice(x, #[$a], #[99], #[-1]) "
applies("split-concat", graph(WIDE, 2, SLICES + "c = Concat <axis = 1> (a, b) y = Neg(c)"), "Neg")
refuses(
    "split-concat", graph(WIDE, 2, HALVES + "y = Concat `1:<axis = 1> (b, a)|<axis = 0> (a, b)`")
)
JOINED = "n = Neg(x) c = Concat <axis = 1> (x, n) "
applies(
    "concat-split",
    matrix(JOINED + "a, b = Split <axis = 1> (c, #[$a,$a]) y = Div(a, b)"),
    "Neg Div",
)
applies("concat-split", matrix(JOINED + "y = Slice(c, #[$a], #[99], #[1])"), "Neg")
refuses("concat-split", matrix(JOINED + "y = Slice(c, #[1], #[$a], #[1])"))
applies(
    "slices-to-split",
    graph(WIDE, 2, SLICES + "y = Concat <axis = 1> (b, a)"),
    "Split Concat",
    opsets=(11, 13, 18),
)
refuses(
    "slices-to-split",
    graph(WIDE, 2, SLICES.replace("#[0]", "#[1]") + "y = Concat <axis = 1> (b, a)"),
)

# Gemm.

applies(
    "matmul-add-to-gemm",
    matrix("a = MatMul(x, W[$a,$b]) y = Add~(a, `W[$b]|W[1,$b]|#2|z`)", more=", float[N,$b] z"),
    "Gemm",
    opsets=(7, 13, 23),
)
applies(
    "matmul-add-to-gemm",
    matrix("a = Gemm <alpha = 2.0, beta = 3.0> (x, W[$a,$b]) y = Add~(a, W[$b])"),
    "Gemm",
)
refuses("matmul-add-to-gemm", cube("a = MatMul(x, W[$a,$b]) y = Add(a, W[$b])"))
refuses(
    "matmul-add-to-gemm", matrix("a = MatMul(x, W[$a,$b]) y = Add(a, W[3,$b])"), extents={"N": 1}
)
refuses("matmul-add-to-gemm", matrix("a = MatMul(x, W[$a,$b]) b = Add(a, W[$b]) y = Mul(a, b)"))
refuses(
    "matmul-add-to-gemm",
    graph("int64[N,2] x", "int64[?,?] y", "a = MatMul(x, I[2,3]) y = Add(a, I[3])"),
)
applies(
    "transpose-into-gemm",
    matrix(
        "t = Transpose(x) y = `1:MatMul(t, x)|MatMul(x, t)|Gemm <transA = 1> (t, t)|Gemm(x, t, #2)`"
    ),
    "Gemm",
)
refuses("transpose-into-gemm", cube("t = Transpose <perm = [0,2,1]> (x) y = MatMul(x, t)"))
refuses("transpose-into-gemm", matrix("t = Transpose(x) y = MatMul(x, t)"), opsets=(9,))

# Conv.

IMAGE = "float[N,4,6,6] x"
CONV = (
    "c = `1:Conv(x, W[6,4,3,3]|Conv <group = 2> (x, W[6,2,1,1]|ConvTranspose(x, W[4,6,2,2]"
    "|ConvTranspose <group = 2> (x, W[4,3,2,2]``|, W[6]`) "
)
PLAIN_CONV = "c = Conv(x, W[6,4,1,1]) "
NORM = "BatchNormalization `|<epsilon = 0.5>` (c, W[6], W[6], W[6], V[6])"
applies("batch-norm-into-conv", graph(IMAGE, 4, f"{CONV} y = {NORM}"), "", opsets=(9, 15, 23))
refuses("batch-norm-into-conv", graph(IMAGE, 4, f"{CONV} n = {NORM} y = Add(n, c)"))
refuses(
    "batch-norm-into-conv",
    graph(
        IMAGE,
        4,
        PLAIN_CONV + "y, m, v = BatchNormalization <training_mode = 1> (c, W[6], W[6], W[6], V[6])",
    ),
    opsets=(15,),
)
refuses(
    "batch-norm-into-conv",
    graph(IMAGE + ", float[6] s", 4, PLAIN_CONV + "y = BatchNormalization(c, s, W[6], W[6], V[6])"),
)
PER_CHANNEL = "`V[6,1,1]|V[1,6,1,1]|#3`"
applies("mul-into-conv", graph(IMAGE, 4, f"{CONV} y = Mul~(c, {PER_CHANNEL})"), "")
applies("mul-into-conv", graph(IMAGE, 4, f"{PLAIN_CONV} y = Div(c, {PER_CHANNEL})"), "Conv")
refuses(
    "mul-into-conv",
    graph(IMAGE, 4, PLAIN_CONV + "y = `1:Mul(c, W[6])|Mul(c, W[6,1])|Div(#2, c)|Div(c, #0)`"),
)
applies("add-into-conv", graph(IMAGE, 4, f"{CONV} y = Add~(c, {PER_CHANNEL})"), "")
applies("add-into-conv", graph(IMAGE, 4, f"{PLAIN_CONV} y = Sub(c, {PER_CHANNEL})"), "Conv")
refuses(
    "add-into-conv",
    graph(IMAGE, 4, PLAIN_CONV + "y = `1:Add(c, W[6])|Sub(#2, c)|Add(c, W[6,6,1])`"),
)
refuses("add-into-conv", graph(IMAGE, 5, PLAIN_CONV + "y = Add(c, W[1,1,6,1,1])"))
applies(
    "pad-into-conv",
    graph(
        IMAGE,
        4,
        "p = Pad(x, `1:#[0,0,1,2,0,0,0,3]|#[0,0,1,1,0,0,1,1], #0|#[1,0,2,3], #0, #[-1,2]`) "
        'y = Conv `|<pads = [1,0,0,2], strides = [2,2]>|<auto_pad = "VALID">` (p, W[6,4,3,3])',
    ),
    "Conv",
    opsets=(18, 23),
)
applies(
    "pad-into-conv",
    graph(IMAGE, 4, "p = Pad <pads = [0,0,1,2,0,0,0,3]> (x) y = Conv(p, W[6,4,3,3])"),
    "Conv",
    opsets=(9,),
)
refuses(
    "pad-into-conv",
    graph(
        IMAGE,
        4,
        'p = Pad `1:(x, #[0,0,1,1,0,0,1,1], #1)|<mode = "edge"> (x, #[0,0,1,1,0,0,1,1])'
        "|(x, #[0,0,-1,1,0,0,1,1])|(x, #[1,0,0,0,0,0,0,0])` y = Conv(p, W[6,4,3,3])",
    ),
)
refuses(
    "pad-into-conv",
    graph(
        IMAGE,
        4,
        'p = Pad(x, #[0,0,1,1,0,0,1,1]) y = Conv <auto_pad = "SAME_UPPER"> (p, W[6,4,3,3])',
    ),
)

# Activations.

ERF = "u = `Div(x, #1.4142135)|Mul~(x, #0.70710678)` e = Erf(u) "
TANH = (
    "`2:p = Pow(x, #3)|q = Mul(x, x) p = Mul~(q, x)` m = Mul~(p, #0.044715) "
    "s = Add~(x, m) u = Mul~(s, #0.7978845608) e = Tanh(u) "
)
GATE = (
    "g = Add~(e, #1) `1:h = Mul~(x, g) y = Mul~(h, #0.5)|h = Mul~(x, #0.5) y = Mul~(h, g)"
    "|h = Mul~(g, #0.5) y = Mul~(h, x)|h = Mul~(x, g) y = Div(h, #2)`"
)
NEW = {"opsets": (20, 23)}
applies("gelu", matrix(ERF + GATE), "Gelu", **NEW)
applies("gelu", matrix(TANH + GATE), "Gelu", **NEW)
applies("gelu", matrix(ERF + "h = Mul~(e, #0.5) g = Add~(h, #0.5) y = Mul~(x, g)"), "Gelu", **NEW)
refuses("gelu", matrix(ERF + GATE), opsets=(19,))
refuses("gelu", matrix("u = Div(x, #1.41) e = Erf(u) " + GATE), **NEW)
refuses("gelu", matrix(TANH.replace("0.044715", "0.04") + GATE), **NEW)
refuses(
    "gelu",
    matrix(ERF + GATE.replace("(x,", "(z,").replace(", x)", ", z)"), more=", float[N,$a] z"),
    **NEW,
)
refuses("gelu", matrix(ERF + GATE, "float[?,?] y, float[?,?] e"), **NEW)
refuses("gelu", matrix("k = Unsqueeze(#1, #[0,1,2]) " + ERF + GATE.replace("#1", "k"), 3), **NEW)
LEAK = "l = Mul~(x, `#0.1|#0.75`) "
applies(
    "leaky-relu",
    matrix(
        LEAK
        + "c = `1:Greater(x, #0)|Less(x, #0)|LessOrEqual(#0, x)` y = Where(c, `1:x, l|l, x|x, l`)"
    ),
    "LeakyRelu",
)
applies("leaky-relu", matrix(LEAK + "y = Max~(x, l)"), "LeakyRelu")
refuses("leaky-relu", matrix(LEAK + "c = `1:Greater(x, #1)|Less(x, #0)` y = Where(c, x, l)"))
refuses("leaky-relu", matrix("l = Mul(x, `1:#2|#-1|V[$a]`) y = Max(x, l)"))
applies(
    "softmax",
    cube(
        "m = ReduceMax(x, #[`1:-1|1|0`]) d = Sub(x, m) e = Exp(`2:d|x`) "
        "s = ReduceSum(e, #[`1:2|-2|0`]) `y = Div(e, s)|r = Reciprocal(s) y = Mul~(e, r)`"
    ),
    "Softmax",
    opsets=(18, 23),
)
OLD_SOFTMAX = "e = Exp(x) s = ReduceSum <axes = [{}]> (e) y = Div(e, s)"
applies("softmax", cube(OLD_SOFTMAX.format(2)), "Softmax", opsets=(9, 11))
refuses("softmax", cube(OLD_SOFTMAX.format(1)), opsets=(11,))
refuses(
    "softmax",
    graph(
        "float[3,3] x",
        2,
        "e = Exp(x) s = ReduceSum `1:<keepdims = 0> (e, #[1])|(e, #[0,1])|(x, #[1])` y = Div(e, s)",
    ),
)

# Normalisations.

DEVIATION = (
    "q = `Pow(d, #2)|Mul(d, d)` v = ReduceMean(q, #[`-1|2`]) e = Add~(v, #`1e-5|0.25`) "
    "`1:s = Sqrt(e) n = Div(d, s)|s = Sqrt(e) r = Reciprocal(s) n = Mul~(d, r)"
    "|r = Pow(e, #-0.5) n = Mul~(d, r)|s = Sqrt(e) r = Div(#1, s) n = Mul~(d, r)` "
)
CENTRED = "m = ReduceMean(x, #[`-1|2`]) d = Sub(x, m) " + DEVIATION
AFFINE = "`2:w = Mul~(n, W[$a]) y = Add~(w, W[1,1,$a])|y = Mul~(n, W[1,$a])|y = Add~(n, W[$a])`"
NORMS = {"opsets": (18, 23)}
applies("layer-norm", cube(CENTRED + AFFINE), "LayerNormalization", **NORMS)
applies(
    "layer-norm", cube(CENTRED + "y = Mul(n, W[2,1,1,$a])", 4), "LayerNormalization Mul", **NORMS
)
applies(
    "layer-norm",
    graph("float[N,$b,$a] x", 3, CENTRED.replace("`-1|2`", "1,-1") + "y = Mul(n, W[$b,$a])"),
    "LayerNormalization",
    **NORMS,
)
refuses("layer-norm", cube(CENTRED.replace("`-1|2`", "1") + AFFINE), **NORMS)
refuses("layer-norm", cube(CENTRED.replace("`-1|2`", "1", 1) + AFFINE), **NORMS)
refuses("layer-norm", cube(CENTRED.replace("Sub(x, m)", "Sub(m, x)") + AFFINE), **NORMS)
refuses("layer-norm", cube(CENTRED + AFFINE, "float[?,?,?] y, float[?,?,?] v"), **NORMS)
applies(
    "rms-norm",
    cube("d = Neg(x) " + DEVIATION + "y = Mul~(n, W[$a])"),
    "Neg RMSNormalization",
    opsets=(23,),
)
refuses("rms-norm", cube("d = Neg(x) " + DEVIATION + AFFINE), opsets=(22,))
refuses(
    "rms-norm",
    cube(
        "d = Neg(x) "
        + DEVIATION.replace("`Pow(d, #2)|Mul(d, d)`", "`Pow(d, #4)|Mul(x, x)`")
        + AFFINE
    ),
    opsets=(23,),
)

# Transformers.

LATEST = {"opsets": (23, 24)}
CUT = f"`a, b = Split <axis = -1> (x, #[$b,$b])|a = Slice(x, #[0], #[$b], #[3]) b = Slice(x, #[$b], #[{END}], #[-1])` "
ROTATE = (
    CUT + "nb = Neg(b) r = Concat <axis = -1> (nb, a) p = Mul~(x, c) q = Mul~(r, s) y = Add~(p, q)"
)
ANGLES = "g = Concat <axis = -1> (f, f) c = Cos(g) s = Sin(g) "
HEADS = "float[N,$a,T,$b*2] x, "
applies(
    "rotary-embedding",
    graph(HEADS + "float[`1:N,1,T|1,1,T|T`,$b] f", 4, ANGLES + ROTATE),
    "",
    **LATEST,
)
applies(
    "rotary-embedding",
    graph("float[N,T,$a,$b*2] x, float[`1:N,T|T`,1,$b] f", 4, ANGLES + ROTATE),
    "",
    **LATEST,
)
applies(
    "rotary-embedding",
    graph(
        HEADS + "float[N,1,T,$b] c, float[N,1,T,$b] s",
        4,
        CUT + "ac = Mul~(a, c) bs = Mul~(b, s) as = Mul~(a, s) bc = Mul~(b, c) "
        "p = Sub(ac, bs) q = Add~(as, bc) y = Concat <axis = 3> (p, q)",
    ),
    "Squeeze Squeeze RotaryEmbedding",
    **LATEST,
)
refuses("rotary-embedding", graph(HEADS + "float[T,$b*2] c, float[T,$b*2] s", 4, ROTATE), **LATEST)
refuses("rotary-embedding", graph(HEADS + "float[N,$a,T,$b] f", 4, ANGLES + ROTATE), **LATEST)
refuses(
    "rotary-embedding",
    graph(HEADS + "float[T,$b] f", 4, ANGLES + ROTATE.replace("(nb, a)", "(a, nb)")),
    **LATEST,
)

QKV = "float[N,$a,S,$b] q, float[N,$a,T,$b] k, float[N,$a,T,$c] v"
SCORES = (
    "t = Transpose <perm = [0,1,3,2]> (k) `1:p = MatMul(q, t) s = Div(p, #2)"
    "|a = Mul~(q, #0.6) b = Mul~(t, #0.7) s = MatMul(a, b)|s = MatMul(q, t)` "
)
WEIGH = "w = Softmax `|<axis = 3>` (z) y = MatMul(w, v)"
applies("attention", graph(QKV, 4, SCORES + WEIGH.replace("(z)", "(s)")), "Attention", **LATEST)
applies(
    "attention",
    graph(QKV + ", float[`2:N,1,S,T|S,T|N,$a,S,T`] m", 4, SCORES + "z = Add~(s, m) " + WEIGH),
    "Attention",
    **LATEST,
)
applies(
    "attention",
    graph(QKV + ", float[`2:N,1,1,T|$a,S,1|T`] m", 4, SCORES + "z = Add~(s, m) " + WEIGH),
    "",
    **LATEST,
)
applies(
    "attention",
    graph(
        QKV + ", bool[N,1,S,T] m",
        4,
        SCORES + "z = `2:Where(m, s, #-inf)|Where(m, #-inf, s)` o = Softmax(z) "
        "n = IsNaN(o) w = Where(n, #0, o) y = MatMul(w, v)",
    ),
    "Where ReduceMax Equal Attention Where",
    extents={"T": 2},
    **LATEST,
)
applies(
    "attention",
    graph(
        QKV + ", bool[N,1,S,T] m",
        4,
        SCORES + "h = Where(m, #0, #-3.4028235e38) z = Add(s, h) " + WEIGH,
    ),
    "Where Equal Where Attention",
    extents={"T": 2},
    **LATEST,
)
applies(
    "attention",
    graph(
        "float[N,S,$b] q, float[N,$b,T] t, float[N,T,$c] v, float[`N,S,T|S,T`] m",
        3,
        "s = MatMul(q, t) z = Add(s, m) w = Softmax(z) y = MatMul(w, v)",
    ),
    "",
    **LATEST,
)
refuses(
    "attention", graph(QKV, 4, SCORES + "w = Softmax <axis = 2> (s) y = MatMul(w, v)"), **LATEST
)
refuses("attention", graph(QKV, 4, SCORES + "z = Mul(s, #-1) " + WEIGH), **LATEST)
refuses(
    "attention",
    graph(QKV, "float[?,?,?,?] y, float[?,?,?,?] w", SCORES + WEIGH.replace("(z)", "(s)")),
    **LATEST,
)
refuses(
    "attention",
    graph(QKV + ", float[M,1,S,T] m", 4, SCORES + "z = Add(s, m) " + WEIGH),
    extents={"N": 1},
    **LATEST,
)
refuses(
    "attention",
    graph(QKV.replace("N,$a,T,$b", "N,1,T,$b"), 4, SCORES + WEIGH.replace("(z)", "(s)")),
    **LATEST,
)
SPLIT_HEADS = "".join(
    f"{x}1 = Reshape({x}, #[0,0,2,$a]) {x}2 = Transpose <perm = [0,2,1,3]> ({x}1) " for x in "qkv"
)
TOKENS = "float[N,S,$a*2] q, float[N,T,$a*2] k, float[N,T,$a*2] v"
JOIN_HEADS = "o = Attention(q2, k2, v2) t = Transpose <perm = [{}]> (o) y = Reshape(t, #[0,0,-1])"
applies(
    "heads-into-attention",
    graph(TOKENS, 3, SPLIT_HEADS + JOIN_HEADS.format("0,2,1,3")),
    "Attention",
    **LATEST,
)
refuses(
    "heads-into-attention", graph(TOKENS, 3, SPLIT_HEADS + JOIN_HEADS.format("0,2,3,1")), **LATEST
)

applies(
    "decompose-einsum",
    cube('y = Einsum <equation = "`1:bik,kj->bij|bik,kj->jib|...k,kj->...j`"> (x, W[$a,$b])'),
    "",
)
refuses(
    "decompose-einsum",
    graph("float[N,2,3] x", 2, 'a = Squeeze(x) y = Einsum <equation = "...i->i..."> (a)'),
    extents={"N": 1},
)

applies("decompose-contrib", cube("y = com.microsoft.BiasGelu(x, W[$a])"), "")
refuses(
    "decompose-contrib",
    graph("float[N,2,3] x", 2, "a = Squeeze(x) y = com.microsoft.Gelu(a)"),
    extents={"N": 1},
)


@pytest.fixture
def cache_dir():
    """Spares these many cases a folder each: they compile nothing."""


@pytest.mark.parametrize("case", CASES, ids=lambda c: c.pattern + "-refused" * (c.leaves is None))
def test_pattern(case):
    for seed in range(SEEDS):
        model = case.build(seed)
        result, applied = optimized(model, decompose_einsum=True, decompose_contrib=True)
        rng = np.random.default_rng(seed)
        feeds = [draw_inputs(model, rng), draw_inputs(model, rng, **case.extents)]
        assert_equivalent(model, result, feeds[1:] if case.extents else feeds)
        assert bool(applied[case.pattern]) == (case.leaves is not None), (seed, applied)
        if case.leaves:
            assert op_types(result) == case.leaves.split(), seed
        if case.leaves is not None:
            assert case.pattern not in optimized(model, disable=case.pattern)[1]


def test_every_pattern_has_both_kinds_of_case_and_is_documented():
    names = {name for name, *_ in _native.optimization_patterns()}
    assert {case.pattern for case in CASES if case.leaves is None} == names
    assert {case.pattern for case in CASES if case.leaves is not None} == names
    page = (pathlib.Path(__file__).parents[2] / "docs" / "optimize.md").read_text()
    assert not {name for name in names if f"`{name}`" not in page}
