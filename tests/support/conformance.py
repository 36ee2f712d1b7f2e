"""ONNX's conformance cases, their data, and those that are expected to fail.

A test file that uses them declares the need "onnx".
"""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import clusterjit
import newest_onnx

NODE_CASES = load_model_tests(str(newest_onnx.FOLDER / "cases"), kind="node")
# These come from the oldest release, since later ones dropped PyTorch's.
MODEL_KINDS = ("simple", "pytorch-converted", "pytorch-operator")
MODEL_CASES = [case for kind in MODEL_KINDS for case in load_model_tests(kind=kind)]
CASES = {case.name: case for case in NODE_CASES + MODEL_CASES}
SIX_BIT_FLOATS = {27: ml_dtypes.float6_e2m3fn, 28: ml_dtypes.float6_e3m2fn}


def _failing(reason, error, names):
    mark = pytest.mark.xfail(reason=reason, raises=error, strict=True)
    return {f"test_{name}": mark for name in names.split()}


EXCEPTIONS = {
    **_failing(
        "training ops are not supported",
        clusterjit.ModelError,
        """adagrad adagrad_multiple adam adam_multiple momentum momentum_multiple nesterov_momentum
        gradient_of_add gradient_of_add_and_mul""",
    ),
    **_failing(
        "ImageDecoder is not supported",
        clusterjit.ModelError,
        """image_decoder_decode_bmp_rgb image_decoder_decode_jpeg2k_rgb image_decoder_decode_jpeg_bgr
        image_decoder_decode_jpeg_grayscale image_decoder_decode_jpeg_rgb
        image_decoder_decode_png_rgb image_decoder_decode_pnm_rgb image_decoder_decode_tiff_rgb
        image_decoder_decode_webp_rgb""",
    ),
    **_failing(
        "the expected output has 1.9e-7 of rounding noise where the answer is 0, and atol is 1e-7",
        AssertionError,
        "dft_inverse dft_inverse_opset19",
    ),
    **_failing(
        "the expected output is one draw from NumPy's generator",
        AssertionError,
        """bernoulli bernoulli_expanded bernoulli_double bernoulli_double_expanded bernoulli_seed
        bernoulli_seed_expanded""",
    ),
    **_failing(
        "the expanded graph takes the logarithm of a sum that has rounded to 1, and atol is 0",
        AssertionError,
        " ".join(
            f"logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}"
            for bits in (32, 64)
            for axis in (-1, 0, 1)
            for version in ("", "_ver18")
        ),
    ),
    **_failing(
        "the expected output rounds to float16 at each node, and ours is nearer the exact result",
        AssertionError,
        "attention_4d_causal_fp16_expanded",
    ),
    **_failing(
        "it counts what a window covers beyond the pads, unlike ONNX Runtime and onnx 1.22's data",
        AssertionError,
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    ),
}


def to_array(tensor):
    if dtype := SIX_BIT_FLOATS.get(tensor.data_type):
        return np.array(tensor.int32_data, np.uint8).view(dtype).reshape(tensor.dims)
    return numpy_helper.to_array(tensor)


def load_value(path, info):
    message, convert = {
        "tensor_type": (onnx.TensorProto, to_array),
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
    }[info.type.WhichOneof("value")]
    return convert(message.FromString(path.read_bytes()))


def load_values(folder, prefix, infos):
    count = len(list(folder.glob(f"{prefix}_*.pb")))
    return [load_value(folder / f"{prefix}_{i}.pb", infos[i]) for i in range(count)]


def assert_similar(got, want, case):
    if isinstance(want, list):
        for got_element, want_element in zip(got, want, strict=True):
            assert_similar(got_element, want_element, case)
    elif want is None:
        assert got is None
    else:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if "float" in want.dtype.name:
            # ONNX's runner allows bfloat16 two units in the last place.
            rtol = max(case.rtol, 2**-6) if want.dtype == ml_dtypes.bfloat16 else case.rtol
            got, want = got.astype(np.float64), want.astype(np.float64)
            np.testing.assert_allclose(got, want, rtol=rtol, atol=case.atol)
        else:
            np.testing.assert_array_equal(got, want)
