"""Tells whether a module's weights are still those that a session was given."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from clusterjit.torch._tensors import to_array

_SAMPLES = 4


class WeightStamp:
    """Notices a weight that is replaced, or written to.

    PyTorch counts a tensor's writes, but not those made through `.data` or to a tensor of
    inference mode. A few sampled elements give those away, if they rewrite the whole weight.
    """

    def __init__(self, weights: Sequence[Any], on_freed: Callable[[], object]) -> None:
        self._references = [weakref.ref(weight, lambda _: on_freed()) for weight in weights]
        self._counted = [i for i, weight in enumerate(weights) if not weight.is_inference()]
        self._samples = [_sample(weight) for weight in weights]
        self._addresses = list(map(torch.Tensor.data_ptr, weights))
        self._contents = self._read(weights)

    def matches(self, weights: Sequence[Any]) -> bool:
        # The addresses come first, since the samples of a weight that has moved may be gone.
        addresses = list(map(torch.Tensor.data_ptr, weights))
        return addresses == self._addresses and self._read(weights) == self._contents

    def _read(self, weights: Sequence[Any]) -> tuple[list[int], list[bytes]]:
        versions = [weights[i]._version for i in self._counted]
        return versions, list(map(np.ndarray.tobytes, self._samples))


def _sample(weight: Any) -> NDArray[Any]:
    """A view of elements that are spread over the weight's memory."""
    count = min(_SAMPLES, weight.numel())
    span = sum((n - 1) * stride for n, stride in zip(weight.shape, weight.stride(), strict=True))
    return to_array(weight.detach().as_strided([count], [max(span, 0) // max(count - 1, 1)]))
