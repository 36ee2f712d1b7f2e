"""Shares memory between PyTorch's tensors and NumPy's arrays."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from clusterjit._base.arrays import numpy_dtype

_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_INTEGERS = {torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8}
DTYPES = {torch.bool, *_FLOATS, *_INTEGERS}


def to_array(tensor: Any) -> NDArray[Any]:
    """Unlike `Tensor.numpy`, this leaves the tensor resizable."""
    tensor = tensor.detach().resolve_neg()
    if tensor.dtype is torch.bfloat16:
        return np.from_dlpack(tensor.view(torch.int16)).view(numpy_dtype("bfloat16"))
    return np.from_dlpack(tensor)


def to_tensor(array: NDArray[Any]) -> Any:
    if array.dtype.kind == "V":  # NumPy has no bfloat16 of its own.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
