"""Runs the toolchain's Bazel on another workspace, with the system's compiler and no network.

Bazel itself asks for a few rule sets that C++ rules do not need. Empty ones stand in for them.
"""

import os
import pathlib
import re
import shutil

from helpers import run_command

BAZEL = pathlib.Path(os.environ["CLUSTERJIT_TOOLCHAIN"]) / "bazel"


def _aliases(*rules):
    return "".join(f"def {rule}(**kwargs):\n    native.{rule}(**kwargs)\n" for rule in rules)


STAND_IN_FILES = {
    "rules_cc": {
        "cc/defs.bzl": _aliases("cc_binary", "cc_library", "cc_toolchain", "cc_toolchain_suite")
    },
    "rules_java": {"java/defs.bzl": _aliases("java_binary", "java_import", "java_library")},
    "rules_python": {"python/defs.bzl": _aliases("py_binary", "py_library", "py_test")},
    "rules_license": {"rules/license.bzl": "def license(**kwargs):\n    pass\n"},
    "bazel_skylib": {"bzl_library.bzl": "def bzl_library(**kwargs):\n    pass\n"},
}
PLATFORMS_MODULE = """module(name = "platforms")
bazel_dep(name = "rules_license")
use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")
"""


class OfflineBazel:
    """One server, which ends with the `with` block."""

    def __init__(self, workspace, scratch):
        self._workspace, self._scratch = workspace, scratch
        (self._install,) = (BAZEL / "share/bazel/install").iterdir()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._run("shutdown")

    def build(self, target, *, bzlmod):
        if bzlmod:
            needs = (self._install / "embedded_tools/MODULE.bazel").read_text()
            names = set(re.findall(r'bazel_dep\(name = "(\w+)"', needs)) - {"platforms"}
            flags = ["--noenable_workspace", f"--override_module=platforms={self._platforms()}"]
            flags += [f"--override_module={name}={self._stand_in(name)}" for name in sorted(names)]
            flags += [f"--registry={self._stand_in('registry').as_uri()}", "--lockfile_mode=off"]
        else:
            flags = ["--noenable_bzlmod"]
            flags += [f"--override_repository={n}={self._stand_in(n)}" for n in STAND_IN_FILES]
        self._run(
            "build", "--repository_disable_download", "--spawn_strategy=local", *flags, target
        )

    def _platforms(self):
        """Bazel has a copy, whose MODULE.bazel it does not use itself."""
        folder = self._scratch / "platforms"
        shutil.copytree(self._install / "platforms", folder, dirs_exist_ok=True)
        (folder / "MODULE.bazel").write_text(PLATFORMS_MODULE)
        return folder

    def _stand_in(self, name):
        folder = self._scratch / "stand_ins" / name
        files = {"MODULE.bazel": f'module(name = "{name}")', "WORKSPACE": "", "BUILD": ""}
        for path, text in (files | STAND_IN_FILES.get(name, {})).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).with_name("BUILD").touch()
            (folder / path).write_text(text)
        return folder

    def _run(self, *arguments):
        environment = {
            "PATH": "/usr/bin:/bin",
            "CC": "gcc",
            "HOME": str(self._scratch),
            "JAVA_HOME": str(BAZEL / "lib/jvm"),
        }
        startup = [
            f"--output_user_root={self._scratch / 'output'}",
            f"--install_base={self._install}",
            "--max_idle_secs=60",
            "--host_jvm_args=-XX:TieredStopAtLevel=1",  # The server is too short-lived for more.
        ]
        run_command(
            BAZEL / "bin/bazel-real", *startup, *arguments, cwd=self._workspace, env=environment
        )
