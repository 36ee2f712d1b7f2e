"""Release 0.1.0's name for `_compat.session`, which programs and pickles may hold."""

from clusterjit._compat.session import OrtSession

__all__ = ["OrtSession"]
