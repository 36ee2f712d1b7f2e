"""A plan as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from clusterjit.cli.display import duration

if TYPE_CHECKING:
    from clusterjit._einsum.plan import EinsumPlan

# Larger counts are shown with an exponent.
LARGEST_EXACT = 10**15


def _number(value: float) -> str:
    return f"{value:,.0f}" if value < LARGEST_EXACT else f"{value:.3g}"


def _table(headers: list[str], rows: list[list[str]]) -> str:
    """A header that starts with ">" is aligned right."""
    lines = [[header.removeprefix(">") for header in headers], *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if header.startswith(">") else cell.ljust(width)
            for header, cell, width in zip(headers, line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def _steps(plan: EinsumPlan) -> str:
    names = [f"X{i}" for i in range(len(plan.shapes))]
    names += [f"T{i}" for i in range(len(plan.steps) - 1)] + ["Y"]
    rows = [
        [
            f"{name} = {' * '.join(names[term] for term in step.inputs)}",
            step.equation,
            "x".join(map(str, step.shape)) or "scalar",
            _number(step.flops),
        ]
        for name, step in zip(names[len(plan.shapes) :], plan.steps, strict=True)
    ]
    return _table(["Step", "Equation", "Shape", ">FLOPs"], rows)


def _candidates(plan: EinsumPlan) -> str:
    times = [">Time"] if plan.chosen.seconds is not None else []
    rows = [
        [
            "*" if candidate is plan.chosen else "",
            _number(candidate.flops),
            _number(candidate.largest_intermediate),
            _number(candidate.cost),
            *[duration(candidate.seconds) if candidate.seconds else "-"] * len(times),
            "  ".join(step.equation for step in candidate.steps),
        ]
        for candidate in plan.candidates
    ]
    return _table(["", ">FLOPs", ">Largest", ">Est. cycles", *times, "Candidate"], rows)


def describe(plan: EinsumPlan, signature: str) -> str:
    result = f"{plan.dtype.name}[{','.join(map(str, plan.shape))}]"
    saving = f" ({plan.naive_flops / plan.flops:,.1f} times as many)" if plan.flops else ""
    parts = [
        f"{plan.equation}: {signature} -> {result}",
        _steps(plan),
        f"FLOPs: {_number(plan.flops)}; naive: {_number(plan.naive_flops)}{saving}\n"
        f"Largest intermediate: {_number(plan.largest_intermediate)} elements",
    ]
    if len(plan.candidates) > 1 or plan.chosen.seconds is not None:
        parts.append(_candidates(plan))
    return "\n\n".join(parts)
