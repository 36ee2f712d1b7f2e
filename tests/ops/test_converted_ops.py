"""What converters emit, and where ONNX Runtime admits more than the standard, against it."""

import functools
from random import Random

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from helpers import assert_matches_onnxruntime, assert_ran_compiled, parse, random
from single_op import Op, floats, integers, ints, strings

Theirs = functools.partial(Op, domain="com.microsoft", opset=1)
Old = functools.partial(Op, opset=8)
IMAGE = random(2, 3, 7, 9)
WORDS = [
    "a",
    "to",
    "the",
    "café",
    "日本語",
    "x1",
    "Zebra",
    "",
    " ",
    "  ",
    ",",
    ";",
    ". ",
    "\n",
    "-",
]


def image(r):
    return random(r.randint(1, 2), r.randint(1, 3), r.randint(5, 9), r.randint(5, 19))


def some(r, **attributes):
    return {name: value for name, value in attributes.items() if r.random() < 0.7}


def coefficients(r):
    return {"alpha": r.uniform(-2, 2), "beta": r.uniform(-30, 30)}


def text(r):
    shape = r.choice([[1], [4], [2, 3]])
    lines = ["".join(r.choices(WORDS, k=r.randint(0, 9))) for _ in range(np.prod(shape))]
    return strings(*lines).reshape(shape)


def affine(r):
    return Old("Affine", image(r), **some(r, **coefficients(r)))


def cdist(r):
    size, dtype = r.choice([1, 3, 17]), r.choice([np.float32, np.float64])
    a, b = (random(r.randint(1, 20), size, dtype=dtype, seed=seed) for seed in (0, 1))
    return Theirs("CDist", a, b, **some(r, metric=r.choice(["euclidean", "sqeuclidean"])))


def crop(r):
    border = [r.randint(0, 2) for _ in range(4)]
    return Old("Crop", image(r), border=border, **some(r, scale=r.sample([1, 2, 3], 2)))


def dynamic_slice(r):
    count, dtype = r.randint(1, 4), r.choice([np.int32, np.int64])
    starts, ends = (np.array(r.choices(c, k=count), dtype) for c in ([-4, 0, 1], [-1, 3, 99]))
    axes = r.choice([None, np.array(r.sample([0, 1, -2, 3], count), dtype)])
    return Old("DynamicSlice", image(r), starts, ends, axes, fixed=[1, 2, 3])


def grid_sample(r):
    x = image(r)
    attributes = some(
        r,
        mode=r.choice(["bilinear", "nearest", "bicubic"]),
        padding_mode=r.choice(["zeros", "border", "reflection"]),
        align_corners=r.randint(0, 1),
    )
    return Theirs("GridSample", x, random(len(x), 3, 5, 2), **attributes)


def image_scaler(r):
    x = image(r)
    return Old("ImageScaler", x, bias=random(x.shape[1]).tolist(), **some(r, scale=r.random()))


def inverse(r):
    n = r.choice([1, 2, 5, 17])
    # Its large elements lie off the diagonal, so rows must be exchanged.
    x = random(*r.choice([[], [3], [2, 1]]), n, n) + 3 * n * np.eye(n)[r.sample(range(n), n)]
    return Theirs("Inverse", x.astype(r.choice([np.float32, np.float64])))


def layer_normalization(r):
    x, axis = image(r), r.choice([-1, -2, 1, 3])
    scale, bias = (random(*x.shape[axis:], seed=seed) for seed in (1, 2))
    attributes = {"axis": axis, "outputs": r.randint(1, 3), **some(r, epsilon=r.random())}
    return Op("LayerNormalization", x, scale, *r.choice([[], [bias]]), opset=14, **attributes)


def mean_variance_normalization(r):
    flags = some(r, across_channels=r.randint(0, 1), normalize_variance=r.randint(0, 1))
    return Old("MeanVarianceNormalization", r.choice([image(r), image(r)[0]]), **flags)


def murmur_hash(r):
    numbers = 1e6 * np.abs(random(3, 5))
    x = r.choice([text(r), numbers.astype(r.choice("iIlLfd"))])
    attributes = some(r, seed=r.randint(-(2**31), 2**32), positive=r.randint(0, 1))
    return Theirs("MurmurHash3", x, **attributes)


def parametric_softplus(r):
    return Old("ParametricSoftplus", image(r), **coefficients(r))


def pool_larger_than_its_input(r):
    op = r.choice(["AveragePool", "AveragePool", "LpPool", "MaxPool"])
    attributes = {"kernel_shape": [r.randint(3, 5), 2], "strides": [3, 2]}
    attributes |= r.choice([{}, {"auto_pad": "VALID"}, {"pads": [1, 0, 0, 1]}])
    if op == "AveragePool":
        attributes["count_include_pad"] = r.randint(0, 1)
    return Op(op, random(2, 3, 2, r.choice([1, 8])), opset=r.choice([11, 19]), **attributes)


def scale(r):
    return Old("Scale", image(r), **some(r, scale=r.uniform(-3, 3)))


def scaled_tanh(r):
    return Old("ScaledTanh", image(r), **coefficients(r))


def thresholded_relu(r):
    return Old("ThresholdedRelu", image(r), **some(r, alpha=r.uniform(-1, 1)))


def tokenizer(r):
    how = r.choice(
        [
            {
                "separators": r.sample(
                    [" ", ",", r"\s+", r"[.;]", "é", "t|th", " *"], r.randint(1, 3)
                )
            },
            {"tokenexp": r.choice([r"\w+", r"\b\w\w+\b", r"\pL+", "t|the", "[a-z]*", r"^.|\d"])},
            r.choice([{"separators": [""]}, {"tokenexp": "."}]),
        ]
    )
    shortest = 1 if how in ({"separators": [""]}, {"tokenexp": "."}) else r.randint(1, 3)
    attributes = {"mark": r.randint(0, 1), "mincharnum": shortest, "pad_value": r.choice("#é")}
    return Theirs("Tokenizer", text(r), **attributes, **how)


