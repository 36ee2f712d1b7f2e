"""libFuzzer targets on what clusterjit parses; see docs/reliability.md."""
