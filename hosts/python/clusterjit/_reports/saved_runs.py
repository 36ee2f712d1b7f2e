"""Reads a run that `clusterjit bench` saved."""

import json
import pathlib
import sys
from typing import Any

from clusterjit.errors import InputError

Run = dict[str, Any]

FORMAT = "clusterjit-bench"
VERSION = 1
LATENCY = "median_seconds"
MEASURES = {
    LATENCY: "latency",
    "cold_start_seconds": "cold start",
    "warm_start_seconds": "warm start",
}


def read(path: pathlib.Path) -> Run:
    try:
        run: Run = json.loads(path.read_bytes())
        if run["format"] != FORMAT:
            raise ValueError(f"its format is {run['format']!r}")
        if run["version"] != VERSION:
            raise InputError(f"{path} has version {run['version']!r} of the format, not {VERSION}")
        ours = run["engines"]["clusterjit"]
        for key in MEASURES:
            if (key == LATENCY or key in ours) and not 0 < ours[key] <= sys.float_info.max:
                raise ValueError(f"{key} is {ours[key]}")
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a run that --save wrote: {cause}") from None
    return run
