"""Compares the torch.compile backend with eager PyTorch on torch_cases.py.

    ./dev exec python tests/hosts/torch_sweep.py [VARIANT...]

The ordinary tests run the variant float32, in which every case must be compiled. In the others a
case may be left to PyTorch, but must not differ from it.
"""

import functools
import itertools
import logging
import math
import sys
from typing import NamedTuple

import torch
import torch_cases
from torch._dynamo.backends.common import aot_autograd

import clusterjit
from clusterjit.torch import _backend, _checked, _graphs
from clusterjit.torch._decompositions import DECOMPOSITIONS

NAMES = {
    "torch": torch,
    "math": math,
    "F": torch.nn.functional,
    "aten": torch.ops.aten,
    "attention": torch.nn.functional.scaled_dot_product_attention,
}
NOT_FINITE = [math.nan, math.inf, -math.inf]
FLOATS = [*NOT_FINITE, 0.0, -0.0, 1, -1, 0.1, 0.5, -2.5, 8, 1000, -30, 60, 1e-8, -1e-20, 1e30, -2e9]
WHOLE = [1, -1, 2, -3, 7, 63, 64, -64, 255, 2**24 + 1, 2**31, -(2**31), 2**53 + 1, 2**63 - 1]
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 1e-2, torch.bfloat16: 8e-2}


class Group(NamedTuple):
    cases: list
    values: tuple = ("ordinary", "ties", "not finite", "extreme")
    may_cancel: bool = False
    dynamic: bool = False


GROUPS = {
    "functions": Group(torch_cases.FUNCTIONS),
    "formulas": Group(torch_cases.FORMULAS, may_cancel=True),
    "integers": Group(torch_cases.INTEGERS),
    "movements": Group(torch_cases.MOVEMENTS + torch_cases.CONSTANTS),
    "sums": Group(torch_cases.SUMS + torch_cases.LAYERS, ("ordinary", "ties", "not finite"), True),
    "finite": Group(torch_cases.FINITE, ("ordinary", "ties"), True),
    "extents": Group(torch_cases.EXTENTS, ("ordinary",), True, dynamic=True),
}


class Variant(NamedTuple):
    dtype: torch.dtype = torch.float32
    dynamic: bool = False
    empty: bool = False


VARIANTS = {
    "float32": Variant(),
    "float64": Variant(torch.float64),
    "float16": Variant(torch.float16),
    "bfloat16": Variant(torch.bfloat16),
    "dynamic": Variant(dynamic=True),
    "empty": Variant(empty=True),
}


