"""The orders of steps among which a plan chooses."""

from typing import NamedTuple


class EinsumStep(NamedTuple):
    equation: str  # Axes are in the order of memory. Those of size 1 are left out.
    inputs: tuple[int, ...]  # Terms are numbered: the operands, then each step's result.
    shape: tuple[int, ...]
    flops: int


class EinsumCandidate(NamedTuple):
    steps: tuple[EinsumStep, ...]
    path: list[tuple[int, ...]]  # As numpy.einsum_path gives it.
    flops: int
    largest_intermediate: int  # In elements.
    cost: float  # The cost model's estimate, in cycles.
    seconds: float | None  # If it was timed.
