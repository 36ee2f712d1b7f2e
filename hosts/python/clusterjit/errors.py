"""What clusterjit raises. Each message names the file, node, input or option, and the cause."""


class Error(Exception):
    """The base of all that follow."""


class ModelError(Error, ValueError):
    """The model cannot be read, or is not valid."""


class ModelNotFoundError(ModelError, FileNotFoundError):
    """The model's file, or a file of its external data, does not exist."""


class UnsupportedError(ModelError):
    """The model needs ops or types that clusterjit lacks."""


class OptionError(Error, ValueError):
    """An option has an unknown name or a bad value."""


class InputError(Error, ValueError):
    """An input is missing, or has a name, type, shape or value that the model cannot take."""


class RunError(Error, RuntimeError):
    """A closed session, a failed `check_numerics`, a miss under `cache_only`, or our own fault."""


class OutOfMemoryError(RunError, MemoryError):
    """A tensor could not be allocated."""