def trilu(r):
    x = (9 * image(r)).astype(r.choice("fdl"))
    k = r.choice([None, np.int64(r.randint(-9, 9))])
    return Theirs("Trilu", x, k, **some(r, upper=r.randint(0, 1)))


VARIANTS = {
    **dict.fromkeys([affine, image_scaler, parametric_softplus, scale, scaled_tanh], 3),
    **dict.fromkeys([thresholded_relu, crop, dynamic_slice, trilu], 4),
    **dict.fromkeys([cdist, grid_sample, inverse, layer_normalization], 6),
    **dict.fromkeys([mean_variance_normalization, pool_larger_than_its_input], 10),
    murmur_hash: 20,
    tokenizer: 60,
}


@pytest.mark.parametrize("make", VARIANTS)
def test_variants_match_onnxruntime(make):
    for seed in range(VARIANTS[make]):
        make(Random(seed)).matches_onnxruntime()


def tokenize(x, **attributes):
    return Theirs("Tokenizer", x, **{"mark": 1, "mincharnum": 1, "pad_value": "#", **attributes})


@pytest.mark.parametrize("shape", [(0,), (0, 2), (2, 0), (2,)])
def test_tokenizing_nothing(shape):
    tokenize(np.full(shape, " ", object), separators=[" "]).matches_onnxruntime()


def test_a_converted_text_pipeline():
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType

    corpus = strings("the cat sat", "a dog, and the cat", "dogs sat on the mat")
    model = to_onnx(
        TfidfVectorizer().fit(corpus),
        initial_types=[("x", StringTensorType([None, 1]))],
        options={"locale": "C"},
    )
    assert "Tokenizer" in {node.op_type for node in model.graph.node}
    assert_matches_onnxruntime(model, {"x": corpus[:, None]})


def test_close_points_keep_their_distance():
    a = 100 + random(5, 17)
    b = a + np.float32(0.01)
    want = np.linalg.norm(a[:, None].astype(np.float64) - b, axis=-1).astype(np.float32)
    Theirs("CDist", a, b, metric="euclidean").gives(want, tolerance=1e-6)


def test_a_singular_matrix_has_no_finite_inverse():
    (y,) = Theirs("Inverse", floats([1, 2], [2, 4])).run()
    assert not np.isfinite(y).all()


def test_early_layer_normalization_has_its_scales_type():
    half = random(9).astype(np.float16)
    Op("LayerNormalization", IMAGE, half, opset=14).matches_onnxruntime(tolerance=1e-3)


def test_one_session_pools_inputs_on_both_sides_of_the_window():
    model = parse(
        """(float[n,c,h,w] x) => (y) {
          p = AveragePool<kernel_shape=[3,2], strides=[3,2]>(x)  y = Exp(p)
        }""",
        opset=11,
    )
    session = assert_matches_onnxruntime(model, {"x": random(1, 4, 2, 8)}, compile_mode="dynamic")
    for height, windows in [(7, 2), (1, 1), (0, 0), (3, 1)]:
        assert session.run(None, {"x": random(1, 4, height, 8)})[0].shape == (1, 4, windows, 4)
    assert_ran_compiled(session)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Old("Affine", ints(1)), "must hold floats"),
        (Old("ScaledTanh", IMAGE, alpha=1.0), "attribute 'beta' is required"),
        (Old("ImageScaler", IMAGE, bias=[1.0]), "the bias must have shape"),
        (Old("ImageScaler", IMAGE[0]), "must have rank 4"),
        (Old("Crop", IMAGE, border=[1, 1]), "border must have 4 values"),
        (Old("Crop", IMAGE, border=[-1, 0, 0, 0]), "border must lie between"),
        (Old("Crop", IMAGE, border=[0, 4, 0, 4]), "does not fit axis 2"),
        (Old("Crop", IMAGE, border=[1, 0, 0, 0], scale=[7, 9]), "does not fit axis 3"),
        (Old("DynamicSlice", IMAGE, ints(0, 0), ints(1)), "equally long"),
        (Old("MeanVarianceNormalization", IMAGE, axes=[1]), "no attribute 'axes' in opset 8"),
        (Op("MeanVarianceNormalization", IMAGE, across_channels=1), "no attribute"),
        (Theirs("CDist", random(2, 3), random(2, 3), metric="cosine"), "unknown metric 'cosine'"),
        (Theirs("CDist", random(2, 3), random(2, 4)), "B must have shape"),
        (Theirs("CDist", random(3), random(2, 3)), "A must have rank 2"),
        (Theirs("Inverse", random(2, 3)), "square matrices"),
        (Theirs("Inverse", integers(0, 9, 2, 2)), "must hold floats"),
        (Theirs("MurmurHash3", np.int8([1])), "32 or 64 bits"),
        (tokenize(strings("a")), "give either separators or tokenexp"),
        (tokenize(strings("a"), tokenexp="("), "is invalid"),
        (tokenize(strings("a"), tokenexp="a", mincharnum=0), "must be positive"),
        (tokenize(strings("a"), tokenexp=".", mincharnum=2), "must be 1"),
        (tokenize(strings([["a"]]), tokenexp="a"), "must be [C] or [N,C]"),
        (tokenize(floats(1), tokenexp="a"), "strings"),
    ],
    ids=str,
)
def test_errors(op, message):
    op.fails(message)
