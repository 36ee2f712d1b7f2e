"""Converting opsets keeps a model's results, on empty tensors, empty lists and defaults too."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import clusterjit
from conformance import CASES, load_values
from helpers import assert_close, parse, random
from optimizing import op_types, optimized, plain_onnxruntime

WEIGHTS = {
    "up": np.float32([1, 1, 2, 1.5]),
    "down": np.float32([1, 1, 0.6, 0.5]),
    "mixed": np.float32([1, 1, 0.6, 2]),
    "nothing": np.float32([]),
    "no_ints": np.int64([]),
    "boxes": np.float32([[0, 1, 3, 2.5]]),
    "first": np.array([0]),
    "one": np.array([1]),
    "two": np.array([2]),
    "last": np.array([-1]),
    "sizes": np.array([2, 4, 3, 9]),
    "pads": np.array([0, 0, 1, 0, 0, 0, 0, 2]),
    "grid": random(2, 3, 3, 2),
    "channels": random(4),
    "variances": np.abs(random(4)),
    "groups": random(2),
    "half": np.float32(0.5),
    "depth": np.array(3),
    "hot": np.float32([0, 1]),
    "quads": np.int64([0, 2, -1, -3]).reshape(1, 1, 1, 4),
    "corner": np.zeros((1, 1, 1, 1), np.int64),
    "dot": random(1, 1, 1, 1),
    "step": np.float32(0.02),
    "middle": np.uint8(128),
}
FULL, NO_BATCH, NO_COLUMNS = (2, 4, 4, 6), (0, 4, 4, 6), (2, 4, 4, 0)
ANY = (FULL, NO_BATCH, NO_COLUMNS)
BATCHES = (FULL, NO_BATCH)


@pytest.fixture
def cache_dir():
    """The evaluator needs no cache."""


def model_of(opset, body, dtype="float"):
    """In `body`, `=[]` is an empty list of integers."""
    weights = {name: value for name, value in WEIGHTS.items() if re.search(rf"\b{name}\b", body)}
    text = body.replace("=[]", "= [-99]")
    model = parse(f"({dtype}[N,4,4,W] x) => ({dtype} y) {{ {text} }}", opset, weights)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    for node in model.graph.node:
        for attribute in node.attribute:
            if list(attribute.ints) == [-99]:
                attribute.ClearField("ints")
    return model


def evaluate(model, feeds):
    return clusterjit.InferenceSession(model, auto_jit="off", cache_dir="").run(None, feeds)


def assert_converts(model, target, all_feeds):
    """With the patterns and without, in clusterjit and in ONNX Runtime."""
    for options in {}, {"only": []}:
        result, _ = optimized(model, opset=target, **options)
        assert result.opset_import[0].version == target
        onnx.shape_inference.infer_shapes(result, check_type=True, strict_mode=True)
        session = plain_onnxruntime(result)
        for feeds in all_feeds:
            want = evaluate(model, feeds)
            assert_close(evaluate(result, feeds), want, 1e-5)
            assert_close(session.run(None, feeds), want, 1e-5)


CONVERSIONS = [
    (3, [13], "y = Concat(x, x)", ANY),
    (4, [7, 21], "y = Reshape <shape = [0, 16, -1]> (x)", [FULL]),
    (5, [7], "y = Selu(x)", ANY),
    (6, [7, 13], "y = Add <broadcast = 1, axis = 1> (x, channels)", ANY),
    (6, [7, 13], "y = Mul <broadcast = 1, axis = 2> (x, channels)", ANY),
    (6, [7, 21], "y = PRelu(x, channels)", BATCHES),
    (6, [15], "y = BatchNormalization <is_test = 1> (x, channels, channels, channels, variances)", BATCHES),
    (7, [9, 10, 11, 21], "y = Upsample <scales = [1.0, 1.0, 2.0, 3.0]> (x)", BATCHES),
    (9, [8, 11, 21], 'y = Upsample <mode = "linear"> (x, up)', BATCHES),
    (9, [13], "y, mask = Dropout <ratio = 0.3> (x)", ANY),
    (9, [21], "y, i = TopK <k = 2> (x)", BATCHES),
    (9, [21], "y = Slice <starts = [1], ends = [3], axes = [2]> (x)", ANY),
    (9, [21], "y = Slice <starts = [1], ends = [3], axes =[]> (x)", ANY),
    (9, [11], "y = Scatter(x, corner, dot)", [FULL]),
    (9, [11, 21], "h = OneHot(quads, depth, hot) s = ReduceSum(x) y = Add(h, s)", [FULL]),
    (10, [11, 21], "y = Resize(x, up)", BATCHES),
    (10, [11, 21], "y = Resize(x, down)", BATCHES),
    (10, [21], 'y = Resize <mode = "linear"> (x, mixed)', BATCHES),
    (10, [21], "y = Clip <max = 0.5> (x)", ANY),
    (10, [21], "y = Pad <pads = [0,0,1,0,0,0,0,2], value = 3.0> (x)", ANY),
    (10, [21], 'y = Pad <pads = [0,0,1,0,0,0,0,2], mode = "edge", value = 3.0> (x)', [FULL]),
    (10, [21], "y = RoiAlign <output_height = 2> (x, boxes, first)", [FULL]),
    (11, [13, 21], "y = Resize(x, nothing, nothing, sizes)", [FULL]),
    (11, [13, 21], "y = Softmax(x)", ANY),
    (11, [13, 21], "y = Softmax <axis = 0> (x)", ANY),
    (11, [13, 21], "y = LogSoftmax <axis = -2> (x)", ANY),
    (11, [13, 21], "y = Hardmax(x)", ANY),
    (11, [13], "s = Squeeze(x) y = Softmax(s)", ANY),
    (11, [13, 18], "a, y = Split <axis = 3> (x)", ANY),
    (11, [13, 18], "a, y = Split <axis = 1, split =[]> (x)", ANY),
    (11, [18], "a = ReduceSum <axes = [1]> (x) y = ReduceMax <axes = [2]> (a)", ANY),
    (11, [13, 18], "y = ReduceSum <axes =[]> (x)", ANY),
    (11, [18], "y = ReduceL2 <axes =[], keepdims = 0> (x)", ANY),
    (11, [13], "y = Squeeze <axes =[]> (x)", [FULL, (1, 4, 4, 0)]),
    (11, [10], "y = Clip(x, half)", ANY),
    (11, [10], "y = Pad(x, pads, half)", ANY),
    (11, [7], "u = Unsqueeze <axes = [-1]> (x) y = Flatten <axis = -2> (u)", ANY),
    (13, [9], "y = Slice(x, one, last, last)", ANY),
    (13, [9], "y, i = TopK(x, two)", BATCHES),
    (13, [11], "y = Resize(x, , , sizes)", [FULL]),
    (13, [7, 12], "y = Softmax(x)", ANY),
    (13, [11], "y = Softmax <axis = 1> (x)", ANY),
    (13, [11], "y = Hardmax <axis = 2> (x)", BATCHES),
    (13, [12], "f = Flatten(x) s = Softmax(f) e = Shape(x) y = Reshape(s, e)", [FULL]),
    (13, [11], "y = ReduceSum(x, no_ints)", ANY),
    (13, [11], "y = ReduceSum <noop_with_empty_axes = 1> (x, no_ints)", ANY),
    (13, [11], "y = ReduceSum <noop_with_empty_axes = 1> (x, one)", ANY),
    (13, [10], "y = Dropout(x, half)", ANY),
    (14, [13], "e = Shape(x) f = Flatten(x) y = Reshape <allowzero = 1> (f, e)", ANY),
    (15, [13], "e = Shape <start = 2> (x) y = Cast <to = 1> (e)", ANY),
    (16, [21], 'y = GridSample <mode = "bicubic"> (x, grid)', [FULL]),
    (17, [20], "u = Unsqueeze(x, last) y = DFT(u)", [FULL]),
    (18, [13], "a, b, y = Split <axis = 3, num_outputs = 3> (x)", [FULL, (2, 4, 4, 7)]),
    (18, [17], "y = ReduceL1 <noop_with_empty_axes = 1> (x)", ANY),
    (18, [21], "y = GroupNormalization <num_groups = 2> (x, groups, groups)", [FULL]),
    (19, [11], "y = AveragePool <kernel_shape = [2, 2], dilations = [1, 1]> (x)", BATCHES),
    (20, [16], 'y = GridSample <mode = "cubic"> (x, grid)', [FULL]),
    (20, [17], "u = Unsqueeze(x, last) y = DFT(u)", [FULL]),
    (21, [10], "q = QuantizeLinear <output_dtype = 2> (x, step, middle) y = DequantizeLinear(q, step, middle)", ANY),
    (21, [13, 18], "y = GroupNormalization <num_groups = 2> (x, channels, channels)", BATCHES),
    (23, [11, 17], "y = RMSNormalization <axis = -1> (x, half)", ANY),
    (23, [11, 14], "y = Attention <is_causal = 1> (x, x, x)", BATCHES),
    (20, [11], "y = Gelu(x)", ANY),
]  # fmt: skip


@pytest.mark.parametrize(("opset", "targets", "body", "shapes"), CONVERSIONS, ids=str)
def test_conversions_keep_results(opset, targets, body, shapes):
    for target in targets:
        assert_converts(model_of(opset, body), target, [{"x": random(*shape)} for shape in shapes])


@pytest.mark.parametrize("target", [13, 23])
def test_softmax_of_no_detections(target):
    model = parse(
        """(float[n] x, bool[n] keep) => (float[?] y) {
            t = Compress <axis = 0> (x, keep) y = Softmax <axis = 0> (t)
        }""",
        11,
    )
    feeds = [{"x": random(2), "keep": np.full(2, keep)} for keep in (False, True)]
    assert_converts(model, target, feeds)


@pytest.mark.parametrize(("dtype", "name"), [(np.float64, "double"), (np.float16, "float16")])
@pytest.mark.parametrize(
    "body", ["y = Clip <max = 0.5> (x)", "y = Pad <pads = [0,0,1,0,0,0,0,2], value = 3.0> (x)"]
)
def test_attributes_become_inputs_of_the_nodes_type(dtype, name, body):
    assert_converts(model_of(10, body, name), 13, [{"x": random(*FULL, dtype=dtype)}])


@pytest.mark.parametrize(("opset", "target", "keys"), [(23, 24, 1), (24, 23, 1), (24, 23, 3)])
def test_a_short_mask_keeps_its_meaning(opset, target, keys):
    model = parse(
        "(float[1,2,4,3] x, float[4,K] m) => (float[1,2,4,3] y) { y = Attention(x, x, x, m) }",
        opset,
    )
    assert_converts(model, target, [{"x": random(1, 2, 4, 3), "m": random(4, keys)}])


def test_bodies_are_converted():
    body = """c = Constant <value = bool {1}> ()
        y = If(c) <then_branch = a () => (float[?,?,?,?] r) { r = Softmax(x) },
                   else_branch = b () => (float[?,?,?,?] r) { r = Clip <min = 0.0> (x) }>"""
    assert_converts(model_of(10, body), 18, [{"x": random(*shape)} for shape in ANY])


def test_nodes_keep_their_names_and_notes():
    model = model_of(10, "y = Clip <max = 0.5> (x)")
    model.graph.node[0].name, model.graph.node[0].doc_string = "cap", "Why"
    model.graph.node[0].metadata_props.add(key="line", value="12")
    (node,) = optimized(model, opset=21)[0].graph.node
    assert (node.name, node.doc_string, len(node.metadata_props)) == ("cap", "Why", 1)


@pytest.mark.parametrize(
    ("opset", "target", "body", "message"),
    [
        (13, 10, "y = Softmax <axis = 1> (x)", "Softmax.*change its meaning.*opset 11"),
        (13, 12, "i = NonZero(x) j = Reshape(i, last) y = Unsqueeze(x, j)", "Unsqueeze.*constant"),
        (11, 10, "y, i, j, k = Unique(x)", "opset 10 has no Unique"),
        (13, 7, "m = ReduceMax <axes = [0]> (x) y = Max(x, m)", "Max.*differ in shape"),
        (19, 18, "c = Cast <to = 17> (x) y = Cast <to = 1> (c)", "Cast.*float8e4m3fn"),
        (13, 20, "y = Gelu(x)", "Gelu"),
        (20, 17, "s = Squeeze(x) y = Gelu(s)", "Gelu.*rank"),
        (23, 17, "t = Transpose(x) y = RMSNormalization(x, t)", "RMSNormalization.*depends on"),
    ],
)
def test_refuses_by_name_what_has_no_form(opset, target, body, message):
    with pytest.raises(clusterjit.ModelError, match=message):
        optimized(model_of(opset, body), opset=target)


@pytest.mark.parametrize("opset", [28, 29])
def test_opsets_newer_than_libonnx(opset):
    body = "t = Identity(x) s = Softmax <axis = 1> (t) y = Relu(s)"
    feeds = {"x": random(*FULL)}
    want = evaluate(model_of(21, body), feeds)
    for source, target in (21, opset), (opset, None), (opset, 21):
        result, _ = optimized(model_of(source, body), opset=target)
        assert op_types(result) == ["Softmax", "Relu"]
        assert result.opset_import[0].version == (target or source)
        assert result.ir_version == (14 if target == opset else 10)
        assert_close(evaluate(result, feeds), want)


def test_an_unknown_op_in_the_default_domain_is_kept():
    result, _ = optimized(model_of(11, "s = Softmax <axis = 3> (x) y = Mystery(s)"), opset=18)
    assert op_types(result) == ["Softmax", "Mystery"]


SPELLED_OUT = [
    "attention_4d_gqa",
    "attention_3d_causal",
    "attention_4d_attn_mask_bool",
    "attention_4d_with_past_and_present",
    "attention_4d_softcap",
    "rotary_embedding",
    "rotary_embedding_interleaved",
    "layer_normalization_3d_axis1_epsilon",
    "rms_normalization_4d_axis1",
    "gelu_tanh_2",
    "mish",
    "hardswish",
    "celu",
    "swish",
    "tril",
    "triu_neg",
    "gridsample_bicubic",
    "gridsample_zeros_padding",
    "affine_grid_2d",
    "lstm_batchwise",
    "gru_batchwise",
    "averagepool_2d_dilations",
    "lppool_2d_dilations",
    "deform_conv_with_mask_bias",
    "bitwise_not_2d",
    "tensorscatter",
    "sce_mean_weight",
    "nllloss_NCd1_weight",
    "hannwindow",
    "relu",
    "quantizelinear_blocked_asymmetric",
    "dequantizelinear_blocked",
    "split_1d_uneven_split_opset18",
]


@pytest.mark.parametrize("target", [11, 13])
def test_ops_that_an_opset_lacks_are_spelled_out(target):
    for name in SPELLED_OUT:
        case = CASES[f"test_{name}"]
        model = onnx.load(Path(case.model_dir, "model.onnx"))
        result, _ = optimized(model, opset=target)
        onnx.checker.check_model(result, full_check=True)
        folder = Path(case.model_dir, "test_data_set_0")
        inputs = load_values(folder, "input", model.graph.input)
        feeds = {value.name: array for value, array in zip(model.graph.input, inputs, strict=True)}
        want = load_values(folder, "output", model.graph.output)
        assert_close(plain_onnxruntime(result).run(None, feeds), want)
