"""Prints "N passed, N failed" from the reports that `./dev test` left in a folder.

usage: count_results.py FOLDER TEST_STATUS LINT_STATUS

A test target that left no failing case but did not pass, as when it fails to build, counts as one
failure. So do a failed lint, and a failed test run that no report explains.
"""

import collections
import json
import pathlib
import sys
import urllib.parse
from xml.etree import ElementTree

Counts = collections.Counter[str]


def count_junit(path: pathlib.Path) -> Counts:
    counts = Counts()
    try:
        cases = ElementTree.parse(path).iter("testcase")
    except (OSError, ElementTree.ParseError):
        return Counts(failed=1)
    for case in cases:
        if case.find("failure") is not None or case.find("error") is not None:
            counts["failed"] += 1
        elif case.find("skipped") is not None or case.get("status") == "notrun":
            counts["skipped"] += 1
        else:
            counts["passed"] += 1
    return counts


def count_bazel(event_file: pathlib.Path) -> Counts:
    if not event_file.exists():
        return Counts(failed=1)
    counts = Counts()
    for event in map(json.loads, event_file.read_text().splitlines()):
        if result := event.get("testResult"):
            target = Counts()
            for output in result.get("testActionOutput", []):
                if output["name"] == "test.xml":
                    path = urllib.parse.unquote(urllib.parse.urlparse(output["uri"]).path)
                    target += count_junit(pathlib.Path(path))
            if result.get("status") != "PASSED":
                target["failed"] = max(target["failed"], 1)
            counts += target
        elif "targetCompleted" in event["id"] and not event.get("completed", {}).get("success"):
            counts["failed"] += 1
    return counts


def main(folder: pathlib.Path, test_status: int, lint_status: int) -> int:
    counts = count_bazel(folder / "bazel.json") + count_junit(folder / "pytest.xml")
    failed = max(counts["failed"], test_status != 0) + (lint_status != 0)
    if counts["skipped"]:
        print(f"{counts['skipped']} skipped or expected to fail")
    print(f"{counts['passed']} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(pathlib.Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))
