load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

# Bazel links each library into a folder of its own choosing, where libclusterjit.so finds the
# others only if they are listed too. All of their symbols have private names.
cc_library(
    name = "clusterjit",
    srcs = glob(
        ["lib/*.so"],
        exclude = ["lib/libclusterjit_ort.so"],
    ),
    hdrs = glob(["include/*.h"]),
    includes = ["include"],
)

# For ONNX Runtime to load, as `data`.
filegroup(
    name = "onnxruntime_provider",
    srcs = glob(["lib/*.so"]),
)

# For the host's own proto_library.
filegroup(
    name = "protos",
    srcs = glob(["proto/*.proto"]),
)

exports_files(glob(["proto/*.proto"]))
