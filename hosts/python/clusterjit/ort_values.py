"""Release 0.1.0's name for `_compat.values`, which programs and pickles may hold."""

from clusterjit._compat.values import IOBinding, OrtValue, unwrap

__all__ = ["IOBinding", "OrtValue", "unwrap"]
