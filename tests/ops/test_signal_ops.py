import numpy as np
import pytest

from helpers import random
from single_op import Op


def joined(x):
    return x[..., 0] + 1j * x[..., 1]


def split(z, dtype=np.float32):
    return np.stack([z.real, z.imag], -1).astype(dtype)


# Direct, mixed radices, a prime radix, a large prime, and a large prime inside a product.
@pytest.mark.parametrize("n", [1, 31, 400, 17 * 19, 101, 2 * 67])
def test_dft_of_any_length(n):
    x = random(2, n, 3, 2)
    Op("DFT", x, None, 1, weights=[2]).gives(split(np.fft.fft(joined(x), axis=1)))


def test_a_long_prime_length_is_not_quadratic():
    x = random(1, 100003, 2, dtype=np.float64)
    [y] = Op("DFT", x, inverse=1).run()
    np.testing.assert_allclose(y, split(np.fft.ifft(joined(x)), np.float64), rtol=0, atol=1e-15)


@pytest.mark.parametrize("n", [9, 48])
def test_one_sided_transforms_cut_or_pad(n):
    x = random(3, 20, 2)
    Op("DFT", x[..., :1], n, weights=[1], onesided=1).gives(split(np.fft.rfft(x[..., 0], n)))
    want = np.fft.irfft(joined(x), n)[..., None].astype(np.float32)
    Op("DFT", x, n, weights=[1], onesided=1, inverse=1).gives(want)


def test_stft():
    signal, window = random(2, 333, 1), np.hanning(64).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(signal[..., 0], 64, axis=1)[:, ::24]
    Op("STFT", signal, 24, window, weights=[1, 2]).gives(split(np.fft.rfft(frames * window)))


def test_mel_weights():
    inputs = 40, 400, 16000, np.float32(20), np.float32(7600)
    Op("MelWeightMatrix", *inputs, weights=[0, 1]).matches_reference()


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Op("DFT", random(1, 4, 3)), "1 or 2 parts"),
        (Op("DFT", random(1, 4, 2), onesided=1), "needs real input"),
        (Op("DFT", random(1, 4, 2), None, -1), "last axis"),
        (Op("DFT", random(1, 4, 2), 2**40), "length must lie between"),
        (Op("HannWindow", -1), "negative"),
        (Op("STFT", random(1, 9, 1), 0), "frame_step"),
        (Op("STFT", random(1, 9, 1), 1, random(10)), "does not fit"),
    ],
)
def test_bad_nodes_are_explained(op, message):
    op.fails(message)
