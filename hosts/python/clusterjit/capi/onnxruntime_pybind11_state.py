"""ONNX Runtime's names for exceptions. Each catches what clusterjit raises in the same case."""

from clusterjit import errors

Fail = errors.Error
InvalidArgument = errors.InputError
InvalidGraph = InvalidProtobuf = errors.ModelError
NoSuchFile = errors.ModelNotFoundError
NotImplemented = errors.UnsupportedError
EPFail = RuntimeException = errors.RunError


class _NeverRaised(Exception):
    """For the cases that clusterjit does not have."""


DeviceReset = EngineError = ModelLoadCanceled = ModelLoaded = _NeverRaised
ModelRequiresCompilation = NoModel = NotFound = _NeverRaised
