"""A plan as text."""

from clusterjit._einsum.candidates import EinsumCandidate
from clusterjit._text.wording import duration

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


def _steps(operands: int, chosen: EinsumCandidate) -> str:
    names = [f"X{i}" for i in range(operands)]
    names += [f"T{i}" for i in range(len(chosen.steps) - 1)] + ["Y"]
    rows = [
        [
            f"{name} = {' * '.join(names[term] for term in step.inputs)}",
            step.equation,
            "x".join(map(str, step.shape)) or "scalar",
            _number(step.flops),
        ]
        for name, step in zip(names[operands:], chosen.steps, strict=True)
    ]
    return _table(["Step", "Equation", "Shape", ">FLOPs"], rows)


def _candidates(candidates: list[EinsumCandidate], chosen: EinsumCandidate) -> str:
    times = [">Time"] if chosen.seconds is not None else []
    rows = [
        [
            "*" if candidate is chosen else "",
            _number(candidate.flops),
            _number(candidate.largest_intermediate),
            _number(candidate.cost),
            *[duration(candidate.seconds) if candidate.seconds else "-"] * len(times),
            "  ".join(step.equation for step in candidate.steps),
        ]
        for candidate in candidates
    ]
    return _table(["", ">FLOPs", ">Largest", ">Est. cycles", *times, "Candidate"], rows)


def describe(
    title: str,
    operands: int,
    candidates: list[EinsumCandidate],
    chosen: EinsumCandidate,
    naive_flops: int,
) -> str:
    saving = f" ({naive_flops / chosen.flops:,.1f} times as many)" if chosen.flops else ""
    parts = [
        title,
        _steps(operands, chosen),
        f"FLOPs: {_number(chosen.flops)}; naive: {_number(naive_flops)}{saving}\n"
        f"Largest intermediate: {_number(chosen.largest_intermediate)} elements",
    ]
    if len(candidates) > 1 or chosen.seconds is not None:
        parts.append(_candidates(candidates, chosen))
    return "\n\n".join(parts)
