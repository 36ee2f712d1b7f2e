"""Creates or updates a conda-forge environment with py-rattler, where there is no conda tool.

usage: rattler_install.py PREFIX PIN_FILE PACKAGE_CACHE
"""

import asyncio
import pathlib
import sys

import rattler


async def install(prefix: str, pin_file: str, package_cache: str) -> None:
    cache = pathlib.Path(package_cache)
    records = await rattler.solve(
        ["conda-forge"],
        pathlib.Path(pin_file).read_text().split(),
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
