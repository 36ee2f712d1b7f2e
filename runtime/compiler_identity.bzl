"""Hashes everything that decides what code is generated, for the keys of the persistent cache.

A repository rule can walk whole folders, so that a new file or package cannot be left out.
"""

_FOLDERS = ["compiler", "frontend", "ir", "proto"]
_FILES = [".bazelrc", "third_party/sdk_packages.txt"]

_HASH = """
set -eo pipefail
find "$@" -type f ! -name '*_test.cc' ! -path '*/test/*' ! -name '*.md' ! -name '*~' ! -name '.*.sw?' -print0 |
  LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum
"""

_SOURCE = """#include <string_view>

namespace clusterjit {
std::string_view CompilerIdentity() { return "%s"; }
}  // namespace clusterjit
"""

_BUILD = """cc_library(
    name = "compiler_identity",
    srcs = ["compiler_identity.cc"],
    visibility = ["//visibility:public"],
)
"""

def _compiler_identity_impl(ctx):
    root = ctx.workspace_root
    for folder in _FOLDERS:
        ctx.watch_tree(root.get_child(folder))
    for file in _FILES:
        ctx.watch(root.get_child(file))
    result = ctx.execute(
        ["bash", "-c", _HASH, "hash"] + _FOLDERS + _FILES,
        working_directory = str(root),
    )
    if result.return_code != 0:
        fail("cannot hash the compiler's sources: " + result.stderr)
    ctx.file("compiler_identity.cc", _SOURCE % result.stdout[:16], executable = False)
    ctx.file("BUILD.bazel", _BUILD, executable = False)

compiler_identity_repository = repository_rule(implementation = _compiler_identity_impl)
