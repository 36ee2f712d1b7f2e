"""ONNX's conformance cases, their data, and those that are expected to fail."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import clusterjit

KINDS = ("node", "simple", "pytorch-converted", "pytorch-operator")
CASES = {case.name: case for kind in KINDS for case in load_model_tests(kind=kind)}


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
}


def load_value(path, info):
    message, convert = {
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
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
            got, want = got.astype(np.float64), want.astype(np.float64)
            np.testing.assert_allclose(got, want, rtol=case.rtol, atol=case.atol)
        else:
            np.testing.assert_array_equal(got, want)
