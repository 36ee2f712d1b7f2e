"""Picks out of activity logs the executables that one model's runs needed."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator

from clusterjit._base import log
from clusterjit._logs.reader import LogFiles, SkippedLine, distinct_files, read_log
from clusterjit._text import wording
from clusterjit.errors import InputError
from clusterjit.listeners import Event
from clusterjit.proto import xla_activity_pb2 as activity

Compilation = activity.XlaJitCompilationActivity
Remark = activity.XlaOptimizationRemark

# Those that decide a model's clusters and their code.
_OPTIONS = (
    "auto_jit",
    "min_cluster_size",
    "max_cluster_size",
    "ops_to_cluster",
    "exclude_ops",
    "exclude_nodes",
    "clustering_fuel",
    "precision",
    "disable",
    "general_code",
)
# After these remarks on a cluster, the evaluator may have run it.
_EVALUATED = (Remark.MEGAMORPHIC_FUNCTION, Remark.UNIMPLEMENTED_OPERATION)
# One input of a signature whose extents, and any integers that decide the code, are spelled out.
_SPELLED_OUT = re.compile(r"(.*?): (\w+)\[([\d,]*)\](?:\{(-?\d+(?:,-?\d+)*)\})?(?:, |$)", re.DOTALL)
_INTEGER_TYPE = re.compile(r"(u?)int(8|16|32|64)")


@dataclasses.dataclass
class Traffic:
    """Of the sessions that had the same options."""

    options: dict[str, str]
    events: dict[bytes, None] = dataclasses.field(default_factory=dict)  # Serialized, in order.
    # By cluster: why some of its runs may have sent no event.
    unlogged: dict[str, str] = dataclasses.field(default_factory=dict)

    def add(self, event: Event) -> None:
        if isinstance(event, Compilation):
            self.events[_essence(event).SerializeToString(deterministic=True)] = None
        elif isinstance(event, Remark) and event.warning in _EVALUATED and not event.node_name:
            self.unlogged[event.cluster_name] = event.debug_information


def _arguments_in(signature: str) -> Iterator[Compilation.Argument]:
    """Release 0.1.0 logged only the signature. What that leaves open is left out."""
    position = 0
    while match := _SPELLED_OUT.match(signature, position):
        name, dtype, shape, values = match.groups()
        extents = [int(extent) for extent in shape.split(",") if extent]
        argument = Compilation.Argument(name=name, dtype=dtype, shape=extents)
        if values and (integer := _INTEGER_TYPE.fullmatch(dtype)):
            bits = int(integer[2])
            numbers = (int(value) % 2**bits for value in values.split(","))
            argument.elements = b"".join(number.to_bytes(bits // 8, "little") for number in numbers)
        yield argument
        position = match.end()


def _essence(event: Compilation) -> Compilation:
    """Only what decides the code, so that the events of many processes come out equal."""
    try:
        arguments = list(event.arguments or _arguments_in(event.signature))
    except ValueError:  # An extent that no tensor has.
        arguments = []
    return Compilation(
        cluster_name=event.cluster_name,
        signature=event.signature,
        symbolic=event.symbolic,
        in_background=event.in_background and event.reason != Compilation.HOT_SHAPE,
        arguments=arguments,
    )


def read_traffic(files: LogFiles, fingerprint: int) -> list[Traffic]:
    """Raises InputError if no event is of the model that has this fingerprint."""
    paths = distinct_files(files).values()
    groups: dict[tuple[tuple[str, str], ...], Traffic] = {}
    sessions: dict[tuple[int, int], Traffic] = {}
    orphans: dict[tuple[int, int], Traffic] = {}  # Sessions whose start has not been seen.
    others: dict[int, str] = {}
    skipped = []
    for event in (event for path in paths for event in read_log(path)):
        if isinstance(event, SkippedLine):
            skipped.append(event)
            continue
        context = event.context
        session = (context.process_id, context.session_id)
        if context.model_fingerprint != fingerprint:
            number = context.model_fingerprint
            others[number] = context.model_name or others.get(number, "")
        elif isinstance(event, activity.XlaAutoClusteringActivity):
            options = {name: event.options[name] for name in _OPTIONS if name in event.options}
            sessions[session] = groups.setdefault(tuple(options.items()), Traffic(options))
        else:
            (sessions.get(session) or orphans.setdefault(session, Traffic({}))).add(event)
    # A rotated log has a session's start in an older file, and a forked worker's is its parent's.
    for session, orphan in orphans.items():
        parents = [traffic for (_, number), traffic in sessions.items() if number == session[1]]
        likeliest = sessions.get(session) or next(iter([*parents, *groups.values()]), None)
        traffic = likeliest or groups.setdefault((), Traffic({}))
        traffic.events |= orphan.events
        traffic.unlogged |= orphan.unlogged

    if skipped:
        lines = wording.count(len(skipped), "line")
        first = "{}:{}: {}".format(*skipped[0])
        log.warn(wording.printable(f"{lines} of the logs cannot be read, as {first}"))
    if not groups:
        found = (f"{name} ({wording.fingerprint(n)})".lstrip() for n, name in others.items())
        raise InputError(
            f"no event in {', '.join(paths) or 'the logs'} is of this model, whose fingerprint is "
            f"{wording.fingerprint(fingerprint)}; the models there are: {', '.join(found) or 'none'}"
        )
    return list(groups.values())
