"""The command line of the benchmarks that time named requests in new processes."""

import argparse
import os
from collections.abc import Collection


def parse(command: str, description: str, noun: str, names: Collection[str]) -> argparse.Namespace:
    """Gives `names`, by default all, `threads` and `rounds`, and prepares the environment."""
    parser = argparse.ArgumentParser(prog=f"./dev bench {command}", description=description)
    parser.add_argument("names", nargs="*", metavar=noun.upper(), help=", ".join(names))
    parser.add_argument("--threads", default="1", help="for example 1,2 (default: 1)")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"no {noun} is called {', '.join(sorted(unknown))}")
    options.names = options.names or list(names)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's workers would spin beside the engine's.
    return options
