"""Lists, verifies, prunes or clears the persistent cache."""

import argparse
import collections
import dataclasses
import datetime
import json
import re

import clusterjit
from clusterjit import cache
from clusterjit.cli import arguments as shared
from clusterjit.cli import display, precompile

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_SIGNATURE_WIDTH = 40


def _age(text: str) -> datetime.timedelta:
    match = re.fullmatch(r"(\d{1,8})([smhdw])", text)
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not an age such as 90m, 12h or 30d")
    return datetime.timedelta(**{_UNITS[match[2]]: int(match[1])})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s list|verify|prune|clear [OPTION...]"
    actions = parser.add_subparsers(
        dest="action", required=True, metavar="ACTION", prog=parser.prog
    )

    def add_action(name: str, text: str) -> argparse.ArgumentParser:
        usage = "%(prog)s [OPTION...]"
        action = actions.add_parser(
            name, help=text, description=text, usage=usage, allow_abbrev=False
        )
        action.add_argument("--json", action="store_true", help="print the result as JSON")
        return action

    shared.add_option_arguments(add_action("list", "Lists the cache's files."), ["cache_dir"])

    verify = add_action("verify", "Checks every file, or what a model would find here.")
    verify.add_argument("--model", help="fail if this machine would compile anything for it")
    precompile.add_shape_arguments(verify)
    shared.add_option_arguments(verify)

    prune = add_action("prune", "Deletes what is damaged, abandoned, outdated or past the cap.")
    prune.add_argument(
        "--unused-for", type=_age, metavar="AGE", help="also what is unused for, say, 12h or 30d"
    )
    prune.add_argument(
        "--keep-other-builds", action="store_true", help="spare other versions' entries"
    )
    clear = add_action("clear", "Deletes every entry and plan.")
    for action in (prune, clear):
        action.add_argument("--dry-run", action="store_true", help="only say what would go")
    shared.add_option_arguments(prune, ["cache_dir", "cache_max_bytes"])
    shared.add_option_arguments(clear, ["cache_dir"])


def _size(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >> shift:
            return f"{size / (1 << shift):.1f} {unit}"
    return f"{size} B"


def _totals(files: list[cache.CacheFile]) -> str:
    states = collections.Counter(file.state.replace("_", " ") for file in files)
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
    text = f"{display.count(len(files), 'file')}, {_size(sum(file.bytes for file in files))}"
    return f"{text} ({counts})" if files else text


def _contents(file: cache.CacheFile) -> str:
    """An entry's ops, and on a second line its inputs other than weights."""
    if not file.signature:
        return file.summary or file.name
    types, _, variant = file.signature.partition("; ")
    inputs = ", ".join(part for part in types.split(", ") if not part.startswith("weight "))
    if len(inputs) > _SIGNATURE_WIDTH:
        inputs = inputs[: _SIGNATURE_WIDTH - 3] + "..."
    return f"{file.summary}\n{inputs}" + (f" #{variant.split()[-1]}" if variant else "")


def _print_files(files: list[cache.CacheFile]) -> None:
    rows = [
        (
            file.last_used.astimezone().strftime("%Y-%m-%d %H:%M"),
            _size(file.bytes),
            file.state.replace("_", " "),
            re.sub(r"\+.*", "+", file.target.partition(" ")[0]),
            _contents(file),
        )
        for file in files
    ]
    display.print_table(["Last used", ">Size", "State", "CPU", "Contents"], rows)


def _as_json(files: list[cache.CacheFile]) -> list[dict[str, object]]:
    return [dataclasses.asdict(f) | {"last_used": f.last_used.isoformat()} for f in files]


def _verify_files(arguments: argparse.Namespace) -> int:
    if arguments.dim or arguments.input or arguments.inputs or arguments.from_log:
        raise clusterjit.OptionError("--dim, --from-log, --input and --inputs need --model")
    listing = cache.list_files(**shared.options(arguments))
    faults = [file for file in listing.files if file.is_faulty]
    if arguments.json:
        result = {"folder": str(listing.folder), "passed": not faults, "faults": _as_json(faults)}
        print(json.dumps(result | {"checked": len(listing.files)}, indent=2))
    else:
        display.print_line(f"{listing.folder}: {_totals(listing.files)}")
        for file in faults:
            display.print_line(f"{file.name} is {file.state}: {file.detail}")
    return 1 if faults else 0


def _verify_model(arguments: argparse.Namespace) -> int:
    with display.compile_progress() as on_compile:
        keywords = precompile.deployment(arguments)
        check = cache.verify_model(arguments.model, on_compile=on_compile, **keywords)
    if arguments.json:
        result = {
            "passed": bool(check),
            "hits": check.hits,
            "misses": [miss._asdict() for miss in check.misses],
            "unchecked": [cluster._asdict() for cluster in check.unchecked],
        }
        print(json.dumps(result, indent=2))
    else:
        compiles = "nothing" if check else display.count(len(check.misses), "executable")
        display.print_line(
            f"{arguments.model}: this machine would load "
            f"{display.count(check.hits, 'executable')} and compile {compiles}"
        )
        precompile.print_problems(check.misses, "Reason")
        precompile.print_problems(check.unchecked, "Not checked")
    return 0 if check else 1


def main(arguments: argparse.Namespace) -> int:
    if arguments.action == "verify":
        return _verify_files(arguments) if arguments.model is None else _verify_model(arguments)
    options = shared.options(arguments)
    if arguments.action == "list":
        listing, verb = cache.list_files(**options), ""
    else:
        verb = "would delete " if arguments.dry_run else "deleted "
        if arguments.action == "clear":
            listing = cache.clear(dry_run=arguments.dry_run, **options)
        else:
            listing = cache.prune(
                unused_for=arguments.unused_for,
                keep_other_builds=arguments.keep_other_builds,
                dry_run=arguments.dry_run,
                **options,
            )
    if arguments.json:
        result = {"folder": str(listing.folder), "files": _as_json(listing.files)}
        print(json.dumps(result, indent=2))
        return 0
    display.print_line(f"{listing.folder}: {verb}{_totals(listing.files)}")
    if arguments.action == "list" or arguments.dry_run:
        _print_files(listing.files)
    return 0
