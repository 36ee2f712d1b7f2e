"""Writes the cache files that other builds and programs would, by the format in docs/cache.md."""

import xxhash
from clusterjit.proto.xla_compilation_cache_pb2 import SealedExecutable, XlaSerializedCacheEntry


def _rewrite(path, format_version, keep_name, attributes):
    entry = XlaSerializedCacheEntry.FromString(path.read_bytes())
    key, texts = entry.key, entry.hlo_module.frontend_attributes.map
    texts.update(attributes)
    if not keep_name:
        key.cluster_fingerprint = format_version
        for part in ("cluster", "compiler", "target", "options"):
            key.cluster_fingerprint = xxhash.xxh3_64_intdigest(
                texts[part].encode(), key.cluster_fingerprint
            )
    sealed = SealedExecutable.FromString(entry.executable)
    sealed.format_version = format_version
    if format_version != 1:
        sealed.executable = b"\xff nothing that this build can parse"
    seed = key.cluster_fingerprint ^ key.signature_fingerprint
    sealed.checksum = xxhash.xxh3_64_intdigest(sealed.executable, seed)
    entry.executable = sealed.SerializeToString()
    path.unlink()
    name = f"{key.prefix}__{key.signature_fingerprint}__{key.cluster_fingerprint}__XLA_CPU_JIT.pb"
    path.with_name(name).write_bytes(entry.SerializeToString())
    return path.with_name(name)


def as_another_builds(path, **attributes):
    """Replaces an entry by one with another `compiler` or `target`, and returns its path."""
    return _rewrite(path, 1, False, attributes)


def as_later_format(path, keep_name=False):
    return _rewrite(path, 2, keep_name, {})


def tensorflows_entry():
    entry = XlaSerializedCacheEntry(executable=b"theirs")
    entry.key.device_type = "XLA_CPU_JIT"
    entry.hlo_module.name = "cluster_0__XlaCompiledKernel_true"
    return entry.SerializeToString()
