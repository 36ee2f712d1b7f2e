"""Prints docs/options.md, from the table in runtime/base/options.cc."""

import itertools

from clusterjit import _native

INTRODUCTION = """\
# Options

<!-- Generated: ./dev exec python scripts/options_page.py > docs/options.md -->

An option has the same name everywhere. An unknown name is an error that suggests the nearest one.

| Where | Example |
|---|---|
| Python | `InferenceSession(path, threads=2, exclude_ops=["Conv"])` |
| Commands | `--threads 2 --exclude-ops Conv,Gemm` |
| C++ | `options.threads = 2` or `options.Set("threads", "2")` |
| Environment, which the others override | `CLUSTERJIT_FLAGS="threads=2 check_numerics cache_dir='my cache'"` |

As text, a list is separated by commas, and an integer may end in `K`, `M` or `G` (powers of 1024)."""


def main() -> None:
    print(INTRODUCTION)
    for group, options in itertools.groupby(_native.describe_options(), key=lambda row: row[1]):
        print(f"\n## {group}\n\n| Option | Default | Meaning |\n|---|---|---|")
        for name, _, _, choices, default, meaning in options:
            shown = f"`{default}`" if default and " " not in default else default or "none"
            values = " One of `" + "`, `".join(choices) + "`." if choices else ""
            print(f"| `{name}` | {shown} | {meaning}{values} |")


if __name__ == "__main__":
    main()
