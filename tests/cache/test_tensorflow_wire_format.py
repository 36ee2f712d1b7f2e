"""A decoder that knows only TensorFlow's field numbers, and no .proto of ours, reads what we write."""

import pytest

import clusterjit
from helpers import parse, random

# By field number: a name, and a scalar type or a message. A list is a repeated field.
OP_AND_COUNT = {1: ("op", str), 2: ("count", int)}
CLUSTER = {1: ("name", str), 2: ("size", int), 3: ("op_histogram", [OP_AND_COUNT])}
SUMMARY = {
    1: ("unclustered_node_count", int),
    2: ("clustered_node_count", int),
    3: ("clusters", [CLUSTER]),
    4: ("unclustered_op_histogram", [OP_AND_COUNT]),
}
EVENTS = {
    "XlaAutoClusteringActivity": {
        1: ("global_jit_level", int),
        2: ("cpu_global_jit_enabled", bool),
        3: ("summary", SUMMARY),
    },
    "XlaJitCompilationActivity": {
        1: ("cluster_name", str),
        2: ("compile_count", int),
        3: ("compile_time_us", int),
        4: ("cumulative_compile_time_us", int),
        5: ("used_persistent_cache", bool),
    },
    "XlaOptimizationRemark": {1: ("warning", int), 2: ("debug_information", str)},
}
CACHE_KEY = {
    1: ("signature_fingerprint", "uint64"),
    2: ("cluster_fingerprint", "uint64"),
    3: ("device_type", str),
    4: ("prefix", str),
    5: ("compiled_using_pjrt", bool),
}
FRONTEND_ATTRIBUTES = {1: ("map", [{1: ("key", str), 2: ("value", str)}])}
HLO_MODULE = {1: ("name", str), 19: ("frontend_attributes", FRONTEND_ATTRIBUTES)}
CACHE_ENTRY = {1: ("key", CACHE_KEY), 2: ("hlo_module", HLO_MODULE), 3: ("executable", bytes)}

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
UNIMPLEMENTED_OPERATION = 3


def fields(data):
    """Yields each field's number, wire type and raw value."""
    position = 0

    def take(count):
        nonlocal position
        position += count
        assert position <= len(data)
        return data[position - count : position]

    def varint():
        value = shift = 0
        while (byte := take(1)[0]) & 0x80:
            value, shift = value | (byte & 0x7F) << shift, shift + 7
        return value | byte << shift

    readers = {
        VARINT: varint,
        FIXED64: lambda: take(8),
        DELIMITED: lambda: take(varint()),
        FIXED32: lambda: take(4),
    }
    while position < len(data):
        number, wire_type = divmod(varint(), 8)
        yield number, wire_type, readers[wire_type]()


def decode_value(wire_type, raw, kind):
    assert wire_type == (VARINT if kind in (int, bool, "uint64") else DELIMITED)
    if isinstance(kind, dict):
        return decode(raw, kind)
    if kind is int:
        return raw - (raw >> 63 << 64)
    return raw.decode() if kind is str else {0: False, 1: True}[raw] if kind is bool else raw


def decode(data, message):
    decoded = {}
    for number, wire_type, raw in fields(data):
        if number not in message:
            assert number >= 100, f"field {number} may mean something else to TensorFlow"
            continue
        name, kind = message[number]
        if isinstance(kind, list):
            decoded.setdefault(name, []).append(decode_value(wire_type, raw, kind[0]))
        else:
            decoded[name] = decode_value(wire_type, raw, kind)
    return decoded


def decoded_events(**options):
    """Runs a model, and decodes the very bytes that the runtime hands to listeners."""
    graph = (
        "(float[3,5] x) => (int64[2,?] y) { a = Neg(x)  b = Relu(a)  c = Neg(b)  y = NonZero(c) }"
    )
    events = {}

    def relay(name=None, serialized=b""):
        if name in EVENTS:
            events[name] = decode(serialized, EVENTS[name])

    handle = clusterjit._native.add_listener(relay)
    try:
        clusterjit.InferenceSession(parse(graph), **options).run(None, {"x": random(3, 5)})
    finally:
        handle.remove()
    return events


def test_events():
    events = decoded_events()
    histogram = [{"op": "Neg", "count": 2}, {"op": "Relu", "count": 1}]
    assert events["XlaAutoClusteringActivity"] == {
        "global_jit_level": 2,
        "cpu_global_jit_enabled": True,
        "summary": {
            "unclustered_node_count": 1,
            "clustered_node_count": 3,
            "clusters": [{"name": "cluster_0", "size": 3, "op_histogram": histogram}],
            "unclustered_op_histogram": [{"op": "NonZero", "count": 1}],
        },
    }
    compilation = events["XlaJitCompilationActivity"]
    assert compilation.pop("compile_time_us") == compilation.pop("cumulative_compile_time_us") > 0
    assert compilation == {"cluster_name": "cluster_0", "compile_count": 1}
    assert decoded_events()["XlaJitCompilationActivity"]["used_persistent_cache"] is True
    remark = events["XlaOptimizationRemark"]
    assert remark["warning"] == UNIMPLEMENTED_OPERATION and "NonZero" in remark["debug_information"]


@pytest.mark.parametrize(("auto_jit", "level"), [("off", -1), ("fusible", 1)])
def test_jit_levels(auto_jit, level):
    assert (
        decoded_events(auto_jit=auto_jit)["XlaAutoClusteringActivity"]["global_jit_level"] == level
    )


def test_cache_entries(cache_dir):
    decoded_events(cache_prefix="p")
    (path,) = cache_dir.iterdir()
    entry = decode(path.read_bytes(), CACHE_ENTRY)
    name = "{prefix}__{signature_fingerprint}__{cluster_fingerprint}__{device_type}.pb"
    assert name.format(**entry["key"]) == path.name
    assert (entry["key"]["prefix"], entry["key"]["device_type"]) == ("p", "XLA_CPU_JIT")
    module = entry["hlo_module"]
    attributes = {pair["key"]: pair["value"] for pair in module["frontend_attributes"]["map"]}
    assert (module["name"], attributes["signature"]) == ("clusterjit", "float32[3,5]")
    assert "Relu" in attributes["cluster"] and b"\x7fELF" in entry["executable"]