def operands(values, variant=VARIANTS["float32"]):
    generator = torch.Generator().manual_seed(0)

    def floats(*shape, plain=False):
        x = torch.randn(shape, generator=generator, dtype=torch.float64)
        if values == "ties":
            x = (x * 2).round() / 2
        if values == "not finite" and not plain:
            spots = torch.randperm(x.numel(), generator=generator)[: 3 + x.numel() // 120 * 3]
            x.view(-1)[spots] = x.new_tensor(NOT_FINITE).repeat(len(spots) // 3)
        return x

    def whole(low, high, *shape):
        return torch.randint(low, high, shape or (18, 20), generator=generator)

    def pairs(firsts, seconds, dtype):
        first = torch.tensor((firsts * 2)[:18], dtype=dtype)[:, None]
        return first.repeat(1, 20), torch.tensor((seconds * 2)[:20], dtype=dtype).repeat(18, 1)

    x, y, i, j = floats(18, 20), floats(18, 20), whole(-9, 9), whole(-4, 4) * 2 + 1
    if values == "extreme":
        x, y = pairs(FLOATS, FLOATS, torch.float64)
        i, j = pairs([0, 1 - 2**63, *WHOLE], WHOLE, torch.int64)
    tensors = {
        **{"x": x, "y": y, "i": i, "j": j, "b": whole(0, 2).bool(), "c": whole(0, 2).bool()},
        **{"u": whole(0, 256).byte(), "index": whole(0, 4), "rows": torch.tensor([2, 0, 3, 2, 1])},
        **{"seq": floats(2, 4, 7), "img": floats(2, 4, 6, 7), "vol": floats(1, 2, 3, 4, 5)},
        **{"q": floats(2, 4, 5, 8, plain=True), "k": floats(2, 4, 6, 8, plain=True)},
        **{"w": floats(20, 20, plain=True), "grid": floats(2, 3, 5, 2, plain=True)},
    }
    return {
        name: (tensor[:0] if variant.empty and name != "w" else tensor)
        .to(variant.dtype if tensor.is_floating_point() else tensor.dtype)
        .clone()
        for name, tensor in tensors.items()
    }


def function_of(cases):
    """It returns a list of new tensors for each case, since PyTorch takes the views of results."""
    results = "".join(f"fresh({case}), " for case in cases)
    source = f"lambda {', '.join(operands('ordinary'))}: (n := x.shape[0], {results})[1:]"
    return eval(source, {**NAMES, "fresh": fresh})


def fresh(result):
    tensors = [result] if isinstance(result, torch.Tensor) else result
    return [tensor if tensor._base is None else tensor.clone() for tensor in tensors]


def run(cases, inputs, dynamic=False):
    """The compiled results for each of `inputs`, and the remarks of any falling back."""
    events = []
    torch.compiler.reset()
    options = {"listeners": [events.append], "cache_dir": "", "compile_mode": "strict"}
    compiled = torch.compile(
        function_of(cases), backend="clusterjit", dynamic=dynamic, fullgraph=True, options=options
    )
    results = [compiled(**tensors) for tensors in inputs]
    remarks = [event for event in events if isinstance(event, clusterjit.XlaOptimizationRemark)]
    fallen = [remark for remark in remarks if "eagerly" in remark.debug_information]
    return results, [f"{remark.op}: {remark.debug_information}" for remark in fallen]


def difference(got, want, may_cancel, dtype):
    """In words, or None."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    close = got == want
    if want.is_floating_point():
        relative = max(TOLERANCES[want.dtype], TOLERANCES[dtype])
        absolute = relative if may_cancel else torch.finfo(want.dtype).smallest_normal
        close = torch.isclose(got.double(), want.double(), relative, absolute, equal_nan=True)
    if close.all():
        return None
    place = tuple((~close).nonzero()[0].tolist())
    return (
        f"{got[place].item()}, not {want[place].item()}, at {place} and {(~close).sum() - 1} more"
    )


def compare(cases, group, variant):
    """Yields each case that is wrong or falls back, with "wrong" or "eager", and the details."""
    inputs = [operands(values, variant) for values in group.values]
    results, remarks = run(cases, inputs, group.dynamic or variant.dynamic)
    if remarks and len(cases) == 1:
        yield cases[0], "eager", remarks[0]
    elif remarks:
        yield from compare(cases[: len(cases) // 2], group, variant)
        yield from compare(cases[len(cases) // 2 :], group, variant)
    else:
        for values, tensors, result in zip(group.values, inputs, results, strict=True):
            # With AVX-512, oneDNN's gelu of infinity is NaN, and PyTorch's own is infinity.
            with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
                wanted = function_of(cases)(**tensors)
            for case, got, want in zip(cases, result, wanted, strict=True):
                for pair in zip(got, want, strict=True):
                    if found := difference(*pair, group.may_cancel, variant.dtype):
                        yield case, "wrong", f"on {values} values: {found}"


def trace(cases, tensors, dynamic):
    """For each case, the nodes that the backend would be given for it."""
    modules = []

    def keep(module, _):
        modules.append(module)
        return _backend._boxed(module)

    torch.compiler.reset()
    function = function_of(cases)
    backend = aot_autograd(fw_compiler=keep, decompositions=DECOMPOSITIONS)
    copies = torch.compile(
        lambda **tensors: [[t.clone() for t in results] for results in function(**tensors)],
        backend=backend,
        dynamic=dynamic,
        fullgraph=True,
    )(**tensors)
    outputs = iter(_graphs.results(modules[0]))

    @functools.cache
    def sources(node):
        return frozenset({node}.union(*map(sources, node.all_input_nodes)))

    return [
        set().union(*map(sources, itertools.islice(outputs, len(results)))) for results in copies
    ]


def is_valid(case, tensors):
    try:
        function_of([case])(**tensors)
    except (ArithmeticError, AssertionError, RuntimeError, IndexError, ValueError):
        return False
    return True


def sweep(group, variant):
    """Like `compare`, for the cases that PyTorch accepts in this variant."""
    if group.dynamic and variant.empty:
        return  # PyTorch never leaves an extent of 0 dynamic.
    tensors = operands("ordinary", variant)
    cases = [case for case in group.cases if is_valid(case, tensors)]
    kept = []
    graphs = trace(cases, tensors, group.dynamic or variant.dynamic) if cases else []
    for case, nodes in zip(cases, graphs, strict=True):
        reasons = ((node, _graphs.why_eager(node)) for node in nodes)
        if found := [f"{_checked.name_of(node.target)}: {why}" for node, why in reasons if why]:
            yield case, "eager", found[0]
        else:
            kept.append(case)
    if kept:
        yield from compare(kept, group, variant)


def main(names):
    logging.getLogger("clusterjit").setLevel(logging.ERROR)
    wrong = 0
    for name, group in itertools.product(names or VARIANTS, GROUPS):
        for case, verdict, details in sweep(GROUPS[group], VARIANTS[name]):
            print(f"{name}: {verdict}: {case}: {details}", flush=True)
            wrong += verdict == "wrong"
    print(f"{wrong} differences")
    return int(wrong > 0)


if __name__ == "__main__":
    with torch.no_grad():
        sys.exit(main(sys.argv[1:]))
