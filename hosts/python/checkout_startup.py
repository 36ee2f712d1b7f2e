"""Python runs this at start-up in a checkout, as `sitecustomize`.

A process has one libstdc++. A checkout's libraries need the toolchain's, but importing PyTorch first
would load the system's, which may be older. The wheel carries a renamed copy instead.
"""

import contextlib
import ctypes
import sys

with contextlib.suppress(OSError):
    ctypes.CDLL(f"{sys.base_prefix}/lib/libstdc++.so.6")
