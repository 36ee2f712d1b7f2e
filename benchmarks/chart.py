"""Draws each case's speed-up over the fastest peer, as SVG bars on a logarithmic axis."""

import math

from benchmarks import report
from benchmarks.report import Row

WIDTH, LEFT, RIGHT, TOP = 760, 220, 700, 70
BAR, GAP = 10, 6
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7"]


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{text}</text>'


def svg(rows: list[Row]) -> str:
    peers = [name for name in report.TITLES if name != "clusterjit"]
    cases: dict[tuple[str, str], dict[int, float]] = {}
    for row in rows:
        if ratio := report.speedup(row, peers):
            cases.setdefault((row["suite"], row["name"]), {})[row["threads"]] = ratio
    counts = sorted({row["threads"] for row in rows})
    colours = {threads: COLOURS[i % len(COLOURS)] for i, threads in enumerate(counts)}
    powers = [math.log2(ratio) for ratios in cases.values() for ratio in ratios.values()]
    low, high = math.floor(min([-1.0, *powers])), math.ceil(max([1.0, *powers]))

    def position(ratio: float) -> float:
        return LEFT + (math.log2(ratio) - low) / (high - low) * (RIGHT - LEFT)

    marks = [_text(10, 22, "The fastest peer's time over clusterjit's", 'font-size="15"')]
    for i, threads in enumerate(counts):
        x = 400 + 90 * i
        marks.append(f'<rect x="{x}" y="13" width="10" height="10" fill="{colours[threads]}"/>')
        marks.append(_text(x + 14, 22, report.on_threads(threads)))
    y, previous = TOP, None
    for (suite, name), ratios in cases.items():
        if suite != previous:
            y, previous = y + GAP, suite
            marks.append(_text(10, y + BAR, suite, 'font-weight="bold"'))
        marks.append(_text(LEFT - 20, y + 4 + BAR * len(ratios) / 2, name, 'text-anchor="end"'))
        for threads, ratio in ratios.items():
            start, end = sorted([position(1), position(ratio)])
            size = f'width="{end - start:.1f}" height="{BAR - 1}"'
            marks.append(f'<rect x="{start:.1f}" y="{y}" {size} fill="{colours[threads]}"/>')
            marks.append(_text(end + 4, y + BAR - 2, f"{ratio:.2f}", 'font-size="9"'))
            y += BAR
        y += GAP
    grid = []
    for power in range(low, high + 1):
        at, stroke = position(2**power), "#ddd" if power else "#444"
        grid.append(f'<path d="M{at:.1f} {TOP - 8}V{y}" stroke="{stroke}"/>')
        grid.append(_text(at, TOP - 14, f"{2**power:g}×", 'text-anchor="middle"'))
    header = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 10}" '
        'font-family="sans-serif" font-size="12" fill="#222">'
    )
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([header, background, *grid, *marks, "</svg>\n"])
