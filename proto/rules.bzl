"""Builds protos with the toolchain's protoc."""

def cc_proto(name, deps = []):
    """A C++ library for `name`.proto, which may import the protos of `deps`."""
    native.genrule(
        name = name + "_cc_sources",
        srcs = [name + ".proto"] + [dep + ".proto" for dep in deps],
        outs = [name + ".pb.cc", name + ".pb.h"],
        cmd = "$(location @sdk//:protoc) --cpp_out=$(GENDIR) $(location %s.proto)" % name,
        tools = ["@sdk//:protoc"],
    )
    native.cc_library(
        name = name,
        srcs = [name + ".pb.cc"],
        hdrs = [name + ".pb.h"],
        copts = ["-w"],
        deps = deps + ["@sdk//:protobuf"],
    )
