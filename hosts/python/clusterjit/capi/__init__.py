"""Where programs written for ONNX Runtime look for its exceptions."""

from clusterjit.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
