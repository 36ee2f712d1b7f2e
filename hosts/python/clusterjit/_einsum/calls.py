"""The public functions, and the cache of plans."""

import operator
import sys
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from clusterjit import _native
from clusterjit._einsum import request as requests
from clusterjit._einsum.plan import EinsumPlan, sessions

# The native cache keeps plans alive. This finds one for a call that is spelled another way.
_plans: weakref.WeakValueDictionary[bytes, EinsumPlan] = weakref.WeakValueDictionary()


def _equation_and_operands(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    if arguments and isinstance(arguments[0], bytes):
        return arguments[0].decode("latin-1"), arguments[1:]
    if arguments and isinstance(arguments[0], str):
        return str(arguments[0]), arguments[1:]
    return requests.from_interleaved(arguments)


def _obtain(request: requests.Request, verbose: object, call_key: bytes | None) -> EinsumPlan:
    # No key of a native call starts with this byte.
    key = b"\xff" + ascii(request).encode()
    plan = _plans.get(key) if request.cache else None
    if plan is None:
        plan = EinsumPlan(request)
        if verbose:
            print(plan, file=sys.stderr)
    if request.cache:
        _plans[key] = plan
        runner = plan._runner() if call_key else None
        _native.remember_einsum(call_key or key, plan, runner, plan._kept_bytes())
    return plan


def run_slowly(key: bytes | None, plan: EinsumPlan | None, /, *arguments: Any, **given: Any) -> Any:
    """What clusterjit.einsum does with a call that it cannot run natively.

    Args:
        key: what to cache the plan under, if the arguments are plain enough to have one.
        plan: the plan that is cached there.
    """
    if plan is not None:
        return plan._run(arguments[1:], given.get("out"))
    equation, operands = _equation_and_operands(arguments)
    arrays = [np.asarray(operand) for operand in operands]
    if equation is not arguments[0] or any(map(operator.is_not, arrays, operands)):
        return _native.einsum(equation, *arrays, **given)
    verbose = given.pop("verbose", False)
    request = requests.make_request(equation, list(map(requests.describe_array, arrays)), **given)
    return _obtain(request, verbose, key)._run(arrays, given.get("out"))


def einsum_plan(*arguments: Any, verbose: bool = False, **given: Any) -> EinsumPlan:
    """Plans `einsum_plan(equation, *shapes_or_arrays)`, and compiles nothing until it is called.

    A tuple or list is a shape, of an operand of type `dtype`, by default float32. The keywords are
    those of `clusterjit.einsum`, except `out`, which goes to the plan's call.
    """
    if "out" in given:
        raise TypeError("out goes to the call of the plan, not to einsum_plan")
    equation, operands = _equation_and_operands(arguments)
    dtype = np.float32 if given.get("dtype") is None else given["dtype"]
    described = [
        requests.describe_shape(operand, dtype, i)
        if isinstance(operand, tuple | list)
        else requests.describe_array(np.asarray(operand))
        for i, operand in enumerate(operands)
    ]
    return _obtain(requests.make_request(equation, described, **given), verbose, None)


def enumerate_cached_einsum() -> Iterator[EinsumPlan]:
    """The plans in this process's cache, from the least recently used on."""
    return iter(dict.fromkeys(_native.cached_einsums()))


def clear_einsum_cache() -> None:
    """Forgets this process's plans and frees their memory. The persistent cache stays."""
    _plans.clear()
    sessions.clear()
    _native.forget_einsums()
