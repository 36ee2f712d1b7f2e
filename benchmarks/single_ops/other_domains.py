"""The ops of ai.onnx.ml, and ONNX Runtime's own."""

import numpy as np

from benchmarks.single_ops.spec import (
    QUANTIZED,
    SCALE,
    SIGNED_ZERO,
    ZERO,
    Maker,
    Node,
    Weight,
    below,
    bools,
    const,
    f,
    signed,
    u8,
    w,
    w8,
    words,
)
from benchmarks.single_ops.standard import PADS, heads, image, rows


def table(n: int) -> np.ndarray:
    return signed(1000 * n, 40)


def numbers(count: int) -> list[float]:
    return [float(x) for x in signed(count)]


def tokens(n: int) -> np.ndarray:
    return signed(n, 128, 384)


def byte_rows(n: int) -> tuple[np.ndarray, Weight, Weight]:
    return u8(128 * n, 768), *QUANTIZED


def ids(n: int) -> np.ndarray:
    return below(2000, n, 128, dtype=np.int32)


NAMES = [f"word{i}" for i in range(400)]
BYTE_WEIGHT = (w8(768, 256), SCALE, SIGNED_ZERO)

ML: dict[str, Maker] = {
    "Binarizer": lambda n: Node(table(n)),
    "Normalizer": lambda n: Node(table(n), norm="L2"),
    "Scaler": lambda n: Node(table(n), offset=numbers(40), scale=numbers(40)),
    "Imputer": lambda n: Node(
        table(n), imputed_value_floats=numbers(40), replaced_value_float=np.nan
    ),
    "ArrayFeatureExtractor": lambda n: Node(table(n), const(range(0, 40, 2))),
    "FeatureVectorizer": lambda n: Node(table(n), table(n), inputdimensions=[40, 40]),
    "OneHotEncoder": lambda n: Node(below(40, 1000 * n), cats_int64s=range(40)),
    "LabelEncoder": lambda n: Node(words(1000 * n), keys_strings=NAMES, values_int64s=range(400)),
    "CategoryMapper": lambda n: Node(words(1000 * n), cats_strings=NAMES, cats_int64s=range(400)),
    "ZipMap": lambda n: Node(f(1000 * n, 4), classlabels_int64s=range(4)),
    "LinearRegressor": lambda n: Node(table(n), coefficients=numbers(40), intercepts=[0.5]),
    "LinearClassifier": lambda n: Node(
        table(n),
        coefficients=numbers(160),
        intercepts=numbers(4),
        classlabels_ints=range(4),
        post_transform="SOFTMAX",
        outputs=2,
    ),
    "SVMRegressor": lambda n: Node(
        table(n),
        coefficients=numbers(100),
        support_vectors=numbers(4000),
        n_supports=100,
        rho=[0.5],
        kernel_type="RBF",
        kernel_params=[0.02, 0.0, 3.0],
    ),
    "SVMClassifier": lambda n: Node(
        table(n),
        coefficients=numbers(100),
        support_vectors=numbers(4000),
        vectors_per_class=[50, 50],
        rho=[0.5],
        kernel_type="RBF",
        kernel_params=[0.02, 0.0, 3.0],
        classlabels_ints=[0, 1],
        outputs=2,
    ),
}

