"""Translations that replace the exporter's, where those do not compute what PyTorch does.

Each takes the arguments of an ATen op, after the exporter has promoted their types. Only those
arguments know their types and shapes: the values that are computed from them do not.
"""

from clusterjit.torch._mended import arithmetic, indexing, layers
from clusterjit.torch._mended.building import TRANSLATIONS

__all__ = ["TRANSLATIONS", "arithmetic", "indexing", "layers"]
