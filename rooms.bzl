"""The folders of C++ code, which of them may use which, and the rules that build them."""

load("//third_party:unity.bzl", "unity")

# Each room, and those that it may use, along with all that those may. A room can name only earlier
# ones, so there is no circle. docs/architecture.md gives their jobs.
_ROOMS = {
    "proto": [],
    "ir": ["proto"],
    "ir/graph_dialect": ["ir"],
    "ir/prim_dialect": ["ir/graph_dialect"],
    "frontend/ops": ["ir"],
    "frontend/einsum": ["frontend/ops"],
    "frontend/ops/shared": ["frontend/ops"],
    "frontend/ops/math": ["frontend/ops/shared", "frontend/einsum"],
    "frontend/ops/tensor": ["frontend/ops/shared"],
    "frontend/ops/nn": ["frontend/ops/shared"],
    "frontend/ops/eager": ["frontend/ops/shared"],
    "frontend/ops/ml": ["frontend/ops/shared"],
    "frontend/ops/standard": ["frontend/ops/" + family for family in ["eager", "math", "ml", "nn", "tensor"]],
    "frontend/ops/fused": ["frontend/ops/standard"],
    "frontend/ops/quantized": ["frontend/ops/standard"],
    "frontend/ops/converted": ["frontend/ops/standard"],
    "frontend/ops/builtin": ["frontend/ops/" + family for family in ["converted", "fused", "quantized"]],
    "frontend": ["frontend/ops/builtin"],
    "frontend/loading": ["frontend"],
    "frontend/export": ["frontend/loading"],
    "passes": ["frontend", "ir/graph_dialect"],
    "passes/rewrite": ["frontend"],
    "compiler/target": ["ir"],
    "compiler/loops": ["compiler/target"],
    "compiler/simplify": ["compiler/loops"],
    "compiler/stages": ["compiler/loops"],
    "compiler/tiling": ["compiler/loops"],
    "compiler/executable": ["compiler/loops"],
    "compiler/general": ["compiler/executable"],
    "compiler/codegen": ["compiler/target"],
    "compiler/math": ["compiler/codegen"],
    "compiler/emit": ["compiler/math", "compiler/loops"],
    "compiler": ["compiler/" + room for room in ["emit", "general", "simplify", "stages", "tiling"]] + ["ir/prim_dialect"],
    "runtime:interface": ["ir"],
    "runtime/core": ["compiler/target"],
    "runtime/standalone": ["runtime/core"],
    "runtime/base": ["runtime:interface", "runtime/core"],
    "runtime/events": ["runtime/base"],
    "runtime/exec": ["runtime/base"],
    "runtime/cache": ["runtime/base"],
    "runtime/jit": ["runtime/cache", "runtime/events", "runtime/exec", "compiler", "frontend/loading"],
    "runtime/graph": ["runtime/jit", "passes"],
    "runtime/analysis": ["runtime/graph"],
    "runtime": ["runtime/analysis"],
    "runtime/deploy": ["runtime"],
    "runtime/export": ["runtime/deploy", "runtime/standalone"],
    "runtime/generate": ["runtime"],
    "runtime/einsum": ["runtime", "frontend/export"],
    "runtime/optimize": ["runtime/base", "frontend/export", "passes/rewrite"],
}

# These may use every room.
_OUTSIDE = ["//%s:__subpackages__" % folder for folder in ["hosts", "tests", "tools"]]

# Optimising GoogleTest's templates takes longer than the tests do.
TEST_COPTS = ["-O0", "-U_FORTIFY_SOURCE"]

def users(room = None):
    """Who may depend on a room.

    Args:
      room: by default the package that is being loaded.

    Returns:
      A value for `visibility`.
    """
    room = room or native.package_name()
    reaches = {}
    for name, used in _ROOMS.items():
        reaches[name] = any([reaches[other] or other == room for other in used])
    if room not in reaches:
        fail("add '%s' to the table in rooms.bzl" % room)
    return ["//%s:__pkg__" % name.partition(":")[0] for name in reaches if reaches[name]] + _OUTSIDE

def room_library(name, srcs = None, hdrs = [], visibility = None, **kwargs):
    """A library that the rooms above may use. `srcs` defaults to the rest of the folder."""
    if srcs == None:
        srcs = native.glob(["*.cc", "*.h"], exclude = hdrs + ["*_test.cc"])
    native.cc_library(
        name = name,
        srcs = unity(name, srcs),
        hdrs = hdrs,
        features = ["layering_check"],
        visibility = visibility or users(),
        **kwargs
    )

def room_test(name, deps, hdrs = []):
    """One binary of all the folder's tests."""
    native.cc_test(
        name = name,
        srcs = unity(name, native.glob(["*_test.cc"]) + hdrs),
        copts = TEST_COPTS,
        deps = deps + ["@sdk//:gtest_main"],
    )