MICROSOFT: dict[str, Maker] = {
    "Gelu FastGelu QuickGelu Trilu": lambda n: Node(rows(n)),
    "BiasGelu": lambda n: Node(rows(n), w(768)),
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": lambda n: Node(
        tokens(n), tokens(n), w(384)
    ),
    "EmbedLayerNormalization": lambda n: Node(
        ids(n), None, w(2000, 384), w(128, 384), None, w(384), w(384), outputs=2
    ),
    "QEmbedLayerNormalization": lambda n: Node(
        ids(n),
        ids(n) % 2,
        *(Weight(u8(*s)) for s in [(2000, 384), (128, 384), (2, 384), (384,), (384,)]),
        ids(n) * 0 + 1,
        *[SCALE] * 5,
        *[ZERO] * 5,
        outputs=2,
    ),
    "Attention": lambda n: Node(tokens(n), w(384, 1152), w(1152), num_heads=12),
    "QAttention": lambda n: Node(
        u8(n, 128, 384),
        w8(384, 1152),
        w(1152),
        SCALE,
        const(1e-4, np.float32),
        None,
        ZERO,
        num_heads=12,
    ),
    "MultiHeadAttention": lambda n: Node(tokens(n), tokens(n), tokens(n), num_heads=12),
    "GroupQueryAttention": lambda n: Node(
        tokens(n),
        f(n, 128, 128),
        f(n, 128, 128),
        None,
        None,
        np.full(n, 127, np.int32),
        const(128, np.int32),
        num_heads=6,
        kv_num_heads=2,
        outputs=3,
    ),
    "RotaryEmbedding": lambda n: Node(heads(n), below(128, n, 128), w(128, 32), w(128, 32)),
    "FusedConv": lambda n: Node(image(n), w(64, 64, 3, 3), pads=PADS, activation="Relu"),
    "FusedGemm": lambda n: Node(rows(n), w(768, 256), w(256), activation="Relu"),
    "FusedMatMul TransposeMatMul": lambda n: Node(rows(n), w(256, 768), transB=1),
    "CDist": lambda n: Node(table(n), w(100, 40)),
    "Inverse": lambda n: Node(signed(100 * n, 8, 8)),
    "GridSample": lambda n: Node(image(n), f(n, 56, 56, 2)),
    "MurmurHash3": lambda n: Node(below(9999, 10000 * n, dtype=np.int32)),
    "Tokenizer": lambda n: Node(
        words(1000 * n), mark=0, mincharnum=1, pad_value="#", separators=["r"]
    ),
    "QuantizeLinear": lambda n: Node(rows(n), *QUANTIZED),
    "DequantizeLinear": lambda n: Node(*byte_rows(n)),
    "QLinearAdd QLinearMul": lambda n: Node(*byte_rows(n), *byte_rows(n), *QUANTIZED),
    "QLinearSigmoid QLinearLeakyRelu": lambda n: Node(*byte_rows(n), *QUANTIZED),
    "QLinearSoftmax": lambda n: Node(
        *byte_rows(n), const(1 / 256, np.float32), ZERO, axis=1
    ).with_attributes(opset=13),
    "QLinearWhere": lambda n: Node(bools(128 * n, 768), *byte_rows(n), *byte_rows(n), *QUANTIZED),
    "QLinearConcat": lambda n: Node(
        const(0.07, np.float32), ZERO, *byte_rows(n), *byte_rows(n), axis=1
    ),
    "QLinearAveragePool": lambda n: Node(
        u8(n, 64, 56, 56), *QUANTIZED, *QUANTIZED, kernel_shape=[2, 2], strides=[2, 2]
    ),
    "QLinearGlobalAveragePool": lambda n: Node(u8(n, 64, 56, 56), *QUANTIZED, *QUANTIZED),
    "NhwcMaxPool": lambda n: Node(
        u8(n, 112, 112, 64), kernel_shape=[3, 3], strides=[2, 2], pads=PADS
    ),
    "QLinearConv": lambda n: Node(
        u8(n, 28, 28, 64),
        *QUANTIZED,
        w8(64, 64, 3, 3),
        SCALE,
        SIGNED_ZERO,
        *QUANTIZED,
        pads=PADS,
        channels_last=1,
    ),
    "QGemm": lambda n: Node(*byte_rows(n), *BYTE_WEIGHT),
    "DynamicQuantizeMatMul": lambda n: Node(rows(n), *BYTE_WEIGHT),
    "MatMulIntegerToFloat": lambda n: Node(u8(128 * n, 768), w8(768, 256), SCALE, SCALE, ZERO),
    "MatMulInteger16": lambda n: Node(
        below(999, 128 * n, 768, dtype=np.int16), Weight(below(999, 768, 256, dtype=np.int16))
    ),
    "DynamicQuantizeLSTM": lambda n: Node(
        f(32 * n, 1, 128),
        w8(1, 128, 512),
        w8(1, 128, 512),
        *[None] * 5,
        *[const([1e-3], np.float32), const([0], np.int8)] * 2,
        hidden_size=128,
    ),
    "MatMulNBits": lambda n: Node(
        rows(n),
        Weight(u8(256, 24, 16)),
        w(256, 24),
        K=768,
        N=256,
        bits=4,
        block_size=32,
        accuracy_level=4,
    ),
    "MatMulBnb4": lambda n: Node(
        rows(n), Weight(u8(256 * 384)), w(256 * 12), K=768, N=256, block_size=64, quant_type=1
    ),
    "GatherBlockQuantized": lambda n: Node(
        Weight(u8(2000, 384)), below(2000, 128 * n), w(2000, 24), block_size=32, quantize_axis=1
    ),
}
