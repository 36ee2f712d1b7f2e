"""A valid random graph for each seed."""

import contextlib

from differential import (
    contraction_steps,
    converted_steps,
    elementwise_steps,
    fused_steps,
    movement_steps,
    network_steps,
    newest_steps,
    quantized_steps,
)
from differential.builder import Builder, Rejected
from differential.data import BOOL, FLOAT32, FLOATS, INTEGERS

# A step adds a node or a few to a value, or raises Rejected. Its number is its weight.
STEPS = {
    **elementwise_steps.STEPS,
    **movement_steps.STEPS,
    **contraction_steps.STEPS,
    **network_steps.STEPS,
    **quantized_steps.STEPS,
    **fused_steps.STEPS,
    **newest_steps.STEPS,
    **converted_steps.STEPS,
}


def random_model(seed):
    """Returns the model, and the style of its data."""
    g = Builder(seed)
    dtype = g.pick([FLOAT32] * 20 + FLOATS * 2 + INTEGERS + [BOOL])
    first = g.input(dtype, g.shape(g.pick([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 5])))
    nodes = g.random.randint(2, 10)
    while len(g.nodes) < nodes:
        values = [first, *g.results]
        x = values[-1] if g.chance(0.75) else g.pick(values)
        (step,) = g.random.choices(list(STEPS), STEPS.values())
        # What a step added before it was rejected is valid, and stays.
        with contextlib.suppress(Rejected):
            step(g, x)
    return g.model(), g.style
