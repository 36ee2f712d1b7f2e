"""Estimates, with llvm-mca, how near the Arm micro-kernels' inner loops come to a core's peak.

It is a simulation of the core's pipelines, without caches. No Arm code is timed.
"""

import argparse
import os
import pathlib
import re
import subprocess
import tempfile
from typing import NamedTuple

CORES = ["neoverse-n1", "neoverse-v1"]
_HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>\n'
_BLOCKS = """(float[rows,512] x, uint8[192,16,{bytes}] w_codes, float[3072] w_scales) => (y) {{
  y = com.microsoft.MatMulNBits<K = 512, N = 192, bits = {bits}, block_size = 32,
                                accuracy_level = {level}>(x, w_codes, w_scales)
}}"""
GRAPHS = {
    "float32 product": "(float[rows,512] x, float[512,192] w_1) => (y) { y = MatMul(x, w_1) }",
    "float32 convolution": """(float[1,64,28,28] x, float[64,64,3,3] w_1) => (y) {
      y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w_1) }""",
    "int8 product": """(uint8[rows,512] x, int8[512,192] w_1) => (y) {
      y = MatMulInteger(x, w_1) }""",
    "int8 convolution": """(uint8[1,64,28,28] x, int8[64,64,3,3] w_1) => (y) {
      y = ConvInteger<pads = [1, 1, 1, 1]>(x, w_1) }""",
    "4-bit weights, float32": _BLOCKS.format(bytes=16, bits=4, level=0),
    "4-bit weights, int8": _BLOCKS.format(bytes=16, bits=4, level=4),
    "8-bit weights, int8": _BLOCKS.format(bytes=32, bits=8, level=4),
}
_MULTIPLIES = re.compile(r"\s*(fmla|sdot|smull2?|smlal2?|sadalp)\s")


class Estimate(NamedTuple):
    instructions: int
    spills: int  # Accesses to the stack.
    shares: list[float]  # For each core: the cycles of the multiplications alone, over the loop's.


def assembly(graph: str, level: str, *flags: str) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".onnxtxt") as file:
        file.write(f"{_HEADER}graph {graph.replace('rows', '96')}")
        file.flush()
        command = ["clusterjit-opt", "--cluster", "--outline-clusters", "--weight-prefix=w_"]
        command += [file.name, "--emit=asm", f"--cpu={level}", *flags]
        return subprocess.check_output(command, text=True)


def multiplications(lines: list[str]) -> list[str]:
    return [line for line in lines if _MULTIPLIES.match(line)]


def inner_loop(text: str) -> list[str]:
    """Of the loops that have no other within them, the one with the most multiplications."""
    lines, loops = text.splitlines(), []
    labels: dict[str, int] = {}
    for position, line in enumerate(lines):
        if line.endswith(":"):
            labels[line[:-1]] = position
        elif (branch := re.search(r"\s(\.LBB\w+)$", line)) and branch[1] in labels:
            body = lines[labels[branch[1]] + 1 : position + 1]
            if not any(line.endswith(":") for line in body):
                loops.append([line for line in body if not line.lstrip().startswith(".")])
    return max(loops, key=lambda loop: len(multiplications(loop)))


def _simulate(lines: list[str], core: str) -> str:
    mca = pathlib.Path(os.environ["CLUSTERJIT_TOOLCHAIN"], "sdk/bin/llvm-mca")
    command = [str(mca), "-mtriple=aarch64", f"-mcpu={core}", "-iterations=200"]
    return subprocess.check_output(command, input="\n".join(lines), text=True)


def estimate(graph: str, level: str, *flags: str) -> Estimate:
    loop, shares = inner_loop(assembly(graph, level, *flags)), []
    for core in CORES:
        (cycles,) = re.findall(r"Total Cycles:\s+(\d+)", _simulate(loop, core))
        (least,) = re.findall(r"RThroughput: ([\d.]+)", _simulate(multiplications(loop), core))
        shares.append(200 * float(least) / int(cycles))
    return Estimate(len(loop), sum("[sp" in line for line in loop), shares)


def main() -> None:
    argparse.ArgumentParser(prog="./dev bench arm", description=__doc__).parse_args()
    print(f"| Inner loop | Level | Code | Instructions | Spills | {' | '.join(CORES)} |")
    print("|---|---|---|" + "--:|" * (2 + len(CORES)))
    for name, graph in GRAPHS.items():
        for level in ["armv8.2-a", "armv8-a"][: 2 if "int8" in name else 1]:
            for tier, flags in [("own", []), ("general", ["--general"])]:
                instructions, spills, shares = estimate(graph, level, *flags)
                cells = [name, level, tier, instructions, spills, *(f"{s:.0%}" for s in shares)]
                print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
